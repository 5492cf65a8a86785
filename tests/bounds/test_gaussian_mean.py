import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

EXAMPLE = Path(__file__).parents[2] / "examples/gaussian_mean.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
settings = pytest.mark.parametrize(("n", "noise"), [(2, 0.05), (5, 0.5), (20, 0.1)])


@settings
def test_gaussian_information_matches_the_covariance_determinants(n, noise):
    mixing = np.vstack([np.eye(n, n + 1), [1 / n] * n + [noise]])
    covariance = mixing @ mixing.T

    def with_rows(m):
        kept = [*range(m), n]
        return np.log(covariance[n, n] / np.linalg.det(covariance[np.ix_(kept, kept)])) / 2

    for m in range(1, n + 1):
        assert example.information(n, noise, m) == pytest.approx(with_rows(m))
    assert example.erasure_information(n, noise) == pytest.approx(with_rows(n) - with_rows(n - 1))


@settings
def test_gaussian_bounds_lie_above_the_simulated_gap(n, noise):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_000, n))
    w = rows.mean(axis=1) + noise * rng.normal(size=len(rows))
    grid, z = np.linspace(-6, 6, 241), np.linspace(-9, 9, 1801)
    risk = np.trapezoid(np.minimum((grid[:, None] - z) ** 2, 1) * norm.pdf(z), z)
    gaps = np.interp(w, grid, risk) - np.minimum((w[:, None] - rows) ** 2, 1).mean(axis=1)
    assert example.gap(n, noise) == pytest.approx(gaps.mean(), abs=4 * gaps.std() / 200)
    found = example.gap_bounds(n, noise)
    assert 0 < gaps.mean() < found["m = 1"] < min(found["m = n"], found["erasure"])
    squared = example.squared_gap_bounds(n, noise)
    assert np.mean(gaps**2) < squared["m = n"] < squared["erasure"]
    by_m = [example.information(n, noise, m) / m for m in range(1, n + 1)]
    assert by_m == sorted(by_m)


def test_the_example_prints_its_gap(capsys):
    example.main()
    assert f"{example.gap(100, 0.1):.5f}" in capsys.readouterr().out
