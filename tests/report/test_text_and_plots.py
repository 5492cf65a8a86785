"""Users' text in the terminal, rows.csv and plots; and what the plots show."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from support import line, nearest, run

import genbound
from genbound.display.rows import rows_csv
from genbound.errors import GenboundError


def summary_of(made, kind):
    return genbound.load(made.root / kind).summary()


def axes():
    return Figure().add_subplot()


def test_the_terminal_obeys_no_label(cli, made, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    printed = cli("report", made.root / "hostile", "--out", "page.html")
    assert printed.code == 0
    for text in (printed.out, repr(summary_of(made, "hostile"))):
        assert "\x1b" not in text
        assert r"red]\x1b[2J[/nosuch]" in text
        assert "[bold" in text


def test_no_cell_of_rows_csv_is_a_formula(made):
    with (made.root / "hostile/rows.csv").open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert lines[4]["label"] == "'=1+1"
    for each in lines:
        for name in ("id", "label", "usual_prediction", "suggested_label"):
            assert not each[name].startswith(("=", "+", "-", "@"))


def test_negative_numbers_stay_numbers(tmp_path):
    X, y = line(20)
    ids = ["-3", "-2.5", "-1+1", "\t=1", " =1", *map(str, range(15))]
    rows = run(nearest, pd.DataFrame(X, index=ids), y).summary().rows
    read = pd.read_csv(io.BytesIO(rows_csv(rows)))
    assert (y < 0).any()
    assert read["label"].tolist() == pytest.approx(y, rel=1e-12)
    assert read["usual_prediction"].dtype == float
    assert read["id"][:5].tolist() == ["-3", "-2.5", "'-1+1", r"\t=1", "' =1"]


def test_dollar_signs_in_a_plot_are_no_formula(made):
    ax = summary_of(made, "hostile").plot("classes", ax=axes())
    ax.figure.savefig(io.BytesIO())  # mathtext would refuse \nosuch
    assert r"$\nosuch{x}$ to $5" in [label.get_text() for label in ax.get_yticklabels()]


def test_the_default_plot_shows_the_gap_the_bounds_and_their_floors(made):
    summary = summary_of(made, "plain")
    pyplot.switch_backend("agg")
    ax = summary.plot()
    pyplot.close(ax.figure)
    bounds = [summary.bounds[name] for name in ("pooled_psi", "pooled", "fcmi")]
    values, floors = ([bar.get_width() for bar in bars] for bars in ax.containers)
    assert values == [summary.gap.mean, *(each.gap for each in bounds)]
    assert floors == [0, *(each.noise_floor for each in bounds)]
    assert "not a guarantee" in ax.get_legend().get_texts()[0].get_text()


def test_given_axes_are_used_and_no_figure_is_opened(made):
    summary, ax, figures = summary_of(made, "plain"), axes(), pyplot.get_fignums()
    assert summary.plot("memorization", ax=ax) is ax
    assert pyplot.get_fignums() == figures
    counted, flagged = (sum(bar.get_width() for bar in bars) for bars in ax.containers)
    assert counted == (summary.rows["memorization"] > 0).sum()
    assert flagged == summary.rows["flagged"].sum() > 0


def test_the_plot_over_epochs(networks):
    summary = summary_of(networks, "epochs")
    gaps = [at["gap"]["mean"] for at in summary.to_dict()["by_epoch"]]
    drawn = summary.plot("epochs", ax=axes()).lines[0]
    np.testing.assert_array_equal(drawn.get_data(), [[1, 2], gaps])


@pytest.mark.parametrize(
    ("kind", "remedy"), [("epochs", "checkpoints="), ("classes", "memorization"), ("pie", "'gap'")]
)
def test_a_plot_that_cannot_be_drawn_says_why(made, kind, remedy):
    with pytest.raises(GenboundError, match=remedy):
        summary_of(made, "exact").plot(kind)


def test_the_plot_of_an_unfinished_run_says_so(made):
    assert "unfinished" in summary_of(made, "unfinished").plot(ax=axes()).get_title("left")
