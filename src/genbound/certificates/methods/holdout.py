"""The holdout method trains any learner once, and bounds its risk by rows that it never saw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from genbound.cautions import Caution
from genbound.cautions.about_learner import IgnoresRows, PredictionsNotRowwise, Pretrained
from genbound.cautions.withholding import doubt_names
from genbound.certificates.ledger import line, risk_at_most
from genbound.certificates.methods.method import Method, loss_in_words
from genbound.certificates.partition import Rows, seed_for
from genbound.certificates.records import Certification, ClassBound, LedgerLine, OneModel
from genbound.certificates.spec import CertificateManifest, Design, Identity, Json
from genbound.certificates.work import Request, Work, WorkResult
from genbound.data.dataset import Dataset, Features, class_labels
from genbound.errors import GenboundError
from genbound.evidence.loss import Loss
from genbound.execution.files import Arrays, Store, make_folder, write_file
from genbound.execution.local import LocalExecutor
from genbound.execution.ownership import Protection, plain_content, sha256
from genbound.execution.tasks import Executor, Observer, Task, TaskResults, complete, run_one
from genbound.learners.fitted import AdoptedModel, adopt, matching_columns_by_name
from genbound.learners.inspection import is_torch_module
from genbound.learners.loading import pickle_with_code
from genbound.learners.protocol import Fitted, Model, Trainer, TrainingSet
from genbound.learners.resolve import ResolvedLearner, is_network
from genbound.learners.seeding import seeded
from genbound.learners.shipped import network_as_model
from genbound.runs.losses import asks_for_probabilities, brier, default_scale
from genbound.runs.needs import certificate_needs
from genbound.runs.outputs import Scoring
from genbound.runs.relabelling import agree
from genbound.runs.spec import count_units
from genbound.runs.trainings import Fitter, blamed_on_learner

# These are the keys of the stored results. Their predictions are stored under the name "said".
_KEY = "holdout"  # the certified model's predictions and losses
_SAVED = "saved"  # the hash of the file to which the model was saved
_RELABELLED = "relabelled"  # the predictions after a training on wrong labels


class HoldoutCounts(msgspec.Struct, frozen=True):
    """These counts are all that a holdout certificate's bounds are worked out from.

    The units are the groups if there are any, and otherwise the rows.

    Attributes:
        trained_on: the number of training units, which is 0 for a model that was already fitted.
        loss_on_rows: if the units are groups, the held-out loss with every row weighing equally.
        classes: for each class, the number of held-out units that hold it, and their mean loss.
        rowwise: whether the model was seen to predict each row on its own.
        model_sha256: the hash of the saved model's file.
        ignores_rows: whether the learner gave the same predictions after training on wrong labels.
    """

    trained_on: int
    train_loss: float | None
    heldout_loss: float
    loss_on_rows: float | None
    classes: list[tuple[int, float]]
    rowwise: bool
    model_sha256: str | None
    ignores_rows: bool = False


class Holdout(Method):
    """The holdout method certifies one fitted model, and also each of its classes."""

    name = "holdout"
    about = (
        "Rows are set aside at random, and the model never sees them. Its loss on them bounds its "
        "risk: by the Clopper–Pearson limit for an error rate, and otherwise by Hoeffding's "
        "inequality in its kl form. The model is never refitted."
    )
    takes = ("holdout_share", "already_fitted", "save_model")

    def ledger(self) -> list[LedgerLine]:
        """Give all of δ to the method's only step, from the held-out loss to the risk."""
        return [line("from the held-out loss to the risk", self.design.delta, self.searched)]

    def conclude(self, manifest: CertificateManifest) -> Certification:
        """Return the certificate's statement and figures, from the stored held-out losses.

        If a warning says that the bounds could be false, they are withheld, which means left out.
        """
        counts = msgspec.convert(manifest.counts, HoldoutCounts)
        n, loss = self.design.n, manifest.identity.loss
        # These two faults show only once the model has been tested: a row's prediction depends on
        # other rows, or the learner predicts the same after training on wrong labels.
        found: list[Caution] = [] if counts.rowwise else [PredictionsNotRowwise()]
        if counts.ignores_rows:
            found.append(IgnoresRows())
        total = n + counts.trained_on
        cautions = self.warnings(manifest, found, heldout_loss=counts.heldout_loss, units=total)
        withheld = bool(doubt_names(cautions))
        delta = self.ledger()[0].each
        risk = risk_at_most(counts.heldout_loss, n, delta, zero_one=self.design.zero_one)
        classes = [] if withheld else self._class_bounds(manifest.identity.classes or [], counts)

        units = "rows" if counts.loss_on_rows is None else "groups"
        opening = self.opening(manifest)
        if counts.trained_on:
            scope = f"The model trained on {counts.trained_on:,} {units}, and n = {n:,} were"
            unseen = "the training started afresh, with no state left from before it"
        else:  # No check can see what a fitted model has seen, so the claim is conditional.
            opening = f"If the model never saw these rows, then {opening[0].lower()}{opening[1:]}"
            scope = f"The model was already fitted, and all n = {n:,} {units} were"
            unseen = "no part of the model ever saw them"
        predictor = f"this one fitted model ({manifest.model_name})"
        statement = self.claim(opening, predictor, risk, loss, units)
        of_classes = (
            f"{opening}, these bounds on each class's {loss_in_words(loss)} all hold together. "
            "That is a statement of its own, with its own δ."
        )
        if self.design.zero_one:
            of_classes += " A class's recall is 1 minus its error rate."
        if counts.loss_on_rows is not None:
            statement += (
                " Groups weigh equally, whatever their size. With rows weighing equally the "
                f"held-out loss is {counts.loss_on_rows:.3f}, which has no guarantee."
            )
            of_classes += " The groups that hold a class weigh equally."
        return self.certification(
            manifest,
            cautions,
            bound=risk,
            statement=statement,
            assumptions=[
                f"the {units} are independent draws from one population",
                "the model, the loss and the seed were chosen without looking at them",
                unseen,
                "each row is predicted on its own",
            ],
            risk_bound=None if withheld else risk,
            predictor=predictor,
            scope=f"{scope} held out. Loss: {loss.formula}.",
            train_loss=counts.train_loss,
            heldout_loss=counts.heldout_loss,
            one_model=OneModel(
                counts.trained_on,
                counts.loss_on_rows,
                classes,
                of_classes if classes else None,
                counts.model_sha256,
            ),
        )

    def _class_bounds(self, labels: list[Any], counts: HoldoutCounts) -> list[ClassBound]:
        """Return a bound for each class. They divide δ among them, so that they hold together."""
        classes = []
        for label, (n, loss) in zip(labels, counts.classes, strict=True):
            delta = self.ledger()[0].each / len(labels)
            risk = risk_at_most(loss, n, delta, zero_one=self.design.zero_one) if n else 1.0
            classes.append(ClassBound(label, n, loss if n else None, risk))
        return classes

    def arguments(self, identity: Identity) -> Json:
        """Return the stored `holdout_share` or `already_fitted`, to repeat this work with."""
        return identity.options or {}

    @classmethod
    def prepare(cls, request: Request) -> Work:
        """Set rows aside, and check that the learner can train afresh on the others.

        `scored` is the data in the form that the model takes, and `steps` bring a user's new rows
        into that form. The fitter trains the learner and scores its predictions. The identity is
        what a later command must match to resume the folder.
        """
        spec, dataset = request.spec, request.dataset
        training, heldout, heldout_units = _split_rows(request)
        loss = request.loss.chosen(spec.loss_scale, dataset)
        steps = list(request.preprocessing)
        if spec.already_fitted:
            resolved, scored, classes = _adopt_fitted_model(request)
        else:
            if loss.scale_from_data:  # The training rows choose it, so δ need not be divided.
                loss = Loss(loss.name, scale=default_scale(dataset.targets[training]))
            resolved = request.resolve(epochs=spec.epochs)
            # Layers that never train, such as a frozen network's, are applied to all rows now.
            scored = replace(dataset, X=resolved.learner.fixed_features(dataset.X))
            classes = None if dataset.classes is None else class_labels(dataset)
            if scored.X is not dataset.X:
                steps.append(resolved.learner.fixed_features)
        fitter = Fitter(resolved.learner, scored, Scoring(classes, loss, request.loss.function))
        if not spec.already_fitted and fitter.copy_trainer is None:
            raise GenboundError(
                "The learner cannot be copied, so it would train in place, with whatever it has "
                "seen before. Create locks and the like inside fit."
            )
        # The user's code might ignore its rows, and load a model that saw the held-out rows.
        relabels = fitter.may_ignore_rows and not (spec.already_fitted or spec.pretrained_elsewhere)
        seed = seed_for(spec.seed, "training")
        job = _HoldoutJob(fitter, dataset, training, heldout, seed, steps, relabels)

        zero_one = loss == Loss("zero_one") and dataset.groups is None
        option = "already_fitted" if spec.already_fitted else "holdout_share"
        # This method has no noisy weights and no size of noise to choose, and it tests once.
        design = Design(
            cls.name,
            n=heldout_units,
            parameters=0,
            delta=spec.delta,
            sigmas=0,
            checkpoints=1,
            zero_one=zero_one,
        )
        identity = request.identity(
            model=resolved.fingerprint,
            epochs=[epoch for epoch in resolved.learner.checkpoints if epoch],
            design=design,
            loss=loss,
            pretrained=any(isinstance(each, Pretrained) for each in resolved.cautions),
            options={option: getattr(spec, option)},
        )
        needs = certificate_needs(scored.X, parameters=0, checkpoints=1, trainings=1)
        needs = replace(needs, remedy="Use fewer rows.")
        carry_out = partial(job.carry_out, spec.save_model, request.protection)
        return Work(identity, resolved, needs, carry_out)


