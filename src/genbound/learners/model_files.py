"""Open the file of a saved model. Code in the file runs only if the user has allowed that.

The format is told from the file's content and never from its suffix, so a pickle that is named
model.skops is refused like any other pickle.
"""

import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib

from genbound.errors import GenboundError

_TRUST_OPTION = "trust_pickle=True / --trust-pickle"

# Ordinary models hold these types, which skops does not trust by default. None of them imports,
# unpickles or evaluates what a file gives it. A forged tree can still crash the process.
_SAFE_TYPES = {
    "catboost.core": "CatBoostClassifier CatBoostRegressor",
    "collections": "OrderedDict",
    "functools": "partial",  # skops checks the function inside it too.
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier LGBMRegressor",
    "numpy": "dtype number",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "make_column_selector _RemainderColsList",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression",
    "sklearn.metrics._classification": "accuracy_score balanced_accuracy_score f1_score log_loss",
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._regression": "mean_absolute_error mean_squared_error r2_score",
    "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
    "sklearn.model_selection._split": "KFold StratifiedKFold",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils.validation": "check_array",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor",
}


def read_model_file(path: Path, *, trust_pickle: bool) -> Any:
    """Return the object that a file holds.

    Raises:
        GenboundError: if the file is missing or damaged, or if opening it could run code and
            `trust_pickle` is false.
    """
    try:
        return _choose_reader(path, trust_pickle)(path)
    except GenboundError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise GenboundError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200] or "no reason given"
        raise GenboundError(
            f"Opening {path.name} raised {type(error).__name__}: {cause}. The file may be damaged, "
            "or need other code or libraries, or other versions of them. Install those, save the "
            "model again, or load it in a Python file and give file.py:object."
        ) from error


def _choose_reader(path: Path, trust_pickle: bool) -> Callable[[Path], Any]:
    """Return the function that reads the file's format, or refuse a file that could run code."""
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise GenboundError(f"{path.name} is empty. Save the model again.")
    if head.startswith((b"tree\n", b"tree\r\n")):
        return _read_lightgbm
    if head.startswith(b"{") and b"learner" in head:
        return _read_xgboost
    if head.startswith(b"CBM1"):
        return _read_catboost
    # A zip archive starts with "PK". It is skops' if it holds schema.json, and is otherwise taken
    # for PyTorch's.
    is_archive = head.startswith(b"PK")
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            if "schema.json" in archive.namelist():
                return partial(_read_skops, trust_pickle=trust_pickle)
    if not trust_pickle:
        raise GenboundError(
            f"{path.name} is not a model file of skops, LightGBM, XGBoost or CatBoost. It may be a "
            "pickle, joblib or PyTorch file, which can run any code when it is opened, so it was "
            f"not opened. If you trust whoever made it, add {_TRUST_OPTION}. Otherwise ask for the "
            "model as a skops file."
        )
    return _read_torch if is_archive else joblib.load  # joblib reads plain pickles too.


def _read_skops(path: Path, *, trust_pickle: bool) -> Any:
    """Return the object in a skops file, if all its types are safe or the user trusts them."""
    skops = import_module("skops.io")
    content = path.read_bytes()  # The bytes that are checked must be those that are loaded.
    needed = skops.get_untrusted_types(data=content)
    safe = {f"{module}.{name}" for module, names in _SAFE_TYPES.items() for name in names.split()}
    unknown = sorted(set(needed) - safe)
    if unknown and not trust_pickle:
        raise GenboundError(
            f"{path.name} holds types that could run code when the model is opened or used: "
            f"{', '.join(unknown)}. If you trust them and whoever made the file, add "
            f"{_TRUST_OPTION}."
        )
    return skops.loads(content, trusted=needed)


def _read_lightgbm(path: Path) -> Any:
    """Return the Booster in a text file of LightGBM's."""
    text = path.read_text(encoding="utf-8")
    # LightGBM can crash on a file that was cut short, or silently lose its categories.
    is_cut_in_parameters = "\nparameters:" in text and "\nend of parameters" not in text
    if "\nend of trees" not in text or is_cut_in_parameters:
        raise ValueError("the file ends too early")
    return import_module("lightgbm").Booster(model_str=text)


def _read_xgboost(path: Path) -> Any:
    """Return the Booster, classifier or regressor in a JSON or UBJSON file of XGBoost's."""
    xgboost = import_module("xgboost")
    content = bytearray(path.read_bytes())
    booster = xgboost.Booster(model_file=content)
    estimator_kind = booster.attr("scikit_learn")
    if not estimator_kind or booster.attr("best_iteration") is None:
        return booster
    # An estimator that stopped early ignores the trees after its best, and a Booster would not.
    make = xgboost.XGBClassifier if "classifier" in estimator_kind else xgboost.XGBRegressor
    estimator = make(enable_categorical=True)
    estimator.load_model(content)
    return estimator


def _read_catboost(path: Path) -> Any:
    """Return the classifier or the regressor in a .cbm file of CatBoost's."""
    catboost = import_module("catboost")
    has_classes = len(catboost.CatBoost().load_model(str(path)).classes_) > 0
    model = catboost.CatBoostClassifier() if has_classes else catboost.CatBoostRegressor()
    return model.load_model(str(path))


def _read_torch(path: Path) -> Any:
    """Return the object that `torch.save` wrote, on the CPU."""
    return import_module("torch").load(path, map_location="cpu", weights_only=False)
