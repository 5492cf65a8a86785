"""Train by stochastic gradient Langevin dynamics.

Stored runs name `SGLD` by this module's path.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from genbound.errors import GenboundError


class SGLD(torch.optim.Optimizer):
    """Optimizes by gradient steps with added noise: w ← w − η∇ + √(2η/β)·ξ.

    Here w is the weights, ∇ is the gradient of the loss, ξ is standard normal noise, and η and β
    are the arguments below. A run that trains with SGLD also reports the gradient bound.

    Args:
        params: the parameters, or groups of them.
        lr: the learning rate η. A TorchLearner's `schedule` scales it at each step.
        inverse_temperature: β, or a function that gives β for a step, counted from 0. A larger β
            means less noise.

    Examples:
        The weights come to follow exp(−β·loss), here a normal distribution of variance 1/4.

        >>> import torch
        >>> weights = torch.zeros(10_000, requires_grad=True)
        >>> optimizer = SGLD([weights], lr=0.02, inverse_temperature=4)
        >>> for _ in range(200):
        ...     optimizer.zero_grad()
        ...     (weights.square().sum() / 2).backward()
        ...     optimizer.step()
        >>> round(weights.std().item(), 1)
        0.5
    """

    def __init__(
        self, params: Iterable[Any], lr: float, inverse_temperature: float | Callable[[int], float]
    ) -> None:
        if not 0 < lr < math.inf:
            raise GenboundError(f"SGLD's lr is {lr!r}. Give a positive number.")
        _beta(inverse_temperature, 0)
        super().__init__(params, {"lr": lr, "inverse_temperature": inverse_temperature})
        # One generator for each network, since the parameters may hold several networks that train
        # together. None means PyTorch's global generator.
        self.generators: Sequence[torch.Generator | None] = [None]
        self._betas: list[float] = []

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the loss that `closure` gives, if there is a closure."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group, beta in zip(self.param_groups, self._coming_betas(), strict=True):
            group["step"] = group.get("step", 0) + 1
            spread = math.sqrt(2 * group["lr"] / beta)
            moving = [weight for weight in group["params"] if weight.grad is not None]
            if moving:
                for weight, noise in zip(moving, self._noise(moving), strict=True):
                    weight.add_(weight.grad, alpha=-group["lr"]).add_(noise, alpha=spread)
        self._betas = []
        return loss

    def sharpness(self) -> list[float]:
        """Return ηβ, the learning rate times the inverse temperature, for the coming step.

        There is one value for each group of parameters.

        The larger this product is, the less the step's noise hides of its gradient.
        """
        groups = zip(self.param_groups, self._coming_betas(), strict=True)
        return [float(group["lr"]) * beta for group, beta in groups]

    def _coming_betas(self) -> list[float]:
        """Return each group's β in the coming step, asking the user's function once a step."""
        self._betas = self._betas or [
            _beta(group["inverse_temperature"], group.get("step", 0)) for group in self.param_groups
        ]
        return self._betas

    def _noise(self, weights: list[Tensor]) -> list[Tensor]:
        """Return standard normal noise for each weight, each network's from its own generator."""
        networks = len(self.generators)
        sizes = [weight.numel() // networks for weight in weights]
        noise = weights[0].new_empty(networks, sum(sizes))
        for row, generator in zip(noise, self.generators, strict=True):
            row.normal_(generator=generator)
        parts = noise.split_with_sizes(sizes, dim=1)
        return [part.reshape(weight.shape) for part, weight in zip(parts, weights, strict=True)]


def _beta(inverse_temperature: float | Callable[[int], float], step: int) -> float:
    """Return the inverse temperature at this step, or raise an error if it is not positive."""
    beta = inverse_temperature(step) if callable(inverse_temperature) else inverse_temperature
    if not (isinstance(beta, Real) and beta > 0):
        raise GenboundError(
            f"SGLD's inverse_temperature is {beta!r} at step {step}. Give a positive number."
        )
    return float(beta)
