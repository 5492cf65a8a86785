"""Make code that draws from the global generators repeatable, also when threads run it."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

_LOCK = threading.RLock()


@contextmanager
def exclusive() -> Iterator[None]:
    """Take a turn at what a process has only once: generators, warning filters, thread limits."""
    try:
        _acquire()
        yield
    finally:
        with suppress(RuntimeError):  # Ctrl-C came while it waited for its turn
            _LOCK.release()


@contextmanager
def shared() -> Iterator[None]:
    """Inside `exclusive`, let other threads have their turns, as while waiting for workers."""
    with ExitStack() as after:
        with suppress(RuntimeError):  # it was not this thread's turn
            _LOCK.release()
            after.callback(_acquire)
        yield


def _acquire() -> None:
    while not _LOCK.acquire(timeout=1):  # on Windows, Ctrl-C cannot end an endless wait
        pass


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and (if imported) PyTorch's generators, and restore them after."""
    seed = int(seed)
    with exclusive(), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.backends.cuda.is_built():
                # Asking for CUDA's state would start CUDA, whereas a seed waits until it starts.
                if torch.cuda.is_initialized():
                    restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
                else:
                    restore.callback(torch.cuda.manual_seed_all, torch.initial_seed())
                torch.cuda.manual_seed_all(seed)
            torch.default_generator.manual_seed(seed)
        yield