def _split_rows(request: Request) -> tuple[Rows, Rows, int]:
    """Return the training rows, the held-out rows, and the number of held-out rows or groups.

    Groups are held out whole. For a model that is already fitted, all the rows are held out. The
    split depends on the seed and on the groups, and on no row's features or label.
    """
    spec = request.spec
    groups = request.dataset.groups
    units = heldout_units = count_units(len(request.dataset), groups)
    if not spec.already_fitted:
        if units < 2:
            raise GenboundError("There is only one group, so none can be held out. Add groups.")
        heldout_units = min(max(round(spec.holdout_share * units), 1), units - 1)
    generator = np.random.default_rng(seed_for(spec.seed, "holdout"))
    rows = generator.permutation(len(request.dataset))
    unit_is_heldout = generator.permutation(units) < heldout_units
    is_heldout = unit_is_heldout[rows if groups is None else groups[rows]]
    return rows[~is_heldout], rows[is_heldout], heldout_units


@dataclass(frozen=True)
class _HoldoutJob:
    """This job trains the model and tests it, in one task: a unit of work that is stored.

    From Python, the task runs in the caller's process, and the model stays in `tested`. From the
    command line, it runs in a worker process, which sends back a pickle if the model is to be
    saved. Either way, the user gets the very model that was tested.

    Attributes:
        dataset: the rows with the user's labels. The fitter's own copy may number the classes
            differently, to match a model that is already fitted.
        steps: turn the user's rows into those that the learner takes.
        relabels: whether to check, by a training on wrong labels, that the learner uses its rows.
        pickles_model: whether the task also returns the model's pickle, which is never stored.
        tested: the model, once this process has tested it.
    """

    fitter: Fitter
    dataset: Dataset
    training: Rows
    heldout: Rows
    seed: int
    steps: list[Callable[[Features], Features]]
    relabels: bool
    pickles_model: bool = False
    tested: list[Fitted] = field(default_factory=list)

    def __call__(self, task: Task) -> TaskResults:
        """Return the model's losses, or the predictions after the training on wrong labels."""
        fitter = self.fitter
        if task.keys == (_RELABELLED,):
            with blamed_on_learner("a training on wrong labels"):
                outputs = fitter.after_wrong_labels(self.training, self.heldout, self.seed)
            return {_RELABELLED: {"said": outputs["predictions"]}}
        result = {}
        stage = "the training" if len(self.training) else "predicting"
        with blamed_on_learner(stage), seeded(self.seed):
            if isinstance(fitter.trainer, _AlreadyFitted):
                model = fitter.trainer.adopted.fitted
            else:
                # `fit` yields a model at each checkpoint, and the last is certified.
                # The None says that the training is shown no held-out rows.
                *_, (_, _, model) = fitter.fit([(self.training, self.seed, None)])
                result["train_losses"] = self._score(model, self.training)["losses"]
            result |= self._score(model, self.heldout)
            result["rowwise"] = np.array(fitter.predicts_rowwise(model, self.heldout, self.seed))
        self.tested.append(model)
        if not self.pickles_model:
            return {_KEY: result}
        return {_KEY: result, "model": {"pickle": _pickled(self._for_user(model))}}

    def _score(self, model: Fitted, rows: Rows) -> Arrays:
        """Return the model's predictions for the rows, and their losses, by their stored names."""
        outputs = self.fitter.outputs(model, rows, self.seed)
        loss = self.fitter.scoring.loss
        targets = self.fitter.dataset.targets[rows]
        predictions = outputs["predictions"]
        unclipped = outputs["losses"] if loss.stored else loss.of_predictions(targets, predictions)
        return {"said": predictions, "losses": loss.clip(unclipped)}

    def carry_out(
        self,
        save_as: Path | None,
        protection: Protection,
        store: Store,
        executor: Executor,
        observer: Observer,
    ) -> WorkResult:
        """Train and test unless the results are stored, save the model if asked, and count losses.

        Args:
            save_as: the file for the model's pickle, or None.
            protection: says whether an existing file at `save_as` may be replaced.
        """
        hash_before = saved_model_hash(store)
        # `survey` first returns those of the keys whose results are stored and intact.
        resumes = bool(store.survey([_KEY])[0])
        if not resumes:
            store.path(_SAVED).unlink(missing_ok=True)
        if save_as and sha256(plain_content(save_as) or b"") == saved_model_hash(store):
            save_as = None  # The file holds the tested model already.
        job = replace(self, pickles_model=save_as is not None)
        if self.relabels:  # This goes first, so that it cannot alter the certified model.
            complete(job, [Task((_RELABELLED,))], store, executor, observer)
        # `complete` runs a task unless its result is stored. It returns only what is never stored,
        # which here is the model's pickle.
        by_products = complete(job, [Task((_KEY,))], store, executor, observer)
        # A resumed run must make the model again to save it. A model that is already fitted is
        # always tested again, since only its predictions show that it is still the same model.
        if resumes and (save_as or not len(self.training)):
            by_products = job._test_again(store, executor)
        if save_as:
            content = by_products["model"]["pickle"].tobytes()
            protection.require_replaceable(save_as, [hash_before])
            make_folder(save_as.parent.resolve(), private=False)
            write_file(save_as, content, durable=True)
            store.write(_SAVED, {"hash": np.array(sha256(content))})

        def tested_model() -> Model:
            if not self.tested:
                self._test_again(store, LocalExecutor(1))
            return self._for_user(self.tested[-1])

        return WorkResult(self._count(store), model=tested_model)

    def _test_again(self, store: Store, executor: Executor) -> TaskResults:
        """Make a resumed certificate's model again, and refuse it unless it predicts the same."""
        again = replace(self, tested=[])
        results = run_one(again, Task((_KEY,)), executor)
        certified = store.read(_KEY)
        for name, array in results[_KEY].items():
            if not np.array_equal(array, certified.get(name, [])):
                raise GenboundError(
                    f"{store.folder.parent} certifies a model that predicts otherwise than this "
                    "one, and was left untouched. The model has changed, or its training does not "
                    "repeat from its seed. Use the model that was saved, or name a new folder with "
                    "--out or out=."
                )
        self.tested.extend(again.tested)
        return results

    def _count(self, store: Store) -> HoldoutCounts:
        """Return the mean losses that the bounds need. With groups, every group weighs the same."""
        result = store.read(_KEY)
        dataset = self.dataset

        def loss_table(rows: Rows, losses: ArrayLike) -> pd.DataFrame:
            units = rows if dataset.groups is None else dataset.groups[rows]
            return pd.DataFrame({"unit": units, "label": dataset.targets[rows], "loss": losses})

        def unit_losses(table: pd.DataFrame) -> pd.Series:
            return table.groupby("unit")["loss"].mean()

        heldout = loss_table(self.heldout, result["losses"])
        trained = unit_losses(loss_table(self.training, result.get("train_losses", [])))
        classes = []
        for label in range(len(dataset.classes or ())):
            losses = unit_losses(heldout[heldout["label"] == label])
            classes.append((len(losses), float(losses.mean()) if len(losses) else 0.0))
        # A learner that uses its rows predicts otherwise after training on wrong labels.
        ignores_rows = self.relabels and agree(
            result["said"], store.read(_RELABELLED)["said"], classifies=bool(classes)
        )
        return HoldoutCounts(
            trained_on=len(trained),
            train_loss=float(trained.mean()) if len(trained) else None,
            heldout_loss=float(unit_losses(heldout).mean()),
            loss_on_rows=None if dataset.groups is None else float(heldout["loss"].mean()),
            classes=classes,
            rowwise=bool(result["rowwise"]),
            model_sha256=saved_model_hash(store),
            ignores_rows=ignores_rows,
        )

    def _for_user(self, model: Fitted) -> Model:
        """Return the model in a form that takes the user's rows, and predicts as in the test."""
        fitted = matching_columns_by_name(model, self.fitter.dataset.X)
        scoring = self.fitter.scoring
        if self.steps or (scoring.needs_scores and not hasattr(fitted.model, "predict_proba")):
            return _Certified(self.steps, fitted, scoring.classes)
        return fitted.model


