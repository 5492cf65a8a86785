"""Whatever a user passes as a learner, turned into a checked Learner with a fingerprint."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from genbound.data.dataset import Dataset, TaskKind
from genbound.errors import Caution, GenboundError
from genbound.learners.estimators import EstimatorLearner
from genbound.learners.fingerprint import describe
from genbound.learners.functions import FunctionLearner, accepts
from genbound.learners.inspection import is_estimator
from genbound.learners.loading import LoadedObject, load_object, send_by_value
from genbound.learners.presets import PRESETS, Preset
from genbound.learners.pretrained import STATEMENT, fitted_parts, held_cautions, stated_caution
from genbound.learners.protocol import Learner, checkpoints_of
from genbound.learners.recognition import NETWORK_PRESETS, is_network, preset_name

_CHOICES = (
    f"For learner= / --learner give a preset ({', '.join(PRESETS + NETWORK_PRESETS)}), a "
    "scikit-learn estimator, a TorchLearner, a function fit(X, y, seed), or file.py:object."
)


@dataclass(frozen=True)
class Resolved:
    learner: Learner
    name: str
    fingerprint: dict[str, Any]
    cautions: tuple[Caution, ...]


def load_learner(learner: object) -> object:
    """Load "file.py:object". A preset's name, and anything but text, is returned as it is."""
    if isinstance(learner, os.PathLike):
        learner = os.fspath(learner)
    if not isinstance(learner, str) or learner in PRESETS + NETWORK_PRESETS:
        return learner
    if ":" in learner or learner.endswith(".py"):
        return load_object(learner)
    raise GenboundError(f"There is no learner named {learner!r}. {_CHOICES}")


def task_of(loaded: object) -> TaskKind | None:
    """The task that a scikit-learn classifier or regressor implies; None for anything else."""
    value = loaded.value if isinstance(loaded, LoadedObject) else loaded
    if not is_estimator(value):
        return None
    try:
        if is_classifier(value):
            return "classification"
        return "regression" if is_regressor(value) else None
    except (AttributeError, IndexError):  # it has no tags, or is an empty Pipeline
        return None


def resolve_learner(
    loaded: object,
    dataset: Dataset,
    *,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    need_fingerprint: bool = True,
    epochs: int | None = None,
    checkpoints: Sequence[int] | None = None,
    device: str = "auto",
) -> Resolved:
    if learner_id is not None and not (isinstance(learner_id, str) and learner_id.strip()):
        raise GenboundError(f"learner_id= / --learner-id is {learner_id!r}. Give it a name.")
    loaded = load_learner(loaded)
    value = loaded.value if isinstance(loaded, LoadedObject) else loaded
    name = loaded.name if isinstance(loaded, LoadedObject) else _name_of(value)
    learner: Learner
    if network := is_network(value, name):
        from genbound.learners.torch.resolved import bind

        learner, cautions = bind(
            value,
            dataset,
            epochs=epochs,
            checkpoints=checkpoints,
            device=device,
            pretrained_elsewhere=pretrained_elsewhere,
        )
    else:
        learner, cautions = _adapt(value, name, dataset.task, pretrained_elsewhere)
        _refuse_network_options(name, epochs, checkpoints, device)
    send_by_value(learner)
    if learner_id is not None:
        # The name stands for the user's code, which --epochs and --checkpoints are no part of.
        stored = {"checkpoints": list(checkpoints_of(learner))} if network else {}
        return Resolved(learner, name, {"learner_id": learner_id, **stored}, cautions)
    try:
        fingerprint = learner.describe() if network else _fingerprint(learner)
    except GenboundError:
        if need_fingerprint:
            raise
        fingerprint = {"undescribed": name}
    if isinstance(loaded, LoadedObject):
        fingerprint["file_hash"] = loaded.file_hash
    return Resolved(learner, name, fingerprint, cautions)


