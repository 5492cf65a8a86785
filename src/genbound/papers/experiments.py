"""This module lists the papers' experiments, and runs one. Listing them needs no PyTorch."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import loky
import msgspec

from genbound.data.wording import suggestion
from genbound.errors import GenboundError
from genbound.execution.files import json_bytes
from genbound.execution.folder import locked
from genbound.execution.ownership import Protection, ReportFiles
from genbound.execution.placement import connect_to_cluster
from genbound.papers.lab import Lab, spelled
from genbound.papers.outcome import LEGEND, Outcome, figure_png, markdown


@dataclass(frozen=True)
class Experiment:
    """An experiment is one figure or table of a paper. experiments.toml lists them all.

    Attributes:
        source: the paper, and the place in it.
        recipe: "module:function" in this package. The function takes a `Lab` and yields points.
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
    folder = (out or Path("genbound-runs", experiment.shares or name)) / scale
    reports = ReportFiles(folder, Protection(overwrite=overwrite))
    reports.require_replaceable(f"{name}.{ending}" for ending in ("json", "png", "md"))
    with connect_to_cluster(placement.get("cluster")) as client:
        options = placement | {"cluster": client, "overwrite": overwrite}
        lab = Lab(folder, scale == "quick", n, cell, overrides, options)
        points = list(recipe(lab))
    series = [point.series for point in points]
    points.sort(key=lambda point: series.index(point.series))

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
        selection=" and ".join(f"{flag} = {spelled(values)}" for flag, values in selected.items()),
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
    return f"{processor}, {loky.cpu_count()} cores"
