"""Each finding is raised by a case made for it, and none by a case with nothing wrong."""

import re

import numpy as np
import pandas as pd
import pytest
from report.reading import words
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from support import blobs, line, run, summary, table

from genbound.display.terminal import terminal
from genbound.display.text import as_text

SIZE = {"supersamples": 1, "splits": 20}
X, Y = blobs(1200, shift=4)
NOISE = np.random.default_rng(1).random(1200)


def raised(found):
    return {each.topic: each.level for each in found.findings if each.level != "none"}


def said(found, topic):
    return next(each for each in found.findings if each.topic == topic)


@pytest.mark.parametrize(("learner", "data"), [(GaussianNB(), (X, Y)), ("linear", line(1200))])
def test_nothing_is_raised_where_nothing_is_wrong(learner, data):
    found = summary(learner, *data, slices=pd.Series(NOISE, name="noise"), **SIZE)
    assert raised(found) == {}
    assert len(found.findings) == 5
    assert not re.search(r"\b(safe|private)\b", str(found) + found._repr_html_())


def test_a_tree_on_noise_overfits_and_leaks():
    found = summary(DecisionTreeClassifier(), *blobs(1200, shift=0.7), **SIZE)
    assert raised(found).items() >= {"overfitting": "serious", "leakage": "serious"}.items()
    assert said(found, "overfitting").interval == found.gap.interval
    assert said(found, "leakage").value == found.audit.auc
    levels = [each.level for each in found.findings]
    assert levels == sorted(levels, key=["serious", "notable", "unknown", "none"].index)
    assert all(each.next_step for each in found.findings if each.level != "none")


def test_a_useless_learner_is_no_better_than_a_constant():
    found = summary(GaussianNB(), X, NOISE < 0.3, **SIZE)
    assert "no better than a constant guess" in said(found, "overfitting").statement
    assert (raised(found)["overfitting"], raised(found)["guarantee"]) == ("serious", "notable")


def test_a_rare_class_that_fares_badly_is_named():
    rare = NOISE < 0.15
    found = summary(LogisticRegression(), X[:, :1] - 4 * Y[:, None] + 1.6 * rare[:, None], rare)
    assert said(found, "subgroups").statement.startswith("Class True fares worst")
    assert said(found, "subgroups").value == found.classes[1].heldout_loss.mean
    assert raised(found)["subgroups"] == "serious"


def test_a_subgroup_with_flipped_labels_is_named_and_they_are_counted():
    site = pd.Series(np.where(np.arange(1200) % 6 == 0, "east", "west"), name="site")
    flipped = (site == "east") & (NOISE < 0.25)
    found = summary(GaussianNB(), X, Y ^ flipped.to_numpy(), slices=site, **SIZE)
    assert raised(found).keys() == {"subgroups", "labels"}
    assert "site: east" in said(found, "subgroups").statement
    assert said(found, "labels").value == pytest.approx(flipped.mean(), abs=0.002)


def test_a_few_exposed_rows_are_not_passed_off_as_a_general_leak():
    def memorizing_outliers(X, y, seed):
        known = {row.tobytes(): label for row, label in zip(X, y, strict=True) if row[0] > 90}
        usual = GaussianNB().fit(X[X[:, 0] < 90], y[X[:, 0] < 90])
        return lambda rows: [
            known.get(row.tobytes(), 0) if row[0] > 90 else said
            for row, said in zip(rows, usual.predict(rows), strict=True)
        ]

    odd = np.arange(1200) < 12
    found = summary(memorizing_outliers, X + 99 * odd[:, None], Y | odd, supersamples=1, splits=30)
    assert said(found, "leakage").statement.startswith("Some rows are exposed: 12 of 1,200.")
    assert raised(found)["leakage"] == "notable"


def test_the_subgroup_that_leaks_most_is_named():
    noisy = pd.Series(np.where(NOISE < 0.3, "east", "west"), name="site")
    labels = np.where(noisy == "east", np.arange(1200) % 2, Y)
    rows = X + 20 * (noisy == "east").to_numpy()[:, None]
    found = summary(DecisionTreeClassifier(), rows, labels, slices=noisy, **SIZE)
    assert "On the subgroup site: east, the attack's AUC is" in said(found, "leakage").statement


def test_a_withheld_guarantee_comes_first():
    found = summary(GaussianNB(), np.tile(X[:300], (2, 1)), np.tile(Y[:300], 2), **SIZE)
    first = found.findings[0]
    assert (first.topic, first.level) == ("guarantee", "serious")
    assert "duplicate_rows" in first.next_step


def test_the_terminal_fits_one_screen(made):
    found = summary(DecisionTreeClassifier(), made.X, made.y, splits=20)
    assert len(as_text(terminal(found._page()), width=100).splitlines()) <= 40


def test_the_page_has_the_parameters_and_a_model_card(tmp_path):
    found = run(DecisionTreeClassifier(max_depth=3), X, Y, out=tmp_path, **SIZE).summary()
    card = words(tmp_path / "rows.html").partition("For a model card")[2].partition("Method")[0]
    assert "DecisionTreeClassifier(max_depth=3) was trained 20 times" in card
    assert f"{found.heldout_loss.mean:.3f} [" in card
    assert found.heldout_guarantee.statement in card
    assert "independent draws" in card


def test_shown_columns_are_text_and_stay_off_a_shared_page(cli, tmp_path):
    notes = [f"<b>[red]note {row}" + "!" * 300 for row in range(80)]
    table().assign(note=notes).to_csv("t.csv", index=False)
    flags = ("--target", "label", "--ignore", "note", "--learner", "knn", "--supersamples", 1)
    outcome = cli("measure", "t.csv", *flags, "--jobs", 1, "--show", "note", "--out", "run")
    worst = pd.read_csv("run/rows.csv").sort_values("label_quality")["row"].iloc[0]
    assert f"<b>[red]note {worst}!" in words(tmp_path / "run/rows.html")
    assert "!" * 200 not in words(tmp_path / "run/rows.html")
    assert "<b>[red]note" in outcome.out
    assert "[red]" not in words(tmp_path / "run/report.html")
    shared = cli("report", "run", "--no-rows")
    assert (shared.code, "[red]" in shared.out) == (0, False)
    assert "Did you mean 'note'" in cli("measure", "t.csv", *flags, "--show", "notes").err
