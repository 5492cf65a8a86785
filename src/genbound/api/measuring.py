"""Make runs: `measure` trains one, and `sweep` trains one at each of several sizes.

For a learner that genbound cannot call, `export_plan` writes out which rows each training uses,
and `import_predictions` reads back what the models predicted.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from genbound.api.preparation import Inputs, abridge, arguments_for, read_inputs
from genbound.api.result import Destination, PathLike
from genbound.api.run import Comparison, Run, Summary
from genbound.api.slicing import slice_columns
from genbound.capacity import require_room
from genbound.cautions.about_rows import TimeOrder
from genbound.data import mnist
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import as_columns, split_off_weights
from genbound.errors import GenboundError, positive_number, whole_number
from genbound.execution.files import digest_of
from genbound.execution.folder import locked, require_same
from genbound.execution.placement import connect_to_cluster, open_executor
from genbound.execution.tasks import Executor
from genbound.findings.positive import positive_class
from genbound.learners.resolve import ResolvedLearner
from genbound.learners.shipped import is_fitted_model
from genbound.report.progress import ProgressReport, RunProgress
from genbound.runs.default_plan import with_default_size
from genbound.runs.evidence import RunEvidence
from genbound.runs.exchange import PLAN_FOLDER, store_predictions, write_plan_files
from genbound.runs.folder import RunFolder, RunManifest, run_folders_in
from genbound.runs.jobs import SplitJob, TrainingJob
from genbound.runs.losses import GivenLoss, LossFunction, asks_for_probabilities, baseline_losses
from genbound.runs.needs import run_needs
from genbound.runs.spec import Coins, RunSpec, choose_n, count_units
from genbound.runs.timing import AnalysisTime, TimeLimit
from genbound.runs.trainings import Fitter
from genbound.splits.forward import ForwardPlan, plan_forward, without_time_feature

# The note for a user who gives `measure` a model that is already fitted.
_RETRAINS = (
    "This model is fitted, but measure retrains fresh copies of it, and reports on those. For a "
    "report on this very model, use genbound audit."
)


def measure(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    n: int | None = None,
    supersamples: int | None = None,
    splits: int | None = None,
    seed: int = 0,
    epochs: int | None = None,
    checkpoints: Sequence[int] | None = None,
    device: str = "auto",
    precision: str | None = None,
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    groups: Any = None,
    time: Any = None,
    independent_rows: bool = False,
    sample_weight: Any = None,
    encoder: PathLike | None = None,
    coins: Coins = "balanced",
    fixed_seed: bool = False,
    flips: int = 0,
    exact: bool = False,
    draw_labels: bool = False,
    keep_scores: bool = False,
    thumbnails: bool = True,
    slices: Any = None,
    show: Any = None,
    time_limit: float | None = None,
    delta: float = 0.05,
    threshold: float | None = None,
    vc_dimension: int | None = None,
    lipschitz: float | None = None,
    positive: str | float | None = None,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    out: PathLike | Destination | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> Run:
    """Retrain `learner` on random halves of (X, y), and return the run.

    Args:
        learner: a scikit-learn estimator, a function fit(X, y, seed) -> predict, a Learner, a
            preset's name, or "file.py:object".
        X: an array, a DataFrame, a sparse matrix, a file, or the name of a built-in set.
        y: the labels, or the name of their column. Leave it out for a model of the rows alone, such
            as a density or a language model, which gives a loss for each row.
        n: the number of rows, or groups, in each training. The default is half of them.
        supersamples: how many times 2n rows are drawn and put into pairs. In each training, a
            coin for each pair decides which row trains and which is held out. The default is 5, and
            fewer for a table of over 6,000 rows, down to 1.
        splits: the number of trainings on each supersample. It must be even, and is 30 by default.
        seed: fixes the pairs, the coins and each training's seed.
        epochs: how long a network trains, in place of what its recipe says.
        checkpoints: for a network, further epochs at which predictions are stored.
        device: for a network: "auto", "cpu" or "cuda".
        precision: the precision of a network's training steps: "float32", or "bfloat16", which is
            faster on a device that has it. Predictions keep their precision.
        task: "classification", "regression", or "unsupervised" to leave out any labels that the
            data brings. By default the learner, the loss or the labels decide.
        loss: "zero_one", "brier", "absolute" or "squared"; or a function that gives a number for
            each row, loss(labels, predictions) or loss(labels, probabilities).
        loss_scale: a number c. Each row's loss then counts as min(loss / c, 1). Without labels,
            only the bounds and the guarantee use it, and they clip the loss at 0 too.
        groups: each row's group, or the name of their column. Whole groups are paired.
        time: each row's date or number in time, or the name of their column, which is then not a
            feature. This adds up to five trainings on the past, each tested on the period after
            it. The report leads with their loss, and has no guarantee.
        independent_rows: states that the rows are independent draws. This overrules the signs
            against that, which would withhold the guarantee, and the statement says so.
        sample_weight: each row's weight in training, or the name of their column. The figures
            weigh rows equally all the same.
        encoder: a pretrained model that turns text or images into features: its name on Hugging
            Face, or its folder.
        coins: "balanced" has each row train in half of the splits. "independent" tosses every
            coin afresh, which gives the published estimator.
        fixed_seed: give all trainings one seed, not one each.
        flips: further trainings for each supersample, each with one coin flipped.
        exact: train on all 2^n splits, for n up to 12.
        draw_labels: score labels drawn from the class probabilities.
        keep_scores: store every class's score, also above 20 classes and at every checkpoint.
        thumbnails: for images, and for texts without labels, store small copies of the rows that
            the report shows.
        slices: columns whose values or quantiles are subgroups: their names, or a table of them.
            A tuple of names, such as ("sex", "race"), crosses those columns.
        show: columns that the report shows of the rows that it lists, given in the same way.
        time_limit: seconds after which to end, with fewer trainings and, unless `n` is given, a
            smaller n. The guarantee accounts for both choices, and so is a little wider. The same
            call with more time goes on.
        delta: the chance that the guarantee fails.
        threshold: the least memorization that is flagged: 0.5, or 0.25 for regression. Without
            labels it is 0.25, in units of twice the held-out losses' interquartile range.
        vc_dimension: the VC dimension of the class from which a binary learner picks.
        lipschitz: the Lipschitz constant of your own loss, after clipping.
        positive: of two classes, the one that average precision and calibration are for. By
            default it is 1 beside 0, true beside false, and otherwise the rarer class.
        learner_id: names a learner that has no fingerprint.
        pretrained_elsewhere: states that the learner's fitted parts never saw these rows.
        out: the run folder, which the same call resumes. The default is a temporary folder.
        overwrite: allow other work in `out`, and files that genbound did not write, to be
            replaced. An input is never replaced.
        jobs: the number of worker processes. The default is one for each core, as far as memory
            allows. With 1, the learner trains in this process.
        cluster: a Dask scheduler's address, or a distributed.Client. Its workers replace `jobs`.
        progress: show progress on standard error.

    Raises:
        GenboundError: with the cause and the remedy. Finished trainings stay in `out`.

    Examples:
        >>> import genbound
        >>> from sklearn.datasets import load_wine
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> run = genbound.measure(DecisionTreeClassifier(), X, y, jobs=1, progress=False)
        >>> run.summary().train_loss.mean
        0.0
    """
    settings = arguments_for(RunSpec, locals())
    if isinstance(n, list | tuple | range):
        raise GenboundError(f"n is {n!r}. Give one number, or call genbound.sweep for several.")
    if time is not None and time_limit is not None:
        raise GenboundError(
            "A time limit cannot be kept with time= / --time, whose forward splits train on up to "
            "90% of the rows. Leave out the limit. To save time, lower --supersamples or --splits."
        )
    limit = None
    if time_limit is not None:
        seconds = positive_number("time_limit", time_limit)
        limit = TimeLimit(seconds, chooses_n=n is None and not exact)
    if isinstance(out, Destination):  # from a sweep
        destination = out
    else:
        destination = Destination(out, [learner, X, loss, encoder], overwrite=overwrite)
    folder = RunFolder(destination.path, destination.protection)
    observer = RunProgress(shown=progress, said=destination.warned)
    with open_executor(jobs, cluster, observer.note) as executor:
        if limit:
            executor.prepare()  # The workers start while the table is read.
        inputs = read_inputs(
            learner,
            X,
            y,
            task=task,
            loss=loss,
            groups=groups,
            encoder=encoder,
            allows_no_labels=True,
        )
        dataset = inputs.dataset
        if is_fitted_model(inputs.learner):
            observer.note(_RETRAINS)
        spec = RunSpec.for_rows(len(dataset), dataset.groups, **settings)
        positive_class(dataset.classes, dataset.targets, spec.positive)  # fails before training
        # Columns are read before the weights and the time are taken out of the features.
        sliced_by = slice_columns(slices, dataset.index, dataset)
        shown_columns = as_columns(show, "show", dataset.index, dataset)
        forward = None if time is None else plan_forward(dataset, time)
        dataset, weights = split_off_weights(dataset, sample_weight)
        if forward:
            dataset = without_time_feature(dataset, forward.timeline.column)

        inputs = replace(inputs, dataset=dataset).with_features(device, observer.note)
        resolved = inputs.resolve_learner(
            executor,
            device=device,
            precision=precision,
            epochs=epochs,
            checkpoints=checkpoints,
            learner_id=learner_id,
            pretrained_elsewhere=pretrained_elsewhere,
            need_fingerprint=not destination.temporary,
        )
        # The manifest says what work the folder holds. A later call must match it to resume.
        manifest = msgspec.structs.replace(
            _new_manifest(spec, inputs, loss_scale, resolved, weights),
            loss_function=inputs.loss_fingerprint(
                resolved.learner, learner_id, needed=not destination.temporary
            ),
            learner_notes=resolved.learner.notes(inputs.features.X),
            pretrained_elsewhere=bool(pretrained_elsewhere),
        )
        if forward:
            manifest = _with_timeline(manifest, forward)
        storing = {"keep_scores": spec.keep_scores, "draw_labels": spec.draw_labels}
        fitter = inputs.fitter(resolved, manifest.loss, weights, **storing)
        if limit:
            slice_count = 0 if sliced_by is None else sliced_by.shape[1]
            limit = replace(limit, analysis=AnalysisTime.of(dataset, slice_count))
            manifest = limit.fit_run(manifest, folder, fitter, executor)
            limit = limit.renewed()
            if manifest.spec.n < spec.n:
                observer.note(f"To fit the time limit, n is {manifest.spec.n:,}, not {spec.n:,}.")
        manifest = _with_training_settings(manifest, fitter)
        manifest = _with_size(
            manifest, folder, dataset, supersamples, splits, costly=fitter.trainer.is_costly
        )
        _require_possible(manifest, destination, fitter, executor)

        baseline = inputs.baseline(fitter, executor, folder, manifest)
        with folder.writing(manifest, dataset, baseline):
            folder.keep_columns("slices", sliced_by)
            folder.keep_columns("shown", abridge(shown_columns))
            run = Run(destination, dataset.index)
            interrupted = _train(folder, fitter, executor, observer, limit, forward, progress)
            run._finish(dataset.X, thumbnails=thumbnails, interrupted=interrupted)
    run._warn_if_kept()
    return run


def _new_manifest(
    spec: RunSpec,
    inputs: Inputs,
    loss_scale: float | None,
    resolved: ResolvedLearner | None = None,
    weights: NDArray[np.float64] | None = None,
) -> RunManifest:
    """Build the manifest for a run. Without `resolved`, the learner is trained elsewhere.

    The manifest says what work the run's folder holds. Its `extras` are further things that a
    resumed run must match. `developed_on_rows` says whether the learner is a built-in network that
    was tuned on these very rows.
    """
    dataset = inputs.dataset
    if dataset.classes is None and (spec.draw_labels or spec.keep_scores):
        raise GenboundError("This task has no classes. Leave out draw_labels and keep_scores.")
    extras: dict[str, Any] = {}
    if asks_for_probabilities(inputs.loss.function):
        if spec.draw_labels:
            raise GenboundError(
                f"The loss {inputs.loss.name} scores no label. Leave out draw_labels."
            )
        extras["loss_of_scores"] = True
    if weights is not None:
        extras["sample_weight"] = digest_of({"weights": weights})
    if inputs.encoded:
        extras["encoder"] = inputs.encoded.fingerprint
    mnist_preset = resolved and resolved.learner.developed_on_mnist
    return RunManifest(
        spec=spec,
        learner=resolved.fingerprint if resolved else None,
        learner_name=resolved.name if resolved else "a learner trained elsewhere",
        checkpoints=list(resolved.learner.checkpoints) if resolved else [None],
        developed_on_rows=mnist.developed_on(dataset) if mnist_preset else "no",
        data=data_fingerprint(dataset),
        classes=None if dataset.classes is None else list(dataset.classes),
        has_labels=not dataset.no_labels,
        loss=inputs.loss.chosen(loss_scale, dataset, resolved.learner if resolved else None),
        loss_function=inputs.loss.fingerprint(None, needed=False),
        extras=extras,
        training_path=None,
        **inputs.manifest_fields(resolved),
    )


def _with_timeline(manifest: RunManifest, forward: ForwardPlan) -> RunManifest:
    """Return the manifest with the forward splits, which become part of the run's identity."""
    cautions = [
        msgspec.structs.replace(each, tested_forward=True) if isinstance(each, TimeOrder) else each
        for each in manifest.cautions
    ]
    extras = manifest.extras | {"time": digest_of({"periods": forward.period_of_row})}
    return msgspec.structs.replace(
        manifest, timeline=forward.timeline, extras=extras, cautions=cautions
    )


