"""Two ways through an epoch: one network alone, or a stack of them under vmap."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.func import functional_call, vmap

from genbound.learners.torch.dropout import draw_masks_from
from genbound.learners.torch.model import outputs_of
from genbound.learners.torch.optimizers import Blueprint, fuse, is_elementwise, make_optimizer
from genbound.learners.torch.sgld import SGLD
from genbound.learners.torch.trainee import Trainee, take

_BOOKKEEPING = {*vars(nn.Module()), "generators"}


class UnstackableError(Exception):
    """A stack of these networks would not take the steps that each takes alone."""


class Stepper:
    def __init__(self, trainees: Sequence[Trainee], optimizer: optim.Optimizer) -> None:
        self.trainees = trainees
        self._first = trainees[0]
        self._problem = self._first.problem
        self._optimizer = optimizer
        self._rates = [group.get("lr") for group in optimizer.param_groups]
        self._steps = 0
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        fuse(optimizer, self._first.network)
        generators = [trainee.noise for trainee in trainees]
        draw_masks_from(self._first.network, generators)
        if isinstance(optimizer, SGLD):
            optimizer._generators = list(generators)

    def epoch(self, epoch: int) -> list[bool]:
        """Take one epoch's steps. For each network, whether its loss stayed finite."""
        self._first.network.train()
        order = torch.stack([each.shuffled() for each in self.trainees]).to(self._first.feed.device)
        losses = []
        for batch in self._problem.recipe.batches(order.shape[1]):
            if schedule := self._problem.recipe.schedule:
                factor = float(schedule(self._steps, epoch))
                for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                    group["lr"] = factor * rate  # type: ignore[operator]
            losses.append(self._step(*self._batch(order[:, batch])))
            self._steps += 1
        # Read once an epoch, since reading makes the CPU wait for a GPU.
        return torch.stack(losses).reshape(len(losses), -1).isfinite().all(dim=0).tolist()

    def _step(self, inputs: Tensor, targets: Tensor) -> Tensor:
        def gradients() -> Any:
            for group in self._optimizer.param_groups:
                for weight in group["params"]:
                    weight.grad = None
            losses = self._losses(inputs, targets)
            torch.autograd.backward(losses, torch.ones_like(losses))
            return losses.detach()

        if self._needs_closure:
            return torch.as_tensor(self._optimizer.step(gradients))
        losses: Tensor = gradients()
        self._optimizer.step()
        return losses

    def _batch(self, which: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _losses(self, inputs: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError


class Alone(Stepper):
    def __init__(self, trainee: Trainee) -> None:
        optimizer = make_optimizer(trainee.problem.recipe.optimizer, trainee.network)
        super().__init__([trainee], optimizer)

    def _batch(self, which: Tensor) -> tuple[Tensor, Tensor]:
        trainee, augment = self._first, self._problem.recipe.augment
        inputs = trainee.feed.batch(take(trainee.rows, which[0], trainee.feed))
        return augment(inputs) if augment else inputs, trainee.targets[which[0]]

    def _losses(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return self._problem.loss(self._first.network(inputs), targets)


class Stack(Stepper):
    """Each network's tensors become views of the stack's, so each can be evaluated alone."""

    def __init__(self, trainees: Sequence[Trainee]) -> None:
        first, recipe = trainees[0], trainees[0].problem.recipe
        optimizer = make_optimizer(recipe.optimizer, first.network)
        self._settings = _settings(first.network)
        if (
            recipe.augment
            or not is_elementwise(optimizer)
            or any(_settings(each.network) != self._settings for each in trainees)
        ):
            raise UnstackableError
        blueprint = Blueprint.of(optimizer, first.network)
        self._tensors = _stack([each.network for each in trainees])
        self._tied = len(self._tensors) != len(_named(first.network, remove_duplicate=False))
        self._rows = torch.cat([each.rows for each in trainees])
        self._targets = torch.cat([each.targets for each in trainees])
        for each, rows in zip(trainees, self._rows.chunk(len(trainees)), strict=True):
            each.rows = rows
        starts = torch.arange(len(trainees), device=first.feed.device) * len(first.rows)
        self._starts = starts[:, None]
        super().__init__(trainees, blueprint.on(self._tensors))

    def epoch(self, epoch: int) -> list[bool]:
        finite = super().epoch(epoch)
        if _settings(self._first.network) != self._settings:
            raise UnstackableError  # it keeps state in Python, which all would share
        return finite

    def _batch(self, which: Tensor) -> tuple[Tensor, Tensor]:
        places = (which + self._starts).flatten()
        inputs = self._first.feed.batch(self._rows.index_select(0, places))
        return inputs.view(*which.shape, *inputs.shape[1:]), self._targets[places].view(which.shape)

    def _losses(self, inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = vmap(self._forward, randomness="error")(self._tensors, inputs)
        if self._problem.recipe.loss is None and self._problem.classes is not None:
            # With the rows last, the softmax is vectorized along them: classes are few.
            logits = outputs.transpose(1, 2)
            return nn.functional.cross_entropy(logits, targets, reduction="none").mean(dim=1)
        losses: Tensor = vmap(self._problem.loss, randomness="error")(outputs, targets)
        return losses

    def _forward(self, tensors: dict[str, Tensor], inputs: Tensor) -> Tensor:
        used = dict(tensors)
        result = functional_call(self._first.network, used, (inputs,), tie_weights=self._tied)
        if any(used[name] is not tensor for name, tensor in tensors.items()):
            raise UnstackableError  # it assigns to a buffer, and the new value would be lost
        return outputs_of(result)


def _named(network: nn.Module, *, remove_duplicate: bool = True) -> dict[str, Tensor]:
    return {
        **dict(network.named_parameters(remove_duplicate=remove_duplicate)),
        **dict(network.named_buffers(remove_duplicate=remove_duplicate)),
    }


def _stack(networks: list[nn.Module]) -> dict[str, Tensor]:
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
        for name, value in [("", len(module._forward_hooks)), *vars(module).items()]
        if name not in _BOOKKEEPING
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, int | float | str) or inspect.isroutine(value):
        return value
    raise UnstackableError  # such as a tensor that is no buffer
