"""Take the first steps of every entry point: read the data, encode it, and check the learner.

    inputs = read_inputs(learner, X, y, task=task, loss=loss, groups=groups, encoder=encoder)
    inputs = inputs.with_features(device, observer.note)
    resolved = inputs.resolve_learner(executor, device=device, ...)

The steps are separate, so that a caller can refuse bad options before the slow encoding.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.api.result import PathLike
from genbound.data.checks import check_rows
from genbound.data.dataset import Dataset, TaskKind, class_labels, take_rows
from genbound.data.source import as_dataset, names_labels
from genbound.data.wording import abridged
from genbound.errors import COMMAND, GenboundError
from genbound.evidence.loss import Loss
from genbound.execution.files import DamagedFileError
from genbound.execution.local import LocalExecutor
from genbound.execution.tasks import Executor, Task, TaskResults, run_one
from genbound.learners.encoders.encoder import Encoded, encode_dataset
from genbound.learners.protocol import Trainer
from genbound.learners.resolve import (
    ResolvedLearner,
    is_network,
    is_unsupervised,
    load_learner,
    needs_labels,
    resolve_learner,
    takes_raw_cells,
    task_of,
)
from genbound.learners.seeding import exclusive, seeded
from genbound.runs.losses import GivenLoss, LossFunction, baseline_losses
from genbound.runs.outputs import Scoring, checked_losses
from genbound.runs.table_folder import TableFolder, TableManifest
from genbound.runs.trainings import Fitter, blamed_on_learner

_SHOWN_CHARACTERS = 160  # the most characters of a text that a report's table shows


@dataclass(frozen=True)
class Inputs:
    """Holds the learner, the loss and the data that the user gave, loaded from their files.

    Attributes:
        learner: as `load_learner` returns it.
        dataset: the rows as they were read. A folder records the fingerprint of these.
        unpacked: whether cells that hold vectors or images were spread out into numbers.
        encoder: the name or folder of a pretrained encoder, if the user gave one.
        encoded: the encoder's result, after `with_features`.
    """

    learner: object
    loss: GivenLoss
    dataset: Dataset
    unpacked: bool = False
    encoder: PathLike | None = None
    encoded: Encoded | None = None

    @property
    def features(self) -> Dataset:
        """The rows as the learner gets them: the encoder's features, or else `dataset`."""
        return self.encoded.dataset if self.encoded else self.dataset

    def with_features(self, device: str, note: Callable[[str], None]) -> Self:
        """Run the encoder on the rows, if there is an encoder."""
        if self.encoder is None:
            return self
        encoded = encode_dataset(self.dataset, os.fspath(self.encoder), device=device, say=note)
        return replace(self, encoded=encoded)

    def resolve_learner(
        self, executor: Executor, *, device: str, **options: Any
    ) -> ResolvedLearner:
        """Check the learner against the data, and choose the device on which it trains.

        On a cluster the workers' GPUs count. Here, a GPU limits the number of workers.

        The options are those of `learners.resolve.resolve_learner`.
        """
        network = is_network(self.learner, "the learner")
        if self.encoded and not network:
            device = "auto"  # The user's choice was for the encoder.
        # Any executor but the local one is a cluster, whose GPUs this machine may lack.
        if network and device in ("auto", "cuda") and not isinstance(executor, LocalExecutor):
            resolved = resolve_learner(self.learner, self.features, device="auto", **options)
            return _on_workers_device(resolved, executor, device)
        resolved = resolve_learner(self.learner, self.features, device=device, **options)
        if isinstance(executor, LocalExecutor) and resolved.learner.max_workers:
            executor.workers = min(executor.workers, resolved.learner.max_workers)
        return resolved

    def fitter(
        self, resolved: ResolvedLearner, loss: Loss, weights: NDArray[Any] | None, **storing: bool
    ) -> Fitter:
        """Join the learner, its features and the loss into what the workers train with.

        `storing` has `keep_scores` and `draw_labels`, as `Scoring` takes them.
        """
        trainer = resolved.learner
        if weights is not None and not trainer.takes_weights:
            raise GenboundError(
                f"Sample weights would not reach the model in {resolved.name}. Use a learner whose "
                "fit has sample_weight. Inside a wrapper, it needs scikit-learn's metadata routing "
                "and set_fit_request(sample_weight=True). Or leave out sample_weight= / "
                "--sample-weight."
            )
        # A part of the learner that never trains, such as frozen layers, is applied only once.
        features = replace(self.features, X=trainer.fixed_features(self.features.X))
        labels = None if features.classes is None else class_labels(features)
        has_labels = not features.no_labels
        scoring = Scoring(labels, loss, self.loss.function, has_labels=has_labels, **storing)
        return Fitter(trainer, features, scoring, weights)

    def loss_fingerprint(
        self, trainer: Trainer, learner_id: str | None, *, needed: bool
    ) -> dict[str, Any] | None:
        """Return what a manifest records as `loss_function`. `GivenLoss` explains the options."""
        if not self.dataset.no_labels:
            return self.loss.fingerprint(learner_id, needed=needed)
        space = [self.encoded.fingerprint] if self.encoded else []
        steps = [trainer.loss_space] if trainer.loss_space else []
        return {"space": [*space, *steps]} if space or steps else None

    def baseline(
        self, fitter: Fitter, executor: Executor, folder: TableFolder[Any], asked: TableManifest
    ) -> NDArray[Any]:
        """Return each row's loss under a constant guess, or without labels, before training.

        The latter is NaN unless the learner is pretrained. It may take as long as a training, so a
        worker computes it, and work that is resumed reads it from the folder.
        """
        if not self.dataset.no_labels:
            return baseline_losses(self.dataset, asked.loss, self.loss.function)
        if type(fitter.trainer).losses_before_training is Trainer.losses_before_training:
            return np.full(len(self.dataset), np.nan)
        if folder.earlier(asked):
            with suppress(DamagedFileError):
                return folder.data["baseline_losses"]
        job = partial(_losses_before_training, fitter)
        return run_one(job, Task(("baseline",)), executor)["baseline"]["losses"]

    def manifest_fields(self, resolved: ResolvedLearner | None) -> dict[str, Any]:
        """Check the rows, and return what every manifest records about the data and the learner.

        The manifest is the file that says what work a folder holds. Cautions are warnings for the
        report. Corrections name the bug fixes in genbound that bear on this data or this learner.
        """
        cautions = list(resolved.cautions if resolved else ())
        corrections = list(resolved.corrections if resolved else ())
        with exclusive():  # pandas swaps the warning filters, which a training may be using.
            cautions += [*self.features.cautions, *check_rows(self.dataset)]
        return {
            "data_name": self.dataset.name,
            "notes": list(self.features.notes),
            "cautions": cautions,
            "corrections": [*corrections, *self.features.corrections],
            "command": COMMAND.get(),
        }


