"""The run folder. docs/run-folder.md describes its format."""

import json
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound import migrations
from genbound.cautions.kinds import StoredCaution
from genbound.data.dataset import Dataset
from genbound.data.fingerprint import DataFingerprint
from genbound.data.mnist import Developed
from genbound.errors import Correction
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
from genbound.runs.losses import TASK_OF_LOSS, Loss
from genbound.runs.outputs import check_outputs
from genbound.runs.plan import RELABELLED, REPEAT, Check, Plan, Size, make_plan
from genbound.runs.spec import RunSpec, count_units

Label = str | int | float | bool
Fingerprint = dict[str, Any]  # only ever compared
_SETTINGS = ("n", "seed", "coins", "fixed_seed", "exact")
_LOST = (
    "Either it or run.json has changed since the run began. Repeat the command that made the "
    "run, restore them from a copy, or measure again in a new folder."
)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """run.json."""

    spec: RunSpec
    learner: Fingerprint | None  # None if the trainings run elsewhere
    data: DataFingerprint
    loss: Loss
    loss_function: Fingerprint | None
    classes: list[Label] | None
    checkpoints: list[int | None]
    # What else a resumed run must match, by name. Empty in the simplest run.
    extras: Fingerprint = {}
    learner_name: str
    parameters: str = ""  # the learner's, for people to read
    data_name: str
    notes: list[str]
    cautions: list[StoredCaution]
    corrections: list[Correction] = []
    rows_checked: bool = True  # whether today's checks of independence gave the cautions
    developed_on_rows: Developed = "no"  # the learner's recipe, if that is one of genbound's
    pretrained_elsewhere: bool = False
    checks: list[Check] = []  # the trainings after the last, without which there is no guarantee
    command: str | None
    training_path: TrainingPath | None
    versions: list[dict[str, str]] = []  # each set that has trained
    sizes: list[Size] = []  # each that the plan has had, from which a lost one is drawn again
    plan_digest: str | None = None
    n_share: float | None = None  # of δ, for a time limit's choice of n. None if there was no limit

    def __post_init__(self) -> None:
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
        fixed = self.spec.fixed()
        settings = {name: fixed.pop(name) for name in _SETTINGS}
        stored = ("learner", "data", "loss", "loss_function", "classes", "checkpoints")
        found = {name: msgspec.to_builtins(getattr(self, name)) for name in stored}
        return self.extras | found | {"settings": settings} | fixed

    @property
    def identity_at_any_n(self) -> dict[str, Any]:
        """The identity that all runs of one sweep share."""
        identity = self.identity
        return identity | {"settings": identity["settings"] | {"n": None}}

    @property
    def binding(self) -> bool:
        return self.learner is None  # an exported plan may be training elsewhere


