"""This module lists the papers' experiments, and runs one. Listing them needs no PyTorch."""

import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import loky
import msgspec
import numpy as np
from numpy.typing import NDArray

from genbound.api.certifying import certify
from genbound.api.measuring import measure
from genbound.cautions import Caution, about_data, about_run
from genbound.data.source import ReadOptions, read_dataset
from genbound.data.wording import counted, suggestion
from genbound.errors import GenboundError
from genbound.execution.files import json_bytes
from genbound.execution.folder import locked
from genbound.execution.ownership import Protection, ReportFiles
from genbound.execution.placement import connect_to_cluster
from genbound.papers.outcome import LEGEND, Outcome, Values, figure_png, markdown

T = TypeVar("T")
Json = dict[str, Any]
Data = tuple[NDArray[np.uint8], NDArray[Any]]  # images and their labels
_PUBLISHED = Path(__file__).with_name("published.toml")


@dataclass(frozen=True)
class Experiment:
    """An experiment is one figure or table of a paper. experiments.toml lists them all.

    Attributes:
        source: the paper, and the place in it.
        recipe: the function that runs the experiment, as "module:function" in this package. It
            takes a `Lab`, and yields the points of the figure or table.
        axis: the name of what varies from point to point.
        cost: the time at full scale on two cores, extrapolated from shorter runs.
        shares: the name of another experiment, whose folder and trainings this experiment uses.
    """

    name: str
    title: str
    source: str
    recipe: str
    axis: str
    cost: str
    shares: str | None = None


_LISTED = msgspec.toml.decode(Path(__file__).with_name("experiments.toml").read_bytes())
EXPERIMENTS = {fields["name"]: Experiment(**fields) for fields in _LISTED["experiment"]}


def published_values(experiment: str, x: object) -> Values:
    """Return the paper's figures for an experiment at one value on its axis, if it has any."""
    tables = msgspec.toml.decode(_PUBLISHED.read_bytes(), type=dict[str, dict[str, Values]])
    return tables[experiment].get(str(x), {})


@dataclass
class Lab:
    """A lab runs one experiment's trainings, and records each departure from the paper.

    Attributes:
        folder: holds a subfolder for each run or certificate.
        quick: whether to use the reduced settings, in place of the paper's.
        n: the sizes that the user selected, or None for the experiment's own.
        cell: the cells that the user selected. A cell is one named variant of an experiment.
        overrides: settings that the user gave, under the names that are passed to `pick`.
        placement: further options for `measure` and `certify`, such as `jobs` and `device`.
        results: the public JSON of each run or certificate so far, with its "name".
        reductions: the departures from the paper's protocol, as phrases that may repeat.

    The other fields are collected for the `Outcome`, which explains them.
    """

    folder: Path
    quick: bool
    n: Sequence[int] | None
    cell: Sequence[str] | None
    overrides: dict[str, Any]
    placement: dict[str, Any]

    results: list[Json] = field(default_factory=list)
    reductions: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    guarantees: dict[str, float] = field(default_factory=dict)
    cautions: list[Caution] = field(default_factory=list)
    core_seconds: float = 0.0
    _has_cells: bool = False  # whether the experiment has called `cells`

    def pick(self, setting: str, full: T, quick: T) -> T:
        """Return a setting's value, and record it as a departure unless it is the paper's.

        The value is the user's, if the user gave one. Otherwise it is `quick` in a quick run, and
        `full`, the paper's value, in a full run.
        """
        value: T = self.overrides.get(setting, quick if self.quick else full)
        if value != full:
            self.reductions.append(f"{setting} {_spelled(value)} in place of {_spelled(full)}")
        return value

    def sizes(self, full: tuple[int, ...], quick: tuple[int, ...]) -> Sequence[int]:
        """Return the values of n to run: the user's if any, otherwise `full` or `quick`."""
        if self.n is None:
            return self.pick("n", full, quick)
        if not set(self.n) <= set(full):
            self.reductions.append(f"n {_spelled(self.n)} in place of {_spelled(full)}")
        return self.n

    def cells(self, full: Iterable[str], quick: tuple[str, ...] = ()) -> Sequence[str]:
        """Return the cells to run: the user's if any, otherwise `full` or, in a quick run, `quick`.

        An empty `quick` stands for `full`. An experiment with cells must call this before `data`,
        which otherwise refuses the user's choice of cells.
        """
        self._has_cells, full = True, tuple(full)
        if self.cell is None:
            return self.pick("cells", full, quick or full)
        names = dict.fromkeys(full + quick)
        if unknown := [name for name in self.cell if name not in names]:
            raise GenboundError(f"There is no cell {unknown[0]!r}. Choose {', '.join(names)}.")
        return self.cell

    def data(self, name: str) -> Data:
        """Return the images and the labels of a published set."""
        if self.cell is not None and not self._has_cells:
            raise GenboundError("This experiment has no cells. Leave out --cell, or pick an --n.")
        dataset = read_dataset(name, ReadOptions())
        if any(isinstance(caution, about_data.NotPublishedSet) for caution in dataset.cautions):
            reduction = f"{len(dataset):,} local images in place of the published {name}"
            self.reductions.append(reduction)
        return dataset.X, dataset.labels

    def measure(self, name: str, learner: Any, data: Data, **options: Any) -> Json:
        """Run `genbound.measure` in the subfolder `name`, and return the summary's JSON."""
        folder = self._subfolder(name)
        summary = measure(
            learner, data[0], data[1], out=folder, **options, **self.placement
        ).summary()
        return self._record(name, summary.to_dict(), summary.warnings)

    def certify(
        self, name: str, model: Any, data: Data, splits: int, prior: str = "", **options: Any
    ) -> list[Json]:
        """Run `genbound.certify` on each of several splits, and return each certificate's JSON.

        A split is one random choice of the training rows. The certificate compares the network with
        a reference, the prior, which is the same for every split. So the prior trains only for the
        first split, and the other splits copy it. If `prior` is the `name` of an earlier call,
        every split copies that call's prior.
        """
        first, results = f"{prior or name}-split0", []
        for split in range(splits):
            label = f"{name}-split{split}"
            prior_folder = None if label == first else self._subfolder(first)
            options |= {"split": split, "prior_from": prior_folder, "out": self._subfolder(label)}
            made = certify(model, data[0], data[1], **options, **self.placement)
            # `lent` says that this certificate's prior was copied, so its time is not counted
            # again.
            results.append(
                self._record(label, made.to_dict(), made.warnings, lent=bool(prior_folder))
            )
        return results

    def _subfolder(self, name: str) -> Path:
        """Return the folder of the run or certificate that has this name."""
        return self.folder / re.sub(r"[^\w.]+", "-", name)

    def _record(self, name: str, result: Json, cautions: list[Caution], lent: bool = False) -> Json:
        """Add a result to the lab's results, processor time and warnings, and return it.

        `lent` says that the prior's trainings were copied from another certificate. Their files,
        which are named "window-…", then add no processor time.
        """
        for path in self._subfolder(name).glob("trainings/*.npz"):
            if not (lent and path.name.startswith("window")):
                with np.load(path) as stored:
                    self.core_seconds += float(stored["seconds"])
        if any(isinstance(caution, about_run.MissedTarget) for caution in cautions):
            self.reductions.append(f"{name} did not reach its target loss")
        if result.get("withheld"):
            doubts = ", ".join(f"`{doubt}`" for doubt in result["doubts"])
            self.remarks.append(f"Some bounds are withheld, and left out: see {doubts}.")
        self.cautions = list(dict.fromkeys([*self.cautions, *cautions]))
        self.results.append({"name": name} | result)
        return result


