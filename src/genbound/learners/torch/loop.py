"""The training loop, for one network alone or for a stack of networks under `vmap`.

A stack holds each weight of all its networks in one tensor, with a first axis for the network. One
step then trains them all, which is several times faster than a loop for small networks.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.func import functional_call, vmap

from genbound.learners.torch import optimizers
from genbound.learners.torch.convolutions import lay_out
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.dropout import own_dropout_masks
from genbound.learners.torch.layers import has_shared_memory, own_fields
from genbound.learners.torch.model import DivergedError, InputFormat, outputs_of
from genbound.learners.torch.recipe import Setup
from genbound.learners.torch.sgld import SGLD

BatchLoss = Callable[[Tensor], Tensor]  # from the positions of a batch's rows to the loss
Watch = Callable[[SGLD, Tensor], object]  # gets those positions before each step of SGLD


@dataclass
class Examples:
    """Rows as `InputFormat.rows` gives them, and their targets, on the network's device."""

    rows: Tensor
    targets: Tensor


class UnstackableError(Exception):
    """A stack of these networks would not take the steps that each network takes alone."""


def train_network(
    setup: Setup,
    network: nn.Module,
    inputs: InputFormat,
    sides: Sequence[Examples],
    *,
    order: torch.Generator,
    noise: torch.Generator | None = None,
    forward: Callable[[Tensor], Any] | None = None,
    train_mode: Callable[[], object] | None = None,
    watch: Watch | None = None,
) -> Iterator[int]:
    """Train the network in place, and yield each epoch's number, from 1, once the epoch is over.

    Args:
        setup: the recipe and the classes.
        network: the network to train.
        inputs: how rows reach the network.
        sides: sets of rows, all of one size. There is usually one set, and a paired prior has one
            for each side of the pairs. Each step follows the mean of their losses. The sets share
            the order of rows, and every draw from PyTorch's global generator.
        order: draws each epoch's order of rows.
        noise: draws nn.Dropout's masks and SGLD's noise, in place of the global generator.
        forward: gives a batch's outputs, in place of `network` itself.
        train_mode: is called before each epoch, in place of `network.train`.
        watch: is called before each step, if the optimizer is SGLD.
    """
    setup = setup.on_device(inputs)
    optimizer = optimizers.make_optimizer(setup.recipe.optimizer, network)
    if optimizers.needs_closure(optimizer):  # LBFGS takes flat views of the gradients
        lay_out(network, channels_last=False)

    def start_epoch() -> Tensor:
        (train_mode or network.train)()
        return torch.randperm(len(sides[0].rows), generator=order).to(inputs.device)

    def loss(side: Examples, positions: Tensor) -> Tensor:
        batch = inputs.batch(side.rows.index_select(0, positions))
        if setup.recipe.augment:
            batch = setup.recipe.augment(batch)
        outputs = setup.step_outputs(network if forward is None else forward, batch)
        return setup.loss(outputs, side.targets[positions])

    losses = [partial(loss, side) for side in sides]
    return _epochs(setup, network, optimizer, [noise] if noise else [], start_epoch, losses, watch)


def train_stack(
    setup: Setup,
    networks: Sequence[nn.Module],
    inputs: InputFormat,
    examples: Sequence[Examples],
    *,
    orders: Sequence[torch.Generator],
    noises: Sequence[torch.Generator],
    running: Callable[[], list[bool]],
    watches: Sequence[Watch | None],
) -> Iterator[int]:
    """Train the networks as `train_network` would, but take each step for all of them at once.

    The first network's code runs for the whole stack. Each network's tensors become views of the
    stack's, so that each can still be evaluated alone. Every sequence has an item for each network.

    Args:
        running: tells which networks have not stopped early. The others go on taking steps, but
            nobody uses their weights, so they may diverge.

    Raises:
        UnstackableError: at the start or after any epoch, if the stack could take other steps.
    """
    first = networks[0]
    settings = _settings(first)
    optimizer = optimizers.make_optimizer(setup.recipe.optimizer, first)
    if (
        setup.recipe.augment
        or setup.stateful_loss
        or has_shared_memory(first)
        or not optimizers.is_elementwise(optimizer, first)
        or any(_settings(network) != settings for network in networks)
    ):
        raise UnstackableError
    stack = _stack(networks)
    optimizer = optimizers.Blueprint.of(optimizer, first).build(stack)
    is_tied = len(stack) != len(_named_tensors(first, remove_duplicate=False))
    size = len(examples[0].rows)
    rows = torch.cat([each.rows for each in examples])
    targets = torch.cat([each.targets for each in examples])
    for each, part in zip(examples, rows.chunk(len(examples)), strict=True):
        each.rows = part  # so that the rows are held only once

    def start_epoch() -> Tensor:
        """Return each network's order of its own rows, as positions in `rows`."""
        first.train()
        shuffled = [torch.randperm(size, generator=g) + i * size for i, g in enumerate(orders)]
        return torch.stack(shuffled).to(inputs.device)

    def forward(tensors: dict[str, Tensor], batch: Tensor) -> Tensor:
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
        wanted = targets[positions]
        if setup.recipe.loss is None and setup.classes is not None:
            # Classes are few, so the softmax is faster with the rows along the last axis.
            logits = outputs.transpose(1, 2)
            return nn.functional.cross_entropy(logits, wanted, reduction="none").mean(dim=1)
        return torch.as_tensor(vmap(setup.loss, randomness="error")(outputs, wanted))

    def watch_all(sgld: SGLD, positions: Tensor) -> None:
        for watch, own_positions in zip(watches, positions % size, strict=True):
            if watch:
                watch(sgld, own_positions)

    for epoch in _epochs(
        setup, first, optimizer, noises, start_epoch, [losses], watch_all, running
    ):
        if _settings(first) != settings:
            raise UnstackableError  # the network keeps state in Python, which all would share
        yield epoch


