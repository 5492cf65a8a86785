"""Each bound, worked out again with mpmath from the theorems."""

import mpmath
import pytest
from mpmath import log, sqrt
from scipy import stats

from genbound.certificates.methods import METHODS, published
from genbound.certificates.methods.pac_bayes import Drawn, Measurement
from genbound.certificates.partition import make_partition
from genbound.certificates.spec import Design

N, K = 30_000, 200
AT = Measurement(1, 0.02, 0.02, 2 * K * 0.02**2, 0.05, 240_000, 0.052, N)


def inverse(divergence, p, c):
    return mpmath.findroot(lambda q: divergence(p, q) - c, (p + 1e-12, 0.999), solver="illinois")


def kl(p, q):
    return (p * log(p / q) if p else 0) + (1 - p) * log((1 - p) / (1 - q))


def psi(p, q):
    return (p * log(2 * p / (p + q)) if p else 0) + q * log(2 * q / (p + q))


def accounts(method, sigmas=13, checkpoints=3, zero_one=True):
    return METHODS[method](Design(method, N, 837_610, 0.05, sigmas, checkpoints, zero_one))


def close(value):
    return pytest.approx(float(value), rel=1e-9)


def test_paired():
    p = inverse(kl, 0.05, log(3 / 0.02) / 240_000)
    q = inverse(psi, p, (K + log(2 * sqrt(N) * 39 / 0.01)) / N)
    bound = accounts("paired").epoch_bound(AT)
    assert bound.heldout_loss_bound == close(q)
    assert bound.risk_bound == close(inverse(kl, q, log(39 / 0.02) / N))


def test_self():
    p = inverse(kl, 0.05, log(3 / 0.025) / 240_000)
    expected = inverse(kl, p, (K + log(2 * sqrt(N) * 39 / 0.025)) / N)
    assert accounts("self").epoch_bound(AT).risk_bound == close(expected)


def test_published():
    bound, delta = accounts("published", 27).epoch_bound(AT), 0.05 / 54
    assert bound.slow == close(0.05 + sqrt(2 * (K + log(sqrt(N) / delta)) / (N - 1)))
    assert bound.fast == close(1.795 * 0.05 + 2.98 * (K + log(1 / delta)) / N)
    assert (bound.risk_bound, bound.heldout_loss_bound) == (None, min(bound.slow, bound.fast))


@pytest.mark.parametrize("method", ["paired", "self", "published"])
def test_every_ledger_sums_to_delta(method):
    for lines in (
        accounts(method).ledger(),
        accounts(method).single_draw(Drawn(K, 0.05, None)).ledger,
    ):
        assert sum(line.each * line.choices for line in lines) == pytest.approx(0.05)


@pytest.mark.parametrize(("p", "form"), [(0.05, "Ψ"), (0, "interpolating")])
def test_single_draw(p, form):
    each = 0.05 / 3 / 78
    q = inverse(psi, p, (K + log(2 * sqrt(N) / each)) / N) if p else (K - log(each)) / N / log(2)
    draw = accounts("paired").single_draw(Drawn(K, p, 0.05))
    assert (draw.form, draw.heldout_loss_bound) == (form, close(q))
    assert draw.risk_bound == close(inverse(kl, q, log(39 / (0.1 / 3)) / N))


def test_the_heldout_guarantee_accounts_for_the_choice_of_posterior():
    def risk(count, **options):
        return accounts("paired", **options).heldout_risk(0.05, count)

    assert risk(N) == close(stats.beta.isf(0.05 / 39, 1501, N - 1500))
    assert risk(N, zero_one=False) == close(inverse(kl, 0.05, log(39 / 0.05) / N))
    q = inverse(kl, 0.05, log(78 / 0.05) / 3000)
    assert risk(3000) == close(inverse(kl, q, log(78 / 0.05) / N))


@pytest.mark.parametrize(
    ("limit", "found"), [(0.0349, 0.03), (0.0075, 0.007), (2.5, 2), (0.01, 0.01)]
)
def test_the_published_sigma_is_the_largest_of_one_digit(limit, found):
    assert published.largest_tolerated(lambda sigma: sigma / limit * 0.05, 0.05) == found
    grid = published.three_decades(found)
    assert len(set(grid)) == 27
    assert found in grid[9:18]


def test_the_windows_slide_from_the_first_n_rows_to_the_last():
    rows = make_partition(180, n=None, seed=0, split=0, prior_share=None, learns=False)
    expected = [rows.everything[start : start + 90].tolist() for start in range(0, 91, 10)]
    *windows, _ = accounts("published").trainings(rows).values()
    assert [window.tolist() for (window,) in windows] == expected
