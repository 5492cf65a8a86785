"""Exact runs and flips, against brute force."""

import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import rel_entr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mutual_info_score
from support import blobs, line, nearest, run, summary, warned

from genbound import GenboundError
from genbound.bounds.catalogue import CATALOGUE
from genbound.evidence.loss import Loss
from genbound.runs.losses import brier

N = 5
EXACT = {"n": N, "exact": True, "splits": None, "supersamples": 1}


def model(predict, hypothesis):
    return SimpleNamespace(predict=predict, hypothesis=lambda: hypothesis)


def neighbour(X, y, seed):
    return model(nearest(X, y, seed), (X, y))


def threshold(X, y, seed):
    cut = min((-1, 0, 0.5, 1, 2), key=lambda cut: np.mean((X[:, 0] > cut) != y))
    return model(lambda rows: (rows[:, 0] > cut).astype(int), cut)


def majority(X, y, seed):
    vote = int(y.mean() > 0.5)
    return model(lambda rows: np.full(len(rows), vote), vote)


def noisy(X, y, seed):
    weights = np.sign((2 * y - 1) @ X + np.random.default_rng(seed).normal(size=X.shape[1]))
    return model(lambda rows: (rows @ weights > 0).astype(int), weights)


def ridge(X, y, seed):
    fitted = Ridge().fit(X, y)
    return model(fitted.predict, (fitted.coef_, fitted.intercept_))


LEARNERS = [neighbour, threshold, majority, noisy, ridge]


def data_for(learner):
    return line(40) if learner is ridge else blobs(40, shift=0.8)


@functools.cache
def enumerated(learner, seed=0):
    return run(learner, *data_for(learner), seed=seed, **EXACT)


class BruteForce:
    """Every split retrained by hand. Arrays are indexed [split, pair, side]."""

    def __init__(self, learner, seed=0):
        X, y = data_for(learner)
        evidence = enumerated(learner, seed).evidence()
        pairs = evidence.plan.pairs[0]
        self.coins = np.array(list(itertools.product((0, 1), repeat=N)))
        rows = pairs[np.arange(N), self.coins]
        models = [learner(X[each], y[each], evidence.plan.trainings[0].seed) for each in rows]
        self.hypotheses = [repr(each.hypothesis()) for each in models]
        self.said = np.array([m.predict(X[pairs.ravel()]).reshape(N, 2) for m in models])
        losses = np.minimum(abs(self.said - y[pairs]) / (evidence.loss.scale or 1), 1)
        self.trained = np.arange(2) == self.coins[..., None]
        self.p = losses[self.trained].reshape(-1, N).mean(axis=1)
        self.q = losses[~self.trained].reshape(-1, N).mean(axis=1)

    def information(self, u, of_weights=False):
        outcomes = self.hypotheses if of_weights else [repr(s[u].tolist()) for s in self.said]
        return mutual_info_score([repr(coins[u]) for coins in self.coins], outcomes)

    def flipped(self, i):
        return self.said[np.arange(2**N) ^ 1 << N - 1 - i]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_bound_is_at_least_the_exact_gap(learner, seed):
    result, brute = enumerated(learner, seed).summary().to_dict(), BruteForce(learner, seed)
    gaps = brute.q - brute.p
    assert result["gap"]["mean"] == pytest.approx(gaps.mean())
    assert {"cmi", "cmi_erasure", "cmi_joint_2p", "fcmi_joint"} <= set(result["bounds"])
    for name, bound in result["bounds"].items():
        assert bound["gap"] >= gaps.mean() - 1e-12, name
        assert (bound["kind"], bound["noise_floor"]) == ("exact", 0)
    exact = result["exact"]
    assert exact["heldout_squared_gap"] == pytest.approx(np.mean(gaps**2))
    assert exact["heldout_squared_gap"] <= exact["heldout_squared_gap_bound"]
    for bound in result["squared_gap_bounds"].values():
        assert bound["squared_gap"] >= exact["heldout_squared_gap"]
    listed = [*result["bounds"], *result["squared_gap_bounds"], *result["not_applicable"]]
    listed = [name for name in listed if name != "subgroups"]  # a finding, and not a bound
    assert sorted(listed) == sorted(entry.name for entry in CATALOGUE)


