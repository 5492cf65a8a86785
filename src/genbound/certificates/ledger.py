"""From counts to bounds, with every δ accounted for. docs/certificates.md has the proofs."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from genbound import bounds
from genbound.certificates import gaussians
from genbound.certificates.records import (
    Design,
    Drawn,
    EpochBound,
    HeldoutGuarantee,
    LedgerLine,
    Measured,
    SingleDraw,
    Step,
)

_PAC_BAYES = "the PAC-Bayes bound, over the candidate priors"
_SAMPLING = "the sampling error of the training loss, over the checkpoints"
_TO_RISK = "from held-out loss to risk, over the candidate posteriors"


def _line(purpose: str, delta: float, choices: int) -> LedgerLine:
    return LedgerLine(purpose, delta, choices, delta / choices)


def _priors(design: Design) -> int:
    # `published` certifies its last epoch; the others take the best.
    return design.sigmas * (1 if design.method == "published" else design.checkpoints)


def _searched(design: Design) -> int:
    return getattr(design, "searched", 1)


def _posteriors(design: Design) -> int:
    """How many predictors the held-out rows, through K, helped to choose from."""
    chosen = {"published": 1, "self": design.checkpoints, "paired": _priors(design)}
    return chosen[design.method] * _searched(design)


def ledger(design: Design) -> list[LedgerLine]:
    delta = design.delta
    if design.method == "published":
        return [_line("the slow and the fast bound, over the prior's σ", delta, 2 * design.sigmas)]
    if design.method == "self":
        return [
            _line(_PAC_BAYES, delta / 2, _priors(design) * _searched(design)),
            _line(_SAMPLING, delta / 2, design.checkpoints),
        ]
    # K dwarfs the first line's logarithm, so the other two make better use of δ.
    return [
        _line(_PAC_BAYES, delta / 5, _priors(design)),
        _line(_SAMPLING, 2 * delta / 5, design.checkpoints),
        _line(_TO_RISK, 2 * delta / 5, _posteriors(design)),
    ]


def _mean_at_most(mean: ArrayLike, count: float, delta: float) -> Any:
    """Hoeffding's bound in its kl form, on the expectation of a mean of independent losses."""
    return bounds.kl_inverse(np.minimum(mean, 1), -math.log(delta) / count)


def chain(design: Design, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
    """The bound after each step; the last is the result. It takes arrays, to search over σ."""
    n, (pac_bayes, *others) = design.n, ledger(design)
    if design.method == "published":
        slow, fast = _published(design, train_loss, kl, pac_bayes.each)
        return {"training loss": train_loss, "K and δ": np.minimum(slow, fast)}
    steps = {"training loss": train_loss}
    steps["its sampling error"] = p = _mean_at_most(train_loss, count, others[0].each)
    form = bounds.pac_bayes_kl_bound if design.method == "self" else bounds.pac_bayes_psi_bound
    steps["δ and the choices"] = form(p, 0, n=n, delta=pac_bayes.each)
    steps["K"] = bound = form(p, kl, n=n, delta=pac_bayes.each)
    if design.method == "paired":
        steps["held-out loss to risk"] = _mean_at_most(bound, n, others[1].each)
    return steps


def _published(design: Design, p: ArrayLike, kl: ArrayLike, delta: float) -> tuple[Any, Any]:
    forms = bounds.pac_bayes_slow_bound, bounds.pac_bayes_fast_bound
    slow, fast = (form(p, kl, n=design.n, delta=delta) for form in forms)
    return slow, fast


def epoch_bound(design: Design, at: Measured) -> EpochBound:
    kl = float(
        gaussians.gaussian_kl(at.squared_distance, at.sigma, at.prior_sigma, design.parameters)
    )
    steps = {k: float(v) for k, v in chain(design, at.train_loss, at.train_count, kl).items()}
    *_, last = steps.values()
    risk: float | None = last
    heldout_bound = slow = fast = None
    if design.method == "published":
        risk, heldout_bound = None, last
        slow, fast = _published(design, at.train_loss, kl, ledger(design)[0].each)
    elif design.method == "paired":
        heldout_bound = steps["K"]
    heldout = None if design.method == "self" else at.heldout_loss
    return EpochBound(
        at.epoch, risk, heldout_bound, slow, fast, kl, at.sigma, at.prior_sigma, at.train_loss,
        heldout, [Step(*step) for step in steps.items()],
    )  # fmt: skip


def chosen_place(design: Design, by_epoch: list[EpochBound]) -> int:
    if design.method == "published":
        return len(by_epoch) - 1
    return min(range(len(by_epoch)), key=lambda place: by_epoch[place].value)


def heldout_guarantee(
    design: Design, predictor: str, loss: float, count: float
) -> HeldoutGuarantee:
    """What the held-out rows alone show. `count` is below n if rows shared weight draws."""
    n, delta = design.n, design.delta / _posteriors(design)
    if count < n:
        risk = _mean_at_most(_mean_at_most(loss, count, delta / 2), n, delta / 2)
    elif design.zero_one:
        risk = bounds.clopper_pearson(round(loss * n), n=n, delta=delta)
    else:
        risk = _mean_at_most(loss, n, delta)
    return HeldoutGuarantee(predictor, loss, float(risk), design.delta)


def contradicted(design: Design, bound: float | None, loss: float | None, count: float) -> bool:
    """Whether a bound lies below the 99.9% lower confidence limit of its own held-out loss."""
    if bound is None or loss is None:
        return False
    if design.zero_one and count >= design.n:
        right = bounds.clopper_pearson(round((1 - loss) * design.n), n=design.n, delta=0.001)
    else:
        right = _mean_at_most(1 - loss, min(count, design.n), 0.001)
    return bool(bound < 1 - right)


def single_draw(design: Design, drawn: Drawn) -> SingleDraw:
    """A statement of its own, with its own δ. The draw's losses are exact, not sampled."""
    forms: dict[str, Any] = {
        "paired": {"Ψ": bounds.pac_bayes_psi_bound},
        "published": {"slow": bounds.pac_bayes_slow_bound, "fast": bounds.pac_bayes_fast_bound},
        "self": {"kl": bounds.pac_bayes_kl_bound},
    }[design.method]
    paired, certifies_itself = design.method == "paired", design.method == "self"
    # The interpolating form is paid for whether or not it turns out to apply.
    choices = _priors(design) * (len(forms) + (not certifies_itself))
    choices *= _searched(design) if certifies_itself else 1
    share = design.delta / 3 if paired else design.delta
    lines = [_line(f"{_PAC_BAYES} and the forms", share, choices)]
    given = {"n": design.n, "delta": lines[0].each}
    values = {
        name: form(drawn.train_loss, drawn.log_ratio, **given) for name, form in forms.items()
    }
    if drawn.train_loss == 0 and not certifies_itself:
        values["interpolating"] = bounds.pac_bayes_interpolating_bound(drawn.log_ratio, **given)
    best = min(values, key=values.__getitem__)
    risk = values[best] if certifies_itself else None
    if paired:
        lines.append(_line(_TO_RISK, design.delta - share, _posteriors(design)))
        risk = _mean_at_most(values[best], design.n, lines[1].each)
    plain = None
    if drawn.heldout_loss is not None:
        plain = heldout_guarantee(design, "the single draw", drawn.heldout_loss, design.n)
    heldout_bound = None if certifies_itself else values[best]
    return SingleDraw(risk, heldout_bound, best, drawn.log_ratio, drawn.train_loss, plain, lines)
