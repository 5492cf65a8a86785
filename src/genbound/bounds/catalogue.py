"""This table lists every bound that a run reports, with its input and its source.

The analysis, the reports and the manual all draw on it. docs/theory/every-bound.md describes the
bounds, and docs/theory/glossary.md explains the terms, such as pair, coin, flip and hypothesis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from genbound import bounds
from genbound.bounds._numbers import Floats


@dataclass(frozen=True)
class Context:
    """A context holds what a formula needs beside the information.

    Attributes:
        train_loss: each pair's mean training loss.
        lipschitz: the most that the loss changes for a unit change of a prediction, if known.
        dimension: the number of real numbers in one prediction.
    """

    train_loss: Floats
    lipschitz: float | None = None
    dimension: int = 1

    @property
    def n(self) -> int:
        """The number of pairs."""
        return len(self.train_loss)

    @property
    def p(self) -> float:
        """The mean training loss."""
        return float(self.train_loss.mean())


@dataclass(frozen=True)
class Form:
    """A form is a formula that turns information into a bound. Several entries may share it.

    Attributes:
        bounds: what the formula's value is a bound on.
        needs_zero_train_loss: whether it holds only for a learner that fits every training row.
    """

    title: str
    formula: Callable[[Floats, Context], Any]
    bounds: Literal["gap", "squared_gap"] = "gap"
    needs_zero_train_loss: bool = False


@dataclass(frozen=True)
class Ceiling:
    """A ceiling is the highest value that a pooled estimate of a bound may take.

    It comes from the plug-in estimate of the information, which takes each pair of rows alone.
    Noise makes that too high on average, so a pooled estimate above it is an error of the fit.

    Attributes:
        term: the key in `TERMS` of that plug-in information.
        form: the formula that turns the information into the ceiling.
    """

    term: str
    form: Form


@dataclass(frozen=True)
class Entry:
    """An entry describes one reported bound.

    Attributes:
        name: the bound's key in a run's JSON.
        term: the key in `TERMS` of the information that the form takes.
        source: where the bound is proved.
        ceiling: the highest value that a pooled estimate may take. Other bounds have none.
    """

    name: str
    term: str
    form: Form
    source: str
    ceiling: Ceiling | None = None


Requirement = Literal["splits", "sampled", "flips", "exact", "sgld", "vc_dimension", "closed_form"]
# A term is the information that a bound takes as its input. For each term, this gives the output of
# the learner that holds the information, in a report's words, and what a run needs to measure it.
TERMS: dict[str, tuple[str, Requirement]] = {
    "pooled_losses": ("a pair's losses, pooled over the rows", "sampled"),
    "pooled_difference": ("a pair's loss difference, pooled over the rows", "sampled"),
    "predictions": ("a pair's predictions", "splits"),
    "losses": ("a pair's losses", "splits"),
    "difference": ("a pair's loss difference", "splits"),
    "predictions_erasure": ("a pair's predictions, given the other coins", "flips"),
    "predictions_erasure_sum": ("all predictions, given the other coins", "flips"),
    "weights_erasure": ("the hypothesis, given the other coins", "flips"),
    "law_erasure": ("the law of a pair's predictions, given the other coins", "flips"),
    "law_erasure_sum": ("the law of all predictions, given the other coins", "flips"),
    "stability": ("none: the stability of the predictions", "flips"),
    "gradients": ("SGLD's steps, given the other coins", "sgld"),
    "weights": ("the hypothesis", "exact"),
    "predictions_joint": ("all predictions, about all coins", "exact"),
    "weights_joint": ("the hypothesis, about all coins", "exact"),
    "vc": ("all predictions, at most what the VC dimension allows", "vc_dimension"),
    "rows": ("the hypothesis, about the training rows", "closed_form"),
}


# When one training row is replaced, β is how far the prediction moves on that row, β₁ on a fresh
# row, and β₂ on another training row.
def _stability_gap(squares: Floats, context: Context) -> Any:
    """Return the stability bound on the gap. `squares` holds β², β₁² and β₂²."""
    assert context.lipschitz is not None
    return bounds.stability_gap_bound(
        np.sqrt(squares[0]), lipschitz=context.lipschitz, dimension=context.dimension
    )


def _stability_squared_gap(squares: Floats, context: Context) -> Any:
    """Return the stability bound on the squared gap. `squares` holds β², β₁² and β₂²."""
    assert context.lipschitz is not None
    return bounds.stability_squared_gap_bound(
        *np.sqrt(squares), lipschitz=context.lipschitz, n=context.n, dimension=context.dimension
    )


# In each formula, `i` is the information and `c` the context.
# These forms take a value for each pair.
_ROOT = Form("square root", lambda i, c: np.mean(bounds.sqrt_gap_bound(i)))
_ROOT_OF_MEAN = Form("square root of the mean", lambda i, c: bounds.sqrt_gap_bound(i.mean()))
_PSI = Form("Ψ", lambda i, c: np.mean(bounds.psi_bound(c.train_loss, i) - c.train_loss))
_FAST = Form("fast rate", lambda i, c: bounds.fast_rate_bound(c.p, i.mean()) - c.p)
_ZERO = Form(
    "interpolating", lambda i, c: bounds.interpolating_bound(i.mean()), needs_zero_train_loss=True
)
_SQUARED_MEAN = Form(
    "squared gap", lambda i, c: bounds.squared_gap_bound(i.mean() * c.n, n=c.n), "squared_gap"
)
# These forms take a single value for all n coins.
_JOINT_ROOT = Form("square root, m = n", lambda i, c: bounds.sqrt_gap_bound(i[0], m=c.n))
_JOINT_FAST = Form("fast rate, m = n", lambda i, c: bounds.fast_rate_bound(c.p, i[0], n=c.n) - c.p)
_JOINT_DOUBLE = Form(
    "2p + 3I/n", lambda i, c: bounds.fast_rate_bound(c.p, i[0], n=c.n, lam=1 / 3, gamma=2) - c.p
)
_JOINT_ZERO = Form(
    "interpolating, m = n",
    lambda i, c: bounds.interpolating_bound(i[0], n=c.n),
    needs_zero_train_loss=True,
)
_SQUARED = Form("squared gap", lambda i, c: bounds.squared_gap_bound(i[0], n=c.n), "squared_gap")
_STABLE = Form("stability", _stability_gap)
_STABLE_SQUARED = Form("squared gap", _stability_squared_gap, "squared_gap")

_H = "Harutyunyan et al. (2021), "
_HD = "Hellström and Durisi (2021), "
_FROM_PSI = "the Ψ bound"

# The plug-in bound `losses` would be too low a ceiling. It takes each pair's root first, and so
# gives 0 to a pair whose rare errors no split has shown. The root of the mean has no such bias.
_LOSSES_CEILING = Ceiling("losses", _ROOT_OF_MEAN)

CATALOGUE = (
    Entry("pooled", "pooled_losses", _ROOT, "Hellström and Durisi (2022)", _LOSSES_CEILING),
    Entry("pooled_psi", "pooled_difference", _PSI, _FROM_PSI, Ceiling("difference", _PSI)),
    Entry("fcmi", "predictions", _ROOT, _H + "Theorem 3.1"),
    Entry("fcmi_fast", "predictions", _FAST, _FROM_PSI),
    Entry("fcmi_interpolating", "predictions", _ZERO, _FROM_PSI),
    Entry("fcmi_psi", "predictions", _PSI, _FROM_PSI),
    Entry("losses", "losses", _ROOT, "Hellström and Durisi (2022)"),
    Entry("losses_fast", "losses", _FAST, _FROM_PSI),
    Entry("losses_interpolating", "losses", _ZERO, _FROM_PSI),
    Entry("losses_psi", "losses", _PSI, _FROM_PSI),
    Entry("difference", "difference", _ROOT, "Wang and Mao (2023)"),
    Entry("difference_fast", "difference", _FAST, _FROM_PSI),
    Entry("difference_interpolating", "difference", _ZERO, _FROM_PSI),
    Entry("difference_psi", "difference", _PSI, _FROM_PSI),
    Entry("fcmi_erasure", "predictions_erasure", _ROOT, _H + "Theorem 3.2"),
    Entry("fcmi_erasure_squared", "predictions_erasure_sum", _SQUARED, _H + "Theorem 3.2"),
    Entry("cmi_erasure", "weights_erasure", _ROOT, _H + "Theorem A.1"),
    Entry("cmi_erasure_squared", "weights_erasure", _SQUARED_MEAN, _H + "Theorem A.1"),
    Entry("law_erasure", "law_erasure", _ROOT, _H + "Proposition 4"),
    Entry("law_erasure_squared", "law_erasure_sum", _SQUARED, _H + "Proposition 4"),
    Entry("gradient", "gradients", _ROOT, "Haghifam et al. (2020)"),
    Entry("stability", "stability", _STABLE, _H + "Theorem 4.2"),
    Entry("stability_squared", "stability", _STABLE_SQUARED, _H + "Theorem 4.2"),
    Entry("fcmi_joint", "predictions_joint", _JOINT_ROOT, _H + "Theorem 3.1"),
    Entry("fcmi_squared", "predictions_joint", _SQUARED, _H + "Theorem 3.1"),
    Entry("cmi", "weights", _ROOT, _H + "Theorem 2.6"),
    Entry("cmi_fast", "weights", _FAST, _HD + "Corollary 4"),
    Entry("cmi_interpolating", "weights", _ZERO, _HD + "Corollary 7"),
    Entry("cmi_psi", "weights", _PSI, _FROM_PSI),
    Entry("cmi_joint", "weights_joint", _JOINT_ROOT, _HD + "equation 1"),
    Entry("cmi_joint_2p", "weights_joint", _JOINT_DOUBLE, _HD + "equation 2"),
    Entry("cmi_joint_fast", "weights_joint", _JOINT_FAST, _HD + "Corollary 3"),
    Entry("cmi_joint_interpolating", "weights_joint", _JOINT_ZERO, _HD + "Corollary 6"),
    Entry("cmi_squared", "weights_joint", _SQUARED, _H + "Theorem 2.6"),
    Entry("vc", "vc", _JOINT_ROOT, _H + "Theorem 4.1"),
    Entry("vc_squared", "vc", _SQUARED, _H + "Theorem 4.1"),
    Entry("subgaussian", "rows", _ROOT, _H + "Theorems 2.2 and 2.3"),
)
# The two main bounds, by each estimator: the tightest bound, and that of the f-CMI paper.
POOLED = ("pooled_psi", "pooled")
PLUG_IN = ("difference_psi", "fcmi")
BY_EPOCH = (*POOLED, *PLUG_IN, "gradient")  # the bounds that are also reported at each checkpoint
