"""Is one learner better than another? Runs that share their splits are compared row for row."""

import itertools
import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from genbound.cautions.withholding import false_loss_names
from genbound.findings.audit.exposure import ModelAudit
from genbound.findings.exposure import ExposureRecord
from genbound.findings.question import Results
from genbound.findings.scope import ScopeRecord
from genbound.findings.summary import figures_as_json, with_nulls
from genbound.runs.audit_evidence import AuditEvidence
from genbound.runs.evidence import RunEvidence
from genbound.stats.arrays import Mask
from genbound.stats.intervals import LEVEL, Spread, holm, interval
from genbound.stats.roc import Audit
from genbound.stats.sides import LossDifferenceTally

Verdict = Literal["lower", "higher", "cannot_tell"]  # on the second of two runs' held-out loss


@dataclass(frozen=True)
class NamedRun:
    """A run in a comparison: its name there, its evidence, and its figures."""

    name: str
    evidence: RunEvidence | AuditEvidence
    results: Results

    @property
    def n(self) -> int:
        """How many rows, or groups, each model trained on."""
        return self.results[ScopeRecord].n

    @property
    def audit(self) -> Audit:
        """The attack's figures."""
        return self.results[ExposureRecord].audit


@dataclass(frozen=True)
class Leakage:
    """The second run's attack AUC minus the first's. If that is unknown, `reason` says why."""

    mean: float | None = None
    interval: list[float] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class PairedDifference:
    """The second run's figures minus the first's. Each interval holds on its own.

    Attributes:
        interval: the interval of the difference in held-out loss.
        p_value: of equal held-out losses, corrected for the number of pairs (Holm).
        verdict: whether the second run's held-out loss is significantly lower or higher.
        only_first: the rows that the first run flags as memorized, and the second does not.
        both: how many rows both runs flag.
    """

    first: str
    second: str
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread
    leakage: Leakage
    interval: list[float] | None
    p_value: float
    verdict: Verdict
    only_first: list[int]
    only_second: list[int]
    both: int


