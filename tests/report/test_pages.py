"""What the pages say."""

import html
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from report.reading import words
from support import nearest, run, snapshot, table

import genbound
from genbound.cautions import Caution
from genbound.display.html import html as document
from genbound.display.html import round_scale
from genbound.display.terminal import plain_text, terminal
from genbound.display.text import as_text
from genbound.execution.folder import locked
from genbound.findings.bounds.records import BoundRecord
from genbound.findings.scope import ScopeRecord
from genbound.report.run import CARRIED, run_page
from genbound.report.sharing import shareable_results


def page(made, kind):
    return words(made.root / kind / "report.html")


def call_on(folder):
    source = (folder / "report.html").read_text(encoding="utf-8")
    return html.unescape(re.search(r"<pre>(.*?)</pre>", source, re.DOTALL)[1]).strip()


def test_a_run_reads_in_order(made):
    text = words(made.root / "flips/rows.html")
    summary = genbound.load(made.root / "flips").summary()
    keys = ["flagged", "memorization", "label_quality"]
    top = summary.rows.sort_values(keys, ascending=[False, False, True], kind="stable")
    first = top.iloc[0]
    parts = [
        f"a gap of {summary.gap.mean:.3f} [",
        summary.heldout_guarantee.statement,
        *summary.heldout_guarantee.assumptions,
        "Training and held-out",
        "Mean memorization by class",
        f"label quality {first['row']} {first['label']} {first['memorization']:.3f} ",
        "estimate of a bound, not a guarantee",
        "For a model card",
        "genbound.measure(",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


@pytest.mark.parametrize("kind", ["exact", "flips"])
def test_a_theory_run_shows_every_bound_and_every_reason(made, kind):
    source = (made.root / kind / "report.html").read_text(encoding="utf-8")
    text = words(re.sub(r"<details>.*?</details>", "", source, flags=re.DOTALL))
    found = genbound.load(made.root / kind).summary().to_dict()
    for name, each in (found["bounds"] | found["squared_gap_bounds"]).items():
        value = each.get("gap", each.get("squared_gap"))
        assert value <= float(re.search(rf" {name} (\d+\.\d+)", text)[1]) < value + 0.0011
    if kind == "exact":  # it is a regression, so one of the findings does not apply either
        assert f"Subgroups does not apply {found['not_applicable'].pop('subgroups')}" in text
    assert found["not_applicable"]
    for name, reason in found["not_applicable"].items():
        assert re.search(rf" {name}[\w, ]*: {re.escape(reason)}", text)


def test_bounds_are_rounded_up_and_called_vacuous_on_the_page_and_in_the_terminal(made):
    summary = genbound.load(made.root / "plain").summary()
    values = {"fcmi": 1.0, "difference_psi": 0.12301}
    bounds = {name: replace(summary.bounds[name], gap=gap) for name, gap in values.items()}
    results = summary._results.with_records(replace(summary._results[BoundRecord], bounds=bounds))
    shown = words(document(run_page(results, thumbnails={})).decode())
    for text in (shown, plain_text(run_page(results, thumbnails={}))):
        assert re.search(r"difference_psi\) +0\.124", text)
        assert re.search(r"fcmi\) +1\.000 \(vacuous\)", text)


@pytest.mark.parametrize("kind", ["plain", "exact", "flips", "hostile"])
def test_the_terminal_says_nothing_that_the_page_does_not(made, kind):
    report = genbound.load(made.root / kind).summary()._page()
    on_page = words(document(report).decode())
    lines = as_text(terminal(report), width=1000).splitlines()
    assert len(lines) > 20
    for line in lines:
        said = re.sub(r"^(\w+)( \(.*?\))?: |^ *- ", "", line)
        assert " ".join(said.split()) in on_page


def test_an_unfinished_run_says_so_before_any_figure(made):
    text = page(made, "unfinished")
    assert text.index("This run is unfinished") < text.index("Every figure is for")
    assert "The guarantee is withheld (unfinished)" in text
    assert "With probability" not in text
    assert text.index("Warnings") < text.index("The gap and its bounds")
    assert not re.search("unfinished|withheld", page(made, "plain"))


def test_curves_are_drawn_where_there_are_points(networks):
    assert "n (logarithmic scale)" in page(networks, "sweep")
    assert "Over the epochs" in page(networks, "epochs")
    assert "Over the epochs" not in page(networks, "plain")


def test_only_a_real_certificate_is_called_one(networks):
    for method in ("paired", "self"):
        statement = genbound.load(networks.root / method).statement
        assert re.search(rf"Guarantee (vacuous )?{re.escape(statement)}", page(networks, method)), (
            method
        )
    text = page(networks, "published")
    assert "Estimate not a guarantee" in text
    assert not re.search("genbound · certificate|risk ≤|The guarantee assumes", text)


def test_the_call_on_a_page_names_the_weights(made, tmp_path):
    weighted = run("linear", made.X, made.y, sample_weight=made.y + 1.0, splits=2, out=tmp_path)
    assert "sample_weight=sample_weight" in call_on(weighted.path)


def test_the_call_on_a_page_makes_the_same_run(made, tmp_path):
    def squared(labels, predictions):
        return (labels - predictions) ** 2

    given = {"learner": nearest, "X": made.X, "y": made.X[:, 0], "loss": squared}
    given["groups"] = np.arange(120) // 2
    first = genbound.measure(
        **given, n=20, seed=3, splits=4, supersamples=1, coins="independent", fixed_seed=True,
        flips=2, loss_scale=4, delta=0.01, threshold=0.1, jobs=1, out=tmp_path / "first",
    )  # fmt: skip
    again = eval(call_on(first.path)[:-1] + "jobs=1)", given | {"genbound": genbound})
    assert again.summary().to_dict() == first.summary().to_dict()


@pytest.mark.parametrize("method", ["paired", "published", "self"])
def test_the_call_on_a_page_resumes_the_same_certificate(networks, tmp_path, method):
    folder = shutil.copytree(networks.root / method, tmp_path / method)
    given = {"model": "tabular-net", "X": networks.X, "y": networks.y, "out": folder}
    again = eval(call_on(folder)[:-1] + "jobs=1, out=out)", given | {"genbound": genbound})
    assert again.to_dict() == genbound.load(networks.root / method).to_dict()


def test_no_rows_shows_nothing_of_a_row(cli):
    frame = table(120).assign(who=[f"patient{row}" for row in range(120)])
    frame.loc[7, "label"] = "Wilhelmina"
    frame.loc[101:, [*"abc", "label"]] = frame.loc[10:28, [*"abc", "label"]].to_numpy()
    frame.to_csv("t.csv", index=False)
    Path("m.py").write_text(
        "import warnings, support\n"
        "def fit(X, y, seed):\n"
        "    warnings.warn('odd value 31.4159')\n"
        "    return support.nearest(X, y, seed)\n"
    )
    options = ("--target", "label", "--id-column", "who", "--learner", "m.py:fit", "--jobs", 1)
    assert cli("measure", "t.csv", *options, "--supersamples", 1, "--out", "run").code == 0
    private = ("patient", "Wilhelmina", "31.4159", "(101, 102")
    full = words(Path("run/rows.html"))
    assert [each for each in private if each not in full] == []
    shared = words(Path("run/report.html"))
    assert [each for each in private if each in shared] == []
    assert "genbound measure t.csv --target label" in shared

    shutil.copytree("run", "copy")
    for folders, written in ((["run"], "run/report.html"), (["run", "copy"], "comparison.html")):
        printed = " ".join(cli("report", *folders, "--no-rows").out.split())
        assert "shows no row" in printed
        assert [each for each in private if each in printed] == []
        source = Path(written).read_text(encoding="utf-8")
        assert [each for each in private if each in source] == []
        assert "duplicate_rows" in source
        assert "withheld" in source


def test_no_rows_withholds_notes_thumbnails_and_unknown_warnings(made):
    summary = genbound.load(made.root / "images").summary()
    results = summary._results

    class BrandNew(Caution):
        text = "secret"

    results = results.with_records(replace(results[ScopeRecord], notes=["secret"]))
    results = replace(results, warnings=[BrandNew()])
    thumbnails = dict.fromkeys(range(120), b"")
    full, shared = (
        document(run_page(figures, thumbnails=thumbnails))
        for figures in (results, shareable_results(results))
    )
    assert full.count(b"secret") == 2
    assert b"<img" in full
    assert not re.search(b"secret|<img", shared)
    assert b"brand_new" in shared


def test_no_rows_fails_if_the_old_page_stays(cli, made):
    folder = shutil.copytree(made.root / "plain", Path("run"))
    with locked(folder):
        assert cli("report", "run").code == 0
        refused = cli("report", "run", "--no-rows")
        assert (refused.code, "--out" in refused.err) == (2, True)
        assert cli("report", "run", "--no-rows", "--out", "share.html").code == 0
    assert "for sharing" in words(Path("share.html"))


def test_several_runs_get_a_page_and_their_folders_stay_as_they_are(cli, made):
    folders = [made.root / "plain", made.root / '<b onclick="x">other', made.root / "unfinished"]
    before = list(map(snapshot, folders))
    (pair,) = cli("report", *folders, "--json").json["paired"]
    text = words(Path("comparison.html"))
    assert text.index("unfinished is unfinished") < text.index("Held-out loss")
    assert '<b onclick="x">other minus plain' in text
    assert "{mean:.3f} [{interval[0]:.3f}, {interval[1]:.3f}]".format(**pair["gap"]) in text
    listed = f"in the other run {pair['only_first'][0]} "
    assert listed in words(Path("comparison-rows.html"))
    assert listed not in text
    assert "One of them is unfinished." in text
    assert cli("report", *folders, "--out", "pages/all.html").code == 0
    assert words(Path("pages/all.html")) == text
    assert list(map(snapshot, folders)) == before


def test_a_page_never_replaces_someones_file(cli, made):
    for name in ("data.csv", "comparison.html"):
        Path(name).write_text("mine")
    assert cli("report", made.root / "plain", "--out", "data.csv").code == 2
    refused = cli("report", made.root / "plain", made.root / "flips")
    assert (refused.code, "--overwrite" in refused.err) == (2, True)
    assert Path("data.csv").read_text() == Path("comparison.html").read_text() == "mine"


def test_a_notebook_gets_the_same_answers_and_keeps_its_styles(networks):
    for shown in (
        genbound.load(networks.root / "hostile").summary(),
        genbound.load(networks.root / "paired"),
    ):
        source = shown._repr_html_()
        assert "With probability" in words(source)
        assert not re.search("<(html|body|script|img)", source)
        styles = re.sub(r"/\*.*?\*/", "", re.search("<style>(.*)</style>", source, re.DOTALL)[1])
        selectors = re.findall(r"([^{}]+)\{", styles)
        assert all(each.strip().startswith((".genbound", "@media")) for each in selectors)


def test_a_learner_that_is_never_wrong_gets_a_page(tmp_path):
    y = np.arange(40) % 2
    run(lambda X, y, seed: lambda rows: rows[:, 0], y[:, None], y, out=tmp_path / "run")
    assert "Flagged as memorized: 0 of" in words(tmp_path / "run/report.html")


@pytest.mark.parametrize("values", [[0], [-0.03, 0.4], [0.0004], [1, 1], [-0.2], [7e4]])
def test_an_axis_covers_its_values_with_few_ticks(values):
    scale = round_scale(values)
    assert all(0 <= scale.at(value) <= 100 for value in [0, *values])
    assert 2 <= len(scale.ticks) <= 8


@pytest.mark.slow
def test_writing_a_page_loads_no_matplotlib(made):
    page = "genbound.load(sys.argv[1]).summary()._repr_html_()"
    code = f"import sys, genbound; {page}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, made.root / "plain"]).split()
    assert b"jinja2" in loaded
    assert b"matplotlib" not in loaded


def test_carried_state_marks_every_figure(cli, made):
    Path("m.py").write_text(
        "import numpy, pathlib, pickle\n"
        "def fit(X, y, seed):\n"
        "    file = pathlib.Path('seen.pickle')\n"
        "    seen = pickle.loads(file.read_bytes()) if file.exists() else {}\n"
        "    seen |= {tuple(row): label for row, label in zip(numpy.array(X), y)}\n"
        "    file.write_bytes(pickle.dumps(seen))\n"
        "    return lambda rows: [seen.get(tuple(row), y[0]) for row in numpy.array(rows)]\n"
    )
    table(600).to_csv("t.csv", index=False)
    options = ("--target", "label", "--learner", "m.py:fit", "--jobs", 1, "--supersamples", 1)
    printed = cli("measure", "t.csv", *options, "--out", "run").out
    assert printed.index("cannot be trusted") < printed.index(f"Overfitting (unknown, {CARRIED})")
    assert f"Bounds on the gap ({CARRIED})" in printed
    titles = re.findall(
        r"<(?:dt|h2)>(.*?)</[dh]", Path("run/report.html").read_text(encoding="utf-8")
    )
    assert [title for title in titles if CARRIED not in title] == ["Warnings"]
    assert pd.read_csv("run/rows.csv")["carried_state"].all()
    assert "carried_state" not in pd.read_csv(made.root / "plain/rows.csv")
    assert CARRIED in genbound.load("run").summary().plot(ax=Figure().add_subplot()).get_title(
        "left"
    )

    compared = " ".join(cli("report", "run", made.root / "plain").out.split())
    for text in (compared, words(Path("comparison.html"))):
        assert "run cannot be trusted" in text
        assert f"run ({CARRIED}): pooled f-CMI bound" in text
        assert "plain: plug-in f-CMI bound" in text


def test_a_grouped_run_shows_the_loss_on_rows_too(made, tmp_path):
    groups = np.r_[np.zeros(60), np.arange(1, 61)]
    grouped = run(nearest, made.X, made.y, groups=groups, out=tmp_path / "run")
    by_row = grouped.summary().to_dict()["by_row"]["heldout_loss"]["mean"]
    for text in (words(grouped.path / "report.html"), repr(grouped.summary())):
        assert re.search(rf"by row.*?{by_row:.3f}", text)
        assert "new rows" not in text
