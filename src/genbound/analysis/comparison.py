"""Is one learner better than another? Runs that share a plan are compared row for row."""

import itertools
import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.analysis.audit import Audit
from genbound.analysis.intervals import LEVEL, Spread, Z, holm, interval, p_value
from genbound.analysis.losses import Sides, unit_losses
from genbound.analysis.summarize import Findings
from genbound.analysis.withholding import false_loss_names
from genbound.bounds.catalogue import Values
from genbound.runs.evidence import Evidence

Verdict = Literal["lower", "higher", "cannot_tell"]


@dataclass(frozen=True)
class Analysed:
    name: str
    evidence: Evidence
    findings: Findings
    rows: pd.DataFrame


@dataclass(frozen=True)
class Leakage:
    """The difference of two audits' AUCs. Its figures are None where `reason` says why."""

    mean: float | None = None
    interval: list[float] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class PairedDifference:
    """The second run's figure minus the first's. Each interval holds on its own."""

    first: str
    second: str
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread
    leakage: Leakage
    interval: list[float] | None  # that of the held-out loss
    p_value: float  # of equal held-out losses, corrected for the number of pairs (Holm)
    verdict: Verdict  # on the second's held-out loss
    only_first: list[int]  # rows that the first run flags as memorized, and the second does not
    only_second: list[int]
    both: int


@dataclass(frozen=True)
class Comparison:
    runs: list[Analysed]
    paired: list[PairedDifference]
    unpaired: list[dict[str, str]]  # first, second, and the reason

    @property
    def is_sweep(self) -> bool:
        """Whether the runs differ in n and in nothing else."""
        rest = [run.evidence.manifest.identity_at_any_n for run in self.runs]
        sizes = {run.findings.n for run in self.runs}
        return len(sizes) == len(rest) and all(each == rest[0] for each in rest)

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [{"name": run.name} | run.findings.to_dict() for run in self.runs],
            "paired": [asdict(difference) for difference in self.paired],
            "unpaired": self.unpaired,
        }


def compare(runs: list[Analysed]) -> Comparison:
    tallies, unpaired = {}, []
    for (i, a), (j, b) in itertools.combinations(enumerate(runs), 2):
        if reason := _why_not_paired(a, b):
            unpaired.append({"first": a.name, "second": b.name, "reason": reason})
        else:
            tallies[i, j] = Differences()
    # Each run is read once, however many others it is compared with.
    read = {place: map(unit_losses, runs[place].evidence) for pair in tallies for place in pair}
    for supersample in itertools.zip_longest(*read.values()):
        losses = dict(zip(read, supersample, strict=True))
        for (i, j), tally in tallies.items():
            if losses[i]:
                tally.add_losses(losses[i][0], losses[j][0], trained=losses[i][1])
    corrected = holm([tally.p_value() for tally in tallies.values()]).tolist()
    paired = [
        _paired(runs[i], runs[j], tallies[i, j], p)
        for (i, j), p in zip(tallies, corrected, strict=True)
    ]
    return Comparison(runs, paired, unpaired)


def _why_not_paired(a: Analysed, b: Analysed) -> str | None:
    one, other = a.evidence.manifest, b.evidence.manifest
    # Features may differ: that is how two choices of columns are compared.
    if any(getattr(one.data, k) != getattr(other.data, k) for k in ("rows", "labels", "groups")):
        return "Their rows, labels or groups differ."
    if (one.loss, one.loss_function) != (other.loss, other.loss_function):
        return "Their losses differ."
    if not all(map(np.array_equal, _splits(a.evidence), _splits(b.evidence))):
        return "Their plans differ: use the same n, seed, coins, supersamples and splits."
    if not (a.findings.finished and b.findings.finished):
        return "One of them is unfinished."
    return None


def _splits(evidence: Evidence) -> tuple[Any, Any]:
    plan = evidence.plan
    return plan.pairs, np.array([t.packed_coins for t in plan.trainings if t.kind != "flip"])


class Differences(Sides):
    """Of two learners' losses on the same units."""

    _largest = 0.0

    def add_losses(self, first: Values, second: Values, trained: NDArray[np.bool_]) -> None:
        differences = second - first
        self.add(differences, trained)
        self._largest = max(self._largest, differences.max(), -differences.min())

    def errors(self) -> list[float]:
        """Of each side, with a score interval's allowance: a few disagreements prove nothing."""
        sides = (self.error(0), self.error(1))
        return [math.hypot(error, Z * (self._largest or 1) / units) for error, units in sides]

    def p_value(self) -> float:
        return p_value(float(self.by_supersample()[1].mean()), self.errors()[1])


def _paired(a: Analysed, b: Analysed, tally: Differences, corrected: float) -> PairedDifference:
    (p, q), errors = tally.by_supersample(), tally.errors()
    heldout = Spread.of(q, errors[1])
    verdict: Verdict = "lower" if heldout.mean < 0 else "higher"
    if corrected > LEVEL or false_loss_names(a.findings.warnings + b.findings.warnings):
        verdict = "cannot_tell"
    first, second = (run.rows["flagged"].to_numpy() for run in (a, b))
    contrast = (a.rows["memorization"] - b.rows["memorization"].to_numpy()).abs().to_numpy()

    def clearest_first(only: NDArray[np.bool_]) -> list[int]:
        rows = np.flatnonzero(only)
        return [int(row) for row in rows[np.argsort(-contrast[rows], kind="stable")]]

    return PairedDifference(
        first=a.name,
        second=b.name,
        train_loss=Spread.of(p, errors[0]),
        heldout_loss=heldout,
        gap=Spread.of(q - p, math.hypot(*errors)),
        leakage=_leakage(a.findings.audit, b.findings.audit),
        interval=heldout.interval,
        p_value=corrected,
        verdict=verdict,
        only_first=clearest_first(first & ~second),
        only_second=clearest_first(second & ~first),
        both=int((first & second).sum()),
    )


def _leakage(a: Audit, b: Audit) -> Leakage:
    if a.auc is None or b.auc is None:
        return Leakage(reason=f"One of them has no audit. {a.reason or b.reason}")
    if a.signal != b.signal:
        return Leakage(reason=f"One attack read {a.signal} and the other {b.signal}.")
    # On shared rows the two AUCs tend to move together, so this errs on the wide side.
    error = math.hypot(a.standard_error or 0, b.standard_error or 0)
    return Leakage(b.auc - a.auc, interval(b.auc - a.auc, error))