def _spelled(value: object) -> str:
    """Return a setting's value as text, with commas between the items of a sequence."""
    return ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def reproduce(
    name: str,
    *,
    scale: str,
    n: Sequence[int] | None = None,
    cell: Sequence[str] | None = None,
    overrides: dict[str, Any] | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    **placement: Any,
) -> tuple[Outcome, Lab, Path]:
    """Run the named experiment, and save its outcome as JSON, as a figure and as Markdown.

    Args:
        scale: "full" for the paper's protocol, or "quick".
        n, cell, overrides, placement: as for `Lab`.

    Returns:
        The outcome, the lab with each run's full result, and the files' path without its suffix.
    """
    if name not in EXPERIMENTS:
        raise GenboundError(
            f"There is no experiment {name!r}.{suggestion(name, EXPERIMENTS)} "
            "Run `genbound reproduce` to list them."
        )
    experiment, overrides = EXPERIMENTS[name], overrides or {}
    import_module("genbound.learners.torch")  # Without PyTorch, this says what to install.
    module, function = experiment.recipe.split(":")
    recipe = getattr(import_module(f"genbound.papers.{module}"), function)
    # Some experiments share another's folder, and so reuse its trainings.
    folder = (out or Path("genbound-runs", experiment.shares or name)) / scale
    reports = ReportFiles(folder, Protection(overwrite=overwrite))
    # Refuse now, before the long work, if a report would replace a file that it may not.
    reports.require_replaceable(f"{name}.{ending}" for ending in ("json", "png", "md"))
    with connect_to_cluster(placement.get("cluster")) as client:
        options = placement | {"cluster": client, "overwrite": overwrite}
        lab = Lab(folder, scale == "quick", n, cell, overrides, options)
        points = list(recipe(lab))
    # Put the points of each curve together, with the curves in the order of their first points.
    series = [point.series for point in points]
    points.sort(key=lambda point: series.index(point.series))

    # Spell out the command that repeats this experiment.
    selected = {flag: values for flag, values in (("n", n), ("cell", cell)) if values}
    flags = {flag: ",".join(map(str, values)) for flag, values in selected.items()} | overrides
    command = f"genbound reproduce {name} --scale {scale}"
    outcome = Outcome(
        experiment=name,
        title=experiment.title,
        source=experiment.source,
        axis=experiment.axis,
        scale=scale,
        reduced=list(dict.fromkeys(lab.reductions)),
        selection=" and ".join(f"{flag} = {_spelled(values)}" for flag, values in selected.items()),
        command=command + "".join(f" --{flag} {value}" for flag, value in flags.items()),
        hardware=_hardware(placement),
        core_seconds=round(lab.core_seconds, 1),
        points=points,
        choices=list(dict.fromkeys(lab.choices)),
        guarantees=lab.guarantees,
        warnings=[each.to_dict() for each in lab.cautions],
        remarks=list(dict.fromkeys(lab.remarks)),
    )
    title = f"# {name}\n\n{outcome.title}: {outcome.source}.\n"
    files = {
        f"{name}.json": json_bytes(outcome.to_dict()),
        f"{name}.png": figure_png(outcome),
        f"{name}.md": f"{title}\n{markdown(outcome, f'{name}.png')}\n{LEGEND}\n".encode(),
    }
    with locked(folder):
        reports.write(private={}, shareable=files)
    return outcome, lab, folder / name


def _hardware(placement: dict[str, Any]) -> str:
    """Return a description of the machine that ran the trainings."""
    import torch

    from genbound.learners.torch.devices import has_gpu

    if placement.get("cluster"):
        return "a Dask cluster"
    if placement.get("device") != "cpu" and has_gpu():
        return torch.cuda.get_device_name()
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    return f"{processor}, {counted(loky.cpu_count(), 'core')}"
