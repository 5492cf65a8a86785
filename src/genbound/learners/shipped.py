"""Take the fitted model that an audit is about, in whatever form the user has it.

Start at `open_model`. `model_files` reads the files, and `recipes` recovers how a model trained.
"""

import inspect
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from genbound.data.dataset import Dataset, Features, TaskKind, as_images, class_labels
from genbound.errors import GenboundError
from genbound.learners import inspection
from genbound.learners.adapter import FittedModel
from genbound.learners.boosters import XGBoostModel, is_booster
from genbound.learners.columns import ModelColumns, find_columns
from genbound.learners.fitted import AdoptedModel, adopt
from genbound.learners.inspection import active_steps, is_estimator, is_torch_module, library_of
from genbound.learners.loading import LoadedObject, load_object
from genbound.learners.model_files import read_model_file
from genbound.learners.protocol import Fitted
from genbound.learners.recipes import lightgbm_parameters, recipe_of

_FORMS = (
    "Give a fitted estimator, a Booster, a trained nn.Module, a function predict(X), a model's "
    "file, or file.py:object. To examine a learner that is not fitted, use `measure`."
)
# How the names of LightGBM's and XGBoost's objectives start, for each task.
_CLASSIFYING = ("binary", "multi")
_REGRESSING = (
    *("regression", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie"),
    *("reg:squared", "reg:absolute", "reg:pseudohuber", "reg:gamma", "reg:tweedie", "count:"),
)


@dataclass(frozen=True)
class ShippedModel:
    """Holds the fitted model that an audit is about.

    Attributes:
        model: the user's object, which genbound never changes or refits.
        name: a short name, such as "RandomForestClassifier" or "LightGBM Booster".
        description: a noun phrase for a model card. It names no parameter, category or label.
        task: the model's task, or None if the model does not say.
    """

    model: Any
    name: str
    description: str
    task: TaskKind | None

    @property
    def gives_losses(self) -> bool:
        """Whether the model can be audited on rows that have no labels."""
        return inspection.gives_losses(_unwrapped(self.model))

    def recipe(self) -> object:
        """Return a new, unfitted learner that trains as the model did, on `adopted(...).dataset`.

        Raises:
            GenboundError: if the model gives no recipe, so that the user must name a learner.
        """
        return recipe_of(_unwrapped(self.model), self.name)

    def adopted(self, dataset: Dataset, device: str) -> AdoptedModel:
        """Return the model, ready to answer for a data set's rows, with the rows as it reads them.

        If the model knows its columns, the returned data has only those, in the model's order and
        with its categories. A reference model then sees just what the model saw.

        Args:
            dataset: the rows.
            device: where a copy of a PyTorch module predicts: "auto", "cpu" or "cuda".
        """
        if self.task not in (None, dataset.task):
            raise GenboundError(
                f"The model ({self.name}) is for {self.task}, but the task is {dataset.task}. "
                f"Check the target, or set task= / --task to {self.task}."
            )
        if dataset.no_labels and not self.gives_losses:
            raise GenboundError(dataset.no_labels)
        if is_torch_module(self.model) and not dataset.no_labels:
            return adopt(network_as_model(self.model, dataset, device), dataset)
        model = _unwrapped(self.model)
        # `adopt` matches the model's columns, categories and labels with the data's.
        adopted = adopt(model, dataset)
        X = _models_columns(model, adopted)
        return replace(adopted, dataset=replace(adopted.dataset, X=X))


def open_model(given: object, *, trust_pickle: bool) -> ShippedModel:
    """Return the fitted model that a user gave, as an object, a file or "file.py:object".

    Args:
        given: a fitted estimator, a Booster, an `nn.Module`, a function `predict(X)`, or a path.
        trust_pickle: whether to open a file that could run code, such as a pickle.

    Raises:
        GenboundError: if `given` is no fitted model, or its file cannot or may not be opened.
    """
    model = given
    if isinstance(given, str | os.PathLike):
        model = _load(os.fspath(given), trust_pickle)
    _require_fitted(model)
    inner = _unwrapped(model)
    return ShippedModel(model, _name(inner), _description(inner), _task(inner))


def is_fitted_model(value: object) -> bool:
    """Return whether a value is a fitted estimator, a fitted Pipeline or a Booster.

    A PyTorch module does not count, since nothing tells trained weights from new ones.
    """
    if isinstance(value, LoadedObject):
        value = value.value
    final = _final_step(value)
    return is_booster(final) or (is_estimator(final) and inspection.is_fitted(final))


def _load(text: str, trust_pickle: bool) -> object:
    """Return the object that a path or "file.py:object" names."""
    if ".py:" in text or text.endswith(".py"):
        return load_object(text).value
    path = Path(text).expanduser()
    if not path.suffix and path.name == text and not path.exists():
        raise GenboundError(
            f"There is no file {text!r}, and a preset's name is no fitted model. {_FORMS}"
        )
    return read_model_file(path, trust_pickle=trust_pickle)


def _require_fitted(model: Any) -> None:
    """Raise an error unless the object is a model that can predict as it is."""
    kind = type(model).__name__
    if is_torch_module(model) or is_booster(model):
        return
    if isinstance(model, Mapping):
        raise GenboundError(
            "The model is a dictionary, such as a state dict, which holds weights but no model. "
            "Build the model in a Python file, load the weights into it, and give file.py:object."
        )
    if isinstance(model, type):
        raise GenboundError(f"{model.__name__} is a class, and no fitted model. {_FORMS}")
    final = _final_step(model)
    # The user's own class may keep what it learned under any name, so it cannot be judged.
    if is_estimator(final) and not inspection.is_user_code(type(final)):
        if not is_fitted_model(final):
            raise GenboundError(f"The {kind} is not fitted. {_FORMS}")
        if getattr(final, "refit", True) is False:
            raise GenboundError(f"The {kind} has refit=False, so it holds no model. {_FORMS}")
    has_method = callable(getattr(model, "predict", None)) or inspection.gives_losses(model)
    if not has_method and not _takes_only_rows(model):
        raise GenboundError(
            f"The {kind} has no method predict or losses, and is no function of the rows alone. "
            f"{_FORMS}"
        )


def _takes_only_rows(function: Any) -> bool:
    """Return whether a value can be called with one argument."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # A compiled function may have no signature.
        return True
    return True


def _unwrapped(model: Any) -> Any:
    """Return the estimator or Booster in a model that `certify` saved, or else the model itself.

    A wrapper stays if it does more than `adopt` would do again, such as preparing the rows.
    """
    if not isinstance(model, FittedModel) or model.labels is not None:
        return model
    inner = model.inner.booster if isinstance(model.inner, XGBoostModel) else model.inner
    only_selects = model.prepare is None or isinstance(model.prepare, ModelColumns)
    has_usual_settings = model.config.get("transform_output", "default") == "default"
    if only_selects and has_usual_settings and (is_estimator(inner) or is_booster(inner)):
        return inner
    return model


def _final_step(model: Any) -> Any:
    """Return the step of a Pipeline that predicts. Any other model is returned as it is."""
    while isinstance(model, Pipeline) and active_steps(model):
        model = active_steps(model)[-1]
    return model


def _name(model: Any) -> str:
    """Return a short name for a model. A Pipeline is named after its last step."""
    if is_booster(model):
        return "LightGBM Booster" if library_of(model) == "lightgbm" else "XGBoost Booster"
    if is_torch_module(model):
        return f"PyTorch {type(model).__name__}"
    if library_of(model) == "genbound":
        return "model saved by genbound"
    if not hasattr(model, "predict") and not inspection.gives_losses(model):
        return "prediction function"
    return type(_final_step(model)).__name__


def _description(model: Any) -> str:
    """Return a noun phrase for a model, which is made of the names of classes alone."""
    if isinstance(model, Pipeline):
        *earlier, last = active_steps(model)
        steps = " and ".join(_with_article(type(step).__name__) for step in earlier)
        phrase = f"{_description(last)} in a Pipeline"
        return f"{phrase}, after {steps}" if steps else phrase
    if is_estimator(model) and hasattr(model, "best_estimator_"):
        search = _with_article(type(model).__name__)
        return f"{_description(model.best_estimator_)}, tuned by {search}"
    return _with_article(_name(model))


def _with_article(name: str) -> str:
    """Return a name after "a" or "an". Capitals at its start are read as letters, as in SVC."""
    is_spelled_out = name[:2].isupper()
    vowel_sounds = "AEFHILMNORSX" if is_spelled_out else "AEIOU"
    takes_an = name[0] in vowel_sounds and not name.startswith("OneH")
    return f"an {name}" if takes_an else f"a {name}"


def _task(model: Any) -> TaskKind | None:
    """Return the task that an estimator's tags or a Booster's objective state, or None."""
    if is_booster(model, "lightgbm"):
        objective = lightgbm_parameters(model).get("objective", "")
    elif is_booster(model, "xgboost"):
        objective = json.loads(model.save_config())["learner"]["objective"]["name"]
    else:
        return inspection.estimator_task(model) if is_estimator(model) else None
    if objective.startswith(_CLASSIFYING):
        return "classification"
    return "regression" if objective.startswith(_REGRESSING) else None


def _models_columns(model: Any, adopted: AdoptedModel) -> Features:
    """Return the adopted rows with only the model's columns, in its order, with its categories."""
    X = adopted.dataset.X
    if not isinstance(X, pd.DataFrame):
        return X
    # `adopt` may have given the model a step that selects its columns. If so, use that step.
    parts = (part for _, part in inspection.reachable(adopted.fitted))
    columns = next((part for part in parts if isinstance(part, ModelColumns)), None)
    if columns is None and is_estimator(model):
        columns = find_columns(model, X)
    if columns is None:
        return X
    places = columns.places_in(X)
    if None in places:  # The model drops the absent columns, or else refuses these rows itself.
        return X.iloc[:, [place for place in places if place is not None]]
    return columns(X)


def network_as_model(module: Any, dataset: Dataset, device: str, *, scores: bool = True) -> Fitted:
    """Return a copy of a trained module in eval mode, if its inputs and outputs are plain.

    `scores` says whether the class probabilities will be read, and not only the predictions.
    """
    from genbound.learners.torch import devices, layers
    from genbound.learners.torch.model import InputFormat, TrainedNetwork, evaluate

    def refusal(fault: str) -> GenboundError:
        return GenboundError(
            f"This network cannot be used as it is: {fault}. Give a function predict(X) that "
            "prepares the rows, calls the network, and returns the class probabilities or numbers."
        )

    if as_images(dataset.X) is not None:
        raise refusal("genbound cannot know how its images were scaled and laid out")
    devices.require_device(device)
    place = devices.present(device)
    network = layers.copy_of(module).to(place)
    inputs = InputFormat(place, layers.dtype_of(network), layers.starts_with_embedding(network))
    # Try the network on a few rows, to see what it outputs.
    rows = inputs.rows(dataset.X[:16])
    try:
        outputs = evaluate(network, inputs, rows).reshape(len(rows), -1).float()
    except Exception as error:
        raise refusal(f"given these rows, it raised {type(error).__name__}: {error}") from error
    classes = None if dataset.classes is None else class_labels(dataset)
    width = 1 if classes is None else len(classes)
    if outputs.shape[1] != width:
        raise refusal(f"it has {outputs.shape[1]} outputs, where these labels call for {width}")
    sum_to_one = (outputs >= 0).all() and ((outputs.sum(dim=1) - 1).abs() < 1e-2).all()
    if scores and classes is not None and sum_to_one:  # A second softmax would falsify them.
        raise refusal("it returns probabilities, where logits are expected")
    # A centre of 0 and a spread of 1 leave a regression's outputs as they are.
    return TrainedNetwork(network, inputs, classes, (0.0, 1.0))
