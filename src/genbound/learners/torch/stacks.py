"""Train many networks, in stacks where that is faster and takes the same steps.

A stack holds each weight of all its networks in one tensor, with a first axis for the network. One
step under `vmap` then trains them all, which is several times faster for small networks.
"""

import gc
import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from genbound.errors import GenboundError
from genbound.learners.protocol import TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import optimizers
from genbound.learners.torch.layers import has_shared_memory, own_fields
from genbound.learners.torch.loop import run_epochs, train_network
from genbound.learners.torch.model import TrainedNetwork, outputs_of
from genbound.learners.torch.recipe import Setup
from genbound.learners.torch.sgld import SGLD
from genbound.learners.torch.training import NetworkTraining

# docs/performance.md has the measurements behind the three limits for a CPU.
_MOST_CPU_PARAMETERS = 100_000
_MOST_CPU_WORK = 10_000_000  # parameters × rows in a batch
_MOST_CPU_ROW_VALUES = 1024
# A default run's 150 trainings then make six stacks, which divide evenly among two, three or six
# workers.
_CPU_STACK = 25
_GPU_STACKS = ((1_000_000, 30), (5_000_000, 10))  # (most parameters, networks at once)
# The limit on the training rows of one stack, which are held several times while they are prepared.
_MOST_BYTES = {"cpu": 2**27, "cuda": 2**30}

Checkpoint = tuple[int, int, TrainedNetwork]  # a training's index, an epoch, and its model


class UnstackableError(Exception):
    """A stack of these networks would not take the steps that each network takes alone."""


def train(
    setup: Setup, training_sets: Sequence[TrainingSet], device: torch.device, *, at_once: int
) -> Iterator[Checkpoint]:
    """Train a network on each set, and yield (the set's index, epoch, model) at each checkpoint.

    Up to `at_once` networks train in one stack. A stack that runs out of memory starts again at
    half the size, and a stack that fails otherwise starts again one network at a time. No
    checkpoint is yielded twice, even after such a restart.
    """
    waiting = list(range(len(training_sets)))
    yielded = set()
    while waiting:
        group = {index: training_sets[index] for index in waiting[:at_once]}
        try:
            for index, epoch, trained in _train_group(setup, group, device):
                if (index, epoch) not in yielded:
                    yielded.add((index, epoch))
                    yield index, epoch, trained
        except torch.OutOfMemoryError as error:
            if len(group) == 1:
                raise GenboundError(
                    "The device's memory is too small even for one training. Lower batch_size= "
                    "or n= / --n, or use device='cpu' / --device cpu."
                ) from error
            at_once = len(group) // 2
        except Exception as error:
            if len(group) == 1 or isinstance(error, GenboundError):
                raise
            at_once = 1  # If stacking was not the cause, the error comes again.
        else:
            del waiting[: len(group)]
            continue
        gc.collect()  # Free the failed stack. Inside `except`, the exception still referred to it.
        torch.cuda.empty_cache()


def _train_group(
    setup: Setup, group: dict[int, TrainingSet], device: torch.device
) -> Iterator[Checkpoint]:
    """Yield the checkpoints of some trainings, stacking those whose rows have the same shape."""
    stacks: dict[torch.Size, dict[int, NetworkTraining]] = {}
    for index, training_set in group.items():
        training = NetworkTraining(setup, training_set, device, stacked=len(group) > 1)
        stacks.setdefault(training.examples.rows.shape, {})[index] = training
    checkpoints = setup.recipe.stored_epochs
    for stack in stacks.values():
        trainings = list(stack.values())
        with seeded(trainings[0].seed):
            # Each `next` trains the whole stack for an epoch. `end_epoch` then decides whether a
            # training has stopped early.
            epochs = _start_loop(trainings)
            for epoch in range(1, setup.recipe.epochs + 1):
                running = [training for training in trainings if not training.stopped]
                if running:
                    next(epochs)
                for training in running:
                    training.end_epoch(epoch)
                if epoch in checkpoints:
                    for index, training in stack.items():
                        # The caller predicts during the yield. Restore the generators afterwards,
                        # so that predicting cannot change the rest of the training.
                        with seeded(training.seed):
                            yield index, epoch, training.current_model()


