"""What a report says of metrics, the attack, subgroups, labels and comparisons."""

import io
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure
from report.reading import words
from support import blobs, nearest, run

import genbound
from genbound.display.html import html
from genbound.display.terminal import terminal
from genbound.display.text import as_text
from genbound.errors import GenboundError
from genbound.findings.exposure import ExposureRecord
from genbound.findings.metrics import MetricRecord
from genbound.report.sharing import shareable_results


def both(result):
    """The page's words and the terminal's."""
    page = result._page()
    return words(html(page).decode()), " ".join(as_text(terminal(page), 200).split())


def shown(figure):
    return "{:z.3f} [{:z.3f}, {:z.3f}]".format(figure.mean, *figure.interval)


def axes():
    return Figure().add_subplot()


def test_figures_have_intervals_and_a_spread_is_called_one(sliced):
    page, printed = both(sliced)
    for text in (page, printed):
        assert "±" not in text
        assert f"a gap of {shown(sliced.gap)}" in text
        for metric in sliced.metrics.values():
            assert f"{shown(metric.heldout)} {shown(metric.gap)}" in text
    assert f"(spread {sliced.bounds['fcmi'].std:.3f})" in page
    assert "it is no interval" in page


def test_the_audit_shows_a_leak_and_never_privacy(sliced):
    audit = sliced.audit
    for text in both(sliced):
        assert "attack's AUC is {:.3f} [{:.3f}, {:.3f}]".format(audit.auc, *audit.interval) in text
        share = "{:.1%} [{:.1%}, {:.1%}]".format(audit.tpr["0.01"], *audit.tpr_interval["0.01"])
        assert f"{share} at 1% false positives" in text
        assert "model's AUC" in text
        assert not re.search(r"(?<!model's )(?<!attack's )AUC", text)
        assert not re.search(r"\b(private|safe)\b", text)
    assert audit.reason in both(sliced)[0]  # too few rows for 0.1%
    assert audit.notes[0] in both(sliced)[0]


def test_a_missing_figure_has_its_reason(made):
    summary = genbound.load(made.root / "images").summary()
    few = run(nearest, made.X, made.y, supersamples=1, splits=2).summary()
    for text in both(summary):
        assert f"Brier score, calibration. {summary.metrics['brier'].reason}" in text
    for text in both(few):
        assert f"No attack could be run. {few.audit.reason}" in text
    for kind, remedy in (("roc", "--splits"), ("calibration", "scores"), ("slices", "--slice")):
        with pytest.raises(GenboundError, match=remedy):
            few.plot(kind)


def test_only_subgroups_that_differ_are_marked(sliced):
    noisy, small = (next(s for s in sliced.slices if s.value == v) for v in ("noisy", "Smallville"))
    for text in both(sliced):
        assert f"noisy 160 ↑ {shown(noisy.heldout_loss)}" in text
        assert f"No figures for Smallville. {small.reason}" in text
        assert re.search(r"≤ [\d.]+ 100 0\.", text)  # income has no bearing


def test_labels_are_listed_by_quality_with_a_suggestion(sliced):
    worst = sliced.rows.nsmallest(1, "label_quality", keep="all")
    lines = [f"{r.row} {r.label} {r.suggested_label} " for r in worst.itertuples()]
    assert (worst["label"] != worst["suggested_label"]).all()
    assert any(f"label quality suspect {line}" in both(sliced)[0] for line in lines)


def test_errors_of_a_regression_are_in_the_labels_units(made, sliced):
    summary = genbound.load(made.root / "regression").summary()
    assert summary.metrics["rmse"].heldout.mean > 1000
    for text in both(summary):
        assert f"RMSE 0 {summary.metrics['rmse'].heldout.mean:.0f} [" in text


def test_the_new_plots_show_the_summarys_figures(sliced):
    roc = sliced.plot("roc", ax=axes())
    assert (roc.get_xscale(), roc.get_yscale()) == ("log", "log")
    assert list(roc.lines[-1].get_ydata()[-5:]) == sliced.audit.roc.tpr[-5:]
    bins = sliced.to_dict()["calibration"]["heldout"]
    x, y = sliced.plot("calibration", ax=axes()).lines[-1].get_data()
    assert (x[-1], y[-1]) == (bins[-1]["predicted"], bins[-1]["observed"])
    auc = sliced.metrics["roc_auc"]
    bars = sliced.plot("metrics", ax=axes()).containers[0]
    assert [bar.get_width() for bar in bars][2:4] == [auc.train.mean, auc.heldout.mean]
    ax = sliced.plot("slices", ax=axes())
    ax.figure.savefig(io.BytesIO())  # mathtext would refuse a site's name
    losses = [each.heldout_loss.mean for each in sliced.slices if each.heldout_loss]
    assert [bar.get_width() for bar in ax.containers[0]] == losses


def test_no_rows_shows_no_row_through_a_subgroup(sliced):
    edges = [each.value.removeprefix("≤ ") for each in sliced.slices if each.value[0] == "≤"]
    # The figures of east and west, with the whole's, would give those of Smallville's one row.
    private = ["Smallville", "east", "suggested", *edges]
    full, shared = (html(sliced._page(show_rows=each)).decode() for each in (True, False))
    assert edges
    assert [each for each in private if f" {each}" not in words(full)] == []
    assert [each for each in [*private, r"patient\d"] if re.search(rf"\b{each}", shared)] == []
    assert re.search("noisy.*range 1 of 4.*west", words(shared))


def test_no_rows_shows_no_row_through_a_curve(sliced):
    found = sliced._results
    rare = replace(sliced.calibration.heldout[0], share=1 / sliced.n, units=1)
    calibration = replace(sliced.calibration, heldout=[rare])
    found = found.with_records(replace(found[MetricRecord], calibration=calibration))
    shared = shareable_results(found)
    curves = [each[ExposureRecord].audit.roc for each in (found, shared)]
    steps = [
        np.diff(np.add([0, *roc.fpr], [0, *roc.tpr])) / 2 * sliced.audit.rows for roc in curves
    ]
    assert steps[0].min() < 1
    assert steps[1].min() >= 10
    assert all(a < b for a, b in pairwise(curves[1].tpr))
    assert shared[MetricRecord].calibration.heldout == []
    assert shared[MetricRecord].calibration.train


def test_a_comparison_opens_with_its_verdict(made, tmp_path):
    X, y = blobs(120, shift=3)
    plain = run(nearest, X, y, out=tmp_path / "plain")
    other = run(nearest, made.X[::-1], y, out=tmp_path / "<blind")
    reseeded = run(nearest, X, y, seed=1)
    for order in ((plain, other), (other, plain)):
        compared = genbound.compare(*order)
        (pair,) = compared.paired
        for text in both(compared):
            assert re.search("intervals. Verdict:? plain has a lower held-out loss than <b", text)
            assert re.search("(plain <blind|<blind plain) difference", text)
            assert shown(pair.gap) in text
            assert shown(pair.leakage) in text
    assert "Verdict: These rows cannot tell" in both(genbound.compare(plain, plain))[1]
    assert re.search(r"Verdict \(none\).*?plans differ", both(genbound.compare(plain, reseeded))[1])


def test_no_figure_is_folded_in_a_terminal_of_80_columns(made):
    page = run("linear", made.X, made.y).summary()._page()
    tables = [line for line in as_text(terminal(page), 80).splitlines() if line.startswith("  ")]
    assert sum("[" in line for line in tables) > 3
    assert all(line.count("[") == line.count("]") for line in tables)
