"""A run folder stores a run's manifest, plan and results. docs/run-folder.md has the format.

The manifest says what work the folder holds, and the plan says which rows each training gets. δ is
the chance that the run's guarantee fails.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace as replace_fields
from numpy.typing import NDArray

from genbound import migrations
from genbound.data.dataset import Dataset
from genbound.data.mnist import Developed
from genbound.execution.files import (
    Arrays,
    DamagedFileError,
    digest_of,
    make_folder,
    refuse_link,
    require,
    stored_array,
    within,
)
from genbound.execution.folder import library_versions
from genbound.learners.protocol import TrainingPath
from genbound.runs.outputs import check_outputs
from genbound.runs.spec import RunSpec, count_units
from genbound.runs.table_folder import TableFolder, TableManifest
from genbound.splits.forward import Period, Timeline
from genbound.splits.paired import RELABELLED, REPEAT, Check, PairedScheme, Plan, Size, make_plan


class RunManifest(TableManifest, frozen=True, kw_only=True):
    """A run's manifest says which work its folder holds. It is stored as run.json.

    Attributes:
        rows_checked: whether the stored warnings come from this version's checks for dependent
            rows. It is False in folders that are older than those checks.
        developed_on_rows: whether the learner is a built-in one that was tuned on these very rows.
        checks: the extra trainings that follow the last. Without them there is no guarantee.
        training_path: how a network trains, which a resumed run keeps.
        sizes: each size that the plan has had. A lost plan is drawn again through these.
        plan_digest: the plan's hash, which shows whether a plan that is drawn again is the same.
        n_share: the share of δ that is left after a time limit has chosen n. It is None if there
            was no time limit.
        timeline: the periods of the forward splits, if the run has `--time`. The hash of each
            row's period is then under "time" in `extras`.
    """

    spec: RunSpec
    rows_checked: bool = True
    developed_on_rows: Developed = "no"
    checks: list[Check] = msgspec.field(default_factory=list)
    training_path: TrainingPath | None
    sizes: list[Size] = msgspec.field(default_factory=list)
    plan_digest: str | None = None
    n_share: float | None = None
    timeline: Timeline | None = None

    def __post_init__(self) -> None:
        """Raise ValueError if the fields contradict each other, as a forged file's could."""
        super().__post_init__()
        require(self.classes or not self.spec.draw_labels, "draw_labels")
        require(not self.training_path or self.training_path.at_once >= 1, "training_path")
        require(self.n_share is None or 0 < self.n_share <= 1, "n_share")
        require(self.timeline is None or self.timeline.periods, "timeline")
        require((self.timeline is not None) == ("time" in self.extras), "timeline")

    @property
    def periods(self) -> dict[str, Period]:
        """The periods of the forward splits, by their trainings' keys. Most runs have none."""
        return {period.key: period for period in self.timeline.periods} if self.timeline else {}

    @property
    def identity(self) -> dict[str, Any]:
        """What a resumed run must match. Its layout is fixed, since its hash is in every file."""
        options = self.spec.identity_options()
        settings = {field.name: options.pop(field.name) for field in fields(PairedScheme)}
        return super().identity | {"settings": settings} | options

    @property
    def identity_at_any_n(self) -> dict[str, Any]:
        """The identity that all runs of one sweep share."""
        identity = self.identity
        return identity | {"settings": identity["settings"] | {"n": None}}


class RunFolder(TableFolder[RunManifest]):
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
        return self._stored_plan(count_units(len(self.data["ids"]), self.data.get("groups")))

    def _stored_plan(self, units: int) -> Plan:
        with self._reading("plan") as arrays:
            return Plan.from_arrays(arrays, self.manifest.spec, units)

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
        if key in manifest.periods:
            rows = self._checked_forward_rows(manifest.periods[key], result)
        else:
            supersample = 0 if key in (REPEAT, RELABELLED) else self.plan.by_key[key].supersample
            rows = self._supersample_rows[supersample]
        shape = len(manifest.checkpoints), rows
        classes, drawn = len(manifest.classes or ()), manifest.spec.draw_labels
        check_outputs(
            result, shape, manifest.loss, classes, draw_labels=drawn, has_labels=manifest.has_labels
        )

    def _checked_forward_rows(self, period: Period, result: Arrays) -> int:
        """Check the split that a forward training's result records, and return its size."""
        size = period.train_rows + period.rows
        rows = stored_array(result, "rows", "i", size)
        in_range = within(rows, 0, len(self.data["ids"]) - 1)
        require(in_range and len(np.unique(rows)) == size, "rows")
        trained = stored_array(result, "trained", "b", size)
        require(0 < trained.sum() == period.train_rows < size, "trained")
        return size

    @contextmanager
    def writing(
        self, asked: RunManifest, dataset: Dataset, baseline: NDArray[Any]
    ) -> Iterator[None]:
        """Start, resume or extend the run, and hold the folder's lock during the block.

        The manifest, the plan and data.npz are stored before the block begins.

        Args:
            asked: the manifest of the work that the user asks for now.
            baseline: each row's loss under a constant guess, or before any training.
        """
        size = Size(asked.spec.supersamples, asked.spec.splits, asked.spec.flips)
        units = count_units(len(dataset), dataset.groups)
        # `earlier` is the stored manifest, or None on a fresh start. Its plan is kept, and grows.
        with self.resume(asked) as earlier:
            earlier_plan = self._plan_so_far(earlier, size, units) if earlier else None
            plan = make_plan(asked.spec, size, units=units, earlier=earlier_plan)
            manifest = replace_fields(asked, versions=[library_versions()], sizes=[size])
            if earlier and earlier_plan:
                will_train = any(key not in self.store for key in [*plan.by_key, *asked.periods])
                manifest = _continued(earlier, earlier_plan.size, manifest, will_train=will_train)
            plan_arrays = plan.to_arrays()
            self._write_data(manifest, dataset, baseline)
            self._write_arrays(manifest, "plan", plan_arrays)
            self.write_manifest(replace_fields(manifest, plan_digest=digest_of(plan_arrays)))
            make_folder(self.store.folder)
            yield

    def _plan_so_far(self, earlier: RunManifest, asked: Size, units: int) -> Plan:
        """Return the stored plan. If it is lost, draw it again and check it against its hash.

        A plan depends on the steps by which it grew, so it is drawn through each size that it has
        had. `units` is the number of rows, or groups, that can be paired.
        """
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
