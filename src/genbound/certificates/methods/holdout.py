"""Holdout: train any learner once, and bound that model's risk by the rows that it never saw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from genbound.analysis.guarantee import scale_share
from genbound.analysis.withholding import doubt_names
from genbound.cautions import Caution
from genbound.cautions.about_learner import IgnoresRows, PredictionsNotRowwise, Pretrained
from genbound.certificates.ledger import line, risk_at_most
from genbound.certificates.methods.method import (
    Method,
    Outcome,
    Request,
    Tensors,
    Work,
)
from genbound.certificates.partition import Rows, stream
from genbound.certificates.records import Certification, ClassBound, LedgerLine, OneModel
from genbound.certificates.spec import Design, Identity, Json, Manifest
from genbound.data.dataset import Dataset, Features, class_labels
from genbound.errors import Correction, GenboundError
from genbound.execution.files import Arrays, Store, make_folder, write_file
from genbound.execution.local import LocalExecutor
from genbound.execution.ownership import Protection, plain_content, sha256
from genbound.execution.process import interrupts_watched
from genbound.execution.tasks import Executor, Observer, Results, Task, complete
from genbound.learners.fitted import Adopted, adopt, matching_columns_by_name
from genbound.learners.inspection import is_module
from genbound.learners.protocol import Fitted, Model, Trainer, TrainingSet
from genbound.learners.resolve import Resolved, is_network
from genbound.learners.seeding import seeded
from genbound.runs.losses import Loss, brier, default_scale
from genbound.runs.needs import certificate_needs
from genbound.runs.outputs import Scoring
from genbound.runs.relabelling import agree
from genbound.runs.spec import count_units
from genbound.runs.trainings import Fitter, blamed_on_learner

_KEY, _SAVED, _RELABELLED = "holdout", "saved", "relabelled"


class Counts(msgspec.Struct, frozen=True):
    trained_on: int  # rows or groups
    train_loss: float | None
    heldout_loss: float
    loss_on_rows: float | None  # where groups are the units
    classes: list[tuple[int, float]]  # for each, the held-out units that hold it, and their loss
    rowwise: bool
    model_sha256: str | None
    ignores_rows: bool = False


@dataclass(frozen=True)
class Holdout(Method):
    name = "holdout"
    about = (
        "Rows are set aside at random, and the model never sees them. Its loss on them bounds its "
        "risk: by the Clopper–Pearson limit for an error rate, and otherwise by Hoeffding's "
        "inequality in its kl form. The model is never refitted."
    )
    takes = ("holdout_share", "already_fitted", "save_model")

    @classmethod
    def search_behind(cls, identity: Identity) -> int:
        """Return the number of scales for the loss, where the held-out labels chose one."""
        return round(1 / scale_share(identity.loss))

    def ledger(self) -> list[LedgerLine]:
        return [line("from the held-out loss to the risk", self.design.delta, self.searched)]

    def conclude(self, manifest: Manifest) -> Certification:
        counts, identity, design = (
            msgspec.convert(manifest.counts, Counts),
            manifest.identity,
            self.design,
        )
        units, (spent,) = design.n + counts.trained_on, self.ledger()
        faults: list[Caution] = [] if counts.rowwise else [PredictionsNotRowwise()]
        if counts.ignores_rows:
            faults.append(IgnoresRows())
        cautions = self.warnings(manifest, faults, heldout_loss=counts.heldout_loss, units=units)
        withheld = bool(doubt_names(cautions))
        at_most = partial(risk_at_most, zero_one=design.zero_one)
        risk, labels = at_most(counts.heldout_loss, design.n, spent.each), identity.classes or []
        classes = [
            ClassBound(
                label,
                n,
                loss if n else None,
                at_most(loss, n, spent.each / len(labels)) if n else 1.0,
            )
            for label, (n, loss) in zip(labels, counts.classes, strict=True)
            if not withheld
        ]

        errors = identity.loss == Loss("zero_one")
        unit = "rows" if counts.loss_on_rows is None else "groups"
        predictor = f"this one fitted model ({manifest.model_name})"
        what = "error rate" if errors else identity.loss.formula
        opening = self.opening(manifest)
        if not counts.trained_on:  # No check can see what a fitted model has seen.
            opening = f"If the model never saw these rows, then {opening[0].lower()}{opening[1:]}"
        statement = self.sentence(opening, predictor, risk, what, f"new {unit}")
        if counts.loss_on_rows is not None:
            statement += (
                " Groups weigh equally, whatever their size. With rows weighing equally the "
                f"held-out loss is {counts.loss_on_rows:.3f}, which has no guarantee."
            )
        recall = " A class's recall is 1 minus its error rate." * design.zero_one
        weighing = " The groups that hold a class weigh equally." * (unit == "groups")
        together = (
            f"{opening}, these bounds on each class's "
            f"{what} all hold together. That is a statement of its own, with its own δ."
            f"{recall}{weighing}"
        )
        return self.certification(
            manifest,
            cautions,
            statement=statement,
            assumptions=[
                f"the {unit} are independent draws from one population",
                "the model, the loss and the seed were chosen without looking at them",
                "the training started afresh, with no state left from before it"
                if counts.trained_on
                else "no part of the model ever saw them",
                "each row is predicted on its own",
            ],
            withheld=withheld,
            risk_bound=None if withheld else risk,
            vacuous=risk >= 1 and not withheld,
            predictor=predictor,
            scope=(
                f"The model trained on {counts.trained_on:,} {unit}, and n = {design.n:,} were"
                if counts.trained_on
                else f"The model was already fitted, and all n = {design.n:,} {unit} were"
            )
            + f" held out. Loss: {identity.loss.formula}.",
            train_loss=counts.train_loss,
            heldout_loss=counts.heldout_loss,
            one_model=OneModel(
                counts.trained_on,
                counts.loss_on_rows,
                classes,
                together if classes else None,
                counts.model_sha256,
            ),
        )

    def arguments(self, identity: Identity) -> Json:
        return identity.options or {}

    def predictor(self, manifest: Manifest, tensors: Tensors, model: Any) -> NoReturn:
        raise GenboundError(
            "A holdout certificate is for one fitted model, which its folder does not hold, since "
            "opening it runs no code. Use the `model` of what certify returned, or the file that "
            "save_model= / --save-model wrote."
        )

    def check_result(self, key: str, result: Arrays) -> None:
        needed = {_SAVED: {"hash"}, _RELABELLED: {"said"}, _KEY: {"said", "losses", "rowwise"}}
        if not result.keys() >= needed[key]:
            raise ValueError("it lacks an array")

    @classmethod
    def prepare(cls, request: Request) -> Work:
        spec, dataset = request.spec, request.dataset
        # Blind: from the seed and the number of units alone.
        generator = np.random.default_rng(stream(spec.seed, "holdout"))
        units = n = count_units(len(dataset), dataset.groups)
        if not spec.already_fitted:
            if units < 2:
                raise GenboundError("There is only one group, so none to hold out. Bring more.")
            n = min(max(round(spec.holdout_share * units), 1), units - 1)
        rows = generator.permutation(len(dataset))
        unit = np.arange(units) if dataset.groups is None else dataset.groups
        is_out = (generator.permutation(units) < n)[unit[rows]]
        training, heldout = rows[~is_out], rows[is_out]

        loss = request.loss.chosen(spec.loss_scale, dataset)
        if loss.scale_from_data and len(training):  # then there is no choice to pay for
            loss = Loss(loss.name, scale=default_scale(dataset.targets[training]))
        resolved = (
            _as_it_is(request) if spec.already_fitted else request.resolve(epochs=spec.epochs)
        )
        trainer, X = resolved.learner, resolved.learner.fixed_features(dataset.X)
        steps = [*request.preprocessing, *[trainer.fixed_features] * (X is not dataset.X)]
        scored, classes = _with_all_classes(replace(dataset, X=X), trainer)
        fitter = Fitter(trainer, scored, Scoring(classes, loss, request.loss.function))
        if len(training) and fitter.copy_trainer is None:
            raise GenboundError(
                "The learner cannot be copied, so it would train in place, with whatever it has "
                "seen before. Create locks and the like inside fit."
            )
        relabels = bool(len(training)) and fitter.may_ignore_rows and not spec.pretrained_elsewhere
        seed = stream(spec.seed, "training")
        job = _Job(fitter, dataset, training, heldout, seed, steps, relabels)

        zero_one = loss == Loss("zero_one") and dataset.groups is None
        option = "already_fitted" if spec.already_fitted else "holdout_share"
        identity = request.identity(
            model=resolved.fingerprint,
            epochs=[epoch for epoch in trainer.checkpoints if epoch],
            design=Design(cls.name, n, 0, spec.delta, 0, 1, zero_one),
            loss=loss,
            pretrained=any(isinstance(each, Pretrained) for each in resolved.cautions),
            options={option: getattr(spec, option)},
        )
        needs = certificate_needs(X, parameters=0, checkpoints=1, trainings=1, finished=0)
        needs = replace(needs, remedy="Use fewer rows.")
        carry_out = partial(job.carry_out, spec.save_model, request.protection)
        return Work(identity, resolved, lambda _: needs, carry_out)


@dataclass(frozen=True)
class _Job:
    """It runs in this process, so that the very model that was tested is the one returned."""

    fitter: Fitter
    dataset: Dataset
    training: Rows
    heldout: Rows
    seed: int
    steps: list[Callable[[Features], Features]]  # from the user's rows to the learner's
    relabels: bool  # whether to check that the learner uses its rows
    tested: list[Fitted] = field(default_factory=list)

    def __call__(self, task: Task) -> Results:
        fitter, result = self.fitter, {}
        if task.keys == (_RELABELLED,):
            with blamed_on_learner("a training on wrong labels"):
                outputs = fitter.after_wrong_labels(self.training, self.heldout, self.seed)
            return {_RELABELLED: {"said": outputs["predictions"]}}
        with (
            blamed_on_learner("the training" if len(self.training) else "predicting"),
            seeded(self.seed),
        ):
            if isinstance(fitter.trainer, _AlreadyFitted):
                model = fitter.trainer.fitted
            else:
                *_, (_, _, model) = fitter.fit([(self.training, self.seed, None)])
                result["train_losses"] = self._scored(model, self.training)["losses"]
            result |= self._scored(model, self.heldout)
            result["rowwise"] = np.array(fitter.predicts_rowwise(model, self.heldout, self.seed))
        self.tested.append(model)
        return {_KEY: result}

    def _scored(self, model: Fitted, rows: Rows) -> Arrays:
        outputs, loss = self.fitter.outputs(model, rows, self.seed), self.fitter.scoring.loss
        said, targets = outputs["predictions"], self.fitter.dataset.targets[rows]
        raw = outputs["losses"] if loss.stored else loss.of_predictions(targets, said)
        return {"said": said, "losses": loss.clip(raw)}

    def carry_out(
        self,
        save_as: Path | None,
        protection: Protection,
        store: Store,
        executor: Executor,
        observer: Observer,
    ) -> Outcome:
        saved_before = saved_model_hash(store)
        if _KEY not in store:
            store.path(_SAVED).unlink(missing_ok=True)
        # The training on wrong labels goes first, so that it cannot alter the certified model.
        keys = [_RELABELLED, _KEY] if self.relabels else [_KEY]
        complete(self, [Task((key,)) for key in keys], store, LocalExecutor(1), observer)
        result, data = store.read(_KEY), self.dataset
        ignores_rows = self.relabels and agree(
            result["said"], store.read(_RELABELLED)["said"], classifies=data.classes is not None
        )
        model = partial(self._model, result, store.folder.parent)
        if not len(self.training):  # only its predictions tell it from another model
            model()
        saved = saved_model_hash(store)
        if save_as and sha256(plain_content(save_as) or b"") != saved:
            protection.require_replaceable(save_as, [saved_before])
            saved = _save(model(), save_as)
            store.write(_SAVED, {"hash": np.array(saved)})

        def table(rows: Rows, losses: ArrayLike) -> pd.DataFrame:
            units = rows if data.groups is None else data.groups[rows]
            return pd.DataFrame({"unit": units, "label": data.targets[rows], "loss": losses})

        def by_unit(rows: pd.DataFrame) -> pd.Series:
            return rows.groupby("unit")["loss"].mean()

        heldout = table(self.heldout, result["losses"])
        trained = by_unit(table(self.training, result.get("train_losses", [])))
        classes = [(0, 0.0)] * len(data.classes or ())
        for label, rows in heldout.groupby("label") if classes else ():
            classes[label] = len(losses := by_unit(rows)), float(losses.mean())
        counts = Counts(
            len(trained),
            float(trained.mean()) if len(trained) else None,
            float(by_unit(heldout).mean()),
            None if data.groups is None else float(heldout["loss"].mean()),
            classes,
            bool(result["rowwise"]),
            saved,
            ignores_rows,
        )
        return Outcome(counts, model=model)

    def _model(self, certified: Arrays, folder: Path) -> Model:
        """After resuming there is no model yet. It is made again, and must predict the same."""
        if not self.tested:
            again = replace(self, tested=[])
            with interrupts_watched():
                (results,) = LocalExecutor(1).run(again, [Task((_KEY,))])
            if not all(np.array_equal(v, certified.get(k, [])) for k, v in results[_KEY].items()):
                raise GenboundError(
                    f"{folder} certifies a model that predicts otherwise than this one, and was "
                    "left untouched. The model has changed, or its training does not repeat from "
                    "its seed. Use the model that was saved, or name a new folder with --out or "
                    "out=."
                )
            self.tested.extend(again.tested)
        fitted = matching_columns_by_name(self.tested[-1], self.fitter.dataset.X)
        scoring = self.fitter.scoring
        if self.steps or (scoring.needs_scores and not hasattr(fitted.model, "predict_proba")):
            return _Certified(self.steps, fitted, scoring.classes)
        return fitted.model


@dataclass(frozen=True)
class _Certified:
    """For a model that takes other rows than the user's, or gives its probabilities otherwise."""

    steps: list[Callable[[Features], Features]]
    fitted: Fitted
    classes_: NDArray[Any] | None

    def predict(self, X: Features) -> ArrayLike:
        return self.fitted.predict(self._prepared(X))

    def predict_proba(self, X: Features) -> ArrayLike:
        answer = self.fitted.answer(self._prepared(X), scores=True)
        scoring = Scoring(self.classes_, Loss("brier"), brier)
        return scoring.scores(answer, len(np.asarray(answer.predictions)))

    def _prepared(self, X: Features) -> Features:
        return reduce(lambda rows, step: step(rows), self.steps, X)


