"""Average precision and calibration are for the positive class, and the output names it."""

import numpy as np
import pandas as pd
import pytest
from report.reading import words
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import GaussianNB
from support import blobs, line, run, snapshot, summary

import genbound
from genbound import GenboundError
from genbound.findings.positive import positive_class

ONE = {"supersamples": 1, "splits": 2}
IS_FRAUD = np.arange(2000) < 60
X = np.random.default_rng(0).normal(size=(2000, 2)) + 0.9 * IS_FRAUD[:, None]
Y = np.where(IS_FRAUD, "fraud", "legit")


def expected_precision(measured, label):
    (trainings,) = measured.evidence()
    figures = []
    for trained in trainings.trained:
        train, heldout = trainings.rows[trained], trainings.rows[~trained]
        model = GaussianNB().fit(X[train], Y[train])
        scores = model.predict_proba(X[heldout])[:, list(model.classes_).index(label)]
        figures.append(average_precision_score(Y[heldout] == label, scores))
    return np.mean(figures)


@pytest.mark.parametrize(("named", "label"), [(None, "fraud"), ("legit", "legit")])
def test_the_figures_are_for_the_rarer_class_unless_another_is_named(named, label):
    measured = run(GaussianNB(), X, Y, **ONE)
    found = measured.summary(positive=named, slices=np.zeros(2000))
    precision = found.metrics["average_precision"].heldout.mean
    assert precision == pytest.approx(expected_precision(measured, label))
    assert (precision < 0.3) == (label == "fraud")
    assert found.slices[0].metrics == found.metrics
    came_true = sum(each.observed * each.share for each in found.calibration.heldout)
    assert came_true == pytest.approx(np.mean(label == Y))
    assert label in found.calibration.of
    assert found.positive == found.to_dict()["positive"] == label
    for text in (str(found), words(found._repr_html_())):
        assert f"The positive class is {label}" in text


@pytest.mark.parametrize(
    ("classes", "counts", "named", "expected"),
    [
        ([0, 1], [1, 9], None, 1),
        ([0.0, 1.0], [1, 9], None, 1.0),
        ([False, True], [1, 9], None, True),
        (["0", "1"], [1, 9], None, "1"),
        (["TRUE", "false"], [9, 1], None, "TRUE"),
        ([1, 2], [1, 9], None, 1),
        ([1, 2], [9, 1], None, 2),
        (["no", "yes"], [1, 9], None, "no"),
        (["a", "b"], [5, 5], None, "b"),
        ([0, 1], [9, 1], 0, 0),
        ([0, 1], [9, 1], "0", 0),
        ([1.0, 2.0], [9, 1], "1", 1.0),
        ([False, True], [9, 1], "false", False),
        (["1", "2"], [9, 1], 1, "1"),
        (["250.1", "250.10"], [1, 9], "250.10", "250.10"),
        (["Ill", "ill"], [1, 9], "ill", "ill"),
    ],
)
def test_which_class_is_positive(classes, counts, named, expected):
    assert classes[positive_class(classes, np.repeat([0, 1], counts), named)] == expected


@pytest.mark.parametrize(
    ("data", "named", "cause"),
    [
        ((X, Y), "scam", "the labels are 'fraud', 'legit'"),
        ((X, Y), ["fraud"], "one of the two labels"),
        ((X, np.arange(2000) % 3), 1, "there are 3"),
        (line(), 1, "this is regression"),
    ],
)
def test_a_wrong_positive_is_refused_before_any_training(tmp_path, data, named, cause):
    with pytest.raises(GenboundError, match=cause):
        run("knn", *data, positive=named, out=tmp_path / "run")
    assert not (tmp_path / "run" / "trainings").exists()


def test_only_two_classes_have_a_positive_one():
    assert summary("knn", *line(), **ONE).to_dict()["positive"] is None
    assert summary("knn", X[:90], np.arange(90) % 3, **ONE).to_dict()["positive"] is None


@pytest.mark.parametrize("named", [False, np.False_, 0])
def test_a_folder_remembers_the_choice_and_takes_another(tmp_path, named):
    rows, labels = blobs()
    run("knn", rows, labels == 1, out=tmp_path, **ONE)
    trainings = snapshot(tmp_path / "trainings")
    run("knn", rows, labels == 1, out=tmp_path, positive=named, **ONE)
    assert genbound.load(tmp_path).summary().positive is False
    assert snapshot(tmp_path / "trainings") == trainings


def test_the_commands_take_the_positive_class(cli, tmp_path):
    pd.DataFrame({"a": X[:200, 0], "kind": np.where(IS_FRAUD[:200], 1, 2)}).to_csv(
        "t.csv", index=False
    )
    measure = "measure t.csv --target kind --learner knn --splits 2 --supersamples 1 --jobs 1"
    assert cli(*measure.split(), "--json").json["positive"] == 1
    assert cli(*measure.split(), "--json", "--positive", 2).json["positive"] == 2
    (folder,) = (tmp_path / "genbound-runs").iterdir()
    assert cli("report", folder, "--json", "--positive", 1).json["positive"] == 1
    assert "the labels are 1, 2" in cli("report", folder, "--positive", 3).err
