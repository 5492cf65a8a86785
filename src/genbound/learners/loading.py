"""The user's code by value: loaded from a file, sent to workers, and copied for a training."""

import copyreg
import functools
import hashlib
import importlib
import io
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from genbound.errors import GenboundError
from genbound.learners.inspection import is_users, reachable
from genbound.learners.remedies import remedy_for_import

T = TypeVar("T")

# Modules that the last loaded file imported from its folder. The next file may have others
# of the same names.
_neighbours: dict[str, ModuleType] = {}


@dataclass(frozen=True)
class LoadedObject:
    value: Any
    name: str  # "file.py:object", without the folder
    file_hash: str
    path: Path


def load_object(spec: str) -> LoadedObject:
    """Run the file, as an import would, and take the named object from it."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise GenboundError(
            f"{spec!r} does not name an object in a Python file. Write file.py:object, "
            "for example model.py:pipeline."
        )
    path = Path(file).expanduser().resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise GenboundError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    module = _run(path, source)
    try:
        value = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        defined = ", ".join(_own_names(module)) or "nothing"
        raise GenboundError(
            f"{file} has no object named {name!r}; it defines {defined}. Define the object at the "
            "top level of the file, outside `if __name__ == '__main__'`."
        ) from None
    return LoadedObject(value, f"{path.name}:{name}", hashlib.sha256(source).hexdigest(), path)


def refuse_saved_model(model: object) -> None:
    """Refuse the name of a file such as model.pkl, and say how to certify the model in it."""
    if not isinstance(model, str | os.PathLike):
        return
    path = Path(model)
    if path.suffix and ".py:" not in path.name and path.suffix != ".py":
        raise GenboundError(
            f"{str(model)!r} is no preset and no Python file, and genbound opens no saved model "
            "itself. Write a file such as shipped.py that loads it into a variable, and give "
            "--model shipped.py:model --already-fitted (in Python, the loaded model and "
            "already_fitted=True)."
        )


def send_by_value(learner: object) -> None:
    """Have cloudpickle carry the code of the user's single-file modules that a learner uses."""
    used = {
        part.__name__ if isinstance(part, ModuleType) else part.__module__
        for _, part in reachable(learner)
        if isinstance(part, FunctionType | type | ModuleType)
    }
    modules = [
        module
        for name in used - cloudpickle.list_registry_pickle_by_value() - {"__main__"}
        if (module := sys.modules.get(name)) and not module.__package__ and is_users(module)
    ]
    if not modules:
        return
    for module in modules:
        _register(module)
    try:
        cloudpickle.dumps(learner)
    except Exception:  # a global such as a lock cannot travel, but a local worker can import it
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def copier(value: T) -> Callable[[], T] | None:
    """A function that returns a new copy of `value` as it is now; None if it cannot be copied.

    Unlike deepcopy, this copies a function's closure, and the globals that it uses.
    """
    shared: list[object] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> int | None:
            # Unpickling a class in its own process would overwrite the user's class.
            if isinstance(part, type | ModuleType):
                shared.append(part)
                return len(shared) - 1
            return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: Any) -> object:
            return shared[place]

    def copy() -> T:
        fresh: T = Unpickler(io.BytesIO(content)).load()
        return fresh

    homes = {
        part.__module__
        for _, part in reachable(value)
        if isinstance(part, FunctionType) and is_users(part)
    }
    names = homes - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        Pickler(buffer := io.BytesIO()).dump(value)
        content = buffer.getvalue()
        copy()
    except Exception:
        return None
    finally:
        for module in modules:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)
    return copy


def _run(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"_genbound_file_{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    module.__file__ = str(path)
    for name, neighbour in _neighbours.items():
        if sys.modules.get(name) is neighbour:
            del sys.modules[name]
    _neighbours.clear()
    before = set(sys.modules)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    folder = str(path.parent)
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    # Cached bytecode would miss an edit made within the same second.
    bytecode_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        remedy = remedy_for_import(error) or (
            "Mend the file, and put what should run only in a script under "
            "`if __name__ == '__main__'`."
        )
        raise GenboundError(
            f"Loading {path.name} raised {type(error).__name__}{where}: {error}. {remedy}"
        ) from error
    finally:
        sys.dont_write_bytecode = bytecode_setting
        if folder in sys.path:
            sys.path.remove(folder)
        if folder not in sys.path:  # for imports inside functions; last, so that it hides nothing
            sys.path.append(folder)
        for name, other in list(sys.modules.items()):
            if _is_neighbour(name, other, path.parent):
                _register(other)
                if name not in before:
                    _neighbours[name] = other
    _register(module)
    return module


def _is_neighbour(name: str, module: object, folder: Path) -> bool:
    if not isinstance(module, ModuleType) or vars(module).get("__name__") != name:
        return False
    top = str(folder / name.partition(".")[0])
    place = vars(module).get("__file__") or ""
    if not place and Path(top).is_dir():  # a package without __init__.py
        place = next(iter(vars(module).get("__path__", ())), "")
    inside = place.startswith(top) and (place == f"{top}.py" or Path(place).is_relative_to(top))
    return inside and is_users(module)


def _register(module: ModuleType) -> None:
    cloudpickle.register_pickle_by_value(module)
    copyreg.pickle(type(functools.cache(len)), _reduce_cached)


def _reduce_cached(cached: Any) -> Any:
    """`functools.cache` pickles by name, which a worker without the file could not resolve."""
    if cached.__module__ not in cloudpickle.list_registry_pickle_by_value():
        return cached.__qualname__
    return _cached, (cached.__wrapped__, cached.cache_parameters())


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _own_names(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and not isinstance(value, ModuleType)
        and (not isinstance(value, FunctionType | type) or is_users(value))
    ]
