"""What the folders of runs and of audits share: the rows' labels and IDs, and columns to report."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.cautions.kinds import StoredCaution
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.fingerprint import DataFingerprint
from genbound.errors import Correction
from genbound.evidence.loss import Loss
from genbound.execution.files import (
    Arrays,
    read_arrays,
    require,
    stored_array,
    within,
    write_arrays,
)
from genbound.execution.folder import Folder, identity_hash
from genbound.runs.losses import TASK_OF_LOSS

Label = str | int | float | bool  # a class's label, as JSON can hold it
Fingerprint = dict[str, Any]  # JSON that identifies something, such as a learner
# Ends the message about a stored file that fails its checks.
_REMEDY = (
    "Either it or run.json has changed since the run began. Repeat the command that made the "
    "run, restore them from a copy, or measure again in a new folder."
)


class TableManifest(msgspec.Struct, frozen=True, kw_only=True):
    """These fields say which learner trains on which data, and how it is scored.

    Attributes:
        learner: the learner's fingerprint, or None if the trainings run elsewhere.
        loss_function: the fingerprint of the user's own loss, if there is one. Without labels, it
            has the "space" in which the model takes its loss, unless that is the rows' own.
        classes: the sorted labels, or None if there are no classes.
        has_labels: False if the models give a loss for each row, in place of predictions.
        checkpoints: the epochs at which the models are scored, or [None] if there are no epochs.
        extras: whatever else a resumed run must match, such as an encoder, each under its name.
        parameters: the learner's settings, for people to read.
        learner_notes: the learner's sentences on how it treats the rows. None quotes a row.
        pretrained_elsewhere: the user's statement that no fitted part has seen these rows.
        command: the command that made the run, or None if a Python call did.
        versions: each set of library versions that has trained for this run.
    """

    learner: Fingerprint | None
    data: DataFingerprint
    loss: Loss
    loss_function: Fingerprint | None
    classes: list[Label] | None
    has_labels: bool = True
    checkpoints: list[int | None]
    extras: Fingerprint = {}
    learner_name: str
    parameters: str = ""
    data_name: str
    notes: list[str]
    learner_notes: list[str] = []
    cautions: list[StoredCaution]
    corrections: list[Correction] = []
    pretrained_elsewhere: bool = False
    command: str | None
    versions: list[dict[str, str]] = []

    def __post_init__(self) -> None:
        """Raise ValueError if the fields contradict each other, as a forged file's could."""
        classes, loss = self.classes, self.loss
        require(classes is None or len(pd.array(classes)) == len(set(classes)) > 0, "classes")
        require(loss.scale is None or loss.scale > 0, "the loss's scale")
        scaled = (loss.scale is not None) == (self.task == "regression")
        require(loss.own or (TASK_OF_LOSS.get(loss.name) == self.task and scaled), "loss")
        require(self.has_labels or (loss.own and classes is None), "has_labels")
        epochs = self.checkpoints
        require(epochs == [None] or (epochs and None not in epochs), "checkpoints")

    @property
    def task(self) -> TaskKind:
        """The task, which follows from whether there are labels, and whether they are classes."""
        if not self.has_labels:
            return "unsupervised"
        return "regression" if self.classes is None else "classification"

    @property
    def identity(self) -> dict[str, Any]:
        """What resumed work must match. Its layout is fixed, since its hash is in every file."""
        names = ("learner", "data", "loss", "loss_function", "classes", "checkpoints")
        return self.extras | {name: msgspec.to_builtins(getattr(self, name)) for name in names}

    @property
    def binding(self) -> bool:
        """Whether the folder is reserved for this work even while it holds no training.

        That is so for an exported plan, whose trainings may be running elsewhere.
        """
        return self.learner is None


Manifest = TypeVar("Manifest", bound=TableManifest)  # a run's, or an audit's


