"""An audit's figures are those of the very model, and say no more than its tables allow."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy import stats
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import genbound
from genbound import GenboundError

pytestmark = pytest.mark.filterwarnings("ignore::genbound.GenboundWarning")


def people(rows, seed, shift=0.0):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(shift, size=(rows, 4)), columns=list("abcd"))
    X["sex"] = generator.integers(2, size=rows)
    return X, 1 * (generator.random(rows) < expit(1.5 * X.a - X.b).to_numpy())


TRAIN, TEST = people(600, 0), people(300, 1)
BOTH = pd.concat([TRAIN[0], TEST[0]]), np.append(TRAIN[1], TEST[1])


def forest():
    return RandomForestClassifier(8, random_state=0)


def audit(model, *tables, **options):
    options = {"references": 20, "jobs": 1, "progress": False} | options
    return genbound.audit(model, *(tables or TRAIN + TEST), **options)


def levels(summary):
    return {finding.topic: finding.level for finding in summary.findings}


def warned(summary):
    return [caution.name for caution in summary.warnings]


@pytest.fixture(scope="module")
def model():
    return forest().fit(*TRAIN)


@pytest.fixture(scope="module")
def result(model):
    return audit(model)


def test_the_losses_and_metrics_are_the_models_own(model, result):
    summary = result.summary(slices="sex")
    assert summary.train_loss.mean == pytest.approx(1 - model.score(*TRAIN))
    assert summary.heldout_loss.mean == pytest.approx(1 - model.score(*TEST))
    auc = roc_auc_score(TEST[1], model.predict_proba(TEST[0])[:, 1])
    assert summary.metrics["roc_auc"].heldout.mean == pytest.approx(auc)
    women = TEST[0].sex.to_numpy() == 1
    error = 1 - model.score(TEST[0][women], TEST[1][women])
    assert summary.slices[1].heldout_loss.mean == pytest.approx(error)
    assert summary.bounds == {}
    assert "bounds" in summary.to_dict()["not_applicable"]


def test_the_guarantee_is_clopper_pearsons_on_the_test_rows(model, result):
    errors = int((model.predict(TEST[0]) != TEST[1]).sum())
    guarantee = result.summary(delta=0.01).heldout_guarantee
    assert guarantee.risk == pytest.approx(stats.beta.ppf(0.99, errors + 1, 300 - errors))
    assert guarantee.statement.startswith("If no test row was used")


def test_the_attack_finds_a_forests_rows(result):
    summary = result.summary()
    rows, found = summary.rows, summary.audit
    assert rows["member"].tolist() == [True] * 600 + [False] * 300
    assert found.auc == pytest.approx(roc_auc_score(rows["member"], rows["attack_score"]), abs=1e-3)
    assert found.auc > 0.7
    assert found.of == "model"
    assert found.epsilon > 0.5
    threshold = rows["attack_score"][~rows["member"]].nlargest(4).min()
    assert (rows["attack_score"][rows["exposed"]] > threshold).all()
    assert found.exposed == rows["exposed"].sum() == round(600 * found.tpr["0.01"])
    assert levels(summary)["leakage"] == "serious"
    assert levels(summary)["shift"] == "none"
    assert summary.shift.verdict == "alike"
    assert not summary.warnings


def test_a_pytorch_module_is_audited_as_it_stands():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(5, 2), torch.nn.Dropout(0.5))
    train, test = ((X.to_numpy("float32"), y) for X, y in (TRAIN, TEST))
    summary = audit(network, *train, *test, learner=LogisticRegression()).summary()
    # The module was handed over in training mode, but must be judged without its dropout.
    for (X, y), loss in (train, summary.train_loss), (test, summary.heldout_loss):
        predictions = network[0](torch.tensor(X)).argmax(dim=1).numpy()
        assert loss.mean == pytest.approx((predictions != y).mean())
    assert network.training


def test_the_model_is_not_changed():
    model = forest().fit(*TRAIN)
    before = pickle.dumps(model)
    audit(model)
    assert pickle.dumps(model) == before


@pytest.mark.slow
def test_a_model_that_saw_neither_table_leaks_nothing():
    covered, epsilons, exposed = 0, [], 0
    for seed in range(40):
        model = KNeighborsClassifier(5).fit(*people(400, 100 + seed))
        found = audit(model, *people(400, 200 + seed), *people(150, 300 + seed)).summary().audit
        covered += found.interval[0] <= 0.5 <= found.interval[1]
        epsilons.append(found.epsilon)
        exposed += found.exposed
    assert covered >= 36
    assert np.mean([not each for each in epsilons]) >= 0.95
    assert not exposed


def test_a_shift_is_reported_and_is_no_leak():
    model, shifted = LogisticRegression().fit(*TRAIN), people(300, 1, shift=0.8)
    summary = audit(model, *TRAIN, *shifted).summary()
    assert summary.shift.verdict == "differ"
    assert levels(summary)["shift"] == "notable"
    assert levels(summary)["leakage"] in ("none", "unknown")
    assert (summary.audit.of, summary.audit.epsilon, summary.audit.exposed) == (
        "references",
        None,
        None,
    )
    assert "differ from the training rows" in summary.heldout_guarantee.statement
    assert summary.heldout_guarantee.risk > summary.heldout_loss.mean


def test_a_forest_that_was_refitted_on_both_tables_gets_no_guarantee():
    summary = audit(forest().fit(*BOTH)).summary()
    assert summary.heldout_guarantee.risk is None
    assert summary.heldout_guarantee.doubts == ["saw_test_rows"]
    assert summary.audit.epsilon is None
    assert levels(summary)["leakage"] == "serious"
    assert levels(summary)["overfitting"] != "none"


@pytest.mark.parametrize("learner", [DecisionTreeClassifier(), DecisionTreeClassifier(max_depth=1)])
def test_references_of_another_learner_neither_clear_nor_accuse_a_model(learner):
    summary = audit(LogisticRegression().fit(*TRAIN), learner=learner).summary()
    assert levels(summary)["leakage"] == "unknown"
    assert summary.to_dict()["references"]["resemble"] is False


def test_a_test_table_that_holds_training_rows_is_not_used(model):
    test = pd.concat([TEST[0], TRAIN[0][:100]], ignore_index=True), np.r_[TEST[1], TRAIN[1][:100]]
    summary = audit(model, *TRAIN, *test).summary()
    assert warned(summary) == ["tables_overlap"]
    assert (summary.heldout_guarantee.risk, summary.audit.epsilon) == (None, None)
    assert levels(summary)["shift"] == "serious"
    assert summary.to_dict()["heldout_from"] == "references"
    assert len(summary.rows) == 1000


def test_without_test_rows_the_held_out_figures_are_labelled_estimates(model):
    summary = audit(model, *TRAIN, slices="sex").summary()
    assert summary.train_loss.mean == pytest.approx(1 - model.score(*TRAIN))
    risk = 1 - model.score(*people(20_000, 2))
    assert summary.heldout_loss.interval[0] < risk < summary.heldout_loss.interval[1]
    assert (summary.heldout_guarantee.risk, summary.audit.epsilon, summary.shift) == (None,) * 3
    assert levels(summary)["guarantee"] == "unknown"
    assert summary.audit.of == "references"
    assert summary.audit.exposed > 30
    for finding in summary.findings:
        assert finding.topic == "labels" or "estimates" in finding.statement


def test_without_test_rows_another_learners_figures_are_not_passed_off(model):
    summary = audit(model, *TRAIN, learner="linear").summary()
    assert warned(summary) == ["unlike_references"]
    assert [levels(summary)[topic] for topic in ("overfitting", "subgroups", "leakage")] == [
        "unknown"
    ] * 3
    assert not summary.audit.exposed


def test_groups_are_the_units_of_the_guarantee_and_of_epsilon():
    tables = []
    for (X, y), first in ((people(150, 0), 0), (people(100, 1), 150)):
        noise = np.random.default_rng(first).normal(0, 0.01, (3 * len(X), 5))
        X = (X.loc[X.index.repeat(3)] + noise).assign(patient=first + X.index.repeat(3))
        tables += [X.reset_index(drop=True), y.repeat(3)]
    model = forest().fit(tables[0].drop(columns="patient"), tables[1])
    summary = audit(model, *tables, groups="patient").summary()
    assert "100 test groups" in summary.heldout_guarantee.statement
    assert "group" in summary.audit.epsilon_statement
    ungrouped = audit(model, *tables).summary()
    assert (ungrouped.heldout_guarantee.risk, ungrouped.audit.epsilon) == (None, None)


def test_a_regressions_scale_comes_from_the_training_rows():
    (X, _), (X_test, _) = TRAIN, TEST
    y, y_test = X.a + X.c * X.d, X_test.a + X_test.c * X_test.d
    model = DecisionTreeRegressor(random_state=0).fit(X, y)
    summary = audit(model, X, y, X_test, y_test).summary()
    errors = np.abs(model.predict(X_test) - y_test)
    assert summary.metrics["mae"].heldout.mean == pytest.approx(
        mean_absolute_error(errors, 0 * errors)
    )
    assert summary.heldout_loss.mean == pytest.approx(np.minimum(errors / 4, 1).mean())
    assert summary.audit.auc > 0.95


class ByBatch(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict(self, X):
        return 1 * (np.asarray(X)[:, 0] > np.asarray(X)[:, 0].max() - 3)


def test_a_model_that_looks_at_other_rows_gets_no_guarantee():
    summary = audit(ByBatch().fit(*TRAIN)).summary()
    assert "predictions_not_rowwise" in summary.heldout_guarantee.doubts


def test_an_audit_resumes_grows_and_opens(model, result, tmp_path):
    first = audit(model, out=tmp_path)
    (tmp_path / "trainings" / "reference13.npz").unlink()
    with pytest.raises(GenboundError, match="Repeat the command"):
        genbound.load(tmp_path).summary()
    assert audit(model, out=tmp_path).summary().to_dict() == result.summary().to_dict()
    grown = audit(model, out=tmp_path, references=30).summary().to_dict()
    assert grown == audit(model, references=30).summary().to_dict()
    assert grown == genbound.load(first.path).summary().to_dict()
    with pytest.raises(GenboundError, match="can only grow"):
        audit(model, out=tmp_path)


def test_another_models_audit_is_not_replaced(model, tmp_path):
    audit(model, out=tmp_path)
    before = (tmp_path / "model.npz").read_bytes()
    with pytest.raises(GenboundError, match="other work"):
        audit(forest().fit(*BOTH), out=tmp_path)
    with pytest.raises(GenboundError, match="not a run folder"):
        genbound.measure("knn", *TRAIN, out=tmp_path, overwrite=True, jobs=1, progress=False)
    assert (tmp_path / "model.npz").read_bytes() == before


def test_two_models_are_compared_on_their_test_rows(model, result):
    linear = LogisticRegression().fit(*TRAIN)
    comparison = genbound.compare(result, audit(linear))
    (pair,) = comparison.paired
    assert pair.heldout_loss.mean == pytest.approx(model.score(*TEST) - linear.score(*TEST))
    assert pair.leakage.interval[1] < 0
    assert "Verdict" in str(comparison)
    others = audit(linear, *TRAIN), genbound.measure("knn", *BOTH, splits=2, jobs=1, progress=False)
    mixed = genbound.compare(result, *others)
    assert not mixed.paired
    assert "estimated" in str(mixed)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"references": 10}, "references"), ({"references": 25}, "in tens"), ({"delta": 2}, "delta")],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(GenboundError, match=message):
        audit(model, **options)


def test_a_model_that_knows_other_classes_is_refused():
    model = forest().fit(TRAIN[0], np.arange(600) % 3)
    with pytest.raises(GenboundError, match="knows the classes"):
        audit(model)


def test_measure_says_that_it_retrains_a_fitted_model(model, capsys):
    genbound.measure(model, *TRAIN, supersamples=1, splits=2, jobs=1, progress=False)
    assert "use genbound audit" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command(cli, tmp_path):
    for name, (X, y), first in (("train", TRAIN, 0), ("test", TEST, 600)):
        names = [f"person-{number}x" for number in range(first, first + len(X))]
        X.assign(ill=y, name=names).to_csv(tmp_path / f"{name}.csv", index=False)
    model = make_pipeline(StandardScaler(), forest()).fit(*TRAIN)
    skops.io.dump(model, tmp_path / "model.skops")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    tables = ("--train", tmp_path / "train.csv", "--test", tmp_path / "test.csv")
    flags = (*tables, "--target", "ill", "--id-column", "name", "--out", tmp_path / "out")
    refused = cli("audit", "model.pkl", *flags)
    assert (refused.code, "--trust-pickle" in refused.err) == (2, True)
    assert (
        cli("audit", "model.skops", *flags, "--slice", "sex", "--fail-on", "shift:notable").code
        == 0
    )
    assert cli("audit", "model.pkl", *flags, "--trust-pickle", "--fail-on", "serious").code == 3
    assert cli("report", "out", "--fail-on", "leakage:notable").code == 3

    record = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert record["heldout_loss"]["mean"] == pytest.approx(1 - model.score(*TEST))
    shared, private = (
        (tmp_path / "out" / name).read_text() for name in ("report.html", "rows.html")
    )
    assert re.search(r"person-\d+x", private)
    assert not re.search(r"person-\d+x", shared)
    assert "This model, a RandomForestClassifier in a Pipeline" in shared
