"""Load the user's code from a file, and carry that code along when a learner is pickled."""

import functools
import hashlib
import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from genbound.errors import GenboundError
from genbound.learners.inspection import is_user_code
from genbound.learners.remedies import origin_of
from genbound.learners.seeding import exclusive

T = TypeVar("T")
_CACHED_FUNCTION = type(functools.cache(len))

# The modules that the last loaded file imported from its own folder, by name.
_neighbours: dict[str, ModuleType] = {}
# For each loaded file: its content, and the objects that it defines, by name.
_loaded_files: dict[Path, tuple[bytes, dict[str, Any]]] = {}


@dataclass(frozen=True)
class LoadedObject:
    """Holds an object from a Python file of the user's, and says where the object came from.

    Attributes:
        value: the object.
        name: "file.py:object", without the folder.
        file_hash: the SHA-256 of the file's content.
    """

    value: Any
    name: str
    file_hash: str


def load_object(spec: str) -> LoadedObject:
    """Run the file of "file.py:object", as an import would, and return the named object."""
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
    module = _run_file(path, source)
    try:
        value = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise GenboundError(
            f"{file} has no object named {name!r}. Define the object at the top level of the file, "
            "outside `if __name__ == '__main__'`."
        ) from None
    # If one of the file's objects cannot be pickled, a worker gets it by running this source.
    _loaded_files[path] = (source, vars(module) | {name: value})
    return LoadedObject(value, f"{path.name}:{name}", hashlib.sha256(source).hexdigest())


def require_not_saved_model(model: object) -> None:
    """Raise an error if `model` is the name of a saved model's file, such as model.pkl.

    The message says how to certify the model in that file. Any other value passes.
    """
    if not isinstance(model, str | os.PathLike):
        return
    path = Path(model)
    if path.suffix and ".py:" not in path.name and path.suffix != ".py":
        raise GenboundError(
            f"{str(model)!r} is no preset and no Python file, and certify opens no saved model "
            "itself. Write a file such as shipped.py that loads the model into a variable. Give "
            "--model shipped.py:model --already-fitted (in Python, the loaded model and "
            "already_fitted=True)."
        )


def _run_file(path: Path, source: bytes) -> ModuleType:
    """Run a file's source as a new module, which can import the files beside it."""
    module = ModuleType(f"_genbound_file_{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    cloudpickle.register_pickle_by_value(module)  # No other process could import it by name.
    # Forget the modules that the previous file imported from its folder, since this file's folder
    # may have other modules of the same names.
    while _neighbours:
        sys.modules.pop(_neighbours.popitem()[0], None)
    imported_before = set(sys.modules)
    folder = str(path.parent)
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    bytecode_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Cached bytecode would miss an edit within the same second.
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"Loading {path.name} raised {type(error).__name__}: {error}. {origin_of(error)}Mend "
            "the file or install what it imports. Put what should run only in a script under "
            "`if __name__ == '__main__'`."
        ) from error
    finally:
        sys.dont_write_bytecode = bytecode_setting
        if folder in sys.path:
            sys.path.remove(folder)
        # The file's functions may import later. As the last entry, the folder hides no library.
        if folder not in sys.path:
            sys.path.append(folder)
        # Remember the user's modules that the file imported from its own folder.
        for name in sys.modules.keys() - imported_before:
            package = path.parent / name.partition(".")[0]
            is_beside = package.is_dir() or package.with_suffix(".py").is_file()
            if is_beside and sys.modules[name] and is_user_code(sys.modules[name]):
                _neighbours[name] = sys.modules[name]
    return module


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's code by value: the code itself is stored, and not only its name.

    The pickle can then be opened without any of the user's files.
    """

    def includes_code_of(self, module: ModuleType) -> bool:
        """Return whether a module's code goes into the pickle. A package is left to be imported."""
        return is_user_code(module) and (not module.__package__ or module.__name__ in _neighbours)

    def dump(self, value: object) -> None:
        """Write the value's pickle to the file."""
        # cloudpickle has one registry for the whole process, which is put back afterwards.
        with exclusive(), ExitStack() as self._restore_registry:
            super().dump(value)

    def reducer_override(self, part: Any) -> Any:
        """Have cloudpickle take a part's module by value, if the module is the user's."""
        if isinstance(part, FunctionType | type | ModuleType | _CACHED_FUNCTION):
            name = part.__name__ if isinstance(part, ModuleType) else part.__module__
            module = sys.modules.get(name)
            if module is None or (name != "__main__" and self.includes_code_of(module)):
                if isinstance(part, _CACHED_FUNCTION):  # which would be pickled by name
                    return _cached, (part.__wrapped__, part.cache_parameters())
                if module and name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    self._restore_registry.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(part)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    """Wrap a function in a new, empty cache. Saved models refer to `_cached` by its name."""
    return functools.lru_cache(**parameters)(function)


