"""The trainings behind a certificate. Each sees only the rows that it is handed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genbound.certificates.gaussians import Vector
from genbound.certificates.noisy import NoisyNetwork
from genbound.certificates.recipes import DownToZero, softened_cross_entropy
from genbound.certificates.subject import Subject
from genbound.certificates.validation import fixed_state, require_unchanged, start_training
from genbound.learners.seeding import seeded
from genbound.learners.torch.model import DivergedError, Feed
from genbound.learners.torch.optimizers import fuse, make_optimizer

_BOUND_STEPS = 500
_BOUND_LEARNING_RATE = 0.02


@dataclass(frozen=True)
class Side:
    """One row of each pair, with its target."""

    rows: Tensor
    targets: Tensor


def train(
    subject: Subject,
    noisy: NoisyNetwork,
    feed: Feed,
    sides: list[Side],
    *,
    sigma: float,
    seed: int,
    training_loss: Callable[[], float],
) -> Vector:
    """The weights at each checkpoint, (checkpoints, parameters).

    With two sides, each step follows their mean. They get the same noise, masks and order of
    pairs as one side would with this seed, which is what keeps the paired prior near the posterior.
    """
    recipe, network = subject.problem.recipe, noisy.network
    optimizer = make_optimizer(recipe.optimizer, network)
    fuse(optimizer, network)
    rates = [group["lr"] for group in optimizer.param_groups]
    before, kept, step = fixed_state(network), [], 0
    shuffler = torch.Generator().manual_seed(seed)
    gpus = [feed.device] if feed.device.type == "cuda" else []
    with seeded(seed ^ 1), torch.enable_grad():
        for epoch in range(1, recipe.epochs + 1):
            start_training(network)
            order = torch.randperm(len(sides[0].rows), generator=shuffler).to(feed.device)
            total = torch.zeros((), device=feed.device)
            for part in recipe.batches(len(order)):
                factor = recipe.schedule(step, epoch - 1) if recipe.schedule else 1
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * factor
                optimizer.zero_grad()
                for side in sides:
                    with torch.random.fork_rng(gpus, enabled=side is not sides[-1]):
                        batch = feed.batch(side.rows[order[part]])
                        batch = recipe.augment(batch) if recipe.augment else batch
                        loss = subject.problem.loss(noisy(batch, sigma), side.targets[order[part]])
                        torch.autograd.backward(loss / len(sides))
                    total += loss.detach()
                optimizer.step()
                step += 1
            if not total.isfinite():
                raise DivergedError(f"its loss is not finite in epoch {epoch}")
            if recipe.target_loss is not None and training_loss() <= recipe.target_loss:
                break
            if epoch in recipe.stored_epochs:
                kept.append(noisy.vector())
    require_unchanged(network, before)
    return _finite(np.stack(kept + [noisy.vector()] * (len(recipe.stored_epochs) - len(kept))))


def train_on_bound(
    subject: Subject,
    noisy: NoisyNetwork,
    feed: Feed,
    side: Side,
    *,
    sigma: float,
    seed: int,
    n: int,
    confidence_term: float,
    error_scale: float,
) -> Vector:
    """From the prior, which `noisy` holds, descend on (√(p + c) + √c)², c = (K + term) / 2n.

    That is the self-certified bound relaxed, with a smooth loss in [0, 1] for p.
    """
    weights = list(noisy.weights.values())
    prior = [weight.detach().clone() for weight in weights]
    before = fixed_state(noisy.network)
    steps = min(_BOUND_STEPS, 5 * subject.problem.recipe.epochs * -(-len(side.rows) // 256))
    schedule = DownToZero(steps)
    start_training(noisy.network)
    with seeded(seed), torch.enable_grad():
        for step in range(steps):
            chosen = torch.randint(len(side.rows), (256,), device=feed.device)
            outputs, targets = noisy(feed.batch(side.rows[chosen]), sigma), side.targets[chosen]
            if subject.problem.classes is None:
                p = ((outputs.flatten() - targets).abs() / error_scale).clamp_max(1).mean()
            else:
                p = softened_cross_entropy(outputs, targets, power=0.5) * 0.5
            gradients = torch.autograd.grad(p, weights, allow_unused=True, materialize_grads=True)
            with torch.no_grad():
                distance = sum(
                    float(torch.dist(*both)) ** 2 for both in zip(weights, prior, strict=True)
                )
                c = (distance / (2 * sigma**2) + confidence_term) / (2 * n)
                root, rate = math.sqrt(float(p) + c), _BOUND_LEARNING_RATE * schedule(step, 0)
                by_p = 1 + math.sqrt(c) / root
                by_c = by_p * (1 + root / math.sqrt(c))
                # K's step is implicit, since a small σ would make an explicit one overshoot.
                pull = 1 - 1 / (1 + rate * by_c / (2 * n * sigma**2))
                for weight, gradient, anchor in zip(weights, gradients, prior, strict=True):
                    weight.add_(gradient, alpha=-rate * by_p).lerp_(anchor, pull)
    require_unchanged(noisy.network, before)
    return _finite(noisy.vector())


def _finite(weights: Vector) -> Vector:
    if not np.isfinite(weights).all():
        raise DivergedError("its weights are not finite")
    return weights