@dataclass(frozen=True)
class _AlreadyFitted(Trainer):
    adopted: Adopted

    @property
    def fitted(self) -> Fitted:
        return self.adopted.fitted

    @property
    def corrections(self) -> tuple[Correction, ...]:
        return self.adopted.corrections

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[tuple[int, None, Fitted]]:
        yield 0, None, self.fitted


def _as_it_is(request: Request) -> Resolved:
    model, name = request.model, getattr(request.model, "__name__", type(request.model).__name__)
    if is_module(model):
        from genbound.certificates.network import as_trained

        learner = request.resolve(already_fitted=True).learner
        fitted: Fitted = as_trained(learner, request.dataset.X)
    elif not (hasattr(model, "predict") or callable(model)) or is_network(model, name):
        raise GenboundError(
            f"already_fitted= / --already-fitted needs a fitted model, and {model!r} is none. Give "
            "an object with predict, a function predict(X), or a trained nn.Module."
        )
    else:
        fitted = model
    adopted = adopt(fitted, request.dataset)
    return Resolved(_AlreadyFitted(adopted), name, {"already_fitted": name}, ())


def _with_all_classes(dataset: Dataset, trainer: Trainer) -> tuple[Dataset, NDArray[Any] | None]:
    """A fitted model may answer classes that these rows lack. All are scored in sorted order."""
    if isinstance(trainer, _AlreadyFitted):
        return trainer.adopted.dataset, trainer.adopted.classes
    return dataset, None if dataset.classes is None else class_labels(dataset)


def _save(model: Model, path: Path) -> str:
    try:
        content = cloudpickle.dumps(model)
    except Exception as error:
        raise GenboundError(
            f"The model cannot be saved ({type(error).__name__}: {error}). Leave out save_model= / "
            "--save-model, and save the certificate's `model` in its library's own way."
        ) from error
    make_folder(path.parent.resolve(), private=False)
    write_file(path, content, durable=True)
    return sha256(content)


def saved_model_hash(store: Store) -> str | None:
    """Return the hash of the model's file that this folder wrote last, if it wrote one."""
    intact, _ = store.survey([_SAVED])
    return str(store.read(_SAVED)["hash"]) if intact else None
