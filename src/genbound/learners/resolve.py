"""Turn whatever a user passes as a learner into a checked `Trainer` with a fingerprint.

`load_learner` runs before the data is read, because `task_of` and `takes_raw_cells` say how to read
it. `resolve_learner` then checks the learner against the data.

A preset is a ready-made learner that a user chooses by name. A fingerprint is a description of a
learner, which a run's folder stores so that it resumes only with the same learner.
"""

import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sklearn.pipeline import Pipeline

from genbound.cautions import Caution
from genbound.data.dataset import Dataset, TaskKind, class_labels
from genbound.errors import Correction, GenboundError
from genbound.learners import finetune
from genbound.learners.estimators import adapt_estimator, reads_cells_itself
from genbound.learners.inspection import (
    estimator_task,
    gives_losses,
    held_cautions,
    is_estimator,
    is_torch_module,
)
from genbound.learners.late_imports import seeding_corrections
from genbound.learners.loading import LoadedObject, load_object
from genbound.learners.presets import PRESETS, Preset
from genbound.learners.protocol import Trainer
from genbound.learners.seeding import seeded
from genbound.learners.trainers import CodeTrainer, SequentialTrainer


@dataclass(frozen=True)
class ResolvedLearner:
    """Holds a learner that is ready to train, with what a folder records about it.

    Attributes:
        learner: the trainer.
        name: what reports call the learner.
        fingerprint: JSON values that change whenever the learner would train differently.
        cautions: the warnings about the learner.
        corrections: the bugs, since fixed, that made an earlier genbound train this learner
            differently. A folder that was begun before such a fix cannot resume.
    """

    learner: Trainer
    name: str
    fingerprint: dict[str, Any]
    cautions: tuple[Caution, ...]
    corrections: tuple[Correction, ...] = ()


def load_learner(learner: object) -> object:
    """Return what "file.py:object" or "finetune:MODEL" names. Any other learner is kept as is."""
    if isinstance(learner, os.PathLike):
        learner = os.fspath(learner)
    if not isinstance(learner, str) or learner in PRESETS:
        return learner
    if learner.startswith(finetune.PREFIX):
        return finetune.FineTune.from_text(learner)
    if ":" in learner or learner.endswith(".py"):
        return load_object(learner)
    if learner in _network_presets():
        return learner
    raise GenboundError(f"There is no learner named {learner!r}. {_forms_of_learner()}")


def task_of(loaded: object) -> TaskKind | None:
    """Return "classification" or "regression" for a scikit-learn estimator, otherwise None."""
    value = _unwrapped(loaded)
    return estimator_task(value) if is_estimator(value) else None


def is_unsupervised(loaded: object) -> bool:
    """Return whether the learner is an estimator of the rows alone, such as a density model."""
    value = _unwrapped(loaded)
    return is_estimator(value) and gives_losses(value)


def needs_labels(loaded: object) -> bool:
    """Return whether the learner is known to need labels. The user's own code may do without."""
    value = _unwrapped(loaded)
    if is_estimator(value):
        return not gives_losses(value)
    if value is None or isinstance(value, str) or is_network(value, "the learner"):
        return True
    return bool(getattr(value, "needs_labels", False))


def takes_raw_cells(loaded: object) -> bool:
    """Return whether the learner may expect a table's lists, dictionaries or images as they are."""
    value = _unwrapped(loaded)
    if is_estimator(value):
        return reads_cells_itself(value)
    return not isinstance(value, str) and not is_network(value, "the learner")


def is_network(value: Any, name: str) -> bool:
    """Return whether a learner is a network that genbound's own loop would train.

    A network is given as a preset's name, a TorchLearner, an `nn.Module`, or a class or function
    that builds a module. Such a function is called once to find out. `name` is for error messages.
    """
    value = _unwrapped(value)
    if isinstance(value, str):
        return value not in PRESETS and value in _network_presets()
    if _is_torch_learner(value):
        return True
    if hasattr(value, "fit") or not callable(value):
        return False
    if isinstance(value, type):
        return "torch" in sys.modules and issubclass(value, sys.modules["torch"].nn.Module)
    return is_torch_module(value) or _builds_network(value, name)


