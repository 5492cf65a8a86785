"""`audit` reports on one fitted model, from its training rows and its test rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.api.preparation import Inputs, abridge, arguments_for
from genbound.api.result import Destination, PathLike
from genbound.api.run import Run, Summary
from genbound.api.slicing import slice_columns
from genbound.cautions import Caution
from genbound.data.checks import check_rows
from genbound.data.checks.overlap import rows_in_both
from genbound.data.checks.shift import compare_tables
from genbound.data.dataset import TaskKind, class_labels
from genbound.data.fingerprint import data_fingerprint
from genbound.data.pool import Pool, read_pool
from genbound.data.source import as_columns, names_labels, split_off_weights
from genbound.data.wording import listing
from genbound.errors import COMMAND, GenboundError
from genbound.execution.files import Arrays, digest_of
from genbound.execution.placement import open_executor
from genbound.execution.tasks import Executor
from genbound.findings.positive import positive_class
from genbound.learners.fitted import AdoptedModel
from genbound.learners.resolve import is_network, load_learner, takes_raw_cells
from genbound.learners.seeding import exclusive, seeded
from genbound.learners.shipped import open_model
from genbound.report.progress import ProgressReport
from genbound.runs.audit_evidence import AuditEvidence
from genbound.runs.audit_folder import AuditFolder, AuditManifest
from genbound.runs.jobs import SplitJob
from genbound.runs.losses import GivenLoss, LossFunction, asks_for_probabilities
from genbound.runs.needs import audit_needs
from genbound.runs.spec import AuditSpec
from genbound.runs.trainings import Examination, Fitter, blamed_on_learner
from genbound.splits import Split
from genbound.splits.references import reference_splits

_FEWEST_UNITS = 10  # in each table


def audit(
    model: Any,
    X_train: Any,
    y_train: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    *,
    learner: Any = None,
    references: int = AuditSpec.references,
    trust_pickle: bool = False,
    seed: int = 0,
    epochs: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    groups: Any = None,
    independent_rows: bool = False,
    sample_weight: Any = None,
    keep_scores: bool = False,
    thumbnails: bool = True,
    slices: Any = None,
    show: Any = None,
    delta: float = 0.05,
    threshold: float | None = None,
    positive: str | float | None = None,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> Run:
    """Audit one fitted model: its losses, its subgroups, what it leaks, and a bound on its risk.

    The model is only asked to predict. To show how it would act on a row that it had not seen,
    genbound trains reference models in the same way, on random subsets of both tables.

    Args:
        model: a fitted estimator, Pipeline, Booster or PyTorch module, "file.py:object", or a
            saved model's file.
        X_train: the rows that trained the model, in any form that `measure` takes.
        y_train: their labels, or the name of their column. Leave it out for a model that gives a
            loss for each row, through `losses` or `score_samples`.
        X_test: rows that the model never saw. Without them there is no guarantee and no bound on
            ε, and the held-out figures are estimates.
        y_test: their labels. It may be left out if `y_train` names a column.
        learner: what the references train with, in any form that `measure` takes. By default it is
            an unfitted copy of the model.
        references: how many reference models to train: 20, 30, 40 and so on.
        trust_pickle: allow a pickle or joblib file to be opened, which runs any code in it.
        groups: the name of the column of groups, or a pair with the groups of each table's rows.

    The other arguments are those of `measure`. Where one takes a value for each row, give those of
    the training rows and then those of the test rows.

    Examples:
        >>> import genbound
        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.model_selection import train_test_split
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> table = load_breast_cancer(return_X_y=True)
        >>> X, X_test, y, y_test = train_test_split(*table, random_state=0)
        >>> model = DecisionTreeClassifier().fit(X, y)
        >>> result = genbound.audit(model, X, y, X_test, y_test, jobs=1, progress=False)
        >>> result.summary().train_loss.mean
        0.0
    """
    spec = AuditSpec(**arguments_for(AuditSpec, locals()))
    destination = Destination(out, [model, learner, X_train, X_test, loss], overwrite=overwrite)
    folder = AuditFolder(destination.path, destination.protection)
    observer = ProgressReport(shown=progress, what="references")
    with open_executor(jobs, cluster, observer.note) as executor:
        with (
            exclusive()
        ):  # Loading a file changes `sys.path`, and pandas swaps the warning filters.
            # `shipped` is the audited model, and `recipe` the unfitted learner for the references.
            shipped, given_loss = open_model(model, trust_pickle=trust_pickle), GivenLoss.of(loss)
            recipe = shipped.recipe() if learner is None else load_learner(learner)
            if not task and shipped.gives_losses and not names_labels(X_train, y_train):
                task = "unsupervised"
            reading = {"task": task or shipped.task or given_loss.task, "groups": groups}
            # Vectors or images in cells are spread out into numbers, unless the model reads them.
            unpack = not takes_raw_cells(shipped.model)
            # The pool is one table of the training rows followed by the test rows.
            pool = read_pool(X_train, y_train, X_test, y_test, unpack=unpack, **reading)
        dataset = pool.dataset
        _require_enough_rows(pool)
        positive_class(dataset.classes, dataset.targets, spec.positive)  # fails before training
        sliced_by = slice_columns(slices, dataset.index, dataset)
        shown_columns = as_columns(show, "show", dataset.index, dataset)
        dataset, weights = split_off_weights(dataset, sample_weight)
        # This pairs the model with the rows as it reads them: only its columns, in its order.
        adopted = shipped.adopted(dataset, device)
        _require_known_classes(adopted, pool)

        inputs = Inputs(recipe, given_loss, adopted.dataset)
        resolved = inputs.resolve_learner(
            executor,
            device=device if is_network(recipe, "the learner") else "auto",
            precision=precision,
            epochs=epochs,
            learner_id=learner_id,
            pretrained_elsewhere=pretrained_elsewhere,
            need_fingerprint=not destination.temporary,
        )
        trainer = resolved.learner
        chosen_loss = given_loss.chosen(loss_scale, pool.train, trainer)  # It sees no test row.
        fitter = inputs.fitter(resolved, chosen_loss, weights, keep_scores=spec.keep_scores)
        with exclusive():
            # A test table that shares rows with the training table is not used at all.
            in_both = rows_in_both(pool) if pool.test else 0
            uses_test = pool.test is not None and not in_both
            shift = compare_tables(pool, spec.seed) if uses_test else None
            row_cautions = _check_tables(pool, uses_test=uses_test)
        splits = _reference_splits(pool, spec, uses_test=uses_test)
        answers = _ask_model(adopted, fitter, splits[0].rows, pool.members, spec.seed)

        # A resumed audit must match these too.
        extras: dict[str, Any] = {}
        if asks_for_probabilities(given_loss.function):
            extras["loss_of_scores"] = True
        if weights is not None:
            extras["sample_weight"] = digest_of({"weights": weights})
        manifest = AuditManifest(
            spec=spec,
            model_name=shipped.name,
            model_description=shipped.description,
            model_answers=_fingerprint(answers),
            train_rows=len(pool.train),
            test_rows=len(dataset) - len(pool.train),
            rows_in_both=in_both,
            shift=shift,
            learner=resolved.fingerprint,
            learner_name=resolved.name,
            parameters=trainer.parameters(int(splits[0].trained.sum())),
            checkpoints=list(trainer.checkpoints),
            pretrained_elsewhere=bool(pretrained_elsewhere),
            data=data_fingerprint(dataset),
            data_name=dataset.name,
            classes=None if dataset.classes is None else list(dataset.classes),
            has_labels=not dataset.no_labels,
            loss=chosen_loss,
            loss_function=inputs.loss_fingerprint(
                trainer, learner_id, needed=not destination.temporary
            ),
            extras=extras,
            notes=list(dataset.notes),
            learner_notes=trainer.notes(adopted.dataset.X),
            cautions=[*resolved.cautions, *dataset.cautions, *row_cautions],
            corrections=[*resolved.corrections, *dataset.corrections],
            command=COMMAND.get(),
        )
        finished = folder.store.count() if folder.earlier(manifest) else 0
        destination.reports.require_replaceable(Summary.FILES)
        needs = audit_needs(fitter.dataset, spec, finished=finished, model=trainer.worker_memory)
        executor.reserve(needs, folder.path)

        baseline = inputs.baseline(fitter, executor, folder, manifest)
        with folder.writing(manifest, dataset, baseline, answers):
            folder.keep_columns("slices", sliced_by)
            folder.keep_columns("shown", abridge(shown_columns))
            run = Run(destination, dataset.index, pool.dataset)
            job = SplitJob(fitter, {split.key: split for split in splits})
            interrupted = _train(job, folder, executor, observer)
            run._finish(dataset.X, thumbnails=thumbnails, interrupted=interrupted)
    run._warn_if_kept()
    return run


def _require_enough_rows(pool: Pool) -> None:
    """Refuse a table that is too small for any figure."""
    for name, table in (("training", pool.train), ("test", pool.test)):
        if table is None:
            continue
        units = len(table) if table.groups is None else len(np.unique(table.groups))
        if units < _FEWEST_UNITS:
            raise GenboundError(
                f"The {name} table has too few {'rows' if table.groups is None else 'groups'}: "
                f"{units}. Bring at least {_FEWEST_UNITS}, and 100 or more for useful figures."
            )


def _require_known_classes(adopted: AdoptedModel, pool: Pool) -> None:
    """Refuse a model that knows classes which neither table has."""
    if adopted.classes is not None and len(adopted.classes) > len(pool.dataset.classes or ()):
        raise GenboundError(
            f"The model knows the classes {listing(adopted.classes.tolist())}, and the tables have "
            f"only {listing(class_labels(pool.dataset).tolist())}. Give all the rows that trained "
            "the model as the training table."
        )


def _check_tables(pool: Pool, *, uses_test: bool) -> list[Caution]:
    """Look for dependent rows in each table on its own, since the two may well differ."""
    cautions = check_rows(pool.train)
    if pool.test and uses_test:
        # A warning is not repeated for the test table, unless it gives that table's share of
        # copies.
        found = {caution.name for caution in cautions if caution.copied_share is None}
        cautions += [each for each in check_rows(pool.test) if each.name not in found]
    return cautions


def _reference_splits(pool: Pool, spec: AuditSpec, *, uses_test: bool) -> list[Split]:
    """Draw the references' subsets, each with as many rows or groups as trained the model.

    `pool.members` marks the rows that trained the model. A unit is a row, or a group of rows.
    """
    rows = np.arange(len(pool.dataset) if uses_test else len(pool.train))
    units = rows if pool.dataset.groups is None else pool.dataset.groups[rows]
    share = len(np.unique(units[pool.members[rows]])) / len(np.unique(units))
    return reference_splits(rows, units, share=share, count=spec.references, seed=spec.seed)


def _ask_model(
    adopted: AdoptedModel,
    fitter: Fitter,
    rows: NDArray[np.intp],
    members: NDArray[np.bool_],
    seed: int,
) -> Arrays:
    """Have the model predict the rows, and return its answers as a training's result.

    `members` marks the rows that trained the model. Nothing is fitted here: the model goes through
    the same scoring and checks as a reference does after its training.
    """
    split = Split("model", seed % 2**31, rows, members[rows])
    asker = replace(fitter, dataset=adopted.dataset)
    models = iter([(0, fitter.trainer.checkpoints[-1], adopted.fitted)])
    with blamed_on_learner("the audited model's predictions"), seeded(split.seed):
        (result,) = asker.results([split], [Examination(scores=True, probe=True)], models)
    return result | {"rows": split.rows, "trained": split.trained}


def _fingerprint(answers: Arrays) -> str:
    """Return a hash of the model's answers. Its last bits may vary, so it is taken in float32."""
    names = answers.keys() & {"predictions", "scores", "score_summary"} or {"losses"}
    return digest_of({name: answers[name].astype(np.float32) for name in sorted(names)})


def _train(
    job: SplitJob, folder: AuditFolder, executor: Executor, observer: ProgressReport
) -> bool:
    """Train the references that the folder lacks, and return whether Ctrl-C stopped them.

    If Ctrl-C comes before there is anything to report on, the KeyboardInterrupt is passed on.
    """
    try:
        with observer:
            job.carry_out(folder.store, executor, observer)
    except KeyboardInterrupt:
        if AuditEvidence(folder).trainings:
            return True
        raise
    finally:
        executor.close()  # The analysis may need the workers' memory.
    return False
