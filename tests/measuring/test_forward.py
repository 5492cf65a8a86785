"""`time=` adds forward splits, whose figures are checked against scikit-learn by hand."""

import json
import warnings
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_absolute_error, r2_score, roc_auc_score
from support import blobs, run, snapshot, warned

import genbound
from genbound.data.build import make_dataset
from genbound.splits.forward import plan_forward

pytestmark = pytest.mark.filterwarnings("ignore::genbound.GenboundWarning")
QUICK = {"supersamples": 1, "splits": 4}
DAYS = pd.date_range("2019-01-01", periods=200)


def drifting(rows=600, turn=3.0, seed=0):
    """Return a table in time order, whose boundary between the classes turns by this angle."""
    generator = np.random.default_rng(seed)
    a, b, noise = generator.normal(size=(3, rows))
    angle = np.linspace(0, turn, rows)
    label = (a * np.cos(angle) + b * np.sin(angle) + noise / 3 > 0).astype(int)
    days = pd.date_range("2019-01-01", periods=rows)
    return pd.DataFrame({"date": days, "a": a, "b": b, "label": label})


def in_time(table, learner=None, **options):
    learner = learner or LogisticRegression(tol=1e-10)
    return run(learner, table, "label", **{"time": "date"} | QUICK | options)


def on_time(summary):
    (finding,) = (each for each in summary.findings if each.topic == "time")
    return finding


def periods_of(times, groups=None):
    dataset = make_dataset(*blobs(len(times)), groups=groups)
    return plan_forward(dataset, times).period_of_row


@pytest.fixture(scope="module")
def drifted():
    with warnings.catch_warnings(action="ignore"):
        return in_time(drifting().sample(frac=1, random_state=0)).summary()


def test_each_period_equals_scikit_learn(drifted):
    table, forward = drifting(), drifted.to_dict()["forward"]
    X, y, errors, aucs = table[["a", "b"]], table["label"], [], []
    for cut, period in zip(range(300, 600, 60), forward["periods"], strict=True):
        model = LogisticRegression(tol=1e-10).fit(X[:cut], y[:cut])
        X_later, y_later = X[cut : cut + 60], y[cut : cut + 60]
        scores = model.predict_proba(X_later)[:, 1]
        errors.append(1 - model.score(X_later, y_later))
        aucs.append(roc_auc_score(y_later, scores))
        assert (period["train_rows"], period["rows"]) == (cut, 60)
        assert period["start"] == str(table["date"][cut].date())
        assert period["train_loss"]["mean"] == pytest.approx(1 - model.score(X[:cut], y[:cut]))
        assert period["heldout_loss"]["mean"] == pytest.approx(errors[-1])
        assert period["metrics"]["roc_auc"]["mean"] == pytest.approx(aucs[-1])
        found = period["metrics"]["log_loss"]["mean"]
        assert found == pytest.approx(log_loss(y_later, scores), rel=1e-4)
    mean = np.mean(errors)
    assert forward["heldout_loss"]["mean"] == pytest.approx(mean)
    margin = 1.96 * np.sqrt(mean * (1 - mean) / 300)
    assert forward["heldout_loss"]["interval"] == pytest.approx(
        [mean - margin, mean + margin], abs=0.003
    )
    assert forward["range"] == pytest.approx([min(errors), max(errors)])
    assert forward["metrics"]["roc_auc"] == pytest.approx(np.mean(aucs))
    assert forward["excess"]["mean"] == pytest.approx(mean - drifted.heldout_loss.mean)


def test_regression_equals_scikit_learn():
    table = drifting(200).assign(label=lambda t: t["a"] * t.index / 50 + t["b"])
    X, y = table[["a", "b"]].to_numpy(), table["label"].to_numpy()
    forward = run(LinearRegression(), X, y, time=range(200), **QUICK).summary().to_dict()["forward"]
    predicted = LinearRegression().fit(X[:180], y[:180]).predict(X[180:])
    metrics = forward["periods"][-1]["metrics"]
    assert forward["column"] is None
    assert metrics["mae"]["mean"] == pytest.approx(mean_absolute_error(y[180:], predicted))
    assert metrics["r2"]["mean"] == pytest.approx(r2_score(y[180:], predicted))


def test_the_report_leads_with_the_later_rows(drifted):
    assert on_time(drifted).level == "serious"
    page = drifted._page(show_rows=False)
    assert (page.answers[0].topic, page.sections[0].title) == ("Time", "Later rows")
    (card,) = (each.blocks[0].blocks[0] for each in page.sections if "card" in each.title)
    for text in (page.answers[0].sentence, card):
        assert text.startswith("On later rows")
        assert "an estimate" in text
        assert "mix past and future" in text
    assert "taken out of the features" in drifted.to_dict()["notes"][-1]
    assert "Go by this run's loss on later rows" in warned(drifted)["time_order"]


def test_there_is_no_guarantee_even_for_independent_rows():
    table = drifting(turn=0)
    runs = [in_time(table, independent_rows=True), in_time(table, "knn")]
    summary, comparison = runs[0].summary(), genbound.compare(*runs)
    assert on_time(summary).level == "none"
    assert summary._page().answers[0].topic == "Time"
    assert "guarantee" not in {each.topic for each in summary.findings}
    for record in (summary.to_dict(), *comparison.to_dict(rows=False)["results"]):
        assert record["heldout_guarantee"]["risk"] is None
        assert "--time" in record["not_applicable"]["guarantee"]
    assert comparison._page().answers[0].topic == "Time"
    for page in (summary._repr_html_(), comparison._repr_html_()):
        assert "does not apply" in page
        assert "assumes that" not in page


