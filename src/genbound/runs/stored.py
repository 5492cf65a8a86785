"""What is common to reading any folder's trainings as evidence.

A training's remarks are the small entries of its result, such as the learner's warnings and the
outcomes of checks.
"""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.evidence import Evidence, Scores, Trainings
from genbound.execution.files import Arrays, DamagedFileError
from genbound.runs.outputs import summarize_scores
from genbound.runs.table_folder import TableFolder
from genbound.threads import map_in_threads

# Why a run has no class scores, where its trainings give no other reason.
NOT_STORED = "No scores were stored for some trainings. Measure again in a new folder."
# For each array of a stored result, the axis that runs over the rows.
_ROW_AXES = {
    "trained": 0,
    "predictions": 1,
    "losses": 1,
    "scores": 1,
    "score_ranks": 1,
    "score_summary": 2,
}


class StoredEvidence(Evidence):
    """Evidence that is read from a folder, with the remarks that its trainings left.

    Attributes:
        failed_checks: those of "rowwise", "isolated" and "repeatable" that the learner failed.
        learner_warnings: how often the learner raised each warning.
        no_gradients: why the steps of SGLD give no bound, if the learner said so.
        damaged: the names of the files that could not be read.
    """

    def __init__(self, folder: TableFolder[Any], owner: object = None) -> None:
        """Read the folder's rows. A temporary folder lives as long as `owner`, so that is kept."""
        self._folder, self._owner = folder, owner
        manifest = folder.manifest
        super().__init__(
            ids=pd.Index(folder.data["ids"]),
            loss=manifest.loss,
            baseline_losses=folder.data["baseline_losses"],
            classes=manifest.classes,
            labels=folder.data.get("targets"),
            groups=folder.data.get("groups"),
            no_scores=None if manifest.classes else "Regression has no class scores.",
            loss_of_scores="loss_of_scores" in manifest.extras,
        )
        self.no_gradients: str | None = None
        self.failed_checks: set[str] = set()
        self.learner_warnings = Counter[str]()
        self.damaged: list[str] = []

    def _batch_of_splits(self, results: list[Arrays]) -> Trainings:
        """Stack the results of a `SplitJob` that have the same rows, as one block.

        Such results come from an audit or from forward splits. Each records its own rows, in a
        shuffled order, so all are first put into the data's order. −1 picks the last checkpoint.
        """
        rows = np.sort(results[0]["rows"])
        results = [_in_data_order(result) for result in results]
        labels = self._labels_of(rows)
        losses, clipped = self._losses(labels, results, -1)
        return Trainings(
            rows=rows,
            units=rows if self.groups is None else self.groups[rows],
            blocks=(len(results),),
            trained=np.stack([result["trained"] for result in results]),
            losses=losses,
            own_units=self.own_units,
            clipped=clipped,
            labels=labels,
            predictions=stacked(results, "predictions", -1),
            scores=None if self.no_scores else self._scores(labels, results),
        )

    def _labels_of(self, rows: NDArray[np.intp]) -> Any:
        """Return the labels of these rows, or None if the data has no labels."""
        return None if self.labels is None else self.labels[rows]

    def _losses(
        self, labels: NDArray[Any], results: list[Arrays], checkpoint: int
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return the results' losses, and where the scale clips them.

        The losses are in [0, 1], or without labels, in their own units.
        """
        if self.loss.stored:
            raw = stacked(results, "losses", checkpoint)
        else:
            raw = self.loss.of_predictions(labels, stacked(results, "predictions", checkpoint))
        return raw if self.own_units else self.loss.clip(raw), self.loss.is_clipped(raw)

    def _read(self, key: str) -> Arrays | None:
        """Return a stored result, or None if it is missing or damaged."""
        try:
            return self._folder.store.read(key) if key in self._folder.store else None
        except DamagedFileError:
            self.damaged.append(self._folder.store.path(key).name)
            return None

    def _take_note(self, remarks: Arrays) -> None:
        """Add what a training's result says of the learner to the attributes."""
        checks = remarks.keys() & {"rowwise", "isolated", "repeatable"}
        self.failed_checks |= {name for name in checks if not remarks[name]}
        self.learner_warnings.update(np.asarray(remarks.get("warnings", ())).tolist())
        self.margins |= "margins" in remarks
        if "no_scores" in remarks:
            self.no_scores = self.no_scores or str(remarks["no_scores"])
        if "no_gradients" in remarks:
            self.no_gradients = self.no_gradients or str(remarks["no_gradients"])

    def _scores(self, labels: NDArray[Any], results: list[Arrays]) -> Scores:
        """Gather the scores of the last checkpoint.

        A result has either every class's score, or with many classes only a summary: each row's
        log-odds of its own label, highest probability, and sum of squared probabilities. It has
        ranks only where rounding would have lost the scores' order.
        """

        def summary_of(result: Arrays) -> NDArray[np.float32]:
            if "scores" in result:
                return summarize_scores(result["scores"][-1], labels, margins=self.margins)
            return np.asarray(result["score_summary"][-1], np.float32)

        by_training = map_in_threads(summary_of, results, cells=len(results) * len(labels))
        ranks = {
            line: result["score_ranks"][-1]
            for line, result in enumerate(results)
            if "score_ranks" in result
        }
        log_odds, top, squares = np.stack(by_training, axis=1)
        return Scores(self.margins, log_odds, top, squares, stacked(results, "scores", -1), ranks)


def stacked(results: list[Arrays], name: str, checkpoint: int) -> Any:
    """Return the named array with a line for each result, or None if some result lacks it."""
    if all(name in result for result in results):
        return np.stack([result[name][checkpoint] for result in results])
    return None


def _in_data_order(result: Arrays) -> Arrays:
    """Return the arrays of a `SplitJob`'s result that have rows, in the data's order."""
    order = np.argsort(result["rows"])
    return {
        name: result[name].take(order, axis=axis)
        for name, axis in _ROW_AXES.items()
        if name in result
    }