def _with_training_settings(manifest: RunManifest, fitter: Fitter) -> RunManifest:
    """Return the manifest with how the learner trains.

    This depends on n, which a time limit may have lowered.
    """
    return msgspec.structs.replace(
        manifest,
        training_path=fitter.trainer.choose_path(fitter.dataset.X, manifest.spec.n),
        parameters=fitter.trainer.parameters(manifest.spec.n),
        checks=fitter.checks(pretrained_elsewhere=manifest.pretrained_elsewhere),
    )


def _with_size(
    manifest: RunManifest,
    folder: RunFolder,
    dataset: Dataset,
    supersamples: int | None,
    splits: int | None,
    *,
    costly: bool,
) -> RunManifest:
    """Return the manifest with the default number of supersamples or splits, where that is None."""
    earlier = folder.earlier(manifest)
    spec = with_default_size(
        manifest.spec,
        supersamples=supersamples,
        splits=splits,
        units=count_units(len(dataset), dataset.groups),
        costly=costly,
        stored=earlier.spec if earlier else None,
    )
    return msgspec.structs.replace(manifest, spec=spec)


def _require_possible(
    manifest: RunManifest, destination: Destination, fitter: Fitter, executor: Executor
) -> None:
    """Refuse a run that clashes with stored work or would not fit, before anything is written."""
    folder = RunFolder(destination.path, destination.protection)
    finished = folder.store.count() if folder.earlier(manifest) else 0
    destination.reports.require_replaceable(Summary.FILES)
    for other in map(RunFolder, destination.other_sizes):  # A sweep's runs differ in n alone.
        if not other.store.is_empty():
            require_same(other.path, other.manifest.identity_at_any_n, manifest.identity_at_any_n)
    model = fitter.trainer.worker_memory
    executor.reserve(
        run_needs(fitter.dataset, manifest, finished=finished, model=model), folder.path
    )


