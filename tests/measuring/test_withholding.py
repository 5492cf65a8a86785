"""A guarantee is stated, or withheld with its cause and remedy. There is no third state."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data.dependent_tables import patients
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.tree import DecisionTreeRegressor
from support import blobs, certify, line, nearest, run, summary, table, warned

import genbound

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = {"supersamples": 1, "splits": 2}
COMMAND = ("certify", "t.csv", "--target", "label", "--model", "knn", "--json")


def visits():
    """150 patients with six visits each. The risk on a new patient is 0.5."""
    rows, who = patients(np.random.default_rng(0), 150, 6, columns=5, noise=0.05)
    return rows.assign(patient_id=who)


def days():
    """The features wander, and a coin labels each 45 days. The risk on later rows is 0.5."""
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(900, 4)).cumsum(axis=0), columns=list("abcd"))
    labels = generator.integers(2, size=20).repeat(45)
    return rows.assign(label=labels, date=pd.date_range("2021-01-01", periods=900))


def shuffled(rows):
    return rows.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("rows", "options", "named"),
    [
        (visits(), [], "--groups patient_id"),
        (visits(), ["--ignore", "patient_id"], "--groups patient_id"),
        (shuffled(visits()), ["--id-column", "patient_id"], "--groups patient_id"),
        (shuffled(visits()).rename(columns={"patient_id": "mrn"}), [], "--groups mrn"),
        (visits().drop(columns="patient_id"), [], "Neighbouring lines"),
        (visits().drop(columns="patient_id").sort_values("label", kind="stable"), [], "lines"),
        (shuffled(visits()).drop(columns="patient_id"), [], "near-copies"),
        (days(), ["--ignore", "date"], "time order"),
        (shuffled(days()), ["--groups", "date"], "time order"),
        (shuffled(days().assign(date=np.arange(900) + 20_000)), ["--ignore", "date"], "time order"),
        (days().drop(columns="date"), [], "time order"),
        (table(200).assign(is_other=lambda t: t.label == "no"), [], "'is_other'"),
        (table(200).assign(fixed_on=lambda t: t.a.where(t.label == "no")), [], "'fixed_on'"),
    ],
)
def test_a_false_certificate_is_withheld_with_status_3(cli, rows, options, named):
    rows.to_csv("t.csv", index=False)
    outcome = cli(*COMMAND, *options)
    result = json.loads(outcome.out)
    assert (outcome.code, result["withheld"], result["risk_bound"]) == (3, True, None)
    assert named in result["statement"]
    assert result["classes"] == []


def test_groups_give_a_guarantee_above_the_true_risk(cli):
    visits().to_csv("t.csv", index=False)
    assert 0.5 < cli(*COMMAND, "--groups", "patient_id").json["risk_bound"] < 0.85


def test_a_run_on_dependent_rows_has_no_guarantee_and_no_clean_bill():
    found = summary("knn", visits().drop(columns="patient_id"), "label", **QUICK)
    guarantee = found.heldout_guarantee
    assert (guarantee.risk, guarantee.doubts) == (None, ["line_order"])
    levels = {each.topic: each.level for each in found.findings}
    assert levels["guarantee"] == "serious"
    assert "none" not in (levels["overfitting"], levels["leakage"])


@pytest.mark.parametrize(
    "oddity",
    [
        lambda t: t.assign(birth_date=shuffled(days())["date"].to_numpy()),
        lambda t: t.drop(columns=list("abc")).join(pd.DataFrame(blobs(900, 6)[0] > 0.7)),
        lambda t: t.sort_values("label", ignore_index=True),
        lambda t: t.assign(store_id=np.arange(900) % 30),
    ],
)
def test_a_harmless_oddity_raises_no_alarm(oddity):
    found = summary("knn", oddity(table(900)).rename(columns=str), "label", **QUICK)
    assert found.heldout_guarantee.risk < 0.3
    assert set(warned(found)) <= {"too_few_splits", "mostly_noise_floor"}


@pytest.mark.slow
def test_the_user_may_overrule_the_signs_and_the_statement_says_so(cli):
    visits().to_csv("t.csv", index=False)
    assert cli(*COMMAND, "--out", "c").code == cli("report", "c").code == 3
    later = cli("report", "c", "--independent-rows", "--json").json
    again = cli(*COMMAND, "--out", "c", "--independent-rows").json
    assert later["risk_bound"] == again["risk_bound"] == genbound.load("c").risk_bound < 0.5
    assert "You stated that the rows are independent" in later["statement"]
    assert later["doubts"] == []

    made = run("knn", visits(), "label", **QUICK)
    assert made.summary().heldout_guarantee.risk is None
    assert "You stated" in made.summary(independent_rows=True).heldout_guarantee.statement


def test_independent_rows_do_not_excuse_a_column_with_the_answer():
    assert certify("knn", table().assign(y=table().label), "label", independent_rows=True).withheld


def test_a_comparison_keeps_its_verdict_where_only_the_guarantee_is_withheld():
    runs = [run(name, visits(), "label", **QUICK) for name in ("linear", "forest")]
    assert [each.summary().heldout_guarantee.risk for each in runs] == [None, None]
    assert genbound.compare(*runs).paired[0].verdict == "lower"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "model"),
    [(blobs(400, shift=0.5), RandomForestClassifier(10)), (line(400), DecisionTreeRegressor())],
)
def test_a_learner_that_loads_a_fitted_model_gets_no_guarantee(tmp_path, data, model):
    (file := tmp_path / "model.pkl").write_bytes(pickle.dumps(model.fit(*data)))

    def fit(X, y, seed):
        return pickle.loads(file.read_bytes())

    made = run(fit, *data, supersamples=1, splits=20)
    found = made.summary()
    assert (found.heldout_guarantee.risk, found.heldout_guarantee.doubts) == (
        None,
        ["ignores_rows"],
    )
    assert "ignores its training rows" in found.heldout_guarantee.statement
    assert {each.topic: each.level for each in found.findings}["leakage"] == "unknown"
    other = run("knn", *data, supersamples=1, splits=20)
    assert genbound.compare(made, other).paired[0].verdict == "cannot_tell"
    assert certify(fit, *data).to_dict()["doubts"] == ["ignores_rows"]
    assert not certify(fit, *data, pretrained_elsewhere=True).withheld


@pytest.mark.parametrize("limit", [{}, {"time_limit": 1e6, "n": 200}])
@pytest.mark.parametrize("last_fit", [2, 4], ids=["before the repeat", "before the wrong labels"])
def test_a_run_that_is_stopped_before_its_checks_gets_no_guarantee(tmp_path, last_fit, limit):
    X, y = blobs(400, shift=0)
    (log := tmp_path / "fits").touch()

    def fit(rows, labels, seed):
        log.write_text(log.read_text() + ".")
        if len(log.read_text()) == last_fit + 1:
            raise KeyboardInterrupt
        return nearest(X, y, seed)  # it knows the held-out rows, whose labels are coin tosses

    options = QUICK | limit | {"out": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        run(fit, X, y, **options)
    stopped = genbound.load(tmp_path / "run").summary()
    assert stopped.heldout_loss.mean == 0
    assert stopped.heldout_guarantee.risk is None
    assert stopped.heldout_guarantee.doubts == ["unfinished"]
    assert summary(fit, X, y, **options).heldout_guarantee.doubts == ["ignores_rows"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, seed: NearestCentroid().fit(X, y),
        lambda X, y, seed: lambda rows: np.random.default_rng(seed).integers(2, size=len(rows)),
    ],
)
def test_a_stable_learner_or_a_guesser_keeps_its_guarantee(fit, seed):
    found = summary(fit, *blobs(200, shift=30, seed=seed), seed=seed, **QUICK)
    assert found.heldout_guarantee.doubts == []


def test_a_fitted_model_is_certified_on_a_condition_that_comes_first():
    X, y = blobs(400)
    result = certify(RandomForestClassifier(10).fit(X, y), X, y, already_fitted=True).to_dict()
    for key in ("statement", "classes_statement"):
        assert result[key].startswith("If the model never saw these rows, then with probability")


def test_a_stored_doubt_withholds_until_the_command_is_repeated(tmp_path):
    rows = table(40).assign(born=pd.date_range("1980-01-01", periods=40))
    folder = shutil.copytree(FIXTURES / "run-2-doubt", tmp_path / "run")
    then = json.loads((folder / "summary.json").read_text())["heldout_guarantee"]
    stored = genbound.load(folder).summary().heldout_guarantee
    assert (stored.risk, stored.doubts) == (None, ["time_order"])
    again = summary("linear", rows, "label", out=folder, **QUICK).heldout_guarantee
    assert again.risk == pytest.approx(then["risk"])
    assert "have not run" not in again.statement

    folder = shutil.copytree(FIXTURES / "certificate-2-doubt", tmp_path / "certificate")
    then = json.loads((folder / "summary.json").read_text())
    assert genbound.load(folder).withheld
    assert genbound.load(folder, independent_rows=True).risk_bound == then["risk_bound"]
    assert certify("linear", rows, "label", out=folder).risk_bound == then["risk_bound"]


def test_a_stored_folder_says_that_the_new_checks_have_not_run():
    statements = (
        genbound.load(FIXTURES / "run-2").summary().heldout_guarantee.statement,
        genbound.load(FIXTURES / "certificate-1").statement,
    )
    assert all(
        "checks of independence in this version of genbound have not" in s for s in statements
    )
