"""A run folder stores a run's manifest, plan and results. docs/run-folder.md has the format."""

import json
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace as replace_fields
from numpy.typing import NDArray

from genbound import migrations
from genbound.cautions.kinds import StoredCaution
from genbound.data.dataset import Dataset
from genbound.data.fingerprint import DataFingerprint
from genbound.data.mnist import Developed
from genbound.errors import Correction
from genbound.evidence.loss import Loss
from genbound.execution.files import (
    Arrays,
    DamagedFileError,
    digest_of,
    make_folder,
    read_arrays,
    refuse_link,
    require,
    stored_array,
    within,
    write_arrays,
)
from genbound.execution.folder import Folder, identity_hash, library_versions
from genbound.learners.protocol import TrainingPath
from genbound.runs.losses import TASK_OF_LOSS
from genbound.runs.outputs import check_outputs
from genbound.runs.plan import RELABELLED, REPEAT, Check, PairedScheme, Plan, Size, make_plan
from genbound.runs.spec import RunSpec, count_units

Label = str | int | float | bool
Fingerprint = dict[str, Any]  # JSON that identifies something, such as a learner
_REMEDY = (
    "Either it or run.json has changed since the run began. Repeat the command that made the "
    "run, restore them from a copy, or measure again in a new folder."
)


class RunManifest(msgspec.Struct, frozen=True, kw_only=True):
    """A run's manifest says which work its folder holds. It is stored as run.json.

    Attributes:
        learner: the learner's fingerprint, or None if the trainings run elsewhere.
        loss_function: the fingerprint of the user's own loss, if there is one.
        classes: the sorted labels, or None for regression.
        checkpoints: the epochs at which the models are scored, or [None] if there are no epochs.
        extras: whatever else a resumed run must match, by name, such as an encoder.
        parameters: the learner's settings, for people to read.
        rows_checked: whether today's checks for dependent rows gave the cautions.
        developed_on_rows: whether the learner is a preset that was chosen on these very rows.
        pretrained_elsewhere: the user's statement that no fitted part has seen these rows.
        checks: the extra trainings that follow the last. Without them there is no guarantee.
        command: the command that made the run, or None if a Python call did.
        training_path: how a network trains, which a resumed run keeps.
        versions: each set of library versions that has trained for this run.
        sizes: each size that the plan has had. A lost plan is drawn again through these.
        plan_digest: the plan's hash, which shows whether a plan that is drawn again is the same.
        n_share: the share of δ that is left after a time limit has chosen n. It is None if there
            was no time limit.
    """

    spec: RunSpec
    learner: Fingerprint | None
    data: DataFingerprint
    loss: Loss
    loss_function: Fingerprint | None
    classes: list[Label] | None
    checkpoints: list[int | None]
    extras: Fingerprint = {}
    learner_name: str
    parameters: str = ""
    data_name: str
    notes: list[str]
    cautions: list[StoredCaution]
    corrections: list[Correction] = []
    rows_checked: bool = True
    developed_on_rows: Developed = "no"
    pretrained_elsewhere: bool = False
    checks: list[Check] = []
    command: str | None
    training_path: TrainingPath | None
    versions: list[dict[str, str]] = []
    sizes: list[Size] = []
    plan_digest: str | None = None
    n_share: float | None = None

    def __post_init__(self) -> None:
        """Raise ValueError if the fields contradict each other, as a forged file's could."""
        classes, loss = self.classes, self.loss
        require(classes is None or len(pd.array(classes)) == len(set(classes)) > 0, "classes")
        task = "regression" if classes is None else "classification"
        require(loss.scale is None or loss.scale > 0, "the loss's scale")
        scaled = (loss.scale is not None) == (task == "regression")
        require(loss.own or (TASK_OF_LOSS.get(loss.name) == task and scaled), "loss")
        require(classes or not self.spec.draw_labels, "draw_labels")
        epochs = self.checkpoints
        require(epochs == [None] or (epochs and None not in epochs), "checkpoints")
        require(not self.training_path or self.training_path.at_once >= 1, "training_path")
        require(self.n_share is None or 0 < self.n_share <= 1, "n_share")

    @property
    def identity(self) -> dict[str, Any]:
        """What a resumed run must match. Its layout is fixed, since its hash is in every file."""
        options = self.spec.identity_options()
        settings = {field.name: options.pop(field.name) for field in fields(PairedScheme)}
        names = ("learner", "data", "loss", "loss_function", "classes", "checkpoints")
        work = {name: msgspec.to_builtins(getattr(self, name)) for name in names}
        return self.extras | work | {"settings": settings} | options

    @property
    def identity_at_any_n(self) -> dict[str, Any]:
        """The identity that all runs of one sweep share."""
        identity = self.identity
        return identity | {"settings": identity["settings"] | {"n": None}}

    @property
    def binding(self) -> bool:
        """Whether the folder is taken before any training is stored, as an exported plan's is."""
        return self.learner is None