@pytest.mark.parametrize("learner", LEARNERS)
def test_bounds_grow_with_m_and_fall_along_the_chain(learner):
    result = enumerated(learner).summary()
    for name in ("fcmi", "cmi"):
        assert np.diff([at[name] for at in result.to_dict()["exact"]["by_m"]]).min() >= -1e-9
    for form in ("", "_fast", "_psi"):
        chain = [result.bounds[name + form].gap for name in ("cmi", "fcmi", "losses", "difference")]
        assert np.diff(chain).max() <= 1e-9
    for name in ("fcmi", "cmi"):
        assert result.bounds[f"{name}_erasure"].gap >= result.bounds[name].gap - 1e-9


@pytest.mark.parametrize("learner", [neighbour, threshold, noisy])
def test_exact_values_agree_with_brute_force(learner):
    result, brute = enumerated(learner).summary().to_dict(), BruteForce(learner)
    for m, at in enumerate(result["exact"]["by_m"], 1):
        for name in ("fcmi", "cmi"):
            subsets = map(list, itertools.combinations(range(N), m))
            roots = [math.sqrt(2 * brute.information(u, name == "cmi") / m) for u in subsets]
            assert at[name] == pytest.approx(np.mean(roots), abs=1e-7)
    everything, p, log2 = list(range(N)), brute.p.mean(), math.log(2)
    f, w = brute.information(everything), brute.information(everything, True)
    changed = np.array([(brute.said != brute.flipped(i)).any(axis=2) for i in range(N)])
    own = changed[np.arange(N), :, np.arange(N)].mean(axis=1)
    names = np.array(brute.hypotheses)
    moved = np.array([np.mean(names != names[np.arange(2**N) ^ 1 << i]) for i in range(N)])
    expected = {
        "fcmi_joint": math.sqrt(2 * f / N),
        "cmi_joint": math.sqrt(2 * w / N),
        "cmi_joint_2p": p + 3 * w / N,
        "fcmi_erasure": np.sqrt(2 * log2 * own).mean(),
        "cmi_erasure": np.sqrt(2 * log2 * moved).mean(),
        "fcmi_squared": 8 * (f + 2) / N,
        "cmi_squared": 8 * (w + 2) / N,
        "fcmi_erasure_squared": 8 * (log2 * changed.any(axis=2).mean(axis=1).sum() + 2) / N,
        "cmi_erasure_squared": 8 * (log2 * moved.sum() + 2) / N,
    }
    samplewise = sum(brute.information([i], True) for i in range(N))
    lam = np.linspace(1e-6, log2 - 1e-9, 200_001)
    for name, nats in (("cmi_fast", samplewise), ("cmi_joint_fast", w)):
        expected[name] = np.min((nats / N - p * np.log(2 - np.exp(lam))) / lam) - p
    if learner is neighbour:
        expected["cmi_interpolating"] = samplewise / (N * log2)
        expected["cmi_joint_interpolating"] = w / (N * log2)
    else:
        assert "not always 0" in result["not_applicable"]["cmi_interpolating"]
    found = {name: bound["gap"] for name, bound in result["bounds"].items()}
    found |= {name: bound["squared_gap"] for name, bound in result["squared_gap_bounds"].items()}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_stability_agrees_with_brute_force():
    result, brute = enumerated(ridge).summary().to_dict(), BruteForce(ridge)
    squares = np.zeros(3)
    for i in range(N):
        change, others = (brute.said - brute.flipped(i)) ** 2, (np.arange(N) != i)[:, None]
        places = change[:, i], change[others & ~brute.trained], change[others & brute.trained]
        squares += [place.mean() / N for place in places]
    assert [each["value"] for each in result["stability"].values()] == pytest.approx(squares**0.5)
    gamma = 1 / result["loss"]["scale"]
    expected = 2**1.5 * math.sqrt(gamma * squares[0] ** 0.5)
    assert result["bounds"]["stability"]["gap"] == pytest.approx(expected)
    expected = 32 / N + 12**1.5 * gamma * math.sqrt(squares @ [2, N, N])
    assert result["squared_gap_bounds"]["stability_squared"]["squared_gap"] == pytest.approx(
        expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 4])