def pickle_with_code(value: object) -> bytes:
    """Return a pickle of `value` that can be opened without the user's Python files."""
    content = io.BytesIO()
    _CodePickler(content).dump(value)
    return content.getvalue()


class _ImportingPickler(_CodePickler):
    """Pickles for a worker that can run the user's file itself.

    An object from that file that cannot be pickled, such as one that holds a lock, is stored as the
    file's source and the object's name.
    """

    def includes_code_of(self, module: ModuleType) -> bool:
        """Return False, since the worker imports the user's other modules itself."""
        return False

    def reducer_override(self, part: Any) -> Any:
        """Replace a part that cannot be pickled by a call that loads the part from its file."""
        for path, (source, objects) in _loaded_files.items():
            for name, value in objects.items():
                if value is part and not _can_be_pickled(part):
                    return _object_in_file, (path, source, name)
        return super().reducer_override(part)


def _can_be_pickled(value: object) -> bool:
    """Return whether the value can be pickled, together with the code that it needs."""
    with suppress(Exception):
        pickle_with_code(value)
        return True
    return False


_run_file_once = functools.cache(_run_file)


def _object_in_file(path: Path, source: bytes, name: str) -> object:
    """Run a file's source in a worker, as it was in the main process, and return one object."""
    return functools.reduce(getattr, name.split("."), _run_file_once(path, source))


def pickle_for_worker(value: object) -> list[memoryview]:
    """Return a pickle of `value`, and then the content of each array that it refers to.

    The user's code goes into the pickle, so that a worker needs no copy of it. If that fails, the
    worker instead runs the file of "file.py:object" itself, and imports the other modules.
    """

    def attempt(pickler: type[_CodePickler]) -> list[memoryview]:
        content = io.BytesIO()
        arrays: list[pickle.PickleBuffer] = []
        # With a callback, large arrays are handed over separately, and not copied.
        pickler(content, protocol=5, buffer_callback=arrays.append).dump(value)
        return [content.getbuffer(), *(array.raw() for array in arrays)]

    try:
        return attempt(_CodePickler)
    except Exception:
        return attempt(_ImportingPickler)


def copier(value: T) -> Callable[[], T] | None:
    """Return a function that makes new copies of `value` as it is now, or None if that fails.

    Unlike `deepcopy`, this also copies a function's closure and the globals that it uses.
    """
    # Classes are not copied: unpickling one in its own process would overwrite the user's class.
    uncopied: list[object] = []

    class CopyingPickler(_CodePickler):
        """Pickles all of the user's functions by value, and sets classes and modules aside."""

        def includes_code_of(self, module: ModuleType) -> bool:
            return is_user_code(module)

        def persistent_id(self, part: object) -> int | None:
            if isinstance(part, type | ModuleType):
                uncopied.append(part)
                return len(uncopied) - 1
            return None

    class CopyingUnpickler(pickle.Unpickler):
        """Puts back the classes and modules that were set aside."""

        def persistent_load(self, place: Any) -> object:
            return uncopied[place]

    def copy() -> Any:
        return CopyingUnpickler(io.BytesIO(content.getvalue())).load()

    content = io.BytesIO()
    try:
        CopyingPickler(content).dump(value)
        copy()  # A value may be pickled without an error, and yet fail to load.
    except Exception:
        return None
    return copy
