"""Parameters that name labels, probabilities in place of labels, and weights inside wrappers."""

import json
import signal

import numpy as np
import pytest
import sklearn
import xgboost
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE, RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, precision_score, recall_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, certify, run

from genbound import GenboundError
from genbound.data.source import as_dataset
from genbound.learners.protocol import TrainingSet
from genbound.learners.resolve import resolve_learner

TWO = {"supersamples": 1, "splits": 2}
X, Y = blobs(120, shift=0.8)


def xgb():
    return xgboost.XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1)


def trainer(learner, y=Y):
    return resolve_learner(learner, as_dataset(X, y, task=None)).learner


def predictions(learner, y):
    return np.asarray(trainer(learner, y).fit(X, y, seed=0).predict(X)).tolist()


def threshold(label):
    return FixedThresholdClassifier(xgb(), threshold=0.3, pos_label=label)


NAME_A_LABEL = {
    "pos_label": threshold,
    "in a pipeline": lambda label: make_pipeline(StandardScaler(), threshold(label)),
    "in a grid": lambda label: GridSearchCV(threshold(None), [{"pos_label": [label]}], cv=2),
    "a tuned threshold": lambda label: TunedThresholdClassifierCV(
        xgb(), scoring=make_scorer(recall_score, pos_label=label), cv=2, thresholds=5
    ),
    "a search's scorers": lambda label: GridSearchCV(
        FixedThresholdClassifier(xgb()),
        {"threshold": [0.35, 0.65]},
        scoring={
            "p": make_scorer(precision_score, labels=[label], average="macro", pos_label=None)
        },
        refit="p",
        cv=2,
    ),
}


@pytest.mark.parametrize("labels", [[1, 2], ["ham", "spam"], [-1, 0]])
@pytest.mark.parametrize("name", NAME_A_LABEL)
def test_a_parameter_names_the_users_label(name, labels):
    make, labels = NAME_A_LABEL[name], np.array(labels)
    by_number = [labels[make(number).fit(X, Y).predict(X)].tolist() for number in (0, 1)]
    assert by_number[0] != by_number[1]
    assert [predictions(make(label), labels[Y]) for label in labels.tolist()] == by_number


@pytest.mark.parametrize(("labels", "positive"), [([1, 2], 0), (["ham", "spam"], 1)])
def test_a_named_scorer_is_for_the_label_1_or_else_the_second(labels, positive):
    def tuned(scoring):
        return TunedThresholdClassifierCV(xgb(), scoring=scoring, cv=2, thresholds=5)

    labels = np.array(labels)
    wanted = tuned(make_scorer(precision_score, pos_label=positive)).fit(X, Y).predict(X)
    assert predictions(tuned("precision"), labels[Y]) == labels[wanted].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"param_grid": {}, "scoring": make_scorer(lambda y, said: np.mean(said[y == 1] == 1))},
        {"param_grid": {}, "scoring": lambda model, X, y: np.mean(model.predict(X) == 1)},
        {"param_grid": {"class_weight": [{1: 5}]}},
    ],
)
def test_labels_stay_as_they_are_where_their_meaning_cannot_be_kept(options):
    with pytest.raises(GenboundError, match="Number y yourself"):
        run(GridSearchCV(xgb(), cv=2, **options), X, Y + 1, **TWO)


@pytest.mark.parametrize(
    ("learner", "y", "affected"),
    [
        (threshold(1), Y + 1, True),
        (threshold(1), Y, False),
        (xgb(), Y + 1, False),
        (FixedThresholdClassifier(LGBMClassifier(verbose=-1), pos_label=1), Y + 1, False),
    ],
)
def test_an_older_folder_resumes_unless_a_label_was_misnamed(tmp_path, learner, y, affected):
    first = run(learner, X, y, out=tmp_path, **TWO).summary()
    stored = json.loads((tmp_path / "run.json").read_text())
    stored.pop("corrections")
    (tmp_path / "run.json").write_text(json.dumps(stored))
    if affected:
        with pytest.raises(GenboundError, match="pos_label"):
            run(learner, X, y, out=tmp_path, **TWO)
    else:
        assert run(learner, X, y, out=tmp_path, **TWO).summary().gap == first.gap


def method(X, y, seed):
    return LogisticRegression().fit(X, y).predict_proba


def table(X, y, seed):
    model = LogisticRegression().fit(X, y)
    return lambda rows: model.predict_proba(rows)


