"""measure: retrain a learner on random halves of the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from genbound.analysis.options import AnalysisOptions
from genbound.api.inputs import as_dataset, as_loss
from genbound.api.placement import placed
from genbound.api.request import Request
from genbound.api.run import Destination, PathLike, Run
from genbound.data.dataset import TaskKind
from genbound.data.layout import as_images
from genbound.errors import GenboundError
from genbound.execution.tasks import complete
from genbound.learners.resolve import load_learner, task_of
from genbound.report.progress import ProgressReport
from genbound.runs.losses import LossFunction
from genbound.runs.settings import DEFAULT_SUPERSAMPLES
from genbound.runs.trainings import TrainingJob


def measure(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    n: int | None = None,
    supersamples: int = DEFAULT_SUPERSAMPLES,
    splits: int | None = None,
    seed: int = 0,
    epochs: int | None = None,
    checkpoints: Sequence[int] | None = None,
    device: str = "auto",
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    groups: Any = None,
    coins: Literal["balanced", "independent"] = "balanced",
    fixed_seed: bool = False,
    flips: int = 0,
    exact: bool = False,
    draw_labels: bool = False,
    keep_scores: bool = False,
    thumbnails: bool = True,
    delta: float = 0.05,
    threshold: float | None = None,
    vc_dimension: int | None = None,
    lipschitz: float | None = None,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    out: PathLike | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> Run:
    """Retrain `learner` on random halves of (X, y), and return the run.

    Args:
        learner: a scikit-learn estimator, a function fit(X, y, seed) -> predict, a Learner, a
            preset's name, or "file.py:object".
        X: an array, a DataFrame, a sparse matrix, a file, or the name of a built-in set.
        y: the labels, or the name of their column.
        n: rows (or groups) in each training. Half of them by default.
        supersamples: how many times 2n rows are drawn and put into pairs.
        splits: trainings on each supersample. Even, and 30 by default.
        seed: fixes the pairs, the coins and each training's seed.
        epochs: for a network, in place of its recipe's.
        checkpoints: for a network, further epochs at which predictions are stored.
        device: for a network: "auto", "cpu" or "cuda".
        task: by default, as the learner, the loss or the labels imply.
        loss: "zero_one", "absolute", "squared", or loss(labels, predictions) for each row.
        loss_scale: c in min(loss / c, 1).
        groups: each row's group, or the name of their column. Whole groups are paired.
        coins: "independent" gives the published estimator.
        fixed_seed: give all trainings one seed, not one each.
        flips: further trainings for each supersample, each with one coin flipped.
        exact: train on all 2^n splits, for n up to 12.
        draw_labels: score labels drawn from the class probabilities.
        keep_scores: store the class probabilities too.
        thumbnails: for images, store small copies of the rows that the report shows.
        delta: the chance that the guarantee fails.
        threshold: the least memorization that is flagged: 0.5, or 0.25 for regression.
        vc_dimension: of the class from which a binary learner picks.
        lipschitz: the Lipschitz constant of your own loss, after clipping.
        learner_id: names a learner that has no fingerprint.
        pretrained_elsewhere: states that the learner's fitted parts never saw these rows.
        out: the run folder. The same call resumes it. Temporary by default.
        jobs: worker processes. One for each core by default, as far as memory allows.
        cluster: a Dask scheduler's address, or a distributed.Client. Its workers replace `jobs`.
        progress: show progress on standard error.

    Raises:
        GenboundError: with the cause and the remedy. Finished trainings stay in `out`.
    """
    if isinstance(n, list | tuple | range):
        raise GenboundError(f"n is {n!r}. Give one number, or call genbound.sweep for several.")
    analysis = AnalysisOptions(delta, threshold, vc_dimension, lipschitz)
    observer = ProgressReport(shown=progress)
    with placed(jobs, cluster, observer) as placement:
        loaded, given_loss = load_learner(learner), as_loss(loss)
        dataset = as_dataset(X, y, task=task or task_of(loaded) or given_loss.task, groups=groups)
        resolved = placement.resolve(
            loaded,
            dataset,
            learner_id=learner_id,
            pretrained_elsewhere=pretrained_elsewhere,
            need_fingerprint=out is not None,
            epochs=epochs,
            checkpoints=checkpoints,
            device=device,
        )
        trainer: Any = resolved.learner
        features = (
            trainer.fixed_features(dataset.X) if hasattr(trainer, "fixed_features") else dataset.X
        )
        request = Request(
            dataset=dataset,
            learner=resolved,
            loss=given_loss,
            loss_fingerprint=given_loss.fingerprint(learner_id, needed=out is not None),
            loss_scale=loss_scale,
            n=n,
            supersamples=supersamples,
            splits=splits,
            flips=flips,
            exact=exact,
            seed=seed,
            coins=coins,
            fixed_seed=fixed_seed,
            analysis=analysis,
            draw_labels=draw_labels,
            keep_scores=keep_scores,
            features=features,
        )
        destination = Destination(out)
        with request.writing(destination.path, placement) as folder:
            # The stored path, so that a resumed run repeats.
            if folder.manifest.training_path and hasattr(trainer, "on_path"):
                trainer = trainer.on_path(folder.manifest.training_path)
            job = TrainingJob(
                trainer,
                replace(dataset, X=features),
                folder.plan,
                folder.loss,
                given_loss.function,
                keep_scores=keep_scores,
                draw_labels=draw_labels,
            )
            with observer:
                complete(job, job.tasks(), folder.store, placement.executor(trainer), observer)
            run = Run(destination, dataset.index)
            if not destination.temporary or as_images(dataset.X) is not None:
                run._keep_thumbnails(dataset.X if thumbnails else None)
            if not destination.temporary:
                run._write_reports()
    return run