def test_a_run_without_time_is_not_asked_and_is_told_of_the_remedy():
    summary = in_time(drifting(), "linear", time=None).summary()
    record = summary.to_dict()
    assert "forward" not in record
    assert "time" not in record["not_applicable"]
    assert "--time date" in warned(summary)["time_order"]


def test_one_bad_period_is_not_averaged_away():
    table = drifting(turn=0)
    table.loc[540:, "label"] = np.random.default_rng(1).integers(2, size=60)
    finding = on_time(in_time(table).summary())
    assert finding.level == "serious"
    assert "Period 5 stands out" in finding.statement


def test_a_small_n_cannot_show_that_time_is_harmless():
    assert on_time(in_time(drifting(turn=0), n=60).summary()).level == "unknown"


def test_the_shared_form_shows_no_time_and_no_rare_class(drifted):
    assert "2019-10-28" in str(drifted)
    shared = json.dumps(drifted.to_dict(rows=False)) + drifted._repr_html_()
    assert "2019-" not in shared
    assert "2020-" not in shared
    assert drifted.to_dict(rows=False)["forward"]["metrics"]

    table = drifting(200, turn=0)
    table.loc[100:, "label"] = (table.index[100:] % 20 == 0).astype(int)
    summary = in_time(table).summary()
    assert "roc_auc" in summary.to_dict()["forward"]["metrics"]
    forward = summary.to_dict(rows=False)["forward"]
    assert not any(each["metrics"] for each in (forward, *forward["periods"]))


def test_groups_may_lie_on_both_sides():
    table = drifting()
    table["shop"] = np.random.default_rng(0).integers(30, size=600)
    table.loc[597:, "shop"] = 30
    summary = in_time(table, groups="shop").summary()
    last = summary.to_dict()["forward"]["periods"][-1]
    past, later = table[:540], table[540:]
    model = LogisticRegression(tol=1e-10).fit(past[["a", "b"]], past["label"])
    wrong = later["label"] != model.predict(later[["a", "b"]])
    assert last["heldout_loss"]["mean"] == pytest.approx(wrong.groupby(later["shop"]).mean().mean())
    assert last["groups"] == later["shop"].nunique() == last["groups_seen"] + 1
    assert summary.to_dict(rows=False)["forward"]["periods"][-1]["groups_seen"] is None
    assert "groups that the model had seen" in on_time(summary).statement


def test_forward_trainings_resume_and_belong_to_the_identity(tmp_path):
    table, out = drifting(200), tmp_path / "run"
    whole = in_time(table, out=out).summary().to_dict()
    (out / "trainings" / "forward3.npz").write_bytes(b"damaged")
    partial = genbound.load(out).summary()
    assert partial.to_dict()["forward"] is None
    assert on_time(partial).level == "unknown"
    assert partial.heldout_guarantee.risk is None
    assert "not known" in str(partial)

    before = snapshot(out / "trainings")
    assert in_time(table, out=out).summary().to_dict() == whole
    after = snapshot(out / "trainings")
    assert [path.name for path in after if after[path] != before[path]] == ["forward3.npz"]
    for time in (None, table["date"].to_numpy()[::-1]):
        with pytest.raises(genbound.GenboundError, match="What differs: time"):
            in_time(table.drop(columns="date"), time=time, out=out)


@pytest.mark.slow
def test_workers_give_the_same_figures():
    here, there = (in_time(drifting(200), "forest", jobs=jobs).summary() for jobs in (1, 2))
    assert here.to_dict()["forward"] == there.to_dict()["forward"]


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.to_period(),
        DAYS - DAYS[0],
        list(DAYS.date),
        DAYS.strftime("%Y-%m-%d"),
        pd.Categorical(DAYS),
        pd.Series(list(DAYS.date), dtype="date32[pyarrow]"),
        pd.array(range(200), "Int64"),
        list(np.arange(200) / 8),
        2**62 + np.arange(200),
    ],
)
def test_kinds_of_times(times):
    assert periods_of(times).tolist() == np.repeat(range(6), [100, 20, 20, 20, 20, 20]).tolist()


def test_rows_of_one_time_stay_together():
    years = np.repeat([2021, 2022, 2023], 40)
    assert periods_of(years).tolist() == (years - 2021).tolist()


def test_a_period_has_ten_rows_or_groups():
    assert np.bincount(periods_of(np.arange(50))).tolist() == [30, 10, 10]
    rows = np.arange(200)
    assert np.bincount(periods_of(rows, groups=rows // 4)).tolist() == [120, 40, 40]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([1] * 40, "1 distinct time, cannot be cut"),
        ([1] * 39 + [2], "cannot be cut"),
        ([1] * 10 + [2] * 90, "cannot be cut"),
        ([*range(39), None], "missing in 1 row: 39"),
        ([*range(39), np.inf], "missing in 1 row"),
        ([date(2020, 1, 1)] * 39 + [pd.NaT], "missing in 1 row"),
        (["01/02/2020"] * 40, "needs dates or numbers"),
        ([True, False] * 20, "needs dates or numbers"),
    ],
)
def test_bad_times_are_refused(times, cause):
    with pytest.raises(genbound.GenboundError, match=cause):
        periods_of(times)


def test_bad_calls_are_refused():
    table = drifting(100)
    for options, cause in [
        ({"time": "dat"}, "date"),
        ({"time": [1, 2]}, "one value for each row"),
        ({"time_limit": 60}, "Leave out the limit"),
    ]:
        with pytest.raises(genbound.GenboundError, match=cause):
            in_time(table, **options)
    with pytest.raises(genbound.GenboundError, match="No other feature"):
        in_time(table[["date", "label"]])
    with pytest.raises(genbound.GenboundError, match="A sweep cannot"):
        genbound.sweep("knn", table, "label", n=[10, 20], time="date")
