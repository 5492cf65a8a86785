"""Every public function against a value worked out by hand, and against bad input."""

import doctest
import inspect
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from mpmath import binomial, e, findroot, log, mpf, sqrt

from genbound import bounds
from genbound.errors import GenboundError

ROOT = Path(__file__).parents[2]


def kl(p, q):
    return p * log(p / q) + (1 - p) * log((1 - p) / (1 - q))


def psi(p, q):
    return p * log(2 * p / (p + q)) + q * log(2 * q / (p + q))


def root(function, level, low):
    return findroot(lambda q: function(q) - level, (low, 0.999), solver="bisect", tol=1e-25)


P, NEAR_ONE = mpf(0.1), mpf(0.8)
PSI_ROOT = root(lambda q: psi(P, q), 0.03, P)
PAC = {"kl": 30, "n": 400, "delta": 0.05}
PAC_LEVEL = (30 + log(2 * 20 / 0.05)) / 400
RATE = {"train_loss": 0.1, "information": 3, "n": 100}
WORKED = [
    ("kl", {"p": 0.25, "q": 0.5}, 0.75 * log(3) - log(2)),
    ("psi", {"p": 0.25, "q": 0.75}, 0.75 * log(3) - log(2)),
    ("kl_inverse", {"p": 0, "c": 0.3}, 1 - e**-0.3),
    ("psi_inverse", {"p": 0.1, "c": 0.03}, PSI_ROOT),
    ("psi_bound", {"train_loss": 0.1, "information": 0.03}, PSI_ROOT),
    (
        "psi_bound",
        {"train_loss": 0.8, "information": 0.03},
        root(lambda q: psi(1 - NEAR_ONE, 1 - q), 0.03, 0.8),
    ),
    ("binary_kl_bound", {"train_loss": 0, "information": 0.3}, 2 * (1 - e**-0.3)),
    ("sqrt_gap_bound", {"information": 0.36, "m": 8}, 0.3),
    ("squared_gap_bound", {"information": 3, "n": 50}, 0.8),
    ("heldout_squared_gap_bound", {"information": 3, "n": 50}, (3 + log(3)) * 2 / 25),
    ("subgaussian_gap_bound", {"information": 0.36, "sigma": 3, "m": 8}, 0.9),
    ("subgaussian_squared_gap_bound", {"information": 2, "sigma": 3, "n": 72}, 1 + log(3) / 2),
    ("tail_bound", {"squared_gap": 0.01, "epsilon": 0.2}, 0.25),
    ("erasure_gap_bound", {"information": [0, 0.02, 0.5]}, 0.4),
    ("erasure_gap_bound", {"information": [0, 0.02, 0.5], "sigma": 3}, 1.2),
    ("erasure_squared_gap_bound", {"information": [0.1, 0.4]}, 10),
    ("erasure_squared_gap_bound", {"information": [0.1, 0.4], "sigma": 3}, 9 + 18 * log(3)),
    ("erasure_information_bound", {"kl_forward": 0.3, "kl_reverse": 0.5}, 0.2),
    ("vc_information_bound", {"dimension": 4, "n": 100}, 4 + 4 * log(50)),
    ("vc_information_bound", {"dimension": 9, "n": 2}, log(1024)),
    ("stability_gap_bound", {"beta": 0.01, "lipschitz": 2, "dimension": 81}, 1.2),
    (
        "stability_squared_gap_bound",
        {"beta": 0.2, "beta_test": 0.1, "beta_train": 0.3, "lipschitz": 2, "n": 4, "dimension": 9},
        8 + 6 * 12 * sqrt(12 * 0.48),
    ),
    ("slow_rate_bound", RATE, 0.1 + sqrt(0.06)),
    ("fast_rate_bound", {**RATE, "lam": 1 / 3, "gamma": 2}, 0.29),
    ("fast_rate_bound", RATE, PSI_ROOT),
    (
        "fast_rate_constants",
        RATE,
        (lam := log(2 * PSI_ROOT / (P + PSI_ROOT)), log((P + PSI_ROOT) / (2 * P)) / lam),
    ),
    ("fast_rate_condition", {"lam": 1 / 3, "gamma": 2}, 1),
    ("interpolating_bound", {"information": 3, "n": 100}, 0.03 / log(2)),
    (
        "heldout_guarantee",
        {"heldout_loss": 0.1, "n": 400, "delta": 0.05},
        root(lambda q: kl(P, q), log(800) / 400, P),
    ),
    (
        "mean_risk_guarantee",
        {"heldout_loss": 0.1, "n": 400, "delta": 0.05},
        root(lambda q: kl(P, q), (1 + log(20)) / 400, P),
    ),
    ("mean_clopper_pearson", {"errors": [0, 0], "n": 20, "delta": 0.05}, 1 - (0.05 / e) ** 0.05),
    (
        "clopper_pearson",
        {"errors": 2, "n": 20, "delta": 0.05},
        root(
            lambda r: sum(binomial(20, k) * r**k * (1 - r) ** (20 - k) for k in range(3)), 0.05, P
        ),
    ),
    ("pac_bayes_slow_bound", {"train_loss": 0.1, **PAC}, 0.1 + sqrt(2 * (30 + log(400)) / 399)),
    ("pac_bayes_fast_bound", {"train_loss": 0.1, **PAC}, 0.1795 + 2.98 * (30 + log(20)) / 400),
    (
        "pac_bayes_fast_bound",
        {"train_loss": 0.1, **PAC, "lam": 0.5, "gamma": 3},
        0.3 + (30 + log(20)) / 200,
    ),
    ("pac_bayes_interpolating_bound", PAC, (30 + log(20)) / (400 * log(2))),
    ("pac_bayes_psi_bound", {"train_loss": 0.1, **PAC}, root(lambda q: psi(P, q), PAC_LEVEL, P)),
    ("pac_bayes_kl_bound", {"train_loss": 0.1, **PAC}, root(lambda q: kl(P, q), PAC_LEVEL, P)),
]
each_case = pytest.mark.parametrize(("name", "arguments"), [case[:2] for case in WORKED])
each_function = pytest.mark.parametrize("name", bounds.__all__)


