"""What SGLD's steps give away of a pair's coin, from the gradients on the pair's two rows.

docs/theory/proofs.md derives it. Held-out rows only ever reach a twin of the network.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim
from torch.func import functional_call, grad, vmap

from genbound.data.wording import listing
from genbound.learners.loading import copier
from genbound.learners.seeding import seeded
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import changed_state, fixed_state, lay_out, own_fields
from genbound.learners.torch.loop import Examples
from genbound.learners.torch.model import InputFormat, evaluate
from genbound.learners.torch.optimizers import Blueprint, is_elementwise, make_optimizer
from genbound.learners.torch.recipe import PRECISIONS, Setup
from genbound.learners.torch.sgld import rate_times_beta

_VALUES_AT_ONCE = 2**22  # of the pairs' gradients
_TOLERANCE = 0.01
_JITTERS = (0, 1e-3, 1e-3)  # rounding can cross a ReLU's kink, but hardly at three places in a row
_MIXED = (
    "A batch's gradient is not the mean of its rows' own. Class weights in a mean, a summed loss, "
    "a layer that mixes rows, and random draws outside nn.Dropout all have that effect."
)
Weights = dict[str, Tensor]
Batch = tuple[Tensor, Tensor]  # rows as the network gets them, and their targets


class RowGradients:
    """ζ, the difference of the gradients on a pair's two rows, at a network's present weights."""

    def __init__(self, setup: Setup, network: nn.Module) -> None:
        self._setup, self._network = setup, network
        self._own = {name: w for name, w in network.named_parameters() if w.requires_grad}
        self._weights = {name: weight.detach() for name, weight in self._own.items()}

    def squares(self, first: Batch, second: Batch) -> Weights:
        """For each tensor of weights, its part of each pair's ‖ζ‖²."""

        def of_pair(rows: Tensor, targets: Tensor) -> Weights:
            zeta = grad(self._difference)(self._weights, rows, targets)
            return {name: part.square().sum() for name, part in zeta.items()}

        at_once = max(1, _VALUES_AT_ONCE // sum(map(torch.numel, self._weights.values())))
        each = vmap(of_pair, randomness="different", chunk_size=at_once)
        found: Weights = each(*_paired(first, second))
        return found

    def mean_and_whole(self, first: Batch, second: Batch) -> tuple[Tensor, Tensor]:
        """The mean of the pairs' ζ; and the difference of the two batches' gradients."""
        a, b = (self._setup.loss(self._network(rows), y) for rows, y in (first, second))
        whole = torch.autograd.grad(a - b, [*self._own.values()], materialize_grads=True)
        each = vmap(self._difference, in_dims=(None, 0, 0), randomness="different")
        mean = grad(lambda at: each(at, *_paired(first, second)).mean())(self._weights)
        return _flat(mean.values()), _flat(whole)

    def _difference(self, weights: Weights, rows: Tensor, targets: Tensor) -> Tensor:
        outputs = self._setup.step_outputs(partial(functional_call, self._network, weights), rows)
        first, second = map(self._setup.loss, outputs.chunk(2), targets.chunk(2))
        return first - second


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
        partners: Callable[[], Examples],
        seed: int,
    ) -> None:
        self._setup, self._network, self._inputs, self._seed = setup, network, inputs, seed
        self._examples, self._get_partners = examples, partners
        self._steps = self._rows_seen = 0
        self._largest = 0.0  # gradient so far, since a vanishing one is all rounding
        self._obstacle: str | None = None

    def __call__(self, optimizer: optim.Optimizer, which: Tensor) -> None:
        """Before the step on the rows `which`."""
        if self._obstacle:
            return
        try:
            with seeded(self._seed ^ self._steps):
                if not self._steps:
                    self._begin(optimizer)
                self._observe(optimizer, which)
        except _NotApplicableError as error:
            self._obstacle = str(error)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._obstacle = (
                "Needs each row's own gradient from torch.func, on which the network or its loss "
                f"raised {type(error).__name__}."
            )
        self._steps += 1
        self._rows_seen += len(which)

    def information(self) -> NDArray[np.float64] | str | None:
        """So far; or why it is no bound; or None if no step was SGLD's."""
        if self._obstacle or not self._steps:
            return self._obstacle
        fields = _fields(self._network)
        changed = [name for name, value in fields.items() if self._fields.get(name) != value]
        if changed := changed or changed_state(self._network, self._state):
            return f"Training changes {listing(changed)}, which SGLD's noise does not hide."
        if not self._sums.isfinite().all():
            return "Infinite: a step has no noise, or a gradient is not finite."
        return self._sums.cpu().numpy().copy()

    def _begin(self, optimizer: optim.Optimizer) -> None:
        network, inputs, copy = self._network, self._inputs, copier(self._setup)
        if reason := _obstacle(self._setup, network, inputs, optimizer):
            raise _NotApplicableError(reason)
        if copy is None:
            raise _NotApplicableError("The network's function or its recipe cannot be copied.")
        self._setup, blank = copy(), torch.zeros_like(self._examples.rows[:2])
        self._twin = twin = self._setup.network(tuple(blank.shape[1:])).to(inputs.device)
        evaluate(twin, inputs, blank)
        lay_out(twin, torch.contiguous_format)
        self._state, self._fields = fixed_state(twin), _fields(network)
        if not all(map(torch.equal, twin.parameters(), network.parameters())):
            raise _NotApplicableError("The initial weights do not follow from the seed alone.")
        groups = Blueprint.of(make_optimizer(self._setup.recipe.optimizer, twin), twin).groups
        self._groups = [group["params"] for group in groups]
        self._partners = self._get_partners()
        self._sums = torch.zeros(
            len(self._partners.rows), dtype=torch.float64, device=inputs.device
        )

    def _observe(self, optimizer: optim.Optimizer, which: Tensor) -> None:
        pairs = which[which < len(self._sums)]
        epoch_begins = self._rows_seen % len(self._examples.rows) == 0
        with repeatable(self._inputs.device):
            if epoch_begins and all(self._mixes_rows(which, jitter) for jitter in _JITTERS):
                raise _NotApplicableError(_MIXED)
            if not len(pairs):
                return
            sides = (self._batch(side, pairs) for side in (self._examples, self._partners))
            squares = self._follow().squares(*sides)
        for group, names in zip(optimizer.param_groups, self._groups, strict=True):
            total = sum(squares[name].double() for name in names if name in squares)
            self._sums[pairs] += rate_times_beta(group) * total / (16 * len(which) ** 2)

    def _follow(self, jitter: float = 0) -> RowGradients:
        """Bring the twin to the network's weights."""
        for own, weight in zip(self._twin.parameters(), self._network.parameters(), strict=True):
            own.requires_grad_(weight.requires_grad).detach().copy_(weight.detach())
            if jitter:
                own.detach().mul_(1 + jitter * torch.randn_like(own))
        return RowGradients(self._setup, self._twin.train())

    def _mixes_rows(self, which: Tensor, jitter: float) -> bool:
        """On training rows alone, since the user's code here runs outside vmap."""
        gradients = self._follow(jitter)
        for module in self._twin.modules():
            if isinstance(module, nn.modules.dropout._DropoutNd):
                module.eval()
        others = (which + 1) % len(self._examples.rows)
        others[::2] = which[0]  # so that it differs from `which` even if that has every row
        mean, whole = gradients.mean_and_whole(
            self._batch(self._examples, which), self._batch(self._examples, others)
        )
        self._largest = max(self._largest, size := float(whole.norm()))
        return float(torch.dist(mean, whole)) > _TOLERANCE * size + 1e-4 * self._largest + 1e-7

    def _batch(self, side: Examples, which: Tensor) -> Batch:
        return self._inputs.batch(side.rows[which]).contiguous(), side.targets[which]


def _fields(network: nn.Module) -> dict[str, str]:
    return {
        f"{prefix}.{name}".lstrip("."): repr(value)
        for prefix, module in network.named_modules()
        for name, value in own_fields(module).items()
    }


def _obstacle(
    setup: Setup, network: nn.Module, inputs: InputFormat, optimizer: optim.Optimizer
) -> str | None:
    recipe, weights = setup.recipe, network.parameters()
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
    if not is_elementwise(optimizer) or any(
        weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights
    ):
        return "A hook or a subclass may change SGLD's step."
    return None