def _epochs(
    setup: Setup,
    network: nn.Module,
    optimizer: optim.Optimizer,
    noises: Sequence[torch.Generator],
    start_epoch: Callable[[], Tensor],
    sides: Sequence[BatchLoss],
    watch: Watch | None,
    running: Callable[[], list[bool]] = lambda: [True],
) -> Iterator[int]:
    """Take the recipe's steps, for one network or for a stack, and yield each epoch's number.

    `start_epoch` returns the epoch's order of rows, along its last axis. The other arguments are
    those of `train_network` and `train_stack`.
    """
    recipe = setup.recipe
    if setup.built_in:
        optimizers.fuse(optimizer)
    if noises and isinstance(optimizer, SGLD):
        optimizer.generators = noises
    rates: list[Any] = [group.get("lr") for group in optimizer.param_groups]
    closure = optimizers.needs_closure(optimizer)
    for epoch in range(recipe.epochs):
        order = start_epoch()
        batches = recipe.batches(order.shape[-1])
        losses = []
        with torch.enable_grad(), repeatable(order.device), own_dropout_masks(network, noises):
            for step, batch in enumerate(batches, start=epoch * len(batches)):
                if recipe.schedule:
                    factor = float(recipe.schedule(step, epoch))
                    for group, rate in zip(optimizer.param_groups, rates, strict=True):
                        group["lr"] = factor * rate
                if watch and isinstance(optimizer, SGLD):
                    watch(optimizer, order[..., batch])
                losses.append(_step(optimizer, sides, order[..., batch], closure=closure))
        # The losses are read once an epoch, since reading makes the CPU wait for a GPU.
        are_finite = torch.stack(losses).reshape(len(losses), -1).isfinite().all(dim=0).tolist()
        if any(runs and not finite for runs, finite in zip(running(), are_finite, strict=True)):
            raise DivergedError(f"its loss is not finite in epoch {epoch + 1}")
        yield epoch + 1


def _step(
    optimizer: optim.Optimizer, sides: Sequence[BatchLoss], positions: Tensor, *, closure: bool
) -> Tensor:
    """Take one step on the mean of the sides' losses, and return that mean.

    Each side gets the same random draws, and so does each evaluation by an optimizer that takes a
    closure. In a stack, the loss has a value for each network.
    """
    generators = _global_generators(positions.device) if closure or len(sides) > 1 else []
    states = [generator.get_state() for generator in generators]

    def compute_gradients() -> Any:
        optimizer.zero_grad()
        losses = []
        for side in sides:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            loss = side(positions)
            torch.autograd.backward(loss, torch.full_like(loss, 1 / len(sides)))
            losses.append(loss.detach())
        return torch.stack(losses).mean() if len(sides) > 1 else losses[0]

    if closure:
        return torch.as_tensor(optimizer.step(compute_gradients))
    loss: Tensor = compute_gradients()
    optimizer.step()
    return loss


def _global_generators(device: torch.device) -> list[torch.Generator]:
    """Return the generators from which a network on this device draws by default."""
    if device.type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index]]
    return [torch.default_generator]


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
    """Return a copy of a plain value. Any other, such as a loose tensor, rules out a stack."""
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if value is None or isinstance(value, int | float | str) or inspect.isroutine(value):
        return value
    raise UnstackableError