def _train(
    folder: RunFolder,
    fitter: Fitter,
    executor: Executor,
    observer: RunProgress,
    limit: TimeLimit | None,
    forward: ForwardPlan | None,
    progress: bool,
) -> bool:
    """Run the trainings that the folder lacks, and return whether Ctrl-C stopped them.

    If Ctrl-C comes before there is anything to report on, the KeyboardInterrupt is passed on.

    The random splits train first, until the time `limit` is up. With `forward`, a model is then
    trained for each period of time, on the rows before that period. Figures need a whole block of
    splits, which is up to ten.
    """
    path = folder.manifest.training_path  # A resumed run must train as its first part did.
    if path:
        fitter = replace(fitter, trainer=fitter.trainer.on_path(path))
    plan = folder.plan
    job = TrainingJob(fitter, plan, folder.manifest.checks)
    should_stop = partial(limit.is_up, plan, folder.store) if limit else None
    observer.follow(folder, executor.workers * fitter.trainer.trainings_at_once, timed=bool(limit))
    try:
        with observer:
            job.carry_out(folder.store, executor, observer, should_stop)
        if forward:
            # These come last. A learner that keeps state would otherwise have seen most rows
            # before the first random split, and the checks for such state would miss it.
            splits = {split.key: split for split in forward.splits(folder.spec.seed)}
            with ProgressReport(shown=progress, what="forward trainings") as forward_observer:
                SplitJob(fitter, splits).carry_out(folder.store, executor, forward_observer)
    except KeyboardInterrupt:
        if RunEvidence(folder).trainings:
            return True
        observer.say_figures()
        raise
    finally:
        executor.close()  # The analysis may need the workers' memory.
    if limit and not RunEvidence(folder).trainings:
        observer.say_figures()
        raise GenboundError(
            f"No block of {plan.blocks[0]} trainings fits into {limit.seconds:g} seconds at "
            f"n = {plan.n:,}. Repeat the command with more time, or leave out n to have it chosen."
        )
    return False


