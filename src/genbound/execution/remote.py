"""What happens in a Dask worker."""

import ctypes
import pickle
import socket
import threading
from collections.abc import Callable
from typing import Any

from genbound.errors import GenboundError
from genbound.execution.folder import library_versions
from genbound.execution.parcel import unpack
from genbound.execution.threads import one_thread

# A worker may have several threads, and trainings share the process's random generators.
_ONE_AT_A_TIME = threading.Lock()


class _Stopped(BaseException):
    """Not an Exception, which a learner might catch."""


class _Tenant:
    """A job, unpacked once, and the thread that is running it."""

    def __init__(self, holders: tuple[Any, ...]) -> None:
        content = bytearray().join(holder.content for holder in holders)
        self.job, self.requirement, versions = unpack(memoryview(content))
        for holder in holders:
            holder.content = b""
        self.differences = ", ".join(
            f"{name} {version} against {versions[name]} here"
            for name, version in library_versions().items()
            if versions.get(name, version) != version
        )
        self.thread: int | None = None
        self.guard = threading.Lock()

    def stop(self) -> None:
        """Dask cannot cancel a task that has begun, and a training may have hours to go."""
        with self.guard:
            if self.thread is not None:
                _raise_in(self.thread, ctypes.py_object(_Stopped))


def _raise_in(thread: int, exception: Any) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def train(message: bytes, *holders: Any) -> dict[str, Any]:
    first = holders[0]
    try:
        with _ONE_AT_A_TIME:
            if first.removed:
                return {}
            try:
                tenant = first.tenant = first.tenant or _Tenant(holders)
            except Exception as error:
                return _cannot_load(error)
            with one_thread():
                try:
                    tenant.thread = threading.get_ident()
                    if first.removed:
                        return {}
                    if tenant.requirement:
                        tenant.requirement()
                    results = tenant.job(pickle.loads(message))
                finally:
                    with tenant.guard:
                        tenant.thread = None
                        _raise_in(threading.get_ident(), None)  # drop one that is still pending
    except _Stopped:
        return {}
    except GenboundError as error:
        return {"error": str(error)}
    note = tenant.differences and (
        f"Some workers have other library versions ({tenant.differences}), so their results may "
        "differ from this machine's."
    )
    return {"results": results, "note": note}


def answer(message: bytes) -> dict[str, Any]:
    try:
        question: Callable[[], Any] = pickle.loads(message)
    except Exception as error:
        return _cannot_load(error)
    return {"results": question()}


def _cannot_load(error: Exception) -> dict[str, Any]:
    return {
        "error": f"A worker on {socket.gethostname()} could not load the learner "
        f"({type(error).__name__}: {error}). Install the same versions of Python, genbound and "
        "the learner's libraries in every worker's environment, and restart them."
    }
