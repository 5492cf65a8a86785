"""The list of experiments, and the running of one. Listing them needs no PyTorch."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import loky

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
    name: str
    recipe: str  # module:function in this package
    title: str
    place: str
    axis: str
    cost: str  # at full scale on two cores, extrapolated from shorter runs
    shares: str | None = None  # the experiment whose trainings it also uses

    @property
    def source(self) -> str:
        first = self.recipe.startswith("harutyunyan")
        return f"{'Harutyunyan et al.' if first else 'Hellström and Durisi'} (2021), {self.place}"


_H, _HD = "harutyunyan:", "hellstrom:"
# fmt: off
_LISTED = (
    Experiment("mnist-4v9", _H + "mnist", "MNIST 4 against 9, with one training seed",
               "Figure 1a", "n", "3 hours"),
    Experiment("mnist-4v9-wide", _H + "mnist_wide", "The same CNN, four times as wide",
               "Figure 3, left", "n", "a day"),
    Experiment("mnist-4v9-seeds", _H + "mnist_seeds", "The CNN with a seed for each training",
               "Figure 3, middle", "n", "3 hours"),
    Experiment("mnist-4v9-epochs", _H + "mnist_by_epoch", "The CNN by epoch",
               "Figure 3, right", "epoch", "none after mnist-4v9", shares="mnist-4v9"),
    Experiment("mnist-4v9-sgld", _H + "mnist_sgld", "The CNN under Langevin dynamics",
               "Table 3", "epoch", "90 minutes"),
    Experiment("cifar10-resnet50", _H + "cifar", "A fine-tuned ResNet-50 on CIFAR-10",
               "Table 4", "n", "months"),
    Experiment("cifar10-sgld", _H + "cifar_sgld", "The ResNet-50 under Langevin dynamics",
               "Table 5", "epoch", "a month"),
    Experiment("certificates", _HD + "table_1", "Slow and fast bounds for two networks",
               "Table 1", "cell", "4 hours"),
    Experiment("certificates-by-n", _HD + "by_n", "The bounds against n",
               "Figures 1, 2, 7 and 8", "n", "a day"),
    Experiment("kl-by-n", _HD + "kl_by_n", "K against n, for three target losses",
               "Figure 3", "n", "days"),
    Experiment("certificates-by-target", _HD + "by_target", "The bounds against the target loss",
               "Figure 4", "target loss", "days"),
    Experiment("certificates-by-epoch", _HD + "by_epoch", "The bounds against training time",
               "Figures 5 and 6", "epoch", "10 hours"),
    Experiment("random-labels", _HD + "random_labels", "The bounds with random labels",
               "Table 3", "random labels, %", "days"),
)
# fmt: on
EXPERIMENTS = {experiment.name: experiment for experiment in _LISTED}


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
    reports = ReportFiles(folder, Protection(overwrite=overwrite))
    reports.require_replaceable(f"{name}.{ending}" for ending in ("json", "png", "md"))
    with connect_to_cluster(placement.get("cluster")) as client:
        options = placement | {"cluster": client, "overwrite": overwrite}
        lab = Lab(folder, scale == "quick", n, cell, overrides, options)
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
        [each.to_dict() for each in lab.cautions],
        list(lab.remarks),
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
