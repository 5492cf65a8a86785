"""An audit's folder stores what one given model answered, and what its references did."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from genbound.data.checks.shift import Shift
from genbound.data.dataset import Dataset
from genbound.errors import GenboundError
from genbound.execution.files import Arrays, make_folder, require, stored_array
from genbound.execution.folder import library_versions
from genbound.runs.outputs import check_outputs
from genbound.runs.spec import AuditSpec
from genbound.runs.table_folder import TableFolder, TableManifest


class AuditManifest(TableManifest, frozen=True, kw_only=True):
    """An audit's manifest is stored as audit.json. Its `learner` is the references'.

    The data is the training rows, followed by the test rows.

    Attributes:
        model_name: what reports call the audited model.
        model_description: the same in a few more words, for a model card.
        model_answers: a hash of the model's predictions and scores, which stands for the model.
        rows_in_both: how many test rows are training rows too. If any is, no test row is used.
        shift: whether the two tables differ, or None if no test row is used.
    """

    spec: AuditSpec
    model_name: str
    model_description: str
    model_answers: str
    train_rows: int
    test_rows: int
    rows_in_both: int
    shift: Shift | None

    def __post_init__(self) -> None:
        """Raise ValueError if the fields contradict each other."""
        super().__post_init__()
        require(self.train_rows + self.test_rows == self.data.rows, "train_rows")
        require(self.train_rows > 0 <= self.test_rows, "train_rows")
        require((self.shift is not None) == self.uses_test, "shift")

    @property
    def uses_test(self) -> bool:
        """Whether there is a test table that the audit can use."""
        return self.test_rows > 0 and not self.rows_in_both

    @property
    def rows_used(self) -> int:
        """How many of the data's first rows the audit uses."""
        return self.data.rows if self.uses_test else self.train_rows

    @property
    def identity(self) -> dict[str, Any]:
        """What a resumed audit must match."""
        tables = {"train_rows": self.train_rows, "rows_used": self.rows_used}
        options = {"seed": self.spec.seed, "keep_scores": self.spec.keep_scores}
        return super().identity | tables | options | {"model": self.model_answers}


class AuditFolder(TableFolder[AuditManifest]):
    """This class reads and writes an audit's folder. docs/run-folder.md has the format."""

    KIND = "audit"
    VERSION = 1
    MANIFEST = AuditManifest
    STORED_FILES = ("model.npz", "data.npz", "slices.npz", "shown.npz", "thumbnails.npz")

    @cached_property
    def model_result(self) -> Arrays:
        """The audited model's answers, in the form of a training's result."""
        with self._reading("model") as result:
            self.check_result("model", result)
        return result

    def check_result(self, key: str, result: Arrays) -> None:
        """Raise ValueError for a result that cannot belong to this audit."""
        manifest, rows = self.manifest, self.manifest.rows_used
        stored_array(result, "trained", "b", rows)
        order = stored_array(result, "rows", "i", rows)
        require(np.array_equal(np.sort(order), np.arange(rows)), "rows")
        classes = len(manifest.classes or ())
        shape, has_labels = (1, rows), manifest.has_labels
        check_outputs(
            result, shape, manifest.loss, classes, draw_labels=False, has_labels=has_labels
        )

    @contextmanager
    def writing(
        self, asked: AuditManifest, dataset: Dataset, baseline: NDArray[Any], model_result: Arrays
    ) -> Iterator[None]:
        """Start, resume or extend the audit, and hold the folder's lock during the block.

        `asked` is the manifest of the work that is wanted now, and `earlier` the stored one if that
        work is resumed. `baseline` has each row's loss under a constant guess. Today's library
        versions are added to a resumed audit's only if some reference is still to train.
        """
        with self.resume(asked) as earlier:
            versions = [library_versions()]
            if earlier:
                if asked.spec.references < earlier.spec.references:
                    raise GenboundError(
                        f"The folder holds an audit with {earlier.spec.references} references. An "
                        "audit can only grow: ask for as many or more, or name a new folder."
                    )
                will_train = self.store.count() < asked.spec.references
                is_new = will_train and versions[0] not in earlier.versions
                versions = earlier.versions + versions if is_new else earlier.versions
            self._write_data(asked, dataset, baseline)
            self._write_arrays(asked, "model", model_result)
            self.write_manifest(replace(asked, versions=versions))
            make_folder(self.store.folder)
            yield
