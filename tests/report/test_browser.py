"""Each kind of page, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import Error, sync_playwright

import genbound

KINDS = ("plain", "hostile", "images", "sweep", "comparison", "exact", "flips", "unfinished")
NETWORK_KINDS = ("epochs", "paired", "published", "self")
WIDTHS = (1280, 340)
# What reaches past the window or scrolls within it, and the smallest text.
MEASURE = """() => {
    const all = [...document.querySelectorAll("html, body, article, article *")];
    const width = document.documentElement.clientWidth;
    const scrolls = e => e.matches("html, .gb-table") && e.scrollWidth > e.clientWidth;
    const outside = e => e.getBoundingClientRect().right > width + 1;
    return [
        all.filter(e => scrolls(e) || outside(e)).map(e => e.outerHTML.slice(0, 80)),
        Math.min(...all.map(e => parseFloat(getComputedStyle(e).fontSize))),
    ];
}"""


@pytest.fixture(scope="module")
def browser():
    named = os.environ.get("CHROMIUM") or "chromium"
    with sync_playwright() as playwright:
        try:  # with no path, Playwright looks for its own copy
            chromium = playwright.chromium.launch(executable_path=shutil.which(named))
        except Error as error:
            reason = f"No Chromium: put it on PATH, or name it in CHROMIUM. {error.message[:200]}"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        yield chromium.new_context(offline=True)
        chromium.close()


@pytest.fixture
def tab(browser):
    page = browser.new_page()
    yield page
    page.close()


def check(tab, folder):
    for name in ("rows.html", "report.html"):
        check_page(tab, folder / name)


def check_page(tab, page):
    address, complaints, requests = page.as_uri(), [], []
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", lambda error: complaints.append(error))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(address)
    tab.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)")
    for width in WIDTHS:
        tab.set_viewport_size({"width": width, "height": 800})
        too_wide, smallest_text = tab.evaluate(MEASURE)
        assert too_wide == [], width
        assert smallest_text >= 12
    assert tab.locator("dd").count() >= 3
    assert tab.locator("figure").count() > 0
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_is_quiet_offline_and_fits(tab, made, kind):
    check(tab, made.root / kind)


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_a_networks_page_is_quiet_offline_and_fits(tab, networks, kind):
    check(tab, networks.root / kind)


@pytest.mark.parametrize("kind", ["slices", "regression"])
def test_a_page_with_metrics_and_subgroups_is_quiet_offline_and_fits(tab, made, sliced, kind):
    check(tab, made.root / kind)
    assert tab.locator("script, img").count() == 0


@pytest.mark.parametrize("kind", ["audit", "no-test", "shifted"])
def test_an_audits_page_is_quiet_offline_and_fits(tab, audits, kind):
    check(tab, audits.root / kind)
    assert tab.locator("script, img, td :not(.gb-interval)").count() == 0
    tab.goto((audits.root / kind / "report.html").as_uri())
    assert "patient-" not in tab.inner_text("body")


def test_the_roc_curve_is_drawn_on_logarithmic_axes(tab, made, sliced):
    tab.goto((made.root / "slices/rows.html").as_uri())
    svg = tab.locator("figure", has_text="ROC curve").locator("svg")
    drawn = (
        svg.locator("g")
        .last.locator("line")
        .evaluate_all(
            "lines => lines.map(e => ['x2', 'y2'].map(name => parseFloat(e.getAttribute(name))))"
        )
    )
    roc = sliced.audit.roc
    points = np.log10([roc.fpr, roc.tpr]).T[-len(drawn) :]
    assert len(drawn) > 5
    np.testing.assert_allclose(drawn, [100, 0] + points * [100, -100] / 3, atol=0.01)


@pytest.mark.parametrize("page", ["rows.html", "report.html"])
def test_hostile_labels_are_only_text(tab, made, page):
    tab.goto((made.root / "hostile" / page).as_uri())
    text = tab.inner_text("body")
    for label in made.labels:
        assert label.replace("\x1b", r"\x1b") in text
    assert ("+<i>patient-" in text) == (page == "rows.html")
    assert tab.locator("script, img, td :not(.gb-interval)").count() == 0
    assert tab.evaluate("window.ran") is None


def test_bars_are_drawn_to_scale(tab, made):
    summary = genbound.load(made.root / "plain").summary()
    tab.goto((made.root / "plain/report.html").as_uri())
    bars = tab.locator("figure", has_text="The gap and its bounds").locator(".gb-track i").all()
    widths = [bar.bounding_box()["width"] for bar in bars]
    bounds = [summary.bounds[name] for name in ("pooled_psi", "pooled", "fcmi")]
    values = [summary.gap.mean, *(x for each in bounds for x in (each.gap, each.noise_floor))]
    assert widths == pytest.approx([widths[0] * value / values[0] for value in values], abs=1)


def test_the_findings_open_the_page_and_the_model_card_follows(tab, made, sliced):
    tab.goto((made.root / "slices/rows.html").as_uri())
    for shown, finding in zip(tab.locator("dd").all(), sliced.findings, strict=True):
        assert shown.inner_text().startswith(finding.statement)
    assert tab.locator(".gb-next").first.is_visible()
    assert "min_samples_leaf=2" in tab.locator("section", has_text="For a model card").inner_text()


def test_a_comparison_places_each_run_by_its_leakage(tab, made):
    tab.goto((made.root / "comparison/report.html").as_uri())
    points = tab.locator("figure", has_text="against leakage").locator("circle").all()
    leaky, constant = (point.bounding_box() for point in points)
    assert leaky["x"] > constant["x"]
    assert leaky["y"] > constant["y"]  # further down, as its loss is lower
