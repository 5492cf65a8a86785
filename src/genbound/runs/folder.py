"""The run folder. docs/run-folder.md describes its format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genbound.data.dataset import Dataset
from genbound.errors import Caution
from genbound.execution.files import (
    Arrays,
    DamagedFileError,
    make_folder,
    read_arrays,
    refuse_link,
    write_arrays,
)
from genbound.execution.folder import (
    Format,
    identity_hash,
    library_versions,
    locked,
    remove_partial_files,
    require_same,
)
from genbound.execution.store import Store
from genbound.runs.losses import Loss
from genbound.runs.plan import Plan, make_plan
from genbound.runs.settings import Settings, Size, count_units
from genbound.runs.validation import check_data, check_manifest, check_result, checked_plan

RUN_FORMAT = Format("run", 1, first_files=("plan.npz", "data.npz"))


@dataclass(frozen=True)
class Manifest:
    """run.json. Only `identity` must match for a run to be resumed."""

    identity: dict[str, Any]  # settings, loss, outputs, classes, checkpoints, data, learner
    learner_name: str
    data_name: str
    notes: list[str]
    cautions: list[dict[str, Any]]
    analysis: dict[str, Any]  # the options that `report` starts from
    command: str | None = None
    training_path: dict[str, Any] | None = None
    versions: list[dict[str, str]] = field(default_factory=list)  # each set that has trained


class RunFolder:
    """A stored run. Reading it runs no code from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = RUN_FORMAT.read(path)
        try:
            check_manifest(stored)
            self.manifest = Manifest(**stored)
            identity = self.manifest.identity
            self.settings = Settings(**identity["settings"])
            self.loss = Loss(**identity["loss"])
            self.classes: list[Any] | None = identity["classes"]
            self.checkpoints: list[int | None] = identity["checkpoints"]
            self.draw_labels: bool = identity["draw_labels"]
            self.cautions = [Caution(**caution) for caution in self.manifest.cautions]
            self.id = identity_hash(identity)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise DamagedFileError(
                f"{RUN_FORMAT.manifest_path(path)} is damaged ({error}). Restore it from a copy."
            ) from error
        self.store = Store(path / "trainings", self.id, self._check_result)

    @cached_property
    def plan(self) -> Plan:
        units = count_units(len(self.data["targets"]), self.data.get("groups"))
        with self._reading("plan") as arrays:
            return checked_plan(arrays, self.settings, units)

    @cached_property
    def data(self) -> Arrays:
        """For each row: targets, ids, baseline_losses, and groups if there are any."""
        with self._reading("data") as arrays:
            check_data(arrays, self.classes)
        return arrays

    @cached_property
    def _supersample_rows(self) -> list[int]:
        if "groups" not in self.data:
            return [2 * self.plan.n] * len(self.plan.pairs)
        sizes = np.bincount(self.data["groups"])
        return [int(sizes[pairs].sum()) for pairs in self.plan.pairs]

    def _check_result(self, key: str, result: Arrays) -> None:
        shape = len(self.checkpoints), self._supersample_rows[self.plan.by_key[key].supersample]
        classes = len(self.classes or ())
        check_result(result, shape, self.loss, classes, draw_labels=self.draw_labels)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Arrays]:
        path = self.path / f"{name}.npz"
        try:
            arrays = read_arrays(path, label=f"{self.id}/{name}")
            try:
                yield arrays
            except (TypeError, ValueError, NotImplementedError) as error:
                raise DamagedFileError(f"{path} is damaged: {error}.") from error
        except DamagedFileError as error:
            raise DamagedFileError(
                f"{error} Either it or run.json has changed since the run began. "
                "Restore them from a copy, or measure again in a new folder."
            ) from error


@contextmanager
def writing_run(path: Path, asked: Manifest, size: Size, data: Arrays) -> Iterator[RunFolder]:
    """Start, resume or extend the run in `path`, as its only writer."""
    settings = Settings(**asked.identity["settings"])
    units = count_units(len(data["targets"]), data.get("groups"))
    _earlier_run(path, asked)  # first, so that a refusal does not even touch the lock
    with locked(path):
        earlier = _earlier_run(path, asked)
        plan = make_plan(settings, size, units=units, earlier=earlier.plan if earlier else None)
        versions = [library_versions()]
        if earlier:
            before = earlier.manifest.versions
            trains = any(key not in earlier.store for key in plan.by_key)
            versions = before + versions if trains and versions[0] not in before else before
            asked = replace(asked, training_path=earlier.manifest.training_path)
        refuse_link(path / "trainings")
        remove_partial_files(path, path / "trainings")
        run_id = identity_hash(json.loads(json.dumps(asked.identity)))
        write_arrays(path / "data.npz", data, label=f"{run_id}/data", durable=True)
        write_arrays(path / "plan.npz", plan.to_arrays(), label=f"{run_id}/plan", durable=True)
        RUN_FORMAT.write(path, asdict(replace(asked, versions=versions)))
        make_folder(path / "trainings")
        yield RunFolder(path)


def finished_trainings(path: Path, asked: Manifest) -> int:
    """How many results the folder has for this run. It refuses a folder that holds other work."""
    earlier = _earlier_run(path, asked)
    return earlier.store.count() if earlier else 0


def _earlier_run(path: Path, asked: Manifest) -> RunFolder | None:
    if not RUN_FORMAT.holds(path):
        RUN_FORMAT.require_unused(path)
        return None
    earlier = RunFolder(path)
    # With nothing trained there is nothing to lose, so a mended learner may start again.
    # An exported plan is another matter: it may be training elsewhere.
    if earlier.store.is_empty() and earlier.manifest.identity["learner"] is not None:
        return None
    require_same(path, earlier.manifest.identity, asked.identity)
    return earlier


def run_folders_in(sweep: Path) -> list[Path]:
    """The runs of a sweep, by rising n."""
    found = [path for path in sweep.glob("n*") if path.name[1:].isdecimal()]
    for path in found:
        refuse_link(path)
    return sorted(filter(RUN_FORMAT.holds, found), key=lambda path: int(path.name[1:]))


def data_arrays(dataset: Dataset, baseline_losses: Any) -> Arrays:
    ids = dataset.index
    plain = isinstance(ids.dtype, np.dtype) and ids.dtype.kind in "biufM"
    arrays: Arrays = {
        "targets": dataset.targets,
        "ids": ids.to_numpy() if plain else np.array([str(each) for each in ids], dtype=str),
        "baseline_losses": baseline_losses,
    }
    return arrays if dataset.groups is None else arrays | {"groups": dataset.groups}


def stored_index(run: RunFolder) -> pd.Index:
    return pd.Index(run.data["ids"])