class RunFolder(Folder[Manifest]):
    KIND, VERSION, MANIFEST = "run", 3, Manifest
    STORED_FILES = ("plan.npz", "data.npz", "slices.npz", "shown.npz", "thumbnails.npz")

    def migrated(self, stored: Any, version: int) -> object:
        return migrations.run_manifest(stored, version)

    @cached_property
    def spec(self) -> RunSpec:
        return replace(self.manifest.spec, **self.plan.size._asdict())

    @cached_property
    def plan(self) -> Plan:
        return self._stored_plan(count_units(len(self.data["targets"]), self.data.get("groups")))

    def _stored_plan(self, units: int) -> Plan:
        with self._reading("plan") as arrays:
            return Plan.from_arrays(arrays, self.manifest.spec, units)

    @cached_property
    def data(self) -> Arrays:
        """For each row: targets, ids, baseline_losses, and groups if there are any."""
        classes = self.manifest.classes
        with self._reading("data") as data:
            targets = stored_array(data, "targets", "i" if classes else "f", None)
            rows = len(targets)
            if classes:
                require(_numbers_all(targets, len(classes)), "targets")
            else:
                finite = rows and np.isfinite(targets).all()
                require(targets.dtype == np.float64 and finite, "targets")
            pd.Index(data.setdefault("ids", _unpacked(data, "ids", rows)))
            require(within(stored_array(data, "baseline_losses", "f", rows), 0, 1), "baseline")
            if "groups" in data:
                groups = stored_array(data, "groups", "i", rows)
                require(_numbers_all(groups, int(groups.max()) + 1), "groups")
        return data

    @contextmanager
    def _reading(self, name: str) -> Iterator[Arrays]:
        label = f"{self.id}/{name}"
        with self.checking(f"{name}.npz", _LOST):
            yield read_arrays(self.path / f"{name}.npz", label=label)

    @cached_property
    def _supersample_rows(self) -> list[int]:
        if "groups" not in self.data:
            return [2 * self.plan.n] * len(self.plan.pairs)
        sizes = np.bincount(self.data["groups"])
        return [int(sizes[pairs].sum()) for pairs in self.plan.pairs]

    def check_result(self, key: str, result: Arrays) -> None:
        manifest = self.manifest
        supersample = 0 if key in (REPEAT, RELABELLED) else self.plan.by_key[key].supersample
        shape = len(manifest.checkpoints), self._supersample_rows[supersample]
        classes, drawn = len(manifest.classes or ()), manifest.spec.draw_labels
        check_outputs(result, shape, manifest.loss, classes, draw_labels=drawn)

    @contextmanager
    def writing(self, asked: Manifest, dataset: Dataset, baseline: NDArray[Any]) -> Iterator[None]:
        """Start, resume or extend the run, as its only writer."""
        spec, units = asked.spec, count_units(len(dataset), dataset.groups)
        sizes, versions = [Size(spec.supersamples, spec.splits, spec.flips)], [library_versions()]
        data = {"targets": dataset.targets, "baseline_losses": baseline}
        data |= _packed("ids", dataset.index)
        data |= {} if dataset.groups is None else {"groups": dataset.groups}
        with self.resume(asked) as earlier:
            before = self._plan_so_far(earlier, sizes[0], units) if earlier else None
            plan = make_plan(spec, sizes[0], units=units, earlier=before)
            if earlier and before:
                trains = any(key not in self.store for key in plan.by_key)
                added = versions if trains and versions[0] not in earlier.versions else []
                versions = earlier.versions + added
                sizes = list(dict.fromkeys([*earlier.sizes, before.size, *sizes]))
                share = earlier.n_share or (asked.n_share if trains else None)
                asked = msgspec.structs.replace(
                    asked, training_path=earlier.training_path, n_share=share
                )
            files, run_id = {"data": data, "plan": plan.to_arrays()}, identity_hash(asked.identity)
            for name, arrays in files.items():
                path = self.path / f"{name}.npz"
                write_arrays(path, arrays, label=f"{run_id}/{name}", durable=True)
            self.write_manifest(
                msgspec.structs.replace(
                    asked, versions=versions, sizes=sizes, plan_digest=digest_of(files["plan"])
                )
            )
            make_folder(self.store.folder)
            yield

    def _plan_so_far(self, earlier: Manifest, asked: Size, units: int) -> Plan:
        """A lost plan is drawn again, but taken only if it is the very one that was trained on."""
        try:
            return self._stored_plan(units)
        except DamagedFileError as error:
            plan = None
            for size in earlier.sizes:
                if all(map(operator.le, size, asked)):  # as a forged size could be of any cost
                    plan = make_plan(earlier.spec, size, units=units, earlier=plan)
            if plan and digest_of(plan.to_arrays()) == earlier.plan_digest:
                return plan
            raise DamagedFileError(
                f"{self.path / 'plan.npz'} is lost or damaged, and cannot be shown to be the plan "
                "that would be drawn today. Restore it from a copy, or name a new folder."
            ) from error

    def keep_columns(self, kind: Literal["slices", "shown"], columns: pd.DataFrame | None) -> None:
        """Those that a report cuts the rows by, or shows of them. None removes any."""
        path = self.path / f"{kind}.npz"
        if columns is None:
            return path.unlink(missing_ok=True)
        arrays = _packed("names", pd.Index(columns.columns.map(str), dtype=object))
        for place, (_, column) in enumerate(columns.items()):
            arrays |= _packed(f"column{place}", column)
        return write_arrays(path, arrays, label=f"{self.id}/{kind}")

    def columns(self, kind: Literal["slices", "shown"]) -> pd.DataFrame | None:
        if not (self.path / f"{kind}.npz").exists():
            return None
        rows = len(self.data["targets"])
        with self._reading(kind) as arrays:
            names = _unpacked(arrays, "names", len(arrays) - 1)
            return pd.DataFrame(
                {name: _unpacked(arrays, f"column{at}", rows) for at, name in enumerate(names)}
            )


def run_folders_in(sweep: Path) -> list[Path]:
    """The runs of a sweep, by rising n."""
    found = [path for path in sweep.glob("n*") if path.name[1:].isdecimal()]
    for path in found:
        refuse_link(path)
    runs = (path for path in found if RunFolder(path).exists())
    return sorted(runs, key=lambda path: int(path.name[1:]))


def _numbers_all(codes: NDArray[Any], count: int) -> bool:
    """Whether the codes are 0 to count − 1, each at least once."""
    in_range = codes.dtype == np.int64 and count <= len(codes) and within(codes, 0, count - 1)
    return in_range and bool(np.bincount(codes, minlength=count).all())


def _packed(name: str, values: pd.Index | pd.Series) -> Arrays:
    """Text goes as JSON, since an array of strings is as wide as its longest."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufM":
        return {name: values.to_numpy()}
    if values.dtype.kind in "iuf" and isinstance(values, pd.Series):  # with gaps of pandas' kind
        return {name: values.to_numpy(float, na_value=np.nan)}
    gaps = np.zeros(len(values), bool) if isinstance(values, pd.MultiIndex) else pd.isna(values)
    texts = [None if gap else str(each) for each, gap in zip(values, gaps, strict=True)]
    return {f"{name}_json": np.frombuffer(json.dumps(texts).encode(), np.uint8)}


def _unpacked(arrays: Arrays, name: str, count: int) -> NDArray[Any]:
    if name in arrays:
        return stored_array(arrays, name, "biufMU", count)
    content = stored_array(arrays, f"{name}_json", "u", None).tobytes()
    texts = msgspec.convert(json.loads(content), list[str | None])
    require(len(texts) == count, name)
    return np.array(texts, dtype=object)