@dataclass(frozen=True)
class _Certified:
    """This wrapper gives a model the steps that prepare its rows, and a `predict_proba`.

    Saved models refer to this class and its fields by name.
    """

    steps: list[Callable[[Features], Features]]
    fitted: Fitted
    classes_: NDArray[Any] | None

    def predict(self, X: Features) -> ArrayLike:
        """Return the predictions for rows in the form in which `certify` was given them."""
        return self.fitted.predict(self._prepare(X))

    def predict_proba(self, X: Features) -> ArrayLike:
        """Return the class probabilities, as (rows, classes) in the order of `classes_`."""
        answer = self.fitted.answer(self._prepare(X), scores=True)
        scoring = Scoring(self.classes_, Loss("brier"), brier)
        return scoring.scores(answer, len(np.asarray(answer.predictions)))

    def _prepare(self, X: Features) -> Features:
        for step in self.steps:
            X = step(X)
        return X


@dataclass(frozen=True)
class _AlreadyFitted(Trainer):
    """This trainer stands in for a learner, and always gives the user's fitted model."""

    adopted: AdoptedModel

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[tuple[int, None, Fitted]]:
        """Yield the fitted model as the result of training 0, without reading `trainings`."""
        yield 0, None, self.adopted.fitted


def _adopt_fitted_model(request: Request) -> tuple[ResolvedLearner, Dataset, NDArray[Any] | None]:
    """Return the user's fitted model as a learner, the rows as it reads them, and its classes.

    The model may know classes that these rows lack.

    `adopt` matches the model's columns and labels with the data's. A preset's name, or a function
    that only builds a network, is refused, since it is not fitted yet.
    """
    model = request.model
    name = getattr(model, "__name__", type(model).__name__)
    if is_torch_module(model):
        scores = asks_for_probabilities(request.loss.function)
        model = network_as_model(model, request.dataset, request.device, scores=scores)
    elif not (hasattr(model, "predict") or callable(model)) or is_network(model, name):
        raise GenboundError(
            f"already_fitted= / --already-fitted needs a fitted model, but got {model!r}. Give "
            "an object with predict, a function predict(X), or a trained nn.Module."
        )
    adopted = adopt(model, request.dataset)
    resolved = ResolvedLearner(_AlreadyFitted(adopted), name, {"already_fitted": name}, ())
    return resolved, adopted.dataset, adopted.classes


def _pickled(model: Model) -> NDArray[np.uint8]:
    """Return the bytes of the model's pickle, as an array that a task can return."""
    try:
        return np.frombuffer(pickle_with_code(model), np.uint8)
    except Exception as error:
        raise GenboundError(
            f"The model cannot be saved ({type(error).__name__}: {error}). Leave out save_model= / "
            "--save-model, and save the certificate's `model` in its library's own way."
        ) from error


def saved_model_hash(store: Store) -> str | None:
    """Return the hash of the model's file that this folder wrote last, if it wrote one."""
    intact, _ = store.survey([_SAVED])
    return str(store.read(_SAVED)["hash"]) if intact else None
