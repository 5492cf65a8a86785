"""Handle a learner that imports PyTorch only while it trains.

Such a training must still be seeded, and limited to one thread. Importing PyTorch beforehand would
do that, but would cost every other learner seconds and memory in each worker. So genbound waits
for the import instead, for as long as a training lasts.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FunctionType
from typing import Any

import numpy as np

from genbound.errors import Correction
from genbound.learners.inspection import instructions, is_library_file, is_user_code, reachable

_UNSEEDED = Correction(
    "torch_imported_in_fit",
    "An earlier version did not seed PyTorch in a training that was the first to import it.",
)
_TORCH_LIBRARIES = {"torch", "torchvision", "timm", "transformers", "sentence_transformers"}
_TORCH_LIBRARIES |= {"fastai", "lightning", "pytorch_lightning", "pytorch_tabnet", "skorch"}
_SEEDING_FUNCTIONS = {"manual_seed", "seed_everything"}


class _TorchImport(MetaPathFinder, Loader):
    """Hooks into imports, lets PyTorch be imported as usual, and then calls `action(torch)`."""

    def __init__(self, action: Callable[[Any], None]) -> None:
        self._action = action

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Return what the later finders find for torch, with this hook as the loader."""
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                self._usual_loader: Any = spec.loader
                spec.loader = self
                return spec
        return None

    def exec_module(self, module: Any) -> None:
        """Run torch's own code with its usual loader, and then the action."""
        module.__spec__.loader = module.__loader__ = self._usual_loader
        # The import may draw random numbers. Undo those draws, so that this training gets the same
        # numbers as if PyTorch had been imported already.
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        self._usual_loader.exec_module(module)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        self._action(module)


@contextmanager
def once_torch_is_loaded(action: Callable[[Any], None]) -> Iterator[None]:
    """Call `action(torch)` now if PyTorch is imported, or else as soon as the block imports it.

    The actions of nested blocks run from the outermost in. Use this inside `seeding.exclusive`.
    """
    if torch := sys.modules.get("torch"):
        action(torch)
        yield
        return
    hook = _TorchImport(action)
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        sys.meta_path.remove(hook)


def seeding_corrections(learner: object) -> tuple[Correction, ...]:
    """Return a `Correction` if an earlier genbound may have left this learner's PyTorch unseeded.

    A folder that such a version began then cannot resume. The rule is broad. It applies if the
    user's functions never seed PyTorch, and one of them imports either a library that is built on
    PyTorch or any module of the user's. The answer rests on the code alone, so it does not depend
    on what this process has imported.
    """
    imported = set()
    for _, part in reachable(learner):
        if isinstance(part, FunctionType) and is_user_code(part):
            for step in instructions(part.__code__):
                if step.opname.startswith("LOAD_") and str(step.argval) in _SEEDING_FUNCTIONS:
                    return ()
                if step.opname == "IMPORT_NAME":
                    imported.add(step.argval.partition(".")[0])
    return (_UNSEEDED,) if any(map(_may_import_torch, imported)) else ()


def _may_import_torch(package: str) -> bool:
    """Return whether a package is built on PyTorch, or is the user's own, without importing it."""
    with suppress(ImportError, ValueError):  # a training reports a faulty import
        spec = find_spec(package)
        if spec and spec.has_location and not is_library_file(str(spec.origin)):
            return True
    return package in _TORCH_LIBRARIES