def test_stability_of_class_probabilities(classes):
    X, y = blobs(40)[0], np.arange(40) % classes

    def smooth(X, y, seed):
        def scores(rows):
            weights = np.exp(-((rows[:, None] - X) ** 2).sum(axis=2)) @ np.eye(classes)[y] + 2
            return weights / weights.sum(axis=1, keepdims=True)

        return SimpleNamespace(predict=lambda rows: scores(rows).argmax(axis=1), scores=scores)

    finished = run(smooth, X, y, loss="brier", **EXACT)
    pairs = next(iter(finished.evidence())).rows.reshape(N, 2)
    coins = np.arange(2**N)[:, None] >> np.arange(N) & 1
    laws = np.array(
        [smooth(X[r], y[r], 0).scores(X[pairs.ravel()]) for r in pairs[range(N), coins]]
    )
    laws = laws.reshape(-1, N, 2, classes)
    moves = [((laws - laws[np.arange(2**N) ^ 1 << i]) ** 2).sum(axis=3)[:, i] for i in range(N)]
    beta, result = np.sqrt(np.mean(moves)), finished.summary().to_dict()
    constants = np.array([each["value"] for each in result["stability"].values()])
    assert constants[0] == pytest.approx(beta, rel=1e-5)
    expected = 2**1.5 * (classes - 1) ** 0.25 * math.sqrt(2**0.5 * beta)
    assert result["gap"]["mean"] < result["bounds"]["stability"]["gap"] == pytest.approx(expected)
    expected = 32 / N + 12**1.5 * math.sqrt(2 * (classes - 1) * constants**2 @ [2, N, N])
    squared = result["squared_gap_bounds"]["stability_squared"]["squared_gap"]
    assert squared == pytest.approx(expected)

    sampled = summary(smooth, X, y, loss="brier", n=N, supersamples=1, splits=30, flips=30)
    found = sampled.to_dict()["stability"]["beta"]
    assert abs(found["value"] - beta) < 3 * found["standard_error"]


def test_the_brier_scores_lipschitz_constant_is_reached_and_never_passed():
    p, q = np.random.default_rng(0).dirichlet([0.1] * 4, size=(2, 5000))
    q = 0.99 * p + 0.01 * q
    one, other = (brier(np.zeros(5000), each, np.arange(4)) for each in (p, q))
    steepest = np.max(abs(one - other) / np.linalg.norm(p - q, axis=1))
    assert 0.99 * Loss("brier").lipschitz < steepest <= Loss("brier").lipschitz


def test_proposition_4_uses_the_law_that_is_scored():
    X, y = blobs(40, shift=0.8)

    def smooth(X, y, seed):
        def scores(rows):
            weights = np.exp(-((rows[:, None] - X) ** 2).sum(axis=2))
            one = (weights @ y + 0.1) / (weights.sum(axis=1) + 0.2)
            return np.column_stack([1 - one, one])

        return SimpleNamespace(predict=lambda rows: scores(rows).argmax(axis=1), scores=scores)

    assert (
        "draw the labels"
        in summary(smooth, X, y, **EXACT).to_dict()["not_applicable"]["law_erasure"]
    )
    finished = run(smooth, X, y, draw_labels=True, **EXACT)
    pairs = finished.evidence().plan.pairs[0]
    coins = np.arange(2**N)[:, None] >> np.arange(N) & 1
    rows = pairs[np.arange(N), coins]
    laws = np.array([smooth(X[r], y[r], 0).scores(X[pairs.ravel()]) for r in rows])
    laws = laws.reshape(-1, N, 2, 2)
    halves = [
        rel_entr(laws, laws[np.arange(2**N) ^ 1 << i])[:, i].sum((1, 2)) / 2 for i in range(N)
    ]
    bound = finished.summary().bounds["law_erasure"].gap
    assert bound == pytest.approx(np.sqrt(2 * np.mean(halves, axis=1)).mean(), rel=1e-5)
    losses = np.where(y[pairs] == 1, laws[..., 0], laws[..., 1])
    trained = np.arange(2) == coins[..., None]
    assert bound >= losses[~trained].mean() - losses[trained].mean() > 0


