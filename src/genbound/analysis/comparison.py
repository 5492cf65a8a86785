"""Several runs side by side. Those that share a plan are compared split for split."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from genbound.analysis.records import Findings, Spread
from genbound.runs.folder import RunFolder


@dataclass(frozen=True)
class Analysed:
    name: str
    folder: RunFolder
    findings: Findings
    rows: pd.DataFrame


@dataclass(frozen=True)
class PairedDifference:
    """The second run's figure minus the first's, taken on each supersample."""

    first: str
    second: str
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread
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
        identities = [run.folder.manifest.identity for run in self.runs]
        rest = [each | {"settings": each["settings"] | {"n": 0}} for each in identities]
        sizes = {run.findings.n for run in self.runs}
        return len(sizes) == len(rest) and all(each == rest[0] for each in rest)

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [{"name": run.name} | run.findings.to_dict() for run in self.runs],
            "paired": [asdict(difference) for difference in self.paired],
            "unpaired": self.unpaired,
        }


def compare(runs: list[Analysed]) -> Comparison:
    comparison = Comparison(runs, [], [])
    for a, b in itertools.combinations(runs, 2):
        if reason := _why_not_paired(a, b):
            comparison.unpaired.append({"first": a.name, "second": b.name, "reason": reason})
        else:
            comparison.paired.append(_difference(a, b))
    return comparison


def _why_not_paired(a: Analysed, b: Analysed) -> str | None:
    one, other = (run.folder.manifest.identity for run in (a, b))
    # Features may differ: that is how two choices of columns are compared.
    if any(one["data"][key] != other["data"][key] for key in ("rows", "labels", "groups")):
        return "Their rows, labels or groups differ."
    if any(one[key] != other[key] for key in ("loss", "loss_function")):
        return "Their losses differ."
    if not all(map(np.array_equal, _splits(a.folder), _splits(b.folder))):
        return "Their plans differ: use the same n, seed, coins, supersamples and splits."
    if not (a.findings.finished and b.findings.finished):
        return "One of them is unfinished."
    return None


def _splits(run: RunFolder) -> tuple[Any, Any]:
    plan = run.plan
    return plan.pairs, np.array([t.packed_coins for t in plan.trainings if t.kind != "flip"])


def _difference(a: Analysed, b: Analysed) -> PairedDifference:
    one, other = (run.findings.by_supersample for run in (a, b))
    spreads = (
        Spread.of([theirs[key] - ours[key] for ours, theirs in zip(one, other, strict=True)])
        for key in ("train_loss", "heldout_loss", "gap")
    )
    first, second = (run.rows["flagged"].to_numpy() for run in (a, b))
    contrast = (a.rows["memorization"] - b.rows["memorization"].to_numpy()).abs().to_numpy()

    def clearest_first(only: Any) -> list[int]:
        rows = np.flatnonzero(only)
        return [int(row) for row in rows[np.argsort(-contrast[rows], kind="stable")]]

    train_loss, heldout_loss, gap = spreads
    return PairedDifference(
        a.name,
        b.name,
        train_loss,
        heldout_loss,
        gap,
        clearest_first(first & ~second),
        clearest_first(second & ~first),
        int((first & second).sum()),
    )
