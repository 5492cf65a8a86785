"""Bring your own training: export a plan, train anywhere, and import the predictions."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from genbound.analysis.options import AnalysisOptions
from genbound.api.inputs import as_dataset, as_loss
from genbound.api.request import Request
from genbound.api.run import Destination, PathLike, Run
from genbound.data.dataset import TaskKind
from genbound.errors import GenboundError
from genbound.execution.folder import locked
from genbound.runs.exporting import PLAN_FOLDER, write_plan_files
from genbound.runs.folder import RunFolder
from genbound.runs.importing import store_predictions
from genbound.runs.losses import LossFunction
from genbound.runs.settings import DEFAULT_SUPERSAMPLES


def export_plan(
    X: Any,
    y: Any = None,
    *,
    out: PathLike,
    n: int | None = None,
    supersamples: int = DEFAULT_SUPERSAMPLES,
    splits: int | None = None,
    seed: int = 0,
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    groups: Any = None,
    coins: Literal["balanced", "independent"] = "balanced",
    fixed_seed: bool = False,
    flips: int = 0,
    exact: bool = False,
) -> Path:
    """Start a run in `out` without training, and return the folder of the plan's CSV files.

    The options are those of `measure`, and give the same plan.
    """
    given_loss = as_loss(loss)
    request = Request(
        dataset=as_dataset(X, y, task=task or given_loss.task, groups=groups),
        learner=None,
        loss=given_loss,
        loss_fingerprint=given_loss.fingerprint(None, needed=False),
        loss_scale=loss_scale,
        n=n,
        supersamples=supersamples,
        splits=splits,
        flips=flips,
        exact=exact,
        seed=seed,
        coins=coins,
        fixed_seed=fixed_seed,
        analysis=AnalysisOptions(),
    )
    with request.writing(Destination(out).path) as folder:
        write_plan_files(folder)
    return folder.path / PLAN_FOLDER


def import_predictions(
    run: PathLike,
    predictions: PathLike | Sequence[PathLike],
    *,
    loss: str | LossFunction | None = None,
) -> Run:
    """Store the predictions for a plan that `export_plan` wrote, and return the run.

    `predictions` names CSV or NPZ files, or folders of them. A loss function that the plan was
    exported with must be given again, since a run folder holds no code.
    """
    destination, given_loss = Destination(run), as_loss(loss)
    folder = RunFolder(destination.path)
    identity = folder.manifest.identity
    if identity["learner"] is not None:
        raise GenboundError(
            f"{run} is a run that genbound trains itself. Import into a folder made by "
            "`genbound export` or export_plan."
        )
    same_loss = given_loss.fingerprint(None, needed=False) == identity["loss_function"]
    if not same_loss or given_loss.name not in (None, folder.loss.name):
        raise GenboundError(
            f"The plan was exported with the loss {folder.loss.name}. Give that same loss with "
            "--loss or loss=, unchanged."
        )
    sources = [predictions] if isinstance(predictions, str | os.PathLike) else predictions
    with locked(folder.path):
        store_predictions(folder, [Path(source) for source in sources], given_loss.function)
        finished = Run(destination)
        finished._write_reports()
    return finished
