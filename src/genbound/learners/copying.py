"""A copy of a learner that shares no state with it, so that no training sees another's rows."""

import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from genbound.learners.inspection import is_users, reachable

T = TypeVar("T")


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