@dataclass(frozen=True)
class ComparedRuns:
    """Several runs, and each two of them: `paired`, or else `unpaired` with the reason."""

    runs: list[NamedRun]
    paired: list[PairedDifference]
    unpaired: list[dict[str, str]]

    @property
    def is_sweep(self) -> bool:
        """Whether the runs differ in n and in nothing else."""
        runs = [run.evidence for run in self.runs if isinstance(run.evidence, RunEvidence)]
        rest = [run.manifest.identity_at_any_n for run in runs]
        sizes = {run.spec.n for run in runs}
        return len(sizes) == len(self.runs) and all(each == rest[0] for each in rest)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON values."""
        return {
            "results": [{"name": run.name} | figures_as_json(run.results) for run in self.runs],
            "paired": [with_nulls(asdict(difference)) for difference in self.paired],
            "unpaired": self.unpaired,
        }


def compare_runs(runs: list[NamedRun]) -> ComparedRuns:
    """Compare each two of the runs, where they share their rows, loss and splits.

    Both runs are read one supersample, or draw of rows, at a time, and their losses are subtracted
    row by row. Holm's rule corrects the p-values for the number of pairs of runs.
    """
    tallies, unpaired = {}, []
    for (i, first), (j, second) in itertools.combinations(enumerate(runs), 2):
        if reason := _why_not_paired(first.evidence, second.evidence):
            unpaired.append({"first": first.name, "second": second.name, "reason": reason})
        else:
            tallies[i, j] = LossDifferenceTally(own_units=first.evidence.own_units)
    # Each run is read once, however many others it is compared with.
    places = sorted({place for pair in tallies for place in pair})
    readers = [(batch.by_unit() for batch in runs[place].evidence) for place in places]
    for supersample in itertools.zip_longest(*readers):
        units = dict(zip(places, supersample, strict=True))
        for (i, j), tally in tallies.items():
            if units[i] is not None:  # Another pair of runs may have more supersamples.
                tally.add(units[i].losses, units[j].losses, units[i].trained)
    p_values = holm([tally.p_value() for tally in tallies.values()]).tolist()
    paired = [
        _difference(runs[i], runs[j], tallies[i, j], p_value)
        for (i, j), p_value in zip(tallies, p_values, strict=True)
    ]
    return ComparedRuns(runs, paired, unpaired)


def _why_not_paired(
    first: RunEvidence | AuditEvidence, second: RunEvidence | AuditEvidence
) -> str | None:
    """Return why two runs cannot be compared row for row, or None if they can.

    `members` marks the rows that trained an audited model. It is None for a run, and for an audit
    without test rows. Two runs need the same pairs of rows, and the same coins to split them.
    """
    one, other = first.manifest, second.manifest
    # Features may differ: that is how two choices of columns are compared. But without labels, a
    # loss is about the features, and the fingerprint of the labels covers them.
    shared = ("rows", "labels", "groups")
    if any(getattr(one.data, name) != getattr(other.data, name) for name in shared):
        targets = "labels" if one.has_labels or other.has_labels else "columns"
        return f"Their rows, {targets} or groups differ."
    if (one.loss, one.loss_function) != (other.loss, other.loss_function):
        return "Their losses differ."
    if isinstance(first, AuditEvidence) or isinstance(second, AuditEvidence):
        if (
            first.members is None
            or second.members is None
            or (first.members != second.members).any()
        ):
            return "An audit is paired only with another that used the same test rows."
    elif not all(map(np.array_equal, _pairs_and_coins(first), _pairs_and_coins(second))):
        return "Their plans differ: use the same n, seed, coins, supersamples and splits."
    if not (first.finished and second.finished):
        return "One of them is unfinished."
    return None


def _pairs_and_coins(evidence: RunEvidence) -> tuple[Any, Any]:
    """Return the arrays that fix a run's splits: its pairs of rows, and each split's coins."""
    splits = [training for training in evidence.plan.trainings if training.kind != "flip"]
    return evidence.plan.pairs, np.array([split.packed_coins for split in splits])


def _difference(
    first: NamedRun, second: NamedRun, tally: LossDifferenceTally, p_value: float
) -> PairedDifference:
    """Return how the second run differs from the first: in losses, leakage and memorized rows.

    `p_value` tests for equal held-out losses, and is already corrected for the number of tests.
    """
    losses, rows = tally.losses(), (first.results.rows, second.results.rows)
    verdict: Verdict = "lower" if losses.heldout_loss.mean < 0 else "higher"
    # There is no verdict if the difference may be chance, or a warning shows a loss to be too good.
    if p_value > LEVEL or false_loss_names(first.results.warnings + second.results.warnings):
        verdict = "cannot_tell"
    in_first, in_second = (each["flagged"].to_numpy() for each in rows)
    with np.errstate(invalid="ignore"):  # A row's memorization may be infinite in both.
        contrast = np.abs(rows[0]["memorization"].to_numpy() - rows[1]["memorization"].to_numpy())

    def clearest_first(chosen: Mask) -> list[int]:
        places = np.flatnonzero(chosen)
        return [int(place) for place in places[np.argsort(-contrast[places], kind="stable")]]

    return PairedDifference(
        first=first.name,
        second=second.name,
        **vars(losses),
        leakage=_leakage(first.audit, second.audit),
        interval=losses.heldout_loss.interval,
        p_value=p_value,
        verdict=verdict,
        only_first=clearest_first(in_first & ~in_second),
        only_second=clearest_first(in_second & ~in_first),
        both=int((in_first & in_second).sum()),
    )


def _leakage(first: Audit, second: Audit) -> Leakage:
    """Return the second attack's AUC minus the first's, or why the two cannot be compared.

    The attack guesses which rows trained a model. Its `signal` is the output that it read, such as
    probabilities or labels. An audit has `why_references` if other models were attacked in its
    place.
    """
    if first.auc is None or second.auc is None:
        return Leakage(reason=f"One of them has no audit. {first.reason or second.reason}")
    if any(isinstance(each, ModelAudit) and each.why_references for each in (first, second)):
        return Leakage(
            reason="The attack's figures are estimates from references, for one of them or both."
        )
    if first.signal != second.signal:
        return Leakage(reason=f"One attack read {first.signal} and the other {second.signal}.")
    # On shared rows the two AUCs tend to move together, so this errs on the wide side.
    error = math.hypot(first.standard_error or 0, second.standard_error or 0)
    return Leakage(second.auc - first.auc, interval(second.auc - first.auc, error))
