"""Run the training loop, for one network or for a stack of networks that train together.

Under `vmap`, PyTorch would draw the dropout masks of all the stacked networks together, so that
each network's masks would depend on the size of its stack. So each training has a generator of its
own, and a network gets the same masks in any stack and alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from genbound.learners.torch import optimizers
from genbound.learners.torch.convolutions import lay_out
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.model import DivergedError, InputFormat
from genbound.learners.torch.recipe import Examples, Setup
from genbound.learners.torch.sgld import SGLD

BatchLoss = Callable[[Tensor], Tensor]  # from the positions of a batch's rows to the loss
Watch = Callable[[SGLD, Tensor], object]  # gets those positions before each step of SGLD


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
        setup: the data's classes, and the recipe: the epochs, the optimizer, the loss and so on.
        network: the network to train.
        inputs: how rows reach the network.
        sides: sets of rows, all of one size. There is usually one set. A certificate's prior that
            trains on both rows of each pair gives two: the pairs' first rows, and their second
            rows. Each step follows the mean of the sets' losses. The sets share the order of rows,
            and every draw from PyTorch's global generator.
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
        """Put the network in training mode, and return a new order of the rows."""
        (train_mode or network.train)()
        return torch.randperm(len(sides[0].rows), generator=order).to(inputs.device)

    def loss(side: Examples, positions: Tensor) -> Tensor:
        """Return the mean loss on the rows at these positions."""
        batch = inputs.batch(side.rows.index_select(0, positions))
        if setup.recipe.augment:
            batch = setup.recipe.augment(batch)
        outputs = setup.step_outputs(network if forward is None else forward, batch)
        return setup.loss(outputs, side.targets[positions])

    losses = [partial(loss, side) for side in sides]
    noises = [noise] if noise else []
    return run_epochs(setup, network, optimizer, noises, start_epoch, losses, watch)


def run_epochs(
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

    Args:
        setup: holds the recipe: the epochs, the size of a batch, the schedule and so on.
        network: the network whose layers run.
        optimizer: trains that network's weights, or the stack's.
        noises: a generator for each network, for dropout and SGLD. If there are none, PyTorch's
            global generator is used.
        start_epoch: is called before each epoch, and returns the order of rows along its last axis.
        sides: a function for each set of rows, from a batch's positions to the batch's loss. A step
            follows the mean of these losses.
        watch: is called before each step, if the optimizer is SGLD.
        running: returns, for each network, whether it has not yet stopped early. Only for those
            networks is a loss that is not finite an error.
    """
    recipe = setup.recipe
    # Only genbound's own networks are known to be safe with PyTorch's faster, fused kernels.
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
    """Take one step on the mean of the losses that `sides` give, and return that mean.

    Each function of `sides` gets the same random draws. With `closure`, the optimizer evaluates the
    loss itself, as LBFGS does, and each evaluation gets the same draws too. In a stack, the loss
    has a value for each network.
    """
    generators = _global_generators(positions.device) if closure or len(sides) > 1 else []
    states = [generator.get_state() for generator in generators]

    def compute_gradients() -> Any:
        """Replace the weights' gradients by those of the mean loss, and return that loss."""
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


@contextmanager
def own_dropout_masks(network: nn.Module, generators: Sequence[torch.Generator]) -> Iterator[None]:
    """Have each `nn.Dropout` layer take its masks from `generators` inside the block.

    Two hooks do this, and are removed afterwards. The first has the layer pass its input through,
    and the second applies the mask.

    Args:
        network: the network whose layers run.
        generators: one for each network of the stack. With none, the layers are left alone.
    """
    paused: set[nn.Module] = set()

    def pause(layer: Any, inputs: Any) -> None:
        """Put a layer that is about to drop values in eval mode, in which it drops none."""
        if layer.training and 0 < layer.p < 1:
            paused.add(layer.eval())

    def apply_mask(layer: Any, inputs: Any, output: Tensor) -> Any:
        """Return a paused layer's output with the mask applied, and let the layer train again."""
        if layer not in paused:
            return output
        paused.remove(layer.train())
        return output * _Mask.apply(output.detach(), layer.p, generators)  # type: ignore[no-untyped-call]

    with ExitStack() as hooks:
        for layer in network.modules():
            if generators and type(layer) is nn.Dropout:
                hooks.enter_context(layer.register_forward_pre_hook(pause))
                hooks.enter_context(layer.register_forward_hook(apply_mask, prepend=True))
        yield


def _draw_masks(like: Tensor, share: float, generators: Sequence[torch.Generator]) -> Tensor:
    """Return a mask in the shape of `like` from each generator, stacked along a new first axis.

    A mask is 0 with probability `share`, and otherwise 1 / (1 − share).
    """
    draws = like.new_empty((len(generators), *like.shape), dtype=torch.float32)
    for draw, generator in zip(draws, generators, strict=True):
        draw.uniform_(generator=generator)
    return draws.ge_(share).to(like.dtype).div_(1 - share)


class _Mask(torch.autograd.Function):
    """Draws a dropout mask, as an operation that has its own rule under `vmap`."""

    @staticmethod
    def forward(like: Tensor, share: float, generators: Sequence[torch.Generator]) -> Tensor:
        return _draw_masks(like, share, generators)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> tuple[Tensor, int]:
        """Return the masks of all the stacked networks, and the axis along which they lie."""
        stacked, share, generators = args
        return _draw_masks(stacked.select(in_dims[0], 0), share, generators), 0
