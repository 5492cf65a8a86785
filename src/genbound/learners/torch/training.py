"""Train a group of networks: stacked where that works, and in smaller stacks if memory is short."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch

from genbound.errors import GenboundError
from genbound.learners.protocol import Model, TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch.problem import Problem
from genbound.learners.torch.steps import Alone, Stack, Stepper
from genbound.learners.torch.trainee import Trainee
from genbound.learners.torch.tuning import keep_freed_memory

Yielded = tuple[int, int, Model]


def train(
    problem: Problem, trainings: Sequence[TrainingSet], device: torch.device, *, at_once: int
) -> Iterator[Yielded]:
    """Yield (index, checkpoint, model), once for each. A stack that fails starts again."""
    keep_freed_memory()
    waiting, given = list(range(len(trainings))), set()
    while waiting:
        group = {index: trainings[index] for index in waiting[:at_once]}
        try:
            for index, epoch, model in _attempt(problem, group, device):
                if (index, epoch) not in given:
                    given.add((index, epoch))
                    yield index, epoch, model
        except torch.OutOfMemoryError as error:
            if len(group) == 1:
                raise GenboundError(
                    "The device's memory is too small even for one training. Lower batch_size= "
                    "or n= / --n, or use device='cpu' / --device cpu."
                ) from error
            at_once = len(group) // 2
        except GenboundError:
            raise
        except Exception:
            if len(group) == 1:
                raise
            at_once = 1  # if the fault is not vmap's, it is raised again by a network alone
        else:
            del waiting[: len(group)]
            continue
        gc.collect()  # only here has the exception let go of the failed stack
        torch.cuda.empty_cache()


def _attempt(
    problem: Problem, group: dict[int, TrainingSet], device: torch.device
) -> Iterator[Yielded]:
    alike: dict[torch.Size, dict[int, Trainee]] = {}
    for index, training in group.items():
        trainee = Trainee(problem, training, device, stacked=len(group) > 1)
        alike.setdefault(trainee.rows.shape, {})[index] = trainee
    for trainees in alike.values():
        yield from _epochs(problem, trainees, device)


def _epochs(
    problem: Problem, numbered: dict[int, Trainee], device: torch.device
) -> Iterator[Yielded]:
    trainees = list(numbered.values())
    checkpoints = problem.recipe.stored_epochs
    with ExitStack() as context:
        context.enter_context(seeded(trainees[0].seed))
        if device.type == "cuda":  # repeatable, and in float32 as on a CPU
            flags = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            context.enter_context(flags)
        stepper: Stepper = Stack(trainees) if len(trainees) > 1 else Alone(trainees[0])
        for epoch in range(1, problem.recipe.epochs + 1):
            if not all(trainee.stopped for trainee in trainees):
                with torch.enable_grad():
                    finite = stepper.epoch(epoch - 1)
                for trainee, is_finite in zip(trainees, finite, strict=True):
                    if not trainee.stopped:
                        trainee.end_epoch(epoch, finite=is_finite)
            if epoch in checkpoints:
                for index, trainee in numbered.items():
                    with seeded(trainee.seed):  # so that a checkpoint leaves the training as it is
                        yield index, epoch, trainee.model()
