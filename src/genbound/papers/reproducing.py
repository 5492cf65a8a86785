"""Run one experiment, and write its table and figure."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import loky

from genbound.api.placement import reached
from genbound.data.wording import suggestion
from genbound.errors import GenboundError
from genbound.execution.files import write_file, write_json
from genbound.execution.folder import locked
from genbound.papers.experiments import EXPERIMENTS
from genbound.papers.lab import Lab, spelled
from genbound.papers.presenting import LEGEND, figure_png, markdown
from genbound.papers.records import Outcome


def reproduce(
    name: str,
    *,
    scale: str,
    n: Sequence[int] | None = None,
    cell: Sequence[str] | None = None,
    overrides: dict[str, Any] | None = None,
    out: Path | None = None,
    **placement: Any,
) -> tuple[Outcome, Lab, Path]:
    """The outcome; the lab, with each run's full result; and the stem of the files written."""
    if name not in EXPERIMENTS:
        raise GenboundError(
            f"There is no experiment {name!r}.{suggestion(name, EXPERIMENTS)} "
            "Run `genbound reproduce` to list them."
        )
    experiment, overrides = EXPERIMENTS[name], overrides or {}
    import_module("genbound.learners.torch")  # says what to install
    module, function = experiment.recipe.split(":")
    recipe = getattr(import_module(f"genbound.papers.{module}"), function)
    folder = (out or Path("genbound-runs", experiment.shares or name)) / scale
    with reached(placement.get("cluster")) as client:
        lab = Lab(folder, scale == "quick", n, cell, overrides, placement | {"cluster": client})
        points = list(recipe(lab))
    order = [point.series for point in points]
    points.sort(key=lambda point: order.index(point.series))
    picked = {flag: value for flag, value in (("n", n), ("cell", cell)) if value}
    given = {"scale": scale} | {k: ",".join(map(str, v)) for k, v in picked.items()} | overrides
    outcome = Outcome(
        name,
        experiment.title,
        experiment.source,
        experiment.axis,
        scale,
        list(lab.reduced),
        " and ".join(f"{flag} = {spelled(value)}" for flag, value in picked.items()),
        " ".join(["genbound reproduce", name, *(f"--{k} {v}" for k, v in given.items())]),
        _hardware(placement),
        round(lab.core_seconds, 1),
        points,
        list(lab.choices),
        lab.guarantees,
        list(lab.cautions),
    )
    stem = folder / name
    with locked(folder):
        write_json(stem.with_suffix(".json"), outcome.to_dict())
        write_file(stem.with_suffix(".png"), figure_png(outcome))
        title = f"# {name}\n\n{outcome.title}: {outcome.source}.\n"
        page = f"{title}\n{markdown(outcome, f'{name}.png')}\n{LEGEND}\n"
        write_file(stem.with_suffix(".md"), page.encode())
    return outcome, lab, stem


def _hardware(placement: dict[str, Any]) -> str:
    import torch

    if placement.get("cluster"):
        return "a Dask cluster"
    if placement.get("device") != "cpu" and torch.cuda.is_available():
        return torch.cuda.get_device_name()
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    return f"{processor}, {loky.cpu_count()} cores"