def sweep(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    n: Iterable[int],
    out: PathLike | None = None,
    **options: Any,
) -> list[Run]:
    """Call `measure` for each n, smallest first.

    Args:
        n: the sizes.
        out: gets a run folder for each, such as n75 and n250, and a page that compares them.

    The other arguments are those of `measure`. A time limit is divided equally, and `time` is
    refused.

    Examples:
        >>> import genbound
        >>> runs = genbound.sweep("knn", "wine", n=[80, 20], splits=2, jobs=1, progress=False)
        >>> [run.summary().n for run in runs]
        [20, 80]
    """
    sizes = {whole_number("n", size, least=2) for size in n} if isinstance(n, Iterable) else set()
    if not sizes:
        raise GenboundError(f"n is {n!r}. Give a list of sizes, such as [75, 250].")
    if options.get("time") is not None:
        raise GenboundError(
            "A sweep cannot have time= / --time: forward splits train on all earlier rows, "
            "whatever n is. Leave out n for the loss on later rows, or sweep without the time."
        )
    if options.get("time_limit") is not None:
        options["time_limit"] = positive_number("time_limit", options["time_limit"]) / len(sizes)
    # Files that these arguments name are never overwritten.
    protected = [learner, X, options.get("loss"), options.get("encoder")]
    overwrite = options.pop("overwrite", False)
    sweep_folder = None if out is None else Destination(out, protected, overwrite=overwrite)
    reading = {name: options.get(name) for name in ("task", "loss", "groups", "encoder")}
    inputs = read_inputs(learner, X, y, allows_no_labels=True, **reading)
    dataset = inputs.dataset
    options |= {"task": None, "groups": None}  # The dataset now holds these.
    # The largest n is refused now, and not after the smaller ones have trained.
    units = count_units(len(dataset), dataset.groups)
    choose_n(
        units, max(sizes), grouped=dataset.groups is not None, exact=bool(options.get("exact"))
    )

    warned: set[str] = set()

    def destination_for(size: int) -> Destination:
        """Return where the run of this size goes, with the stored runs that it must agree with."""
        path = None if sweep_folder is None else sweep_folder.path / f"n{size}"
        destination = Destination(path, protected, overwrite=overwrite)
        destination.warned = warned
        replaced = [f"n{each}" for each in (sizes if overwrite else [size])]
        stored = [] if sweep_folder is None else run_folders_in(sweep_folder.path)
        destination.other_sizes = [path for path in stored if path.name not in replaced]
        return destination

    def measure_each() -> list[Run]:
        """Make the runs, from the smallest n up."""
        runs: list[Run] = []
        for size in sorted(sizes):
            if runs and runs[-1].summary().to_dict()["carried_state"]:
                raise GenboundError(
                    f"The learner carries state between trainings, as the run at n = "
                    f"{runs[-1].summary().n:,} shows, so a larger one would start from rows that "
                    "it has seen. Keep nothing between fits, remove what was kept, and sweep again."
                )
            runs.append(
                measure(inputs.learner, dataset, n=size, out=destination_for(size), **options)
            )
        return runs

    if sweep_folder is None:
        return measure_each()
    if RunFolder(sweep_folder.path).exists():
        raise GenboundError(f"{sweep_folder.path} holds one run. Name a new folder for the sweep.")
    if not run_folders_in(sweep_folder.path):
        RunFolder(sweep_folder.path).require_unused()
    sweep_folder.reports.require_replaceable(Comparison.FILES)
    with connect_to_cluster(options.get("cluster")) as client, locked(sweep_folder.path):
        options["cluster"] = client
        runs = measure_each()
        Comparison([run.summary() for run in runs])._save(sweep_folder.reports)
    return runs


