"""Handle a learner that imports PyTorch only while it trains.

Importing PyTorch beforehand would cost every other learner seconds and memory in each worker.
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from genbound.errors import Correction
from genbound.learners.inspection import instructions, is_library_file, is_users, reachable

Action = Callable[[Any], None]  # takes the module torch

_UNSEEDED = Correction(
    "torch_imported_in_fit",
    "An earlier version did not seed PyTorch in a training that was the first to import it.",
)
_TORCH_LIBRARIES = frozenset({
    "fastai", "lightning", "pytorch_lightning", "pytorch_tabnet", "sentence_transformers", "skorch",
    "timm", "torch", "torchvision", "transformers",
})  # fmt: skip
_SEEDING_FUNCTIONS = frozenset({"manual_seed", "seed_everything"})


class _TorchImport(MetaPathFinder, Loader):
    """Lets the usual finder and loader import torch, and then runs the actions that wait."""

    def __init__(self) -> None:
        self.actions: list[Action] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                self._usual_loader, spec.loader = spec.loader, self
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        assert self._usual_loader is not None
        module.__spec__.loader = module.__loader__ = self._usual_loader
        # Whatever the import draws must not set this training apart from the later ones.
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        self._usual_loader.exec_module(module)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for action in self.actions:
            action(module)


_TORCH_IMPORT = _TorchImport()


@contextmanager
def once_torch_is_loaded(action: Action) -> Iterator[None]:
    """Call `action(torch)` now if PyTorch is imported, or else as soon as the block imports it.

    The actions of nested blocks run from the outermost in. Use this inside `exclusive`.
    """
    if torch := sys.modules.get("torch"):
        action(torch)
        yield
        return
    waiting = _TORCH_IMPORT.actions
    if not waiting:
        sys.meta_path.insert(0, _TORCH_IMPORT)
    waiting.append(action)
    try:
        yield
    finally:
        waiting.remove(action)
        if not waiting:
            sys.meta_path.remove(_TORCH_IMPORT)


def seeding_corrections(learner: object) -> tuple[Correction, ...]:
    """Return the fix of seeding, if the user's functions import PyTorch and do not seed it.

    The answer rests on the code alone, so it does not depend on what this process has imported.
    """
    parts = [part for _, part in reachable(learner)]
    if any(isinstance(part, ModuleType) and part.__name__ == "torch" for part in parts):
        return ()  # PyTorch arrives with the learner, before any training
    pending = [part.__code__ for part in parts if isinstance(part, FunctionType) and is_users(part)]
    imported: set[str] = set()
    while pending:
        for step in instructions(pending.pop()):
            if step.opname.startswith("LOAD_") and str(step.argval) in _SEEDING_FUNCTIONS:
                return ()
            if step.opname == "IMPORT_NAME":
                package = step.argval.partition(".")[0]
                if package not in imported and (code := _users_module(package)):
                    pending.append(code)
                imported.add(package)
    return (_UNSEEDED,) if imported & _TORCH_LIBRARIES else ()


def _users_module(name: str) -> CodeType | None:
    """Return the code of a module of the user's, without running it. A library gives None."""
    with suppress(ImportError, OSError, SyntaxError, ValueError):  # a training reports these
        spec = find_spec(name)
        loader = spec.loader if spec else None
        if isinstance(loader, SourceFileLoader) and not is_library_file(loader.path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
    return None
