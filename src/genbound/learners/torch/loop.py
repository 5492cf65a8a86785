"""The training loop, for one network alone or for a stack of them under vmap."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.func import functional_call, vmap

from genbound.errors import GenboundError
from genbound.learners.torch.devices import keep_freed_memory, repeatable
from genbound.learners.torch.layers import draw_masks_from, has_shared_memory, lay_out, own_fields
from genbound.learners.torch.model import DivergedError, InputFormat, outputs_of
from genbound.learners.torch.optimizers import (
    Blueprint,
    fuse,
    is_elementwise,
    make_optimizer,
    needs_closure,
)
from genbound.learners.torch.recipe import Recipe, Setup
from genbound.learners.torch.sgld import SGLD
from genbound.learners.torch.tuning import tune

BatchLoss = Callable[[Tensor], Tensor]  # from the positions of a batch's rows, to each model's loss
Watch = Callable[[SGLD, Tensor], object]  # gets those positions before each step of SGLD


@dataclass
class Examples:
    """Rows as `InputFormat.rows` gives them, and their targets, on the network's device."""

    rows: Tensor
    targets: Tensor


class UnstackableError(Exception):
    """A stack of these networks would not take the steps that each takes alone."""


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
    """Tune `network`, train it in place, and yield each epoch's number, from 1, once it is over.

    Args:
        sides: sets of rows, all of one size. Each step follows the mean of their losses. They
            share the order, and every draw from PyTorch's global generator.
        order: draws each epoch's order of rows.
        noise: draws nn.Dropout's masks and SGLD's noise, in place of the global generator.
        forward: gives a batch's outputs, in place of `network` itself.
        train_mode: is called before each epoch, in place of `network.train`.
    """
    setup = setup.placed(inputs)
    augment, compute = setup.recipe.augment, network if forward is None else forward
    optimizer = make_optimizer(setup.recipe.optimizer, network)
    if needs_closure(optimizer):  # LBFGS takes flat views of the gradients
        lay_out(network, torch.contiguous_format)
    _prepare(optimizer, network, [noise] if noise else [])

    def start() -> Tensor:
        (train_mode or network.train)()
        return torch.randperm(len(sides[0].rows), generator=order).to(inputs.device)

    def loss(side: Examples, which: Tensor) -> Tensor:
        batch = inputs.batch(inputs.take(side.rows, which))
        outputs = setup.step_outputs(compute, augment(batch) if augment else batch)
        return setup.loss(outputs, side.targets[which])

    losses = [partial(loss, side) for side in sides]
    return _epochs(setup.recipe, optimizer, start, losses, lambda: [True], watch)


def train_stack(
    setup: Setup,
    networks: Sequence[nn.Module],
    inputs: InputFormat,
    examples: Sequence[Examples],
    *,
    orders: Sequence[torch.Generator],
    noises: Sequence[torch.Generator],
    running: Callable[[], Sequence[bool]],
    watches: Sequence[Watch | None],
) -> Iterator[int]:
    """As `train_network` for each network, but with each step taken by all at once.

    Their tensors become views of the stack's, so each can be evaluated alone. `running` says
    which have not stopped early: the others go on taking steps, and may diverge unseen.
    """
    first, recipe, size = networks[0], setup.recipe, len(examples[0].rows)
    optimizer, settings = make_optimizer(recipe.optimizer, first), _settings(first)
    if (
        recipe.augment
        or setup.stateful_loss
        or has_shared_memory(first)
        or not is_elementwise(optimizer)
        or any(_settings(network) != settings for network in networks)
    ):
        raise UnstackableError
    blueprint, stack = Blueprint.of(optimizer, first), _stack(networks)
    optimizer = blueprint.on(stack)
    _prepare(optimizer, first, noises)
    tied = len(stack) != len(_named(first, remove_duplicate=False))
    rows = torch.cat([each.rows for each in examples])
    targets = torch.cat([each.targets for each in examples])
    for each, part in zip(examples, rows.chunk(len(examples)), strict=True):
        each.rows = part  # so that the rows are held once

    def start() -> Tensor:
        first.train()
        shuffled = [torch.randperm(size, generator=g) + i * size for i, g in enumerate(orders)]
        return torch.stack(shuffled).to(inputs.device)

    def forward(tensors: dict[str, Tensor], batch: Tensor) -> Tensor:
        used = dict(tensors)
        result = functional_call(first, used, (batch,), tie_weights=tied)
        if any(used[name] is not tensor for name, tensor in tensors.items()):
            raise UnstackableError  # it assigns to a buffer, and the new value would be lost
        return outputs_of(result)

    def losses(which: Tensor) -> Tensor:
        flat = inputs.batch(rows.index_select(0, which.flatten()))
        batches = flat.view(*which.shape, *flat.shape[1:])
        outputs = setup.step_outputs(partial(vmap(forward, randomness="error"), stack), batches)
        wanted = targets[which]
        if recipe.loss is None and setup.classes is not None:
            # With the rows last, the softmax is vectorized along them: classes are few.
            logits = outputs.transpose(1, 2)
            return nn.functional.cross_entropy(logits, wanted, reduction="none").mean(dim=1)
        each: Tensor = vmap(setup.loss, randomness="error")(outputs, wanted)
        return each

    def watch(sgld: SGLD, which: Tensor) -> None:
        for each, own in zip(watches, which % size, strict=True):
            if each:
                each(sgld, own)

    for epoch in _epochs(recipe, optimizer, start, [losses], running, watch):
        if _settings(first) != settings:
            raise UnstackableError  # it keeps state in Python, which all would share
        yield epoch


