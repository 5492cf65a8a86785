"""Look inside a learner: which code is the user's, what it holds, and what was fitted before.

Two walks go through a learner. `nested_parts` follows an estimator's parameters, as `clone` does.
`reachable` follows everything that an object or a function holds, and so finds hidden state.
"""

import dis
import functools
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from genbound.cautions import Caution, about_learner
from genbound.data.dataset import TaskKind

# The option by which a user states that a fitted part never saw these rows.
PRETRAINED_OPTION = "pretrained_elsewhere=True / --pretrained-elsewhere"
_SETTING_PREFIXES = ("_sklearn_", "_skl_", "_metadata_request")
_LIBRARY_FOLDERS = (
    Path(sysconfig.get_path("stdlib")).resolve(),
    Path(__file__).resolve().parents[1],
)
_HEAP_TYPE = 1 << 9  # the flag of a class that is not built into the interpreter
_ATOMS = (str, bytes, int, float, complex, type(None), np.generic)


@functools.cache
def is_library_file(file: str) -> bool:
    """Return whether a file belongs to an installed package, to Python itself or to genbound."""
    path = Path(file).resolve()
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS
    )


def is_user_code(code: FunctionType | type | ModuleType) -> bool:
    """Return whether a function, class or module is the user's own, and not a library's."""
    if isinstance(code, FunctionType):
        file = code.__globals__.get("__file__")
        return not (file and is_library_file(file))
    if isinstance(code, type):
        name = str(code.__module__)
        module = sys.modules.get(name) or sys.modules.get(name.partition(".")[0])
        if module is None or name == "builtins":  # made by exec, or its module was unloaded
            return bool(code.__flags__ & _HEAP_TYPE) and "pybind11" not in name
        return is_user_code(module)
    # A module is judged by where its file lies, or else its package's, or else by its name.
    package = sys.modules.get(code.__name__.partition(".")[0], code)
    for module in (code, package):
        file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), "")
        if file:
            return not is_library_file(file)
    return package.__name__ not in sys.stdlib_module_names


def is_scikit_learns(code: Any) -> bool:
    """Return whether scikit-learn itself defines a class or a function."""
    return str(getattr(code, "__module__", "")).startswith("sklearn.")


def library_of(value: Any) -> str:
    """Return the name of the package that defines an object's class, such as "lightgbm"."""
    return str(type(value).__module__).partition(".")[0]


def is_estimator(value: Any) -> bool:
    """Return whether a value is an instance with scikit-learn's method `get_params`."""
    return not isinstance(value, type) and callable(getattr(type(value), "get_params", None))


def is_splitter(value: Any) -> bool:
    """Return whether a value makes the folds of a cross-validation, as KFold does."""
    return hasattr(type(value), "get_n_splits")


def is_torch_module(value: Any) -> bool:
    """Return whether a value is a PyTorch `nn.Module`, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def tags_of(estimator: Any) -> Any:
    """Return an estimator's scikit-learn tags, or the default tags if it has none."""
    try:
        return get_tags(estimator)
    except (AttributeError, IndexError):  # An empty Pipeline raises the IndexError.
        return get_tags(BaseEstimator())


def estimator_task(estimator: Any) -> TaskKind | None:
    """Return "classification" or "regression", or None for any other kind of estimator."""
    tasks: dict[str, TaskKind] = {"classifier": "classification", "regressor": "regression"}
    return tasks.get(tags_of(estimator).estimator_type)


def gives_losses(model: Any) -> bool:
    """Return whether a model, or an unfitted estimator, can score rows that have no labels.

    It can if it has the method `losses`, or `score_samples` as scikit-learn's density models do.
    """
    if is_estimator(model) and estimator_task(model):
        return False
    return any(callable(getattr(model, name, None)) for name in ("losses", "score_samples"))


def active_steps(pipeline: Any) -> list[Any]:
    """Return the estimators of a Pipeline in order, without the steps that are switched off."""
    return [step for _, step in pipeline.steps if step not in (None, "passthrough")]


