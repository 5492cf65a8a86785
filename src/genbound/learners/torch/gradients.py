"""What SGLD's steps give away of a pair's coin, from the gradients on the pair's two rows.

docs/theory/proofs.md derives it. Held-out rows only ever reach a twin of the network.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim
from torch.func import grad, vmap

from genbound.data.wording import listing
from genbound.learners.fingerprint import describe
from genbound.learners.inspection import is_users
from genbound.learners.loading import copier
from genbound.learners.seeding import seeded
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import call_with, fixed_state, lay_out, own_fields
from genbound.learners.torch.loop import Examples
from genbound.learners.torch.model import InputFormat, evaluate
from genbound.learners.torch.optimizers import Blueprint, is_elementwise, make_optimizer
from genbound.learners.torch.recipe import PRECISIONS, Setup
from genbound.learners.torch.sgld import SGLD

_VALUES_AT_ONCE = 2**22  # of the pairs' gradients
_TOLERANCE = 0.01
_JITTERS = (0, 1e-3, 1e-3)  # rounding can cross a ReLU's kink, but hardly at three places in a row
_MIXED = (
    "A batch's gradient is not the mean of its rows' own. Class weights in a mean, a summed loss, "
    "a layer that mixes rows, and random draws outside nn.Dropout (as in attention) all do that."
)
Weights = dict[str, Tensor]
Batch = tuple[Tensor, Tensor]  # rows as the network gets them, and their targets


class RowGradients:
    """ζ/b: how a batch's gradient changes with a pair's row, at a network's present weights."""

    def __init__(self, setup: Setup, network: nn.Module, batch_size: int) -> None:
        self._setup, self._network, self._batch_size = setup, network, batch_size
        self._own = {name: w for name, w in network.named_parameters() if w.requires_grad}
        self._weights = {name: weight.detach() for name, weight in self._own.items()}

    def squares(self, first: Batch, second: Batch) -> Weights:
        """For each tensor of weights, its part of each pair's ‖ζ/b‖²."""

        def of_pair(rows: Tensor, targets: Tensor) -> Weights:
            zeta = grad(self._difference)(self._weights, rows, targets)
            return {name: part.square().sum() for name, part in zeta.items()}

        at_once = max(1, _VALUES_AT_ONCE // sum(map(torch.numel, self._weights.values())))
        each = vmap(of_pair, randomness="different", chunk_size=at_once)
        found: Weights = each(*_paired(first, second))
        return found

    def sum_and_whole(self, first: Batch, second: Batch) -> tuple[Tensor, Tensor]:
        """The sum of the pairs' ζ/b; and the difference of the two batches' gradients."""
        a, b = (self._setup.loss(self._network(rows), y) for rows, y in (first, second))
        whole = torch.autograd.grad(a - b, [*self._own.values()], materialize_grads=True)
        each = vmap(self._difference, in_dims=(None, 0, 0), randomness="different")
        summed = grad(lambda at: each(at, *_paired(first, second)).sum())(self._weights)
        return _flat(summed.values()), _flat(whole)

    def _difference(self, weights: Weights, rows: Tensor, targets: Tensor) -> Tensor:
        outputs = self._setup.step_outputs(partial(call_with, self._network, weights), rows)
        first, second = map(self._setup.loss, outputs.chunk(2), targets.chunk(2))
        return (first - second) / self._batch_size


def _paired(first: Batch, second: Batch) -> list[Tensor]:
    return [torch.stack(both, dim=1) for both in zip(first, second, strict=True)]


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


class _NotApplicableError(Exception):
    """Its message names the assumption that fails."""


class Watcher:
    """Sums ηβ‖ζ‖²/(16b²) over one training's steps, for each pair whose other row it is given."""

    def __init__(
        self,
        setup: Setup,
        network: nn.Module,
        inputs: InputFormat,
        examples: Examples,
        partners: Callable[[], Examples] | str,
        seed: int,
    ) -> None:
        self._setup, self._network, self._inputs, self._seed = setup, network, inputs, seed
        self._examples, self._get_partners = examples, partners
        self._steps = self._rows_seen = 0
        self._largest = 0.0  # gradient so far, since a vanishing one is all rounding
        self._obstacle: str | None = None

    def __call__(self, optimizer: SGLD, which: Tensor) -> None:
        """Before the step on the rows `which`."""
        if not self._obstacle:
            with self._noting_obstacles(), seeded(self._seed ^ self._steps):
                if not self._steps:
                    self._begin(optimizer, which)
                self._observe(optimizer, which)
            self._steps += 1

    def information(self) -> NDArray[np.float64] | str | None:
        """So far; or why it is no bound; or None if no step was SGLD's."""
        if self._steps and not self._obstacle:
            with self._noting_obstacles():
                self._require_unchanged(self._network, self._setup)
                if self._sums.isfinite().all():
                    return self._sums.cpu().numpy().copy()
                self._obstacle = "Infinite: a step has no noise, or a gradient is not finite."
        return self._obstacle

    @contextmanager
    def _noting_obstacles(self) -> Iterator[None]:
        try:
            # What vmap warns of is no fault of the learner's.
            with repeatable(self._inputs.device), warnings.catch_warnings(action="ignore"):
                yield
        except _NotApplicableError as error:
            self._obstacle = str(error)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._obstacle = (
                f"Taking each row's own gradient raised {type(error).__name__}. torch.func refuses "
                "recurrent layers, sparse gradients, and code that branches on a tensor's values."
            )

    def _begin(self, optimizer: SGLD, which: Tensor) -> None:
        network, inputs = self._network, self._inputs
        if isinstance(self._get_partners, str):
            raise _NotApplicableError(self._get_partners)
        if reason := _obstacle(self._setup, network, inputs, optimizer):
            raise _NotApplicableError(reason)
        if (copy := copier(self._setup)) is None:
            raise _NotApplicableError("The network's function or its recipe cannot be copied.")
        self._copy, blank = copy(), torch.zeros_like(self._examples.rows[:2])
        self._twin = twin = self._copy.network(tuple(blank.shape[1:])).to(inputs.device)
        evaluate(twin, inputs, blank)
        lay_out(twin, torch.contiguous_format)
        if not all(map(torch.equal, twin.parameters(), network.parameters())):
            raise _NotApplicableError("The initial weights do not follow from the seed alone.")
        # State in a class is the network's too, so it must show before a held-out row gets there.
        self._blind_state, (rows, targets) = _state(twin, self._copy), self._batch(which)
        self._copy.loss(twin.train()(rows), targets)
        self._require_unchanged(twin, self._copy)
        groups = Blueprint.of(make_optimizer(self._copy.recipe.optimizer, twin), twin).groups
        self._groups = [group["params"] for group in groups]
        self._partners = self._get_partners()
        self._sums = torch.zeros_like(self._partners.targets, dtype=torch.float64)
        targets = self._examples.targets.cpu()
        self._distinct = torch.tensor(np.unique(targets.double(), return_index=True)[1])

    def _require_unchanged(self, network: nn.Module, setup: Setup) -> None:
        now = _state(network, setup)
        if changed := [name for name in now if now[name] != self._blind_state.get(name)]:
            raise _NotApplicableError(
                f"Training changes {listing(changed)}, which SGLD's noise does not hide."
            )

    def _observe(self, optimizer: SGLD, which: Tensor) -> None:
        size, before = len(self._examples.rows), self._rows_seen
        self._rows_seen += len(which)
        if before % size == 0 or self._rows_seen % size == 0:  # an epoch's first or last batch
            # Each class is as likely as any other, so that a rare one's weight shows.
            others = self._distinct[torch.randint(len(self._distinct), which.shape)].to(which)
            if all(self._mixes_rows(which, others, jitter) for jitter in _JITTERS):
                raise _NotApplicableError(_MIXED)
        if not len(pairs := which[which < len(self._sums)]):
            return
        sides = self._batch(pairs), self._batch(pairs, self._partners)
        squares = self._follow(len(which)).squares(*sides)
        for sharpness, names in zip(optimizer._sharpness(), self._groups, strict=True):
            total = sum(squares[name].double() for name in names if name in squares)
            self._sums[pairs] += sharpness * total / 16

    def _follow(self, batch_size: int, jitter: float = 0) -> RowGradients:
        """Bring the twin to the network's weights."""
        for own, weight in zip(self._twin.parameters(), self._network.parameters(), strict=True):
            own.requires_grad_(weight.requires_grad).detach().copy_(weight.detach())
            if jitter:
                own.detach().mul_(1 + jitter * torch.randn_like(own))
        return RowGradients(self._copy, self._twin.train(), batch_size)

    def _mixes_rows(self, which: Tensor, others: Tensor, jitter: float) -> bool:
        """On training rows alone, since the user's code here runs outside vmap."""
        gradients = self._follow(len(which), jitter)
        for module in self._twin.modules():
            if isinstance(module, nn.modules.dropout._DropoutNd):
                module.eval()
        summed, whole = gradients.sum_and_whole(self._batch(which), self._batch(others))
        self._largest = max(self._largest, size := float(whole.norm()))
        return float(torch.dist(summed, whole)) > _TOLERANCE * size + 1e-4 * self._largest + 1e-7

    def _batch(self, which: Tensor, side: Examples | None = None) -> Batch:
        side = side or self._examples
        return self._inputs.batch(side.rows[which]).contiguous(), side.targets[which]


def _state(network: nn.Module, setup: Setup) -> dict[str, Any]:
    """All that decides a step or a prediction, but for the weights that SGLD moves."""
    state: dict[str, Any] = {f"{name}=": value for name, value in vars(setup.recipe).items()}
    for prefix, module in network.named_modules():
        state |= {f"{prefix}.{k}".lstrip("."): v for k, v in own_fields(module).items()}
        if is_users(type(module)):
            state[type(module).__name__] = type(module)
    return {name: describe(value) for name, value in (state | fixed_state(network)).items()}


def _obstacle(
    setup: Setup, network: nn.Module, inputs: InputFormat, optimizer: optim.Optimizer
) -> str | None:
    recipe, weights = setup.recipe, list(network.parameters())
    if any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules()):
        return "Batch norm lets the rows of a batch change each other's gradients."
    if inputs.featurizer or (setup.built_in and setup.classes is None):
        return "This preset fits its preprocessing on the training rows, which no noise hides."
    if recipe.patience or recipe.target_loss is not None:
        return "The recipe stops early, at a time that depends on the coins."
    if recipe.augment:
        return "augment= gets whole batches, and so may mix their rows."
    if setup.precision != PRECISIONS[0]:
        return f"In {setup.precision}, the rounding of a step depends on all of its rows."
    if any(weight.is_complex() for weight in weights):
        return "SGLD's noise is for real weights, and some are complex."
    if not is_elementwise(optimizer) or any(
        weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights
    ):
        return "A hook or a subclass may change SGLD's step."
    return None