def _prepare(
    optimizer: optim.Optimizer, network: nn.Module, noises: Sequence[torch.Generator]
) -> None:
    keep_freed_memory()
    tune(network)
    fuse(optimizer, network)
    if noises:
        draw_masks_from(network, list(noises))
        if isinstance(optimizer, SGLD):
            optimizer._generators = list(noises)


def _epochs(
    recipe: Recipe,
    optimizer: optim.Optimizer,
    start: Callable[[], Tensor],
    sides: Sequence[BatchLoss],
    running: Callable[[], Sequence[bool]],
    watch: Watch | None,
) -> Iterator[int]:
    """`start` begins an epoch, and gives its order of rows along the last axis."""
    rates: list[Any] = [group.get("lr") for group in optimizer.param_groups]
    closure, step = needs_closure(optimizer), 0
    for epoch in range(1, recipe.epochs + 1):
        order, losses = start(), []
        with torch.enable_grad(), repeatable(order.device):
            for batch in recipe.batches(order.shape[-1]):
                if recipe.schedule:
                    factor = float(recipe.schedule(step, epoch - 1))
                    for group, rate in zip(optimizer.param_groups, rates, strict=True):
                        group["lr"] = factor * rate
                if watch and isinstance(optimizer, SGLD):
                    watch(optimizer, order[..., batch])
                losses.append(_step(optimizer, sides, order[..., batch], closure=closure))
                step += 1
        # Read once an epoch, since reading makes the CPU wait for a GPU.
        finite = torch.stack(losses).reshape(len(losses), -1).isfinite().all(dim=0).tolist()
        if any(runs and not fine for runs, fine in zip(running(), finite, strict=True)):
            _require_usable_epsilon(optimizer)
            raise DivergedError(f"its loss is not finite in epoch {epoch}")
        yield epoch


def _require_usable_epsilon(optimizer: optim.Optimizer) -> None:
    """Name a cause of divergence that no lower learning rate would cure."""
    for group in optimizer.param_groups:
        is_half = any(weight.dtype == torch.float16 for weight in group["params"])
        epsilon = group.get("eps")
        if is_half and isinstance(epsilon, float) and not torch.tensor(epsilon).half():
            raise GenboundError(
                f"The training diverged: in float16 the optimizer's eps of {epsilon:g} is 0. Give "
                "it eps=1e-4, or keep the weights in float32 or bfloat16."
            )


def _step(
    optimizer: optim.Optimizer, sides: Sequence[BatchLoss], which: Tensor, *, closure: bool
) -> Tensor:
    # The same draws for each side, and each time that the optimizer evaluates the loss.
    rewind = _rewinder(which.device) if closure or len(sides) > 1 else None

    def gradients() -> Any:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None
        losses = []
        for side in sides:
            if rewind:
                rewind()
            loss = side(which)
            torch.autograd.backward(loss, torch.full_like(loss, 1 / len(sides)))
            losses.append(loss.detach())
        return torch.stack(losses).mean() if len(sides) > 1 else losses[0]

    if closure:
        return torch.as_tensor(optimizer.step(gradients))
    loss: Tensor = gradients()
    optimizer.step()
    return loss


def _rewinder(device: torch.device) -> Callable[[], object]:
    """A function that puts PyTorch's global generators back to where they are now."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [(generator, generator.get_state()) for generator in generators]
    return lambda: [generator.set_state(state) for generator, state in states]


def _named(network: nn.Module, *, remove_duplicate: bool = True) -> dict[str, Tensor]:
    return {
        **dict(network.named_parameters(remove_duplicate=remove_duplicate)),
        **dict(network.named_buffers(remove_duplicate=remove_duplicate)),
    }


def _stack(networks: Sequence[nn.Module]) -> dict[str, Tensor]:
    owned = [_named(network) for network in networks]
    stacked = {}
    for name, first in owned[0].items():
        if first._backward_hooks or first._post_accumulate_grad_hooks:
            raise UnstackableError
        whole = torch.stack([each[name].detach() for each in owned])
        for each, part in zip(owned, whole, strict=True):
            each[name].data = part
        stacked[name] = whole.requires_grad_(first.requires_grad)
    return stacked


def _settings(network: nn.Module) -> list[Any]:
    """All of a network but its parameters and buffers: the first's code runs for the stack."""
    return [
        (path, isinstance(module, nn.Dropout) or type(module).__qualname__, name, _plain(value))
        for path, module in network.named_modules()
        for name, value in [("", len(module._forward_hooks)), *own_fields(module).items()]
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, int | float | str) or inspect.isroutine(value):
        return value
    raise UnstackableError  # such as a tensor that is no buffer
