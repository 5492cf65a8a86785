"""An interval covers the truth, or lacks an end and says why, where few rows make the error."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from report.reading import words
from scipy.special import expit
from support import run, summary

import genbound
from genbound.stats.tails import HEAVY_TAIL, tail_index

ONE = {"supersamples": 1, "splits": 2}
TABLES = 30


def always(number):
    return lambda X, y, seed: lambda rows: np.full(len(rows), number)


def lognormal(seed, sigma=1.5):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(400, 2)), generator.lognormal(0, sigma, 400)


def share_covered(summaries, name, truth):
    intervals = [each.metrics[name].heldout.interval for each in summaries]
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("index", [0.25, 0.5, 1])
def test_the_tail_index_is_that_of_a_pareto_law(index):
    values = np.random.default_rng(0).random(10**5) ** -index
    assert tail_index(values) == pytest.approx(index, rel=0.15)


def test_the_tail_index_of_degenerate_values():
    assert tail_index(np.zeros(100)) == tail_index(np.ones(100)) == 0
    assert tail_index(np.arange(100.0) // 98) > HEAVY_TAIL


@pytest.mark.slow
def test_the_errors_on_a_lognormal_target_are_covered():
    found = [summary(always(0.0), *lognormal(seed), **ONE) for seed in range(TABLES)]
    mean, square = np.exp(1.5**2 / 2), np.exp(2 * 1.5**2)
    for name, truth in {
        "mae": mean,
        "rmse": square**0.5,
        "r2": -(mean**2) / (square - mean**2),
    }.items():
        assert share_covered(found, name, truth) >= 0.9, name
    for each in found:
        rmse = each.metrics["rmse"]
        assert (rmse.reason is not None) == np.isinf(rmse.gap.interval).any()


def test_normal_errors_keep_both_ends():
    for seed in range(5):
        X, y = lognormal(seed)
        for metric in summary(always(0.0), X, np.log(y), **ONE).metrics.values():
            assert np.isfinite(metric.gap.interval).all()
            assert metric.reason is None


def test_a_few_groups_that_make_the_error_are_a_heavy_tail():
    X, y = lognormal(0)
    groups = np.arange(100).repeat(30)
    found = summary(always(0.0), X[groups], y[groups], groups=groups, **ONE)
    assert found.metrics["rmse"].heldout.interval[1] == np.inf


class Confident:
    """It gives the class in the first column log-odds of 20."""

    def describe(self):
        return {}

    def fit(self, X, y, *, seed):
        return self

    def scores(self, X):
        return expit((2 * X[:, :1] - 1) * [-20, 20])

    def predict(self, X):
        return X[:, 0].astype(int)


@pytest.mark.slow
def test_the_log_loss_is_covered_where_errors_are_rare():
    found = []
    for seed in range(TABLES):
        generator = np.random.default_rng(seed)
        said = generator.integers(2, size=400)
        X = np.column_stack([said, generator.normal(size=400)])
        found.append(summary(Confident(), X, said ^ (generator.random(400) < 0.003), **ONE))
    assert sum(each.heldout_loss.mean == 0 for each in found) > 3  # tables that show no error
    assert share_covered(found, "log_loss", 0.003 * 20) >= 0.9
    assert share_covered(found, "brier", 0.003) >= 0.9


def test_every_display_copes_with_a_missing_end(tmp_path):
    X, y = lognormal(0)
    measured = run("knn", X, y, slices=X[:, 0] > 0, out=tmp_path, **ONE)
    found, stored = measured.summary(), json.loads((tmp_path / "summary.json").read_text())
    for metrics in (stored["metrics"], stored["slices"][0]["metrics"]):
        assert metrics["rmse"]["heldout"]["interval"][1] is None
        assert metrics["r2"]["heldout"]["interval"][0] is None
        assert "A few rows make most of the error" in metrics["rmse"]["reason"]
    for text in (" ".join(str(found).split()), words(tmp_path / "report.html")):
        assert ", ∞]" in text
        assert f"R²: {found.metrics['r2'].reason}" in text
        assert "No RMSE" not in text
    assert "nan%" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert np.isfinite(found.plot("metrics", ax=Figure().add_subplot()).get_xlim()).all()
    assert "Infinity" not in json.dumps(genbound.compare(measured, measured).to_dict())