def _refuse_network_options(
    name: str, epochs: int | None, checkpoints: Sequence[int] | None, device: str
) -> None:
    for option, given in (
        ("epochs", epochs is not None),
        ("checkpoints", checkpoints is not None),
        ("device", device not in ("auto", "cpu")),
    ):
        if given:
            raise GenboundError(
                f"{option}= / --{option} is for networks that genbound trains, and {name} is not "
                "one. Leave it out, or use a TorchLearner or a preset such as tabular-net."
            )


def _adapt(
    value: Any, name: str, task: TaskKind, pretrained_elsewhere: bool
) -> tuple[Learner, tuple[Caution, ...]]:
    if isinstance(value, str) and value in PRESETS:
        return Preset(value, task), ()
    if isinstance(value, type):
        raise GenboundError(
            f"The learner {name} is a class. Pass an instance of it: {value.__name__}()."
        )
    if all(callable(getattr(value, method, None)) for method in ("describe", "fit")):
        signature = inspect.signature(value.fit)
        if accepts(signature, "X", "y", seed=0):
            return value, held_cautions(value, pretrained_elsewhere=pretrained_elsewhere)
        if not is_estimator(value):
            raise GenboundError(f"{name}.fit takes {signature}. Have it take (X, y, *, seed).")
    if is_estimator(value):
        return _adapt_estimator(value, name, task, pretrained_elsewhere)
    if callable(value):
        cautions = held_cautions(value, pretrained_elsewhere=pretrained_elsewhere)
        return FunctionLearner.of(value, name), cautions
    if hasattr(value, "fit"):
        raise GenboundError(
            f"The learner {name} has fit, but neither get_params nor describe. Derive it from "
            "sklearn.base.BaseEstimator, or build it inside a function fit(X, y, seed)."
        )
    raise GenboundError(f"An object of type {type(value).__name__} is not a learner. {_CHOICES}")


def _adapt_estimator(
    estimator: Any, name: str, task: TaskKind, pretrained_elsewhere: bool
) -> tuple[Learner, tuple[Caution, ...]]:
    # A stacking ensemble shows predict only once fitted, so its class is asked too.
    predicts = hasattr(estimator, "predict") or (
        task_of(estimator) is not None and hasattr(type(estimator), "predict")
    )
    if not predicts or not hasattr(estimator, "fit"):
        raise GenboundError(
            f"The learner {name} does not have both fit and predict. Put a transformer in a "
            "Pipeline that ends with a classifier or a regressor."
        )
    if (implied := task_of(estimator)) not in (None, task):
        raise GenboundError(
            f"The learner {name} is for {implied}, but the task is {task}. Choose a learner "
            f"for {task}, or another target."
        )
    learner = EstimatorLearner.of(estimator)
    parts = fitted_parts(learner.template)
    if parts and not pretrained_elsewhere:
        raise GenboundError(
            f"Part of the learner stays fitted in every training ({', '.join(parts)}). If it saw "
            "these rows, held-out rows leak and every figure is false. Pass it unfitted and "
            f"unfrozen, or state that it never saw these rows with {STATEMENT}."
        )
    return learner, (stated_caution(parts),) if parts else ()


def _fingerprint(learner: Learner) -> dict[str, Any]:
    if isinstance(learner, Preset | EstimatorLearner | FunctionLearner):
        return learner.describe()
    try:
        stated = learner.describe()
    except Exception as error:
        raise GenboundError(
            f"The learner's describe() raised {type(error).__name__}: {error}. Mend it, or name "
            "the learner with learner_id= / --learner-id."
        ) from error
    return {"class": type(learner).__name__, "parameters": describe(stated)}


def _name_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if preset := preset_name(value):
        return preset
    if isinstance(value, Pipeline) and value.steps:
        return f"Pipeline({_name_of(value.steps[-1][1])})"
    if not is_estimator(value):
        value = getattr(value, "func", value)  # a partial
    return str(getattr(value, "__name__", type(value).__name__))
