"""Find the parts of a learner that were fitted before any training began."""

from types import FunctionType, ModuleType
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from genbound.errors import Caution
from genbound.learners.inspection import is_estimator, is_module, is_users, reachable

STATEMENT = "pretrained_elsewhere=True / --pretrained-elsewhere"
_SETTINGS = ("_sklearn_", "_skl_", "_metadata_request")


def learned_state(estimator: Any) -> dict[str, Any]:
    """An estimator's attributes other than its parameters and settings."""
    parameters = estimator.get_params(deep=False)
    return {
        name: value
        for name, value in getattr(estimator, "__dict__", {}).items()
        if name not in parameters and value is not None and not name.startswith(_SETTINGS)
    }


def is_fitted(value: Any) -> bool:
    """Whether this object itself, leaving aside its parameters, has learned from some rows."""
    if isinstance(value, type | ModuleType | FunctionType):
        return False
    if isinstance(value, FrozenEstimator):
        return True
    if is_module(value):  # nothing tells trained weights from new ones
        return next(value.parameters(), None) is not None
    cls = type(value)
    if not is_estimator(value):  # a library's bare model, such as a LightGBM Booster
        return hasattr(cls, "predict") and not hasattr(cls, "fit") and not is_users(cls)
    state = learned_state(value)
    if any(name.endswith("_") and not name.startswith("__") for name in state):
        return True
    # Whoever overrides cloning can carry state across under any name.
    cloning = getattr(cls, "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    if cloning is not BaseEstimator.__sklearn_clone__:
        return bool(state)
    return bool(state) and getattr(value, "__sklearn_is_fitted__", bool)()


def fitted_parts(value: Any) -> list[str]:
    """Names for the outermost fitted objects that `value` holds."""
    found: dict[str, str] = {}
    for path, part in reachable(value):
        if not any(not outer or path.startswith(f"{outer}.") for outer in found) and is_fitted(
            part
        ):
            found[path] = type(part).__name__
    return [f"{name} at {path}" if path else name for path, name in found.items()]


def freeze_prefit(estimator: Any) -> None:
    """Make the parts that this estimator expects to be fitted already survive `clone`."""
    parameters = estimator.get_params(deep=False)
    cv = parameters.get("cv")
    if (
        parameters.get("prefit") is True
        or (isinstance(cv, str) and cv == "prefit")
        or isinstance(estimator, FunctionTransformer)
    ):
        for name, value in parameters.items():
            if fitted_parts(value):
                setattr(estimator, name, _frozen(value))


def _frozen(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    if is_estimator(value) and not isinstance(value, FrozenEstimator) and fitted_parts(value):
        return FrozenEstimator(value)
    return value


def stated_caution(parts: list[str]) -> Caution:
    held = f"The learner has a part that was already fitted ({', '.join(parts)})."
    return Caution(
        "pretrained",
        f"{held} You stated that it never saw these rows; the guarantees rest on that statement.",
    )


def held_cautions(code: Any, *, pretrained_elsewhere: bool) -> tuple[Caution, ...]:
    """Cautions for a user's code, which may or may not start afresh from what it holds."""
    cautions = []
    if (parts := fitted_parts(code)) and pretrained_elsewhere:
        cautions.append(stated_caution(parts))
    elif parts:
        message = (
            f"The learner holds a fitted estimator or a network's weights ({', '.join(parts)}). "
            "If that part saw these rows and is used as it is, held-out rows leak and no guarantee "
            "holds. Build it inside fit or build, or state that it never saw them with "
            f"{STATEMENT}."
        )
        cautions.append(Caution("fitted_part", message, doubts_guarantee=True))
    for path, part in reachable(code):
        if is_estimator(part) and part.get_params(deep=False).get("warm_start"):
            message = (
                f"The learner holds an estimator with warm_start=True ({type(part).__name__} at "
                f"{path}). Unless it is cloned, each training goes on from the last, held-out "
                "rows leak and no guarantee holds. Build it inside fit."
            )
            return (*cautions, Caution("warm_start", message, doubts_guarantee=True))
    return tuple(cautions)