class RunFolder(Folder[RunManifest]):
    """This class reads and writes a run's folder. Each file is checked when it is first read."""

    KIND = "run"
    VERSION = 3
    MANIFEST = RunManifest
    STORED_FILES = ("plan.npz", "data.npz", "slices.npz", "shown.npz", "thumbnails.npz")

    def migrated(self, stored: Any, version: int) -> object:
        """Return the JSON of run.json, of any version, in today's form."""
        return migrations.run_manifest(stored, version)

    @cached_property
    def spec(self) -> RunSpec:
        """The run's options, with the sizes that the stored plan has."""
        return replace(self.manifest.spec, **self.plan.size._asdict())

    @cached_property
    def plan(self) -> Plan:
        """The stored plan."""
        return self._stored_plan(count_units(len(self.data["targets"]), self.data.get("groups")))

    def _stored_plan(self, units: int) -> Plan:
        with self._reading("plan") as arrays:
            return Plan.from_arrays(arrays, self.manifest.spec, units)

    @cached_property
    def data(self) -> Arrays:
        """The arrays with a value for each row: targets, ids, baseline_losses and any groups."""
        classes = self.manifest.classes
        with self._reading("data") as data:
            targets = stored_array(data, "targets", "i" if classes else "f", None)
            rows = len(targets)
            if classes:
                require(_uses_every_code(targets, len(classes)), "targets")
            else:
                finite = rows and np.isfinite(targets).all()
                require(targets.dtype == np.float64 and finite, "targets")
            data["ids"] = _unpack(data, "ids", rows)
            pd.Index(data["ids"])  # This fails for a type that no index can hold.
            require(within(stored_array(data, "baseline_losses", "f", rows), 0, 1), "baseline")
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

    @cached_property
    def _supersample_rows(self) -> list[int]:
        """The number of rows in each supersample."""
        if "groups" not in self.data:
            return [2 * self.plan.n] * len(self.plan.pairs)
        sizes = np.bincount(self.data["groups"])
        return [int(sizes[pairs].sum()) for pairs in self.plan.pairs]

    def check_result(self, key: str, result: Arrays) -> None:
        """Raise ValueError for a result that cannot belong to the training with this key."""
        manifest = self.manifest
        supersample = 0 if key in (REPEAT, RELABELLED) else self.plan.by_key[key].supersample
        shape = len(manifest.checkpoints), self._supersample_rows[supersample]
        classes, drawn = len(manifest.classes or ()), manifest.spec.draw_labels
        check_outputs(result, shape, manifest.loss, classes, draw_labels=drawn)

    @contextmanager
    def writing(
        self, asked: RunManifest, dataset: Dataset, baseline: NDArray[Any]
    ) -> Iterator[None]:
        """Start, resume or extend the run, and hold the folder's lock during the block.

        The manifest, the plan and data.npz are stored before the block begins.

        Args:
            asked: the manifest of the work that the user asks for now.
            baseline: each row's loss under a constant guess.
        """
        size = Size(asked.spec.supersamples, asked.spec.splits, asked.spec.flips)
        units = count_units(len(dataset), dataset.groups)
        data = {"targets": dataset.targets, "baseline_losses": baseline}
        data |= _pack("ids", dataset.index)
        if dataset.groups is not None:
            data["groups"] = dataset.groups
        with self.resume(asked) as earlier:
            earlier_plan = self._plan_so_far(earlier, size, units) if earlier else None
            plan = make_plan(asked.spec, size, units=units, earlier=earlier_plan)
            manifest = replace_fields(asked, versions=[library_versions()], sizes=[size])
            if earlier and earlier_plan:
                will_train = any(key not in self.store for key in plan.by_key)
                manifest = _continued(earlier, earlier_plan.size, manifest, will_train=will_train)
            plan_arrays = plan.to_arrays()
            for name, arrays in (("data", data), ("plan", plan_arrays)):
                label = f"{identity_hash(manifest.identity)}/{name}"
                write_arrays(self.path / f"{name}.npz", arrays, label=label, durable=True)
            self.write_manifest(replace_fields(manifest, plan_digest=digest_of(plan_arrays)))
            make_folder(self.store.folder)
            yield

    def _plan_so_far(self, earlier: RunManifest, asked: Size, units: int) -> Plan:
        """Return the stored plan. If it is lost, draw it again and check it against its hash."""
        try:
            return self._stored_plan(units)
        except DamagedFileError as error:
            plan = None
            for size in earlier.sizes:
                # A forged size could take any time to draw, so none may exceed what is asked.
                if all(map(operator.le, size, asked)):
                    plan = make_plan(earlier.spec, size, units=units, earlier=plan)
            if plan and digest_of(plan.to_arrays()) == earlier.plan_digest:
                return plan
            raise DamagedFileError(
                f"{self.path / 'plan.npz'} is lost or damaged, and cannot be shown to be the plan "
                "that would be drawn today. Restore it from a copy, or name a new folder."
            ) from error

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
        rows = len(self.data["targets"])
        with self._reading(kind) as arrays:
            names = _unpack(arrays, "names", len(arrays) - 1)
            return pd.DataFrame(
                {name: _unpack(arrays, f"column{at}", rows) for at, name in enumerate(names)}
            )