def nested_parts(value: Any) -> Iterator[Any]:
    """Yield the estimators and splitters among nested parameters and grids, outermost first.

    The parts get their seeds in this order, so the order must never change.
    """
    if is_estimator(value):
        yield value
        yield from nested_parts(value.get_params(deep=False))
    elif isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from nested_parts(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from nested_parts(item)
    elif is_splitter(value):
        yield value


def nested_estimators(value: Any) -> list[Any]:
    """Return the estimators among nested parameters, once each even if two wrappers share one."""
    return list({id(part): part for part in nested_parts(value) if is_estimator(part)}.values())


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the bytecode of a function, and of the functions and classes defined inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def function_parts(function: FunctionType) -> dict[str, dict[str, Any]]:
    """Return the values on which a function depends besides its arguments, by kind and name.

    The kinds are "defaults", "closure", "globals" and "attributes". A library's function has at
    most a closure, through which it may hold something of the user's.
    """
    code = function.__code__
    closure = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that has not been assigned yet
            closure[name] = cell.cell_contents
    if not is_user_code(function):
        wrapped = getattr(function, "__wrapped__", None)
        if isinstance(wrapped, FunctionType) and is_user_code(wrapped):
            return {"closure": {"wrapped": wrapped}}
        return {"closure": closure} if "<locals>" in function.__qualname__ else {}

    positional = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    # The bytecode shows which globals the function reads, and which attributes.
    steps = list(instructions(code))
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    read &= function.__globals__.keys()
    used = {name: function.__globals__[name] for name in sorted(read) if not name.startswith("__")}
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    pending, opened = [*used.items(), *closure.items()], set()
    while pending:  # follow `helpers.scale` into the user's module `helpers`
        prefix, module = pending.pop()
        if isinstance(module, ModuleType) and module not in opened and is_user_code(module):
            opened.add(module)
            for name in sorted(attributes & vars(module).keys()):
                used[f"{prefix}.{name}"] = vars(module)[name]
                pending.append((f"{prefix}.{name}", vars(module)[name]))
    return {
        "defaults": defaults | (function.__kwdefaults__ or {}),
        "closure": closure,
        "globals": used,
        "attributes": {k: v for k, v in vars(function).items() if not k.startswith("__")},
    }


def class_members(cls: type) -> dict[str, Any]:
    """Return the methods and constants that a class defines, without Python's own bookkeeping."""
    members: dict[str, Any] = {}
    for name, member in vars(cls).items():
        if isinstance(member, staticmethod | classmethod):
            members[name] = member.__func__
        elif isinstance(member, property):
            members[name] = [member.fget, member.fset]
        elif isinstance(member, functools.cached_property):
            members[name] = member.func
        # A member with `__set__`, such as a slot, stands for an instance's field and is left out.
        elif isinstance(member, FunctionType) or not (
            name.startswith(("__", "_abc_")) or hasattr(type(member), "__set__")
        ):
            members[name] = member
    return members


def reachable(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield (path, object) for `value` and for each object that it holds, however deeply.

    A path reads like "steps.0.1". Numbers and text are left out, and no object comes twice.
    """
    pending, seen = [("", value)], {}
    while pending:
        path, item = pending.pop()
        if isinstance(item, _ATOMS) or id(item) in seen:
            continue
        seen[id(item)] = item  # kept alive, so that its id is not used again
        yield path, item
        children = [(f"{path}.{name}".strip("."), child) for name, child in _children(item)]
        pending.extend(reversed(children))


def _children(value: Any) -> list[tuple[Any, Any]]:
    """Return (name, object) for each object that a value holds directly."""
    if isinstance(value, FunctionType):
        return [item for part in function_parts(value).values() for item in part.items()]
    if isinstance(value, MethodType):
        return [("", value.__self__), ("", value.__func__)]
    if isinstance(value, functools.partial):
        return [("", value.func), *enumerate(value.args), *value.keywords.items()]
    if isinstance(value, type):
        bases = [("", base) for base in value.__bases__]
        return [*class_members(value).items(), *bases] if is_user_code(value) else []
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(enumerate(value))
    if isinstance(value, np.ndarray):
        return list(enumerate(value.flat)) if value.dtype == object else []
    # A logger leads to every other logger in the process, and a frame holds only data.
    if isinstance(value, ModuleType) or library_of(value) in ("logging", "pandas"):
        return []
    slots = [
        (name, getattr(value, name, None))
        for cls in type(value).__mro__
        if is_user_code(cls)
        for name in vars(cls).get("__slots__", ())
    ]
    return [*getattr(value, "__dict__", {}).items(), *slots, ("", type(value))]


def learned_state(estimator: Any) -> dict[str, Any]:
    """Return an estimator's attributes other than its parameters and settings."""
    parameters = estimator.get_params(deep=False)
    return {
        name: value
        for name, value in getattr(estimator, "__dict__", {}).items()
        if name not in parameters and value is not None and not name.startswith(_SETTING_PREFIXES)
    }


def has_learned_state(estimator: Any) -> bool:
    """Return whether an estimator is fitted, judged by scikit-learn's conventions alone.

    Do not change this rule, since the fingerprints that folders have stored depend on it. Make any
    improvement in `is_fitted`.
    """
    state = learned_state(estimator)
    if isinstance(estimator, FrozenEstimator) or any(
        name.endswith("_") and not name.startswith("__") for name in state
    ):
        return True
    # A class with its own `__sklearn_clone__` may keep learned state in any attribute.
    cloning = getattr(type(estimator), "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    if cloning is not BaseEstimator.__sklearn_clone__:
        return bool(state)
    return bool(state) and getattr(estimator, "__sklearn_is_fitted__", bool)()


def is_fitted(value: Any) -> bool:
    """Return whether an object itself, leaving aside its parameters, may have learned from rows."""
    if isinstance(value, type | ModuleType | FunctionType):
        return False
    if is_torch_module(value):  # Trained weights look like new ones, so any weights count.
        return next(value.parameters(), None) is not None
    cls = type(value)
    if not is_estimator(value):  # a library's bare model, such as a LightGBM Booster
        return hasattr(cls, "predict") and not hasattr(cls, "fit") and not is_user_code(cls)
    # Other libraries do not follow scikit-learn's names for learned attributes, so call their own
    # method that tells whether the estimator is fitted.
    ask = getattr(cls, "__sklearn_is_fitted__", None) or getattr(cls, "is_fitted", None)
    if isinstance(ask, FunctionType) and not is_user_code(ask) and not is_scikit_learns(ask):
        return bool(learned_state(value) and ask(value))
    return has_learned_state(value)


def fitted_parts(value: Any, *, networks: bool = True) -> list[str]:
    """Return names such as "Ridge at steps.0.1" for the outermost fitted objects in `value`.

    With `networks`, every PyTorch module that has weights counts as fitted.
    """
    found: dict[str, str] = {}
    for path, part in reachable(value):
        is_inside_found = any(not outer or path.startswith(f"{outer}.") for outer in found)
        if not is_inside_found and is_fitted(part) and (networks or not is_torch_module(part)):
            found[path] = type(part).__name__
    return [f"{name} at {path}" if path else name for path, name in found.items()]


def held_cautions(code: Any, *, pretrained_elsewhere: bool) -> tuple[Caution, ...]:
    """Return warnings for the fitted models, and for `warm_start`, inside the user's code.

    Either could let a training know its held-out rows. `pretrained_elsewhere` is the user's
    statement that the fitted models never saw these rows, and gives a milder warning.
    """
    cautions: list[Caution] = []
    if parts := fitted_parts(code):
        kind = about_learner.Pretrained if pretrained_elsewhere else about_learner.FittedPart
        cautions.append(kind(", ".join(parts)))
    for path, part in reachable(code):
        if is_estimator(part) and part.get_params(deep=False).get("warm_start"):
            return (*cautions, about_learner.WarmStart(f"{type(part).__name__} at {path}"))
    return tuple(cautions)