def resolve_learner(
    loaded: object,
    dataset: Dataset,
    *,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    need_fingerprint: bool = True,
    epochs: int | None = None,
    checkpoints: Sequence[int] | None = None,
    device: str = "auto",
    precision: str | None = None,
) -> ResolvedLearner:
    """Check a learner against the data, and return its trainer, name, fingerprint and warnings.

    Args:
        loaded: a learner in any form, or what `load_learner` returned.
        dataset: the rows, as the learner will get them.
        learner_id: a name that stands in for the fingerprint of the user's code.
        pretrained_elsewhere: the user's statement that the learner's fitted parts never saw these
            rows.
        need_fingerprint: whether to refuse a learner that cannot be described. Work in a temporary
            folder never resumes, and needs no fingerprint.
        epochs, checkpoints, device, precision: options that only a network takes.
    """
    if learner_id is not None and not (isinstance(learner_id, str) and learner_id.strip()):
        raise GenboundError(f"learner_id= / --learner-id is {learner_id!r}. Give it a name.")
    loaded = load_learner(loaded)
    if dataset.no_labels and needs_labels(loaded):
        raise GenboundError(dataset.no_labels)
    value = _unwrapped(loaded)
    name = loaded.name if isinstance(loaded, LoadedObject) else _name_of(value)
    options: dict[str, Any] = {"epochs": epochs, "checkpoints": checkpoints, "precision": precision}
    learner: Any
    # `bind` and `_adapt` each return the trainer and its warnings. The corrections are the bug
    # fixes that changed how this learner trains, so that older folders cannot resume.
    if is_network(value, name):
        from genbound.learners.torch.learner import bind

        options |= {"pretrained_elsewhere": pretrained_elsewhere}
        learner, cautions = bind(value, dataset, device=device, **options)
        corrections = learner.corrections
    elif isinstance(value, finetune.FineTune):
        learner, cautions = value.bind(dataset, device=device, **options)
        corrections = learner.corrections
    else:
        learner, cautions = _adapt(value, name, dataset, pretrained_elsewhere)
        corrections = (*learner.corrections, *seeding_corrections(value))
        options["device"] = None if device in ("auto", "cpu") else device
        for option, given in options.items():
            if given is not None:
                raise GenboundError(
                    f"{option}= / --{option} is for networks that genbound trains, and {name} is "
                    "not one. Leave it out, or use a TorchLearner or a network's preset."
                )
    if learner_id is not None:
        # The user's name replaces only the description of their code. A network's options, such as
        # --epochs, still belong in the fingerprint.
        fingerprint = {"learner_id": learner_id}
        # Every trainer but a network's and a fine-tuning's is sequential.
        if not isinstance(learner, SequentialTrainer):
            fingerprint |= learner.settings()
        return ResolvedLearner(learner, name, fingerprint, cautions, corrections)
    try:
        fingerprint = learner.describe()
    except GenboundError:
        if need_fingerprint:
            raise
        fingerprint = {"undescribed": name}
    if isinstance(loaded, LoadedObject):
        fingerprint["file_hash"] = loaded.file_hash
    return ResolvedLearner(learner, name, fingerprint, cautions, corrections)


def _adapt(
    value: Any, name: str, dataset: Dataset, pretrained_elsewhere: bool
) -> tuple[SequentialTrainer, tuple[Caution, ...]]:
    """Return the trainer and the warnings for any learner but a network.

    An error is raised if the value is not a learner.
    """
    if isinstance(value, str) and value in PRESETS:
        return Preset(value, dataset.task), ()
    # The user's own code is an object with `describe` and `fit`, or a function fit(X, y, seed).
    # `CodeTrainer.of` gives None if the code cannot take those arguments.
    is_object = all(callable(getattr(value, method, None)) for method in ("describe", "fit"))
    is_code = is_object or (callable(value) and not is_estimator(value))
    trainer = CodeTrainer.of(value, is_object=is_object) if is_code else None
    if trainer and not isinstance(value, type):
        classes = None if dataset.classes is None else class_labels(dataset)
        trainer = replace(trainer, table=dataset.table_kind, classes=classes)
        # Warn of fitted models inside the code, which may have seen the held-out rows.
        return trainer, held_cautions(value, pretrained_elsewhere=pretrained_elsewhere)
    if is_estimator(value):
        return adapt_estimator(value, name, dataset, pretrained_elsewhere=pretrained_elsewhere)
    kind = "class" if isinstance(value, type) else type(value).__name__
    raise GenboundError(f"{name} ({kind}) is not a learner. {_forms_of_learner()}")


def _network_presets() -> tuple[str, ...]:
    """Return the names of the built-in networks, which imports PyTorch, or () without PyTorch."""
    try:
        from genbound.learners.torch.presets import PRESETS as NETWORKS
    except GenboundError:
        return ()
    return tuple(NETWORKS)


def _forms_of_learner() -> str:
    """Return the sentences that list the forms which a learner may have."""
    networks = _network_presets()
    advice = "" if networks else ' Networks need PyTorch. Install it with: pip install ".[torch]"'
    return (
        f"Give a preset ({', '.join(PRESETS + networks)}), an instance of a scikit-learn "
        "estimator, a TorchLearner, a FineTune or finetune:MODEL, a function fit(X, y, seed) that "
        "returns a model, an object with describe() and fit(X, y, *, seed), or file.py:object for "
        f"any of these.{advice}"
    )


def _unwrapped(loaded: object) -> Any:
    """Return the learner itself, whether or not it was loaded from a file."""
    return loaded.value if isinstance(loaded, LoadedObject) else loaded


def _is_torch_learner(value: Any) -> bool:
    """Return whether a value is a TorchLearner, without importing PyTorch."""
    module = sys.modules.get("genbound.learners.torch.learner")
    return module is not None and isinstance(value, module.TorchLearner)


def _builds_network(function: Any, name: str) -> bool:
    """Return whether a function takes no rows, needs no argument, and returns an `nn.Module`."""
    # A function that can be called as fit(X, y, seed) is a learner of its own.
    if CodeTrainer.of(function, is_object=False):
        return False
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    try:
        with seeded(0):
            return is_torch_module(function())
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"Calling {name} raised {type(error).__name__}: {str(error).rstrip('.')}. Install what "
            "it imports, and have it return an nn.Module."
        ) from error


def _name_of(value: Any) -> str:
    """Return what reports call a learner, such as "forest" or "Pipeline(Ridge)"."""
    if isinstance(value, str):
        return value
    if isinstance(value, finetune.FineTune):
        return value.name
    if _is_torch_learner(value) and not callable(value.build):  # a built-in network
        return str(value.build.name)
    if isinstance(value, Pipeline) and value.steps:
        return f"Pipeline({_name_of(value.steps[-1][1])})"
    if not is_estimator(value):
        value = getattr(value, "func", value)  # a partial
    return str(getattr(value, "__name__", type(value).__name__))