def column(X, y, seed):
    model = LogisticRegression().fit(X, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


WORDS = np.array(["no", "yes"])[Y]
RARE_FIRST = np.r_[0, Y[1:] + 1]  # one training in two lacks the class 0


@pytest.mark.parametrize("loss", [None, "brier"])
@pytest.mark.parametrize(
    ("fit", "y"), [(method, WORDS), (table, WORDS), (table, RARE_FIRST), (column, Y)]
)
def test_probabilities_are_taken_as_scores(fit, y, loss):
    given, usual = (
        run(learner, X, y, loss=loss, **TWO).summary() for learner in (fit, LogisticRegression())
    )
    assert (given.heldout_loss, given.metrics) == (usual.heldout_loss, usual.metrics)
    assert given.audit.auc == usual.audit.auc


def test_the_certified_model_of_probabilities_gives_labels():
    model, usual = (certify(each, X, WORDS).model for each in (table, LogisticRegression()))
    assert model.predict(X).tolist() == usual.predict(X).tolist()
    assert model.classes_.tolist() == ["no", "yes"]
    np.testing.assert_allclose(model.predict_proba(X), usual.predict_proba(X))


def test_a_fit_function_may_return_a_booster():
    def fit(X, y, seed):
        return xgb().fit(X, y).get_booster()

    assert predictions(fit, Y) == xgb().fit(X, Y).predict(X).tolist()


def test_a_training_of_one_class_has_one_column_of_probabilities():
    def fit(X, y, seed):
        return DummyClassifier().fit(X, y).predict_proba

    assert trainer(fit).fit(X, 0 * Y, seed=0).predict(X[:2]).tolist() == [0, 0]


def test_one_probability_does_not_say_which_word_it_is_for():
    with pytest.raises(GenboundError, match="not one of the labels"):
        run(column, X, WORDS, **TWO)


class NeedsWeights(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        assert sample_weight is not None
        return super().fit(X, y, sample_weight)


def piped(model):
    return make_pipeline("passthrough", model)


def fit_with_weights(learner):
    training = TrainingSet(X, Y, 0, weights=1.0 + 99 * Y)
    return trainer(learner).fit_one(training).predict(X)


@pytest.mark.parametrize(
    "learner",
    [
        CalibratedClassifierCV(NeedsWeights(), cv=2),
        piped(CalibratedClassifierCV(NeedsWeights(), cv=2)),
        VotingClassifier([("a", NeedsWeights()), ("b", GridSearchCV(NeedsWeights(), {}, cv=2))]),
        StackingClassifier([("a", NeedsWeights())], NeedsWeights(), cv=2),
        RFE(NeedsWeights()),
    ],
)
def test_weights_reach_a_wrapped_model(learner):
    assert fit_with_weights(learner).mean() > 0.9


LOSE_WEIGHTS = [
    OneVsRestClassifier(NeedsWeights()),
    OneVsOneClassifier(NeedsWeights()),
    FixedThresholdClassifier(NeedsWeights()),
    RFECV(NeedsWeights()),
    CalibratedClassifierCV(piped(NeedsWeights())),
    CalibratedClassifierCV(GridSearchCV(NeedsWeights(), {})),
    CalibratedClassifierCV(KNeighborsClassifier()),
    GridSearchCV(CalibratedClassifierCV(piped(NeedsWeights())), {}),
    VotingClassifier([("a", NeedsWeights()), ("b", CalibratedClassifierCV(piped(NeedsWeights())))]),
    StackingClassifier([("a", NeedsWeights())], KNeighborsClassifier()),
    AdaBoostClassifier(piped(NeedsWeights())),
]


@pytest.mark.parametrize("learner", LOSE_WEIGHTS)
def test_weights_that_would_be_lost_are_refused_before_any_training(tmp_path, learner):
    with pytest.raises(GenboundError, match=r"weights would not reach.*metadata routing"):
        run(learner, X, Y, sample_weight=1.0 + Y, out=tmp_path / "run", **TWO)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "wrap", [OneVsRestClassifier, lambda model: CalibratedClassifierCV(piped(model), cv=2)]
)
def test_metadata_routing_takes_weights_through_those_wrappers(wrap):
    with sklearn.config_context(enable_metadata_routing=True):
        learner = wrap(NeedsWeights().set_fit_request(sample_weight=True))
        assert fit_with_weights(learner).mean() > 0.9


@pytest.fixture
def usual_ctrl_c():
    """Have SIGINT raise KeyboardInterrupt, also if a shell started the tests in the background."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("usual_ctrl_c")
def test_a_network_that_catches_ctrl_c_is_not_certified_half_trained(tmp_path, monkeypatch):
    network, step, steps = MLPClassifier((4,), max_iter=20), MLPClassifier._backprop, []

    def interrupted(*arguments):
        steps.append(None)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupted)
    with pytest.raises(KeyboardInterrupt):
        certify(network, X, Y, out=tmp_path)
    assert not list(tmp_path.glob("trainings/*"))
    assert certify(clone(network), X, Y, out=tmp_path).model.n_iter_ == 20