def export_plan(
    X: Any,
    y: Any = None,
    *,
    out: PathLike,
    n: int | None = None,
    supersamples: int | None = None,
    splits: int | None = None,
    seed: int = 0,
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    groups: Any = None,
    coins: Coins = "balanced",
    fixed_seed: bool = False,
    flips: int = 0,
    exact: bool = False,
    overwrite: bool = False,
) -> Path:
    """Start a run in `out` without training, and return the folder of the plan's CSV files.

    The arguments are those of `measure`, and give the same plan.

    Examples:
        >>> import genbound, tempfile
        >>> with tempfile.TemporaryDirectory() as out:
        ...     plan = genbound.export_plan("wine", out=out, supersamples=1, splits=2)
        ...     sorted(file.name for file in plan.iterdir())
        ['s0-split0.csv', 's0-split1.csv', 'trainings.csv']
    """
    settings = arguments_for(RunSpec, locals())
    destination = Destination(out, [X, loss], overwrite=overwrite)
    folder = RunFolder(destination.path, destination.protection)
    inputs = read_inputs(None, X, y, task=task, loss=loss, groups=groups)
    dataset = inputs.dataset
    spec = RunSpec.for_rows(len(dataset), dataset.groups, **settings)
    manifest = _new_manifest(spec, inputs, loss_scale)
    manifest = _with_size(manifest, folder, dataset, supersamples, splits, costly=False)
    # An existing folder may hold imported trainings, which need no further disk space.
    finished = folder.store.count() if folder.earlier(manifest) else 0
    needs = run_needs(dataset, manifest, finished=finished)
    require_room(needs.memory(1), needs, folder.path)
    baseline = baseline_losses(dataset, manifest.loss, inputs.loss.function)
    with folder.writing(manifest, dataset, baseline):
        write_plan_files(folder, destination.protection)
    return Path(out).expanduser() / PLAN_FOLDER