def test_drawn_labels_follow_the_scores():
    def biased(X, y, seed):
        return SimpleNamespace(
            predict=None, scores=lambda rows: np.tile([0.8, 0.2], (len(rows), 1))
        )

    biased_learner = SimpleNamespace(describe=dict, fit=lambda X, y, *, seed: biased(X, y, seed))
    result = summary(biased_learner, *blobs(400), draw_labels=True)
    losses = [each.heldout_loss.mean for each in result.classes]
    assert losses == pytest.approx([0.2, 0.8], abs=0.03)


@pytest.mark.slow
def test_sampled_estimates_approach_the_exact_values():
    X, y = data_for(neighbour)
    exact = enumerated(neighbour).summary().bounds
    errors = []
    for splits in (10, 100, 1500):
        sampled = summary(neighbour, X, y, n=N, supersamples=1, splits=splits).bounds
        plug_in = sampled.keys() - {"pooled", "pooled_psi"}
        errors.append(max(abs(sampled[name].gap - exact[name].gap) for name in plug_in))
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("learner", [threshold, ridge])
def test_sampled_flips_are_within_their_error_of_the_exact_values(learner):
    exact = enumerated(learner).summary()
    sampled = summary(learner, *data_for(learner), n=N, supersamples=1, splits=200, flips=400)
    bound = sampled.bounds["fcmi_erasure"]
    assert 0 < bound.standard_error < 0.05
    pooled = math.sqrt(2 * exact.bounds["fcmi_erasure"].nats)
    assert abs(bound.gap - pooled) < 3 * bound.standard_error
    assert pooled >= exact.bounds["fcmi_erasure"].gap
    for name, constant in (sampled.to_dict()["stability"] or {}).items():
        true = exact.to_dict()["stability"][name]["value"]
        assert abs(constant["value"] - true) < 3 * constant["standard_error"]


def test_a_flip_shares_its_seed_and_differs_in_one_coin():
    finished = run(nearest, *blobs(), flips=15)
    plan = finished.evidence().plan
    assert len(plan.flips(1)) == 15
    for flip in plan.flips(1):
        base = plan.splits(1)[flip.base]
        assert flip.seed == base.seed
        assert np.flatnonzero(plan.coins(flip) != plan.coins(base)).tolist() == [flip.flipped]


def test_flips_that_change_nothing_get_a_warning():
    result = summary(nearest, *blobs(shift=30), flips=3)
    assert result.bounds["fcmi_erasure"].gap == 0
    assert "no_flip_changed" in warned(result)


@pytest.mark.parametrize("options", [EXACT, {"flips": 20}])
def test_an_incomplete_hypothesis_gives_no_bound(options):
    result = summary(lambda X, y, seed: model(nearest(X, y, 0), 1), *blobs(40, shift=0), **options)
    assert not [name for name in result.bounds if name.startswith("cmi")]
    assert "different predictions" in result.to_dict()["not_applicable"]["cmi_erasure"]


def test_too_many_pairs_are_refused_before_any_training(tmp_path):
    with pytest.raises(GenboundError, match="at most 12"):
        run(nearest, *blobs(), **EXACT | {"n": 13}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_vc_dimension_needs_two_classes():
    X, y = blobs(400)
    finished = run(LogisticRegression(), X, y, splits=2)
    bound = finished.summary(vc_dimension=4).bounds["vc"]
    assert bound.gap == pytest.approx(math.sqrt(2 * 4 * math.log(2 * math.e * 200 / 4) / 200))
    assert "vc" not in finished.summary().bounds
    three = summary(LogisticRegression(), X, np.arange(400) % 3, splits=2, vc_dimension=4)
    assert "two classes" in three.to_dict()["not_applicable"]["vc"]


def test_a_vc_dimension_that_the_gap_contradicts_gets_a_warning():
    assert "vc_contradicted" in warned(summary(nearest, *blobs(400, shift=0), vc_dimension=1))


@pytest.mark.parametrize("options", [EXACT | {"n": 6, "supersamples": 3}, {"flips": 2}])
def test_a_learner_that_ignores_its_seed_is_not_called_exact(options):
    def unseeded(X, y, seed):
        return nearest(X, np.random.default_rng().integers(2, size=len(y)), 0)

    result = summary(unseeded, *blobs(), **options)
    assert "not_repeatable" in warned(result)
    assert {bound.kind for bound in result.bounds.values()} == {"estimate"}
