"""Each row's and each class's losses and memorization."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from genbound.analysis.evidence import Outcomes
from genbound.analysis.records import ClassFigures, Spread
from genbound.information.indexing import chunks
from genbound.information.memorization import block_counts, p_values
from genbound.runs.folder import RunFolder, stored_index

SUSPECT_LOSS = 0.8
FALSE_DISCOVERY_RATE = 0.05
DEFAULT_THRESHOLD = {"classification": 0.5, "regression": 0.25}
_CELLS = 2**22
_ROUNDING = 1e-12  # so that 12 errors in 15 reach 0.8, whichever way the sum was rounded


class RowTally:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._targets = run.data["targets"]
        rows = len(self._targets)
        self._times = np.zeros((2, rows), dtype=np.int64)  # trained on, held out
        self._loss_sums = np.zeros((2, rows))
        self._counts: list[tuple[NDArray[Any], NDArray[Any]]] = []  # rising rows, their counts
        self._class_losses: list[NDArray[np.float64]] = []
        # Held-out predictions: their sum, or the votes for each class.
        self._said: Any = (
            sparse.csr_array((rows, len(run.classes))) if run.classes else np.zeros(rows)
        )

    def add(self, outcomes: Outcomes, blocks: Sequence[int]) -> None:
        rows, heldout = outcomes.supersample.rows, ~outcomes.trained
        sides = (outcomes.trained, heldout)
        times = np.stack([side.sum(axis=0) for side in sides])
        sums = np.stack([outcomes.losses.sum(axis=0, where=side) for side in sides])
        self._times[:, rows] += times
        self._loss_sums[:, rows] += sums
        if not self._run.settings.exact:
            counts, order = block_counts(heldout, outcomes.losses, blocks), np.argsort(rows)
            self._counts.append((rows[order], counts[order]))
        if not self._run.classes:
            self._said[rows] += outcomes.predictions.sum(axis=0, where=heldout)
            return
        for chunk in chunks(len(heldout), len(rows), _CELLS):
            out = heldout[chunk]
            voters = np.broadcast_to(rows.astype(np.int32), out.shape)[out]
            votes = (np.ones(len(voters), np.float32), (voters, outcomes.predictions[chunk][out]))
            self._said += sparse.csr_array(votes, shape=self._said.shape)
        class_sums, class_times = (
            np.stack([np.bincount(self._targets[rows], w, len(self._run.classes)) for w in both])
            for both in (sums, times)
        )
        self._class_losses.append(_ratio(class_sums, class_times))

    def table(self, threshold: float) -> pd.DataFrame:
        """A line for each row of the data. A row that was never sampled has no score."""
        train_loss, heldout_loss = _ratio(self._loss_sums, self._times)
        memorization = heldout_loss - train_loss
        scored = ~np.isnan(memorization)
        p_value, significant = np.full(len(scored), np.nan), scored.copy()
        if self._counts and scored.any():  # an exact run samples nothing, so tests nothing
            p_value[scored] = self._p_values(np.flatnonzero(scored))
            adjusted = stats.false_discovery_control(p_value[scored], method="by")
            significant[scored] = adjusted <= FALSE_DISCOVERY_RATE
        labels, usual = self._labels_and_usual_predictions()
        columns = {
            "row": np.arange(len(scored)),
            "label": labels,
            "usual_prediction": usual,
            "train_loss": train_loss,
            "heldout_loss": heldout_loss,
            "times_trained": self._times[0],
            "times_heldout": self._times[1],
            "memorization": memorization,
            "p_value": p_value,
            "flagged": significant & (memorization >= threshold - _ROUNDING) & (memorization > 0),
            "suspect": heldout_loss >= SUSPECT_LOSS - _ROUNDING,
        }
        return pd.DataFrame(columns).set_axis(stored_index(self._run))

    def _p_values(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """A few rows at a time: a table of all rows and all blocks may be nearly all zeros."""
        blocks = sum(counts.shape[1] for _, counts in self._counts)
        found = []
        for chunk in chunks(len(rows), blocks, _CELLS):
            wanted, parts = rows[chunk], []
            for sampled, counts in self._counts:
                at = np.minimum(np.searchsorted(sampled, wanted), len(sampled) - 1)
                parts.append(counts[at] * (sampled[at] == wanted)[:, None, None])
            found.append(p_values(np.concatenate(parts, axis=1)))
        return np.concatenate(found)

    def _labels_and_usual_predictions(self) -> tuple[Any, Any]:
        if not self._run.classes:
            return self._targets, _ratio(self._said, self._times[1])
        classes = pd.Series(self._run.classes)
        votes = self._said.tocoo()
        order = np.lexsort((-votes.col, votes.data))
        usual = np.full(len(self._targets), -1)
        usual[votes.row[order]] = votes.col[order]  # the last to be written has the most votes
        nullable = pd.array(self._run.classes)
        return classes.array.take(self._targets), nullable.take(usual, allow_fill=True)

    def classes(self, table: pd.DataFrame) -> list[ClassFigures]:
        if not self._run.classes:
            return []
        losses = np.stack(self._class_losses)
        by_class = table.groupby(self._targets)
        sizes, marks = by_class.size().tolist(), by_class[["flagged", "suspect"]].sum().to_numpy()
        memorization = by_class["memorization"].mean().tolist()
        return [
            ClassFigures(
                label,
                sizes[c],
                _spread(losses[:, 0, c]),
                _spread(losses[:, 1, c]),
                _spread(losses[:, 1, c] - losses[:, 0, c]),
                None if np.isnan(memorization[c]) else memorization[c],
                int(marks[c, 0]),
                int(marks[c, 1]),
            )
            for c, label in enumerate(self._run.classes)
        ]


def _ratio(sums: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0))


def _spread(values: NDArray[np.float64]) -> Spread | None:
    known = values[~np.isnan(values)]
    return Spread.of(known.tolist()) if len(known) else None