def import_predictions(
    run: PathLike,
    predictions: PathLike | Sequence[PathLike],
    *,
    loss: str | LossFunction | None = None,
    overwrite: bool = False,
) -> Run:
    """Store the predictions for a plan that `export_plan` wrote, and return the run.

    Args:
        run: the folder that was given to `export_plan`.
        predictions: CSV or NPZ files, or folders of them. They may have class scores too.
        loss: your own loss again, if the plan was exported with one: a folder holds no code.
        overwrite: allow reports in the folder to be replaced although they were edited.

    Examples:
        >>> import genbound, numpy as np, tempfile
        >>> with tempfile.TemporaryDirectory() as out:
        ...     _ = genbound.export_plan("diabetes", out=out, supersamples=1, splits=2)
        ...     guess = np.full(442, 150.0)
        ...     np.savez(f"{out}/guess.npz", **{"s0-split0": guess, "s0-split1": guess})
        ...     genbound.import_predictions(out, f"{out}/guess.npz").summary().bounds["fcmi"].gap
        0.0
    """
    sources = [predictions] if isinstance(predictions, str | os.PathLike) else list(predictions)
    destination = Destination(run, [*sources, loss], overwrite=overwrite)
    folder = RunFolder(destination.path)
    manifest = folder.manifest
    # Only an exported plan records no learner.
    if manifest.learner is not None:
        raise GenboundError(
            f"{run} is a run that genbound trains itself. Import into a folder made by "
            "`genbound export` or export_plan."
        )
    # A built-in loss is known by its stored name. The user's own must be given again.
    given_loss = GivenLoss.of(loss or (None if manifest.loss.own else manifest.loss.name))
    same_function = given_loss.fingerprint(None, needed=False) == manifest.loss_function
    if not same_function or given_loss.name not in (None, manifest.loss.name):
        raise GenboundError(
            f"The plan was exported with the loss {manifest.loss.name}. Give that same loss with "
            "--loss or loss=, unchanged."
        )
    destination.reports.require_replaceable(Summary.FILES)
    with folder.resume(manifest):
        store_predictions(folder, [Path(source) for source in sources], given_loss.function)
        finished = Run(destination)
        finished._analysed()._save(destination.reports)
    destination.warn(finished._analysed().warnings)
    return finished
