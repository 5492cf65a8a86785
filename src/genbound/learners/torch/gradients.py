"""Measure what SGLD's steps give away about which row of each pair was trained on.

Rows come in pairs, and a coin decides which row of a pair is trained on and which is held out. Let
ζ be the difference between the gradients on a pair's two rows, b the size of the batch, η the
learning rate, and β SGLD's inverse temperature. The information about the pair's coin is at most
the sum of ηβ‖ζ‖²/(16b²) over the steps whose batch has the pair. docs/theory/proofs.md derives
this, and the sum gives the gradient bound.

Most of this module checks the proof's assumptions. Held-out rows never reach the network that
trains. They reach only its twin: a second network, which is given the same weights at each step.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim
from torch.func import grad, vmap

from genbound.data.wording import listing
from genbound.learners.fingerprint import describe
from genbound.learners.inspection import is_user_code
from genbound.learners.loading import copier
from genbound.learners.protocol import HeldoutSample
from genbound.learners.seeding import seeded
from genbound.learners.torch.convolutions import lay_out
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import call_with, fixed_state, own_fields
from genbound.learners.torch.model import InputFormat, evaluate
from genbound.learners.torch.optimizers import Blueprint, is_elementwise, make_optimizer
from genbound.learners.torch.recipe import Examples, Setup
from genbound.learners.torch.sgld import SGLD

_VALUES_AT_ONCE = 2**22  # how many numbers of the pairs' gradients are held at a time
_TOLERANCE = 0.01  # by which a batch's gradient may differ from the mean of its rows' own
# The check for mixed rows must fail three times: at the present weights, and twice with the weights
# changed at random by 0.1%. Rounding near a ReLU's kink can fail it once, but hardly three times.
_JITTERS = (0, 1e-3, 1e-3)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_ALPHA_DROPOUTS = (nn.AlphaDropout, nn.FeatureAlphaDropout)
_MIXED = (
    "A batch's gradient is not the mean of its rows' own. Class weights in a mean, a summed loss, "
    "a layer that mixes rows, and random draws outside nn.Dropout (as in attention) all do that."
)
Weights = dict[str, Tensor]
Batch = tuple[Tensor, Tensor]  # rows as the network takes them, and their targets


class RowGradients:
    """Computes ζ/b for pairs of rows, at a network's present weights.

    That is how much a batch's gradient changes if one row of the pair takes the other's place.
    Each method takes two batches, whose rows at the same position make a pair.
    """

    def __init__(self, setup: Setup, network: nn.Module, batch_size: int) -> None:
        self._setup = setup
        self._network = network
        self._batch_size = batch_size
        self._parameters = {name: w for name, w in network.named_parameters() if w.requires_grad}
        self._weights = {name: weight.detach() for name, weight in self._parameters.items()}

    def squares(self, first: Batch, second: Batch) -> Weights:
        """Return each parameter's part of ‖ζ/b‖², by name, with a value for each pair."""

        def of_pair(rows: Tensor, targets: Tensor) -> Weights:
            zeta = grad(self._loss_difference)(self._weights, rows, targets)
            return {name: part.square().sum() for name, part in zeta.items()}

        at_once = max(1, _VALUES_AT_ONCE // sum(map(torch.numel, self._weights.values())))
        of_pairs = vmap(of_pair, randomness="different", chunk_size=at_once)
        return dict(of_pairs(*_as_pairs(first, second)))

    def summed(self, first: Batch, second: Batch) -> Tensor:
        """Return the sum of ζ/b over the pairs, as one vector, with each pair computed alone."""
        of_pairs = vmap(self._loss_difference, in_dims=(None, 0, 0), randomness="different")
        total = grad(lambda weights: of_pairs(weights, *_as_pairs(first, second)).sum())
        return torch.cat([part.flatten() for part in total(self._weights).values()])

    def of_batches(self, first: Batch, second: Batch) -> Tensor:
        """Return the difference of the two batches' gradients, as one vector.

        This equals `summed` if, and only if, a batch's gradient is the mean of its rows' own.
        """
        first_loss, second_loss = (
            self._setup.loss(self._setup.step_outputs(self._network, rows), targets)
            for rows, targets in (first, second)
        )
        parameters = list(self._parameters.values())
        parts = torch.autograd.grad(first_loss - second_loss, parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def _loss_difference(self, weights: Weights, rows: Tensor, targets: Tensor) -> Tensor:
        """Return the difference of the losses on one pair's rows, over b. Its gradient is ζ/b."""
        outputs = self._setup.step_outputs(partial(call_with, self._network, weights), rows)
        first, second = map(self._setup.loss, outputs.chunk(2), targets.chunk(2))
        return (first - second) / self._batch_size


def _as_pairs(first: Batch, second: Batch) -> list[Tensor]:
    """Return the rows and the targets of two batches, each with the shape (pairs, 2, ...)."""
    return [torch.stack(both, dim=1) for both in zip(first, second, strict=True)]


class _NotApplicableError(Exception):
    """The gradient bound does not apply. The message names the assumption that fails."""


@dataclass
class GradientWatcher:
    """Sums ηβ‖ζ‖²/(16b²) over one training's steps, for each pair whose held-out row is given.

    The training loop calls the watcher before each step of SGLD. Once an assumption of the bound
    fails, the watcher only remembers the reason, and the training goes on.

    Attributes:
        setup: what builds the network, and how the network is trained.
        network: the network that trains, which the watcher only reads.
        inputs: how rows reach the network.
        examples: the training rows.
        heldout: the held-out rows of the first pairs, which are the only pairs measured.
        as_examples: turns those rows and their labels into tensors.
        seed: the seed from which the network was built.
    """

    setup: Setup
    network: nn.Module
    inputs: InputFormat
    examples: Examples
    heldout: HeldoutSample
    as_examples: Callable[[Any, Any], Examples]
    seed: int
    _steps: int = 0
    _rows_seen: int = 0
    # The largest gradient so far sets the scale below which a difference counts as rounding.
    _largest_gradient: float = 0.0
    _obstacle: str = ""  # why there is no bound

    def __call__(self, optimizer: SGLD, positions: Tensor) -> None:
        """Add the coming step, which trains on the rows at these positions, to the sums."""
        if not self._obstacle:
            with self._noting_obstacles(), seeded(self.seed ^ self._steps):
                if not self._steps:
                    self._begin(optimizer, positions)
                self._observe(optimizer, positions)
            self._steps += 1

    def outputs(self) -> dict[str, NDArray[Any]]:
        """Return {"gradients": the sums so far}, or {"no_gradients": why there is no bound}.

        The result is empty if the optimizer is not SGLD.
        """
        if self._steps and not self._obstacle:
            with self._noting_obstacles():
                self._require_unchanged(self.network, self.setup)
                if self._sums.isfinite().all():
                    return {"gradients": self._sums.cpu().numpy().copy()}
                self._obstacle = "Infinite: a step has no noise, or a gradient is not finite."
        return {"no_gradients": np.array(self._obstacle)} if self._obstacle else {}

    @contextmanager
    def _noting_obstacles(self) -> Iterator[None]:
        """Turn a failure inside the block into the reason why there is no bound."""
        try:
            # What vmap warns of is no fault of the learner's.
            with repeatable(self.inputs.device), warnings.catch_warnings(action="ignore"):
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

    def _begin(self, optimizer: SGLD, positions: Tensor) -> None:
        """Build the twin, check what can be checked before a step, and load the held-out rows."""
        # An obstacle is a reason why the bound cannot apply, to the network or to the whole run.
        obstacle = _obstacle(self.setup, self.network, self.inputs, optimizer)
        if self.heldout.obstacle or obstacle:
            raise _NotApplicableError(self.heldout.obstacle or obstacle)
        copy_setup = copier(self.setup)
        if copy_setup is None:
            raise _NotApplicableError("The network's function or its recipe cannot be copied.")

        # The twin has seen no real row, so its weights and its state depend on no coin.
        self._twin_setup = copy_setup()
        blank = torch.zeros_like(self.examples.rows[:2])
        self._twin = self._twin_setup.network(tuple(blank.shape[1:])).to(self.inputs.device)
        evaluate(self._twin, self.inputs, blank)
        lay_out(self._twin, channels_last=False)
        if not all(map(torch.equal, self._twin.parameters(), self.network.parameters())):
            raise _NotApplicableError("The initial weights do not follow from the seed alone.")
        self._initial_state = _state(self._twin, self._twin_setup)

        # State that is kept in a class is shared by the twin and the network. So look for such
        # state now, by a trial on training rows, before a held-out row could leak through it.
        rows, targets = self._batch(self.examples, positions)
        self._twin_setup.loss(self._twin_setup.step_outputs(self._twin.train(), rows), targets)
        self._require_unchanged(self._twin, self._twin_setup)

        # The groups name the parameters that share a learning rate and a temperature.
        twin_optimizer = make_optimizer(self._twin_setup.recipe.optimizer, self._twin)
        self._groups = Blueprint.of(twin_optimizer, self._twin).groups
        # A training row's partner is the held-out row of its pair. Each such pair gets a sum.
        self._partners = self.as_examples(*self.heldout.load())
        self._sums = torch.zeros_like(self._partners.targets, dtype=torch.float64)
        labels = self.examples.targets.cpu().double()
        self._one_row_of_each_label = torch.tensor(np.unique(labels, return_index=True)[1])

    def _require_unchanged(self, network: nn.Module, setup: Setup) -> None:
        """Rule out the bound if anything but the trained weights has changed since the start."""
        state = _state(network, setup)
        changed = [name for name in state if state[name] != self._initial_state.get(name)]
        if changed:
            raise _NotApplicableError(
                f"Training changes {listing(changed)}, which SGLD's noise does not hide."
            )

    def _observe(self, optimizer: SGLD, positions: Tensor) -> None:
        """Add one step to the sums.

        On an epoch's first and last batch, also check that no row affects another row's gradient.
        """
        starts_epoch = self._rows_seen % len(self.examples.rows) == 0
        self._rows_seen += len(positions)
        if starts_epoch or self._rows_seen % len(self.examples.rows) == 0:
            # The second batch draws every class equally often, so that the check also notices a
            # loss that weights a rare class.
            choices = torch.randint(len(self._one_row_of_each_label), positions.shape)
            others = self._one_row_of_each_label[choices].to(positions)
            if all(self._mixes_rows(positions, others, jitter) for jitter in _JITTERS):
                raise _NotApplicableError(_MIXED)
        # Only the first pairs, whose held-out rows were given, are measured.
        pairs = positions[positions < len(self._sums)]
        if not len(pairs):
            return
        sides = self._batch(self.examples, pairs), self._batch(self._partners, pairs)
        squares = self._update_twin(len(positions)).squares(*sides)
        # `squares` holds each parameter's part of ‖ζ/b‖², and `sharpness` is a group's ηβ.
        for sharpness, group in zip(optimizer.sharpness(), self._groups, strict=True):
            total = sum(squares[name].double() for name in group["params"] if name in squares)
            self._sums[pairs] += sharpness * total / 16

    def _update_twin(self, batch_size: int, jitter: float = 0) -> RowGradients:
        """Copy the network's weights to the twin, and return what computes the twin's gradients.

        Each weight is changed at random by about the share `jitter` of its size.
        """
        for own, weight in zip(self._twin.parameters(), self.network.parameters(), strict=True):
            own.requires_grad_(weight.requires_grad).detach().copy_(weight.detach())
            if jitter:
                own.detach().mul_(1 + jitter * torch.randn_like(own))
        return RowGradients(self._twin_setup, self._twin.train(), batch_size)

    def _mixes_rows(self, positions: Tensor, others: Tensor, jitter: float) -> bool:
        """Return whether a batch's gradient differs from the mean of its rows' own gradients.

        `positions` and `others` are two batches of training rows. Held-out rows are not used, since
        the user's code here also runs outside `vmap`, where it could keep the rows that it sees.
        """
        gradients = self._update_twin(len(positions), jitter)
        # Dropout would draw other masks for the two ways of computing, so it is switched off.
        for module in self._twin.modules():
            if isinstance(module, _DROPOUTS + _ALPHA_DROPOUTS):
                module.eval()
        batches = self._batch(self.examples, positions), self._batch(self.examples, others)
        # Take the difference of the batches' gradients once from whole batches, and once row by row
        # (`summed`). The two must agree, apart from rounding.
        whole = gradients.of_batches(*batches)
        size = float(whole.norm())
        self._largest_gradient = max(self._largest_gradient, size)
        allowed = _TOLERANCE * size + 1e-4 * self._largest_gradient + 1e-7
        return float(torch.dist(gradients.summed(*batches), whole)) > allowed

    def _batch(self, side: Examples, positions: Tensor) -> Batch:
        """Return the rows at these positions as the network takes them, and their targets."""
        return self.inputs.batch(side.rows[positions]), side.targets[positions]


def _state(network: nn.Module, setup: Setup) -> dict[str, Any]:
    """Return a description of all that decides a step or a prediction, but the trained weights."""
    state: dict[str, Any] = {f"{name}=": value for name, value in vars(setup.recipe).items()}
    for prefix, module in network.named_modules():
        for name, value in own_fields(module).items():
            state[f"{prefix}.{name}".lstrip(".")] = value
        if is_user_code(type(module)):
            state[type(module).__name__] = type(module)
    return {name: describe(value) for name, value in (state | fixed_state(network)).items()}


def _obstacle(
    setup: Setup, network: nn.Module, inputs: InputFormat, optimizer: optim.Optimizer
) -> str | None:
    """Return why the bound cannot apply to this network and recipe, or None if it may apply."""
    if any(isinstance(module, _BATCH_NORMS) for module in network.modules()):
        return "Batch norm lets the rows of a batch change each other's gradients."
    if inputs.featurizer or (setup.built_in and setup.classes is None):
        return "This preset fits its preprocessing on the training rows, which no noise hides."
    if setup.recipe.patience or setup.recipe.target_loss is not None:
        return "The recipe stops early, at a time that depends on the coins."
    if setup.recipe.augment:
        return "augment= gets whole batches, and so may mix their rows."
    if setup.precision != "float32":
        return f"In {setup.precision}, the rounding of a step depends on all of its rows."
    if any(weight.is_complex() for weight in network.parameters()):
        return "SGLD's noise is for real weights, and some are complex."
    if not is_elementwise(optimizer, network):
        return "A hook or a subclass may change SGLD's step."
    return None