def wrong_functions():
    return {
        name
        for name, arguments, value in WORKED
        if not np.allclose(getattr(bounds, name)(**arguments), np.array(value, float), 1e-10, 0)
    }


def test_worked_values():
    assert wrong_functions() == set()


@each_function
def test_halving_any_bound_is_caught(name, monkeypatch):
    """Fails too for a public function that has no worked value."""
    function = getattr(bounds, name)
    monkeypatch.setattr(bounds, name, lambda **arguments: np.divide(function(**arguments), 2))
    assert wrong_functions() == {name}


@each_case
def test_scalars_give_floats_and_arrays_broadcast(name, arguments):
    function = getattr(bounds, name)
    single = function(**arguments)
    parts = single if isinstance(single, tuple) else (single,)
    assert {type(part) for part in parts} == {bool if name == "fast_rate_condition" else float}
    for key, value in arguments.items():
        for shape in ((2, 3), (0,)):
            many = function(**{**arguments, key: np.broadcast_to(value, shape + np.shape(value))})
            for part, array in zip(parts, many if len(parts) == 2 else (many,), strict=True):
                np.testing.assert_allclose(array, np.full(shape, part), rtol=1e-14, strict=True)


OUT_OF_RANGE = {
    **dict.fromkeys(["p", "q", "train_loss", "heldout_loss"], (1.001, np.inf)),
    **dict.fromkeys(["n", "m"], (0, 2.5, np.inf)),
    **dict.fromkeys(["sigma", "epsilon", "lipschitz", "lam", "gamma"], (0, np.inf)),
    "delta": (0, 1),
    "errors": (0.5, [21]),
    "dimension": (1.5,),
}


@each_case
def test_bad_input_is_refused_by_name(name, arguments):
    for key in arguments:
        negative = -np.inf if key == "kl" else -1e-9
        for bad in (np.nan, [0.5, np.nan], "0.5", 1j, negative, *OUT_OF_RANGE.get(key, ())):
            with pytest.raises(GenboundError, match=f"^{key} "):
                getattr(bounds, name)(**{**arguments, key: bad})


def test_other_mistakes_are_refused():
    with pytest.raises(GenboundError, match="broadcast"):
        bounds.psi_bound([0.1, 0.2], [0.1, 0.2, 0.3])
    for information in (0.1, []):
        with pytest.raises(GenboundError, match="each pair"):
            bounds.erasure_gap_bound(information)
    for errors in (3, []):
        with pytest.raises(GenboundError, match="each model"):
            bounds.mean_clopper_pearson(errors, n=10, delta=0.05)
    with pytest.raises(GenboundError, match="2 or more"):
        bounds.pac_bayes_slow_bound(0.1, 1, n=1, delta=0.05)


@each_case
def test_extreme_input_never_gives_nan(name, arguments):
    extremes = {
        **dict.fromkeys(["p", "q", "train_loss", "heldout_loss"], (0, 5e-324, 1)),
        **dict.fromkeys(["n", "m", "dimension"], (2, 10**15)),
        **dict.fromkeys(["sigma", "epsilon", "lipschitz"], (5e-324, 1e308)),
        **dict.fromkeys(["lam", "gamma"], (5e-324, 1e308) if "condition" in name else ()),
        "delta": (5e-324, 1 - 2**-53),
        "errors": (0, 2),
        "kl": (-1e308, 0, 1e9, 1e308, np.inf),
    }
    choices = [extremes.get(k, (0, 5e-324, 1e308, np.inf)) or (v,) for k, v in arguments.items()]
    grid = dict(zip(arguments, np.array(list(itertools.product(*choices)), float).T, strict=True))
    grid |= {k: np.stack([grid[k]] * 2, axis=-1) for k, v in arguments.items() if np.ndim(v)}
    assert (np.asarray(getattr(bounds, name)(**grid)) >= 0).all()


@each_function
def test_docstring_has_assumptions_a_reference_and_an_example_that_runs(name):
    function = getattr(bounds, name)
    text = inspect.getdoc(function)
    assert "assumes" in text.lower()
    assert "Reference:" in text
    example = doctest.DocTestParser().get_doctest(text, {name: function}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_the_table_of_results_names_real_functions_and_tests():
    page = (ROOT / "docs/theory/functions.md").read_text(encoding="utf-8")
    rows = [line.split("|")[1:-1] for line in page.splitlines() if line.startswith("|")][2:]
    named = {name for row in rows for name in re.findall(r"`(.+?)`", row[2])}
    assert named == set(bounds.__all__)
    files = Path(__file__).parent.glob("test_*.py")
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    for row in rows:
        tests = re.findall(r"`(.+?)`", row[3])
        assert tests, row
        assert all(f"\ndef {test}(" in source for test in tests), row