def _start_loop(trainings: Sequence[NetworkTraining]) -> Iterator[int]:
    """Return an iterator that takes these trainings through one more epoch with each item."""
    if len(trainings) > 1:
        return _train_stack(trainings)
    (only,) = trainings
    arguments = only.setup, only.network, only.inputs, [only.examples]
    return train_network(*arguments, order=only.order, noise=only.noise, watch=only.watcher)


def _train_stack(trainings: Sequence[NetworkTraining]) -> Iterator[int]:
    """Train the networks as `train_network` would, but take each step for all of them at once.

    The first network's code runs for the whole stack. Each network's tensors become views of the
    stack's, so that each network can still be evaluated alone. A network that has stopped early
    goes on taking steps, but nobody uses its weights, so it may diverge.

    Raises:
        UnstackableError: at the start or after any epoch, if the stack could take other steps.
    """
    setup, first, inputs = trainings[0].setup, trainings[0].network, trainings[0].inputs
    settings = _settings(first)
    optimizer = optimizers.make_optimizer(setup.recipe.optimizer, first)
    # A stack applies no augmentation. It would also share a loss's state, separate weights that
    # share memory, and let an optimizer that is not elementwise couple the networks. `_settings` is
    # all that a network holds beside its tensors, and must be the same in each.
    if (
        setup.recipe.augment
        or setup.stateful_loss
        or has_shared_memory(first)
        or not optimizers.is_elementwise(optimizer, first)
        or any(_settings(training.network) != settings for training in trainings)
    ):
        raise UnstackableError
    stack = _stack([training.network for training in trainings])
    optimizer = optimizers.Blueprint.of(optimizer, first).build(stack)
    # Weights are tied if one tensor has several names.
    is_tied = len(stack) != len(_named_tensors(first, remove_duplicate=False))
    size = len(trainings[0].examples.rows)
    rows = torch.cat([training.examples.rows for training in trainings])
    targets = torch.cat([training.examples.targets for training in trainings])
    for training, own_rows in zip(trainings, rows.chunk(len(trainings)), strict=True):
        training.examples.rows = own_rows  # so that the rows are held only once

    def start_epoch() -> Tensor:
        """Return each network's order of its own rows, as positions in `rows`."""
        first.train()
        orders = torch.stack([torch.randperm(size, generator=each.order) for each in trainings])
        return (orders + size * torch.arange(len(trainings))[:, None]).to(inputs.device)

    def forward(tensors: dict[str, Tensor], batch: Tensor) -> Tensor:
        """Return the outputs of the network that has these parameters and buffers."""
        used = dict(tensors)
        result = functional_call(first, used, (batch,), tie_weights=is_tied)
        if any(used[name] is not tensor for name, tensor in tensors.items()):
            raise UnstackableError  # the network assigns to a buffer, and the value would be lost
        return outputs_of(result)

    def losses(positions: Tensor) -> Tensor:
        """Return each network's loss on its batch, from positions of shape (networks, batch)."""
        batches = inputs.batch(rows.index_select(0, positions.flatten()))
        batches = batches.view(*positions.shape, *batches.shape[1:])
        outputs = setup.step_outputs(partial(vmap(forward, randomness="error"), stack), batches)
        return _stacked_losses(setup, outputs, targets[positions])

    def watch(sgld: SGLD, positions: Tensor) -> None:
        """Show each training's watcher the positions of the coming batch among its own rows."""
        for training, own_positions in zip(trainings, positions % size, strict=True):
            if training.watcher:
                training.watcher(sgld, own_positions)

    def running() -> list[bool]:
        return [not training.stopped for training in trainings]

    noises = [training.noise for training in trainings]
    epochs = run_epochs(setup, first, optimizer, noises, start_epoch, [losses], watch, running)
    for epoch in epochs:
        if _settings(first) != settings:
            raise UnstackableError  # the network keeps state in Python, which all would share
        yield epoch


def _stacked_losses(setup: Setup, outputs: Tensor, targets: Tensor) -> Tensor:
    """Return each network's mean loss, from outputs and targets whose first axis is the network."""
    if setup.recipe.loss is None and setup.classes is not None:
        # Classes are few, so the softmax is faster with the rows along the last axis.
        logits = outputs.transpose(1, 2)
        return nn.functional.cross_entropy(logits, targets, reduction="none").mean(dim=1)
    return torch.as_tensor(vmap(setup.loss, randomness="error")(outputs, targets))


