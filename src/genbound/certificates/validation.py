"""Refuse networks for which a certificate would be false, with every reason at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbound.data.wording import listing
from genbound.errors import GenboundError
from genbound.learners.pretrained import STATEMENT
from genbound.learners.seeding import seeded
from genbound.learners.torch.model import outputs_of

_OUTSIDE = (
    "Training changes {names}, which is learned state outside the Gaussians. Make it an "
    "nn.Parameter, or remove it. In place of batch norm, use GroupNorm or LayerNorm."
)


def fixed_state(network: nn.Module) -> dict[str, Tensor]:
    """A copy of every array that the network holds outside the Gaussians."""
    state: dict[str, Any] = dict(network.named_buffers())
    state |= {name: w for name, w in network.named_parameters() if not w.requires_grad}
    for prefix, module in network.named_modules():
        for name, value in vars(module).items():
            if torch.is_tensor(value) or (
                isinstance(value, np.ndarray) and value.dtype.kind in "iuf"
            ):
                state[f"{prefix}.{name}".lstrip(".")] = value
    return {name: torch.as_tensor(value).detach().cpu().clone() for name, value in state.items()}


def start_training(network: nn.Module) -> None:
    """Training mode, except that pretrained statistics stay as they are."""
    network.train()
    for module in network.modules():
        mean = getattr(module, "running_mean", None)
        if mean is not None and mean.any():
            module.eval()


def require_unchanged(network: nn.Module, before: dict[str, Tensor]) -> None:
    if changed := _changed(network, before):
        raise GenboundError(_OUTSIDE.format(names=listing(changed)))


def _changed(network: nn.Module, before: dict[str, Tensor]) -> list[str]:
    after = fixed_state(network)
    return [k for k in after if k not in before or not torch.equal(before[k], after[k])]


def check_network(
    build: Callable[[int], nn.Module], batch: Tensor, *, held: list[str], stated: bool
) -> bool:
    """Return whether the network has pretrained parts, which the user has then vouched for.

    `build` takes a seed. `held` names the fitted objects that it was found to refer to.
    """
    network, other = build(0), build(1)
    reasons = []
    if not any(weight.requires_grad for weight in network.parameters()):
        reasons.append("The network has no parameter to train. Unfreeze at least one layer.")
    given = [*held, *_same_for_any_seed(network, other)]
    if given and not stated:
        reasons.append(
            f"The network starts with values that its seed does not set ({listing(given)}). If "
            "they were fitted on these rows, the posterior has seen held-out rows. Build a new "
            "network, without seeding or loading inside the function, or state that they never "
            f"saw these rows with {STATEMENT}."
        )
    with torch.no_grad(), seeded(0):
        if not _predicts_rowwise(network.eval(), batch):
            reasons.append(
                "In eval mode, a row's output changes with the other rows in its batch. The bound "
                "needs each row to be predicted on its own: remove what mixes rows."
            )
        before = fixed_state(other)
        start_training(other)
        other(batch)
    if changed := _changed(other, before):
        reasons.append(_OUTSIDE.format(names=listing(changed)))
    if reasons:
        raise GenboundError("This network cannot be certified.\n- " + "\n- ".join(reasons))
    return bool(given)


def _same_for_any_seed(network: nn.Module, other: nn.Module) -> list[str]:
    """What was loaded or computed, rather than drawn or set to a plain constant."""
    learned = {name: w.detach() for name, w in network.named_parameters() if w.requires_grad}
    ours = {name: w for name, w in learned.items() if w.numel() and w.min() != w.max()}
    ours |= {name: v for name, v in fixed_state(network).items() if ((v != 0) & (v != 1)).any()}
    theirs = dict(other.named_parameters()) | fixed_state(other)
    return [name for name, v in ours.items() if name in theirs and torch.equal(v, theirs[name])]


def _predicts_rowwise(network: nn.Module, batch: Tensor) -> bool:
    def outputs(rows: Tensor) -> Tensor:
        with seeded(0):
            return outputs_of(network(rows))

    usual = outputs(batch)
    tolerance = 1e-4 * float(usual.abs().max())
    for start in (0, 1):
        changed = batch[:1].expand_as(batch).clone()
        changed[start::2] = batch[start::2]
        if not torch.allclose(usual[start::2], outputs(changed)[start::2], rtol=0, atol=tolerance):
            return False
    return True