class TableFolder(Folder[Manifest]):
    """This is the base class for a run's and an audit's folder. Files are checked when read."""

    @cached_property
    def data(self) -> Arrays:
        """The arrays with a value for each row: ids, baseline_losses, and any targets and groups.

        Each array is checked for its kind ("i" for integers, "f" for floats), its length and its
        values. The targets are class codes from 0, or numbers in regression. `baseline_losses` are
        the losses of a constant guess. Without labels they are those before training, or all NaN.
        """
        with self._reading("data") as data:
            baseline = stored_array(data, "baseline_losses", "f", None)
            rows = len(baseline)
            if self.manifest.has_labels:
                require(within(baseline, 0, 1), "baseline")
                _check_targets(data, self.manifest.classes, rows)
            else:
                require(rows and np.isnan(baseline).sum() in (0, rows), "baseline")
                require("targets" not in data, "targets")
            data["ids"] = _unpack(data, "ids", rows)
            pd.Index(data["ids"])  # This fails for a type that no index can hold.
            if "groups" in data:
                groups = stored_array(data, "groups", "i", rows)
                require(_uses_every_code(groups, int(groups.max()) + 1), "groups")
        return data

    @contextmanager
    def _reading(self, name: str) -> Iterator[Arrays]:
        """Yield the arrays of a stored file, and report any error in the block as damage to it."""
        label = f"{self.id}/{name}"  # Outside the block, so a faulty run.json is named as such.
        with self.checking(f"{name}.npz", _REMEDY):
            yield read_arrays(self.path / f"{name}.npz", label=label)

    def _write_data(self, manifest: Manifest, dataset: Dataset, baseline: NDArray[Any]) -> None:
        """Store data.npz. `baseline` has the losses that the trained models are compared with."""
        data = {} if dataset.no_labels else {"targets": dataset.targets}
        data |= {"baseline_losses": baseline} | _pack("ids", dataset.index)
        if dataset.groups is not None:
            data["groups"] = dataset.groups
        self._write_arrays(manifest, "data", data)

    def _write_arrays(self, manifest: Manifest, name: str, arrays: Arrays) -> None:
        """Store a file for the work that `manifest` describes, which need not be stored yet."""
        label = f"{identity_hash(manifest.identity)}/{name}"
        write_arrays(self.path / f"{name}.npz", arrays, label=label, durable=True)

    def keep_columns(self, kind: Literal["slices", "shown"], columns: pd.DataFrame | None) -> None:
        """Store the columns that a report slices the rows by, or those that it shows of them.

        With None, any stored columns of that kind are removed.
        """
        path = self.path / f"{kind}.npz"
        if columns is None:
            return path.unlink(missing_ok=True)
        arrays = _pack("names", pd.Index(columns.columns.map(str), dtype=object))
        for place, (_, column) in enumerate(columns.items()):
            arrays |= _pack(f"column{place}", column)
        return write_arrays(path, arrays, label=f"{self.id}/{kind}")

    def columns(self, kind: Literal["slices", "shown"]) -> pd.DataFrame | None:
        """Return the columns that `keep_columns` stored, or None if there are none."""
        if not (self.path / f"{kind}.npz").exists():
            return None
        rows = len(self.data["ids"])
        with self._reading(kind) as arrays:
            names = _unpack(arrays, "names", len(arrays) - 1)
            return pd.DataFrame(
                {name: _unpack(arrays, f"column{at}", rows) for at, name in enumerate(names)}
            )


def _check_targets(data: Arrays, classes: list[Label] | None, rows: int) -> None:
    """Raise ValueError unless each row has a class's code, or in regression a finite number."""
    targets = stored_array(data, "targets", "i" if classes else "f", rows)
    if classes:
        require(_uses_every_code(targets, len(classes)), "targets")
    else:
        require(targets.dtype == np.float64 and np.isfinite(targets).all(), "targets")


def _uses_every_code(codes: NDArray[Any], count: int) -> bool:
    """Return whether the codes are the numbers from 0 to count − 1, each at least once."""
    in_range = codes.dtype == np.int64 and count <= len(codes) and within(codes, 0, count - 1)
    return in_range and bool(np.bincount(codes, minlength=count).all())


def _pack(name: str, values: pd.Index | pd.Series) -> Arrays:
    """Return a column as one named array that needs no pickle.

    Text is stored as JSON, since every entry in an array of strings is as wide as the longest.

    A missing value in it becomes null.
    """
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufM":
        return {name: values.to_numpy()}
    if values.dtype.kind in "iuf" and isinstance(values, pd.Series):  # pandas' nullable numbers
        return {name: values.to_numpy(float, na_value=np.nan)}
    are_missing = (
        np.zeros(len(values), bool) if isinstance(values, pd.MultiIndex) else pd.isna(values)
    )
    texts = [
        None if is_missing else str(each)
        for each, is_missing in zip(values.tolist(), are_missing.tolist(), strict=True)
    ]
    return {f"{name}_json": np.frombuffer(json.dumps(texts).encode(), np.uint8)}


def _unpack(arrays: Arrays, name: str, count: int) -> NDArray[Any]:
    """Return the column that `_pack` stored, and raise ValueError unless it has `count` values."""
    if name in arrays:
        return stored_array(arrays, name, "biufMU", count)
    content = stored_array(arrays, f"{name}_json", "u", None).tobytes()
    texts = msgspec.convert(json.loads(content), list[str | None])
    require(len(texts) == count, name)
    return np.array(texts, dtype=object)