def _named_tensors(network: nn.Module, *, remove_duplicate: bool = True) -> dict[str, Tensor]:
    """Return the network's parameters and buffers, by name."""
    parameters = network.named_parameters(remove_duplicate=remove_duplicate)
    return dict([*parameters, *network.named_buffers(remove_duplicate=remove_duplicate)])


def _stack(networks: Sequence[nn.Module]) -> dict[str, Tensor]:
    """Return each tensor stacked over the networks, whose own tensors become views of the stack."""
    by_network = [_named_tensors(network) for network in networks]
    stack = {}
    for name, first in by_network[0].items():
        stacked = torch.stack([tensors[name].detach() for tensors in by_network])
        for tensors, view in zip(by_network, stacked, strict=True):
            tensors[name].data = view
        stack[name] = stacked.requires_grad_(first.requires_grad)
    return stack


def _settings(network: nn.Module) -> list[Any]:
    """Return all that a network holds beside its parameters and buffers, to be compared.

    The first network's code runs for the whole stack, so these values must be the same in every
    network, and must not change in training.
    """
    return [
        (path, type(module).__qualname__, name, _comparable(value))
        for path, module in network.named_modules()
        # PyTorch has no public way to count a module's hooks.
        for name, value in [("hooks", len(module._forward_hooks)), *own_fields(module).items()]
    ]


def _comparable(value: Any) -> Any:
    """Return a copy of a number, text, function or list, to be compared between networks.

    Any other value, such as a tensor that is no parameter or buffer, raises `UnstackableError`.
    """
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if value is None or isinstance(value, int | float | str) or inspect.isroutine(value):
        return value
    raise UnstackableError


def stack_size(setup: Setup, X: Any, n: int, device: str) -> int:
    """Return how many networks should train at once, each on n rows like those of X.

    The answer comes from a rule about sizes, and from a trial epoch on made-up rows. It does not
    come from a timing, so that repeating a run gives the same stacks and the same rounding. The
    trial runs on the CPU, so this works even if `device` is a GPU that only the workers have.
    """
    if setup.built_in and setup.built_in.pretrained and not setup.built_in.fixed_layers:
        return 1  # the fine-tuned ResNet is too large
    # Zeros stand in for the rows: the choice must not depend on any row that may be held out.
    has_integers = isinstance(X, np.ndarray) and X.dtype.kind in "iu"
    zeros = np.zeros((4, *X.shape[1:]), X.dtype if has_integers else np.float32)
    labels = np.zeros(len(zeros)) if setup.classes is None else setup.classes[[0] * len(zeros)]
    blank = TrainingSet(zeros, labels, seed=0)
    cpu = torch.device("cpu")
    try:
        first = NetworkTraining(setup, blank, cpu, stacked=True)
        at_once = _stack_size_by_rule(first, n, device)
        if at_once > 1:
            # Train a stack of two for one trial epoch, which raises an error if they cannot be
            # stacked.
            next(_start_loop([first, NetworkTraining(setup, blank, cpu, stacked=True)]))
    except Exception:
        # Train one network at a time. If the error was not caused by stacking or by the made-up
        # rows, the first real training will report it.
        return 1
    return at_once


def _stack_size_by_rule(training: NetworkTraining, n: int, device: str) -> int:
    """Return the size of stack that is fastest for such a network, and whose rows fit in memory."""
    parameters = sum(weight.numel() for weight in training.network.parameters())
    row = training.examples.rows[0]
    if device == "cuda":
        at_once = next((count for most, count in _GPU_STACKS if parameters <= most), 1)
    else:
        work = parameters * min(n, training.setup.recipe.batch_size)
        is_small = parameters <= _MOST_CPU_PARAMETERS and work <= _MOST_CPU_WORK
        # A weight with more than two axes is taken for a convolution's kernel.
        has_kernels = any(weight.ndim > 2 for weight in training.network.parameters())
        gains = is_small and row.numel() <= _MOST_CPU_ROW_VALUES and not has_kernels
        at_once = _CPU_STACK if gains else 1
    networks_that_fit = _MOST_BYTES[device] / max(1, n * row.nbytes)
    if at_once <= networks_that_fit:
        return at_once
    # The full stack's rows do not fit in memory. Fall back to 5 networks, or else to 1.
    return 5 if networks_that_fit >= 5 else 1
