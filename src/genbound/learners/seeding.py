"""Make code that draws from the global generators repeatable, also when threads run it."""

import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from genbound.learners.late_imports import once_torch_is_loaded

_LOCK = threading.RLock()


def exclusive() -> AbstractContextManager[object]:
    """Return the lock that guards the state which all threads of a process share.

    That state is the global random generators, the warning filters and the limits on threads. Runs
    in several threads take turns with this lock. A thread that holds the lock may take it again.
    """
    return _LOCK


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and PyTorch's generators, and restore them after the block.

    If the block is the first to import PyTorch, PyTorch is seeded as soon as the import ends.
    """
    seed = int(seed)
    with exclusive(), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        with once_torch_is_loaded(partial(_seed_torch, seed, restore)):
            yield


def _seed_torch(seed: int, restore: ExitStack, torch: Any) -> None:
    """Seed the generator of each of PyTorch's devices, and have `restore` put them back."""
    restore.callback(torch.set_rng_state, torch.get_rng_state())
    for gpu, is_present in (
        (torch.cuda, torch.backends.cuda.is_built()),
        (torch.xpu, torch.xpu.is_available()),
    ):
        if not is_present:
            continue
        # Reading a GPU's random state would start the GPU, whereas setting a seed does not. So an
        # unstarted GPU only gets its old seed back.
        if gpu.is_initialized():
            restore.callback(gpu.set_rng_state_all, gpu.get_rng_state_all())
        else:
            restore.callback(gpu.manual_seed_all, torch.initial_seed())
        gpu.manual_seed_all(seed)
    if torch.backends.mps.is_available():
        restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        torch.mps.manual_seed(seed)
    torch.default_generator.manual_seed(seed)