def _continued(
    earlier: RunManifest, size: Size, asked: RunManifest, *, will_train: bool
) -> RunManifest:
    """Return the asked manifest with the history of the run that it resumes.

    Args:
        size: the size of the stored plan.
        will_train: whether any training is still to do. If not, today's library versions and time
            limit have no bearing on the results, and are not recorded.
    """
    new_versions = [each for each in asked.versions if will_train and each not in earlier.versions]
    return replace_fields(
        asked,
        versions=earlier.versions + new_versions,
        sizes=list(dict.fromkeys([*earlier.sizes, size, *asked.sizes])),
        training_path=earlier.training_path,
        n_share=earlier.n_share or (asked.n_share if will_train else None),
    )


def run_folders_in(sweep: Path) -> list[Path]:
    """Return the paths of the runs in a sweep's folder, by rising n."""
    found = [path for path in sweep.glob("n*") if path.name[1:].isdecimal()]
    for path in found:
        refuse_link(path)
    runs = (path for path in found if RunFolder(path).exists())
    return sorted(runs, key=lambda path: int(path.name[1:]))


def _uses_every_code(codes: NDArray[Any], count: int) -> bool:
    """Return whether the codes are the numbers from 0 to count − 1, each at least once."""
    in_range = codes.dtype == np.int64 and count <= len(codes) and within(codes, 0, count - 1)
    return in_range and bool(np.bincount(codes, minlength=count).all())


def _pack(name: str, values: pd.Index | pd.Series) -> Arrays:
    """Return a column as one named array that needs no pickle.

    Text is stored as JSON, since every entry in an array of strings is as wide as the longest.
    """
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufM":
        return {name: values.to_numpy()}
    if values.dtype.kind in "iuf" and isinstance(values, pd.Series):  # pandas' nullable numbers
        return {name: values.to_numpy(float, na_value=np.nan)}
    gaps = np.zeros(len(values), bool) if isinstance(values, pd.MultiIndex) else pd.isna(values)
    texts = [None if gap else str(each) for each, gap in zip(values, gaps, strict=True)]
    return {f"{name}_json": np.frombuffer(json.dumps(texts).encode(), np.uint8)}


def _unpack(arrays: Arrays, name: str, count: int) -> NDArray[Any]:
    """Return the column that `_pack` stored, and raise ValueError unless it has `count` values."""
    if name in arrays:
        return stored_array(arrays, name, "biufMU", count)
    content = stored_array(arrays, f"{name}_json", "u", None).tobytes()
    texts = msgspec.convert(json.loads(content), list[str | None])
    require(len(texts) == count, name)
    return np.array(texts, dtype=object)