def _losses_before_training(fitter: Fitter, task: Task) -> TaskResults:
    """Return each row's loss under the pretrained model, or NaN, as the result of this task."""
    rows = len(fitter.dataset)
    with blamed_on_learner("the losses before training"), seeded(0):
        given = fitter.trainer.losses_before_training(take_rows(fitter.dataset.X, np.arange(rows)))
        losses = np.full(rows, np.nan) if given is None else checked_losses(given, rows)
    return {task.keys[0]: {"losses": losses}}


def arguments_for(spec: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those of a call's arguments that have the name of a field of the dataclass `spec`.

    An entry point passes its `locals()`, so that a setting is listed only in its signature and in
    the spec that checks it.
    """
    return {field.name: arguments[field.name] for field in fields(spec) if field.name in arguments}


def read_inputs(
    learner: object,
    X: Any,
    y: Any,
    *,
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    groups: Any = None,
    encoder: PathLike | None = None,
    allows_no_labels: bool = False,
) -> Inputs:
    """Load the learner and the loss, and read the data in the form that they need.

    The arguments are those of `measure`. The learner is None if it is trained elsewhere. Data
    without labels is refused unless the caller `allows_no_labels`, and the learner may too.

    A table's cells may hold vectors or images. To unpack them is to spread them out into plain
    numbers. That is done for an encoder, and for any learner that cannot read such cells itself.
    """
    with exclusive():  # Loading a file changes `sys.path`, and pandas swaps the warning filters.
        loaded = load_learner(learner)
        given_loss = GivenLoss.of(loss)
        if task == "unsupervised" and not allows_no_labels:
            raise GenboundError(
                "Only measure and audit take an unsupervised task. Use one, or give labels."
            )
        if allows_no_labels and not task and is_unsupervised(loaded) and not names_labels(X, y):
            task = "unsupervised"
        task = task or task_of(loaded) or given_loss.task
        # The user's own code may or may not read labels, so it gets any that the data has.
        optional = allows_no_labels and not (task or loss or needs_labels(loaded))
        unpack = encoder is not None or not takes_raw_cells(loaded)
        dataset = as_dataset(
            X, y, task=task, groups=groups, unpack=unpack, labels_optional=optional
        )
    if dataset.layout and not is_network(loaded, "the learner"):
        raise GenboundError(
            "X is a dictionary, which only a network takes. Give a TorchLearner, or pass X as an "
            "array or a DataFrame."
        )
    return Inputs(loaded, given_loss, dataset, unpack, encoder)


def abridge(columns: pd.DataFrame | None) -> pd.DataFrame | None:
    """Shorten each text in the columns to one line, for the report's tables."""

    shorten = partial(abridged, most=_SHOWN_CHARACTERS)

    def shorten_texts(column: pd.Series) -> pd.Series:
        return column.map(shorten, na_action="ignore") if column.dtype.kind == "O" else column

    return None if columns is None else columns.apply(shorten_texts)


def _on_workers_device(resolved: ResolvedLearner, cluster: Any, device: str) -> ResolvedLearner:
    """Have a network use the GPUs of a cluster's workers, whether or not this machine has one.

    With "cuda", a worker that has no GPU is refused. With "auto", one worker is asked whether it
    has a GPU.
    """
    from genbound.learners.torch import devices

    if device == "cuda":
        cluster.check_worker = partial(devices.require_device, device, "on a worker")
        has_gpu = True
    else:
        look = devices.has_gpu
        answer = run_one(lambda _: {"gpu": {"found": np.array(look())}}, Task(("gpu",)), cluster)
        has_gpu = bool(answer["gpu"]["found"])
    network: Any = resolved.learner
    return replace(resolved, learner=replace(network, device=device, workers_have_gpu=has_gpu))
