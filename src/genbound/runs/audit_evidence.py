"""Read an audit's folder as evidence: the audited model's, and that of its references.

The references are models that genbound trained on random subsets of the rows, for comparison. They
come in blocks of ten.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from genbound.evidence import Scores, Trainings
from genbound.runs.audit_folder import AuditFolder
from genbound.runs.stored import StoredEvidence
from genbound.splits.paired import BLOCK
from genbound.splits.references import reference_key


class ReferenceEvidence(StoredEvidence):
    """An audit's references, in whole blocks up to the first that is missing. A block is a batch.

    Attributes:
        trainings: how many references the evidence has.
    """

    def __init__(self, folder: AuditFolder, owner: object = None) -> None:
        """Find the blocks whose references are all stored, and note their warnings and checks."""
        super().__init__(folder, owner)
        self._blocks: list[list[str]] = []
        for start in range(0, folder.manifest.spec.references, BLOCK):
            keys = [reference_key(number) for number in range(start, start + BLOCK)]
            results = [result for result in map(self._read, keys) if result is not None]
            if len(results) < BLOCK:
                break
            for result in results:
                self._take_note(result)
            self._blocks.append(keys)
        self.trainings = BLOCK * len(self._blocks)

    def __iter__(self) -> Iterator[Trainings]:
        for keys in self._blocks:
            yield self._batch_of_splits([self._folder.store.read(key) for key in keys])


class AuditEvidence(StoredEvidence):
    """The evidence on one given model.

    With a test table it is a single training: the model's own. Without one, the model has no
    held-out rows. Each reference then gives a line that has the model's answers on the rows which
    the reference trained on, and the reference's own answers on the rows that it held out. So the
    training figures are the model's, and the held-out figures are estimates.

    Attributes:
        model: the model's own answers, as a batch of one training.
        has_test: whether the audit uses a test table.
        comparable_scores: whether the model and the references give scores of the same kind.
        trainings: how many references there are, or 0 if they are too few for an analysis.
        finished: whether all references have been trained.
    """

    references: ReferenceEvidence

    def __init__(self, folder: AuditFolder, owner: object = None) -> None:
        """Read the audited model's answers, and find the references that have finished."""
        super().__init__(folder, owner)
        self.manifest, self.spec = folder.manifest, folder.manifest.spec
        self.references = references = ReferenceEvidence(folder, owner)
        self._take_note(folder.model_result)
        self.model = self._batch_of_splits([folder.model_result])
        self.has_test = self.manifest.uses_test
        both_have_scores = not (self.no_scores or references.no_scores)
        self.comparable_scores = both_have_scores and self.margins == references.margins
        if self.has_test:
            self.members = self.model.trained[0]
        elif not self.comparable_scores and not self.no_scores:
            self.no_scores = "The references give no scores of the same kind as the model's."
        # The attack on one block of references learns from another, so it takes two blocks.
        self.trainings = references.trainings if references.trainings >= 2 * BLOCK else 0
        self.finished = references.trainings == self.spec.references
        self.damaged = references.damaged

    def __iter__(self) -> Iterator[Trainings]:
        """Yield the model as one batch, or without a test table, a batch for each block."""
        if self.has_test:
            yield self.model
        else:
            yield from map(self._with_model_where_trained, self.references)

    def _with_model_where_trained(self, references: Trainings) -> Trainings:
        """Replace the references' answers on their own training rows by the model's."""

        def merged(of_model: Any, of_references: Any) -> Any:
            """Return the model's values where a reference trained, and its own elsewhere."""
            if of_model is None or of_references is None:
                return None
            trained = references.trained if of_model.ndim == 2 else references.trained[..., None]
            return np.where(trained, of_model, of_references)

        model, scores = self.model, None
        if self.comparable_scores and model.scores and references.scores:
            own, theirs, ranks = model.scores, references.scores, {}
            if own.ranks or theirs.ranks:  # Each side is ranked on its own, so scales may differ.
                ranks = dict(
                    enumerate(merged(own.in_order(slice(None)), theirs.in_order(slice(None))))
                )
            names = ("log_odds", "top", "squares", "columns")
            arrays = {name: merged(getattr(own, name), getattr(theirs, name)) for name in names}
            scores = Scores(own.margins, ranks=ranks, **arrays)
        return replace(
            references,
            losses=merged(model.losses, references.losses),
            clipped=merged(model.clipped, references.clipped),
            predictions=merged(model.predictions, references.predictions),
            scores=scores,
        )
