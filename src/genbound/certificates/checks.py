"""Refuse networks for which a certificate would be false, with every reason at once."""

import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from genbound.certificates.ledger import Vector
from genbound.certificates.network import BATCH, Evaluator, NetworkBuilder, Noise
from genbound.data.wording import listing
from genbound.errors import GenboundError
from genbound.learners.inspection import STATEMENT, fitted_parts, reachable
from genbound.learners.seeding import seeded
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import copy_of, fixed_state, is_array, own_fields
from genbound.learners.torch.model import outputs_of

_OUTSIDE = (
    "Training changes {names}, which is learned state outside the Gaussians. Make it an "
    "nn.Parameter, or remove it. In place of batch norm, use GroupNorm or LayerNorm."
)
UNREACHED = (
    "The noise does not reach every weight that the network uses: with one draw of the weights, it "
    "gives other outputs than a new network that has those weights. Its forward pass reads weights "
    "from a list, a closure or a copy. Have it read them from its layers, as self.layer.weight."
)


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


def check_network(builder: NetworkBuilder, batch: Tensor, *, stated: bool) -> bool:
    """Return whether the network has pretrained parts, which the user has then vouched for."""
    setup, network, other = builder.setup, builder.build(0), builder.build(1)
    try:
        with torch.no_grad():
            outputs = outputs_of(builder.build(0).eval()(batch))
    except GenboundError:
        raise
    except Exception as error:
        raise GenboundError(
            f"The network raised {type(error).__name__}: {str(error).rstrip('.')}. It is "
            f"given rows of shape {tuple(batch.shape[1:])}; nn.LazyLinear fits any width."
        ) from error
    setup.require_outputs(outputs, len(batch))
    held = [] if setup.built_in else fitted_parts(setup.build)
    reasons = []
    if not any(weight.requires_grad for weight in network.parameters()):
        reasons.append("The network has no parameter to train. Unfreeze at least one layer.")
    given = [*held, *_same_for_any_seed(network, other), *_arrays_in_reach(network)]
    if given and not stated:
        reasons.append(
            f"The network starts with values that its seed does not set ({listing(given)}). If "
            "they were fitted on these rows, the posterior has seen held-out rows. Build a new "
            "network, without seeding or loading inside the function, or state that they never "
            f"saw these rows with {STATEMENT}."
        )
    with torch.no_grad(), seeded(0):
        before, weights = fixed_state(other), [w.clone() for w in other.parameters()]
        start_training(other)
        other(batch)
        if not all(map(torch.equal, weights, other.parameters())):
            reasons.append(
                "The forward pass overwrites parameters, so the network that predicts would not "
                "be the one that was drawn. Remove the data-dependent initialization or max_norm."
            )
        if changed := _changed(other, before):
            reasons.append(_OUTSIDE.format(names=listing(changed)))
        for weight in network.parameters():
            if weight.requires_grad:  # a layer that starts at 0 would hide what comes before it
                weight.add_(torch.randn_like(weight), alpha=0.05)
    reasons += prediction_faults(network, batch)
    if reasons:
        raise GenboundError("This network cannot be certified.\n- " + "\n- ".join(reasons))
    return bool(given)


def _varies(values: Any) -> bool:
    flat = torch.as_tensor(values).detach().flatten()
    return bool((flat != flat[:1]).any())


def _same_for_any_seed(network: nn.Module, other: nn.Module) -> list[str]:
    """What was loaded or computed, rather than drawn or set to a plain constant."""
    ours: dict[str, Tensor] = {
        name: w for name, w in network.named_parameters() if w.requires_grad and _varies(w)
    }
    for name, values in fixed_state(network).items():
        if _varies(values) or ((values != 0) & (values != 1)).any():
            ours[name] = values
    theirs = dict(other.named_parameters()) | fixed_state(other)
    return [name for name, v in ours.items() if name in theirs and torch.equal(v, theirs[name])]


def _arrays_in_reach(network: nn.Module) -> list[str]:
    """Arrays that a layer keeps in a container, or that its forward pass reads from outside."""
    found = []
    for name, module in network.named_modules():
        kept = {key: value for key, value in own_fields(module).items() if not is_array(value)}
        for path, part in reachable({"forward": type(module).forward} | kept):
            if is_array(part) and not isinstance(part, nn.Parameter) and _varies(part):
                found.append(f"{name}.{path}".lstrip("."))
    return found


def _differ(found: Tensor, true: Tensor, share: float, slack: Tensor | float = 0) -> bool:
    """Beyond rounding. Each output has its own tolerance, so that a huge one hides no other."""
    size = true.abs().clamp_min(true.abs().median(dim=0).values)
    tolerance = max(share, 100 * torch.finfo(true.dtype).eps) * size + slack
    other_class = int((found.argmax(dim=1) != true.argmax(dim=1)).sum())
    return bool(((found - true).abs() > tolerance).any()) or other_class > max(1, len(true) // 200)


def prediction_faults(network: nn.Module, batch: Tensor) -> list[str]:
    """Given its weights, a new network must predict each row on its own, always the same way."""

    def outputs(rows: Tensor, seed: int = 0, of: nn.Module = network) -> Tensor:
        with torch.no_grad(), seeded(seed), repeatable(batch.device):
            return outputs_of(of.eval()(rows)).reshape(len(rows), -1)

    unused, usual = copy_of(network), outputs(batch)
    if not usual.isfinite().all():
        return []  # reported where the losses are taken
    if _differ(outputs(batch, seed=1), usual, 1e-4):
        return [
            "The network is random in eval mode, so its losses would be neither exact nor "
            "independent. Leave the noise to genbound, and use dropout only while training."
        ]
    among_others = usual.clone()
    for start in (0, 1):
        changed = batch[:1].expand_as(batch).clone()
        changed[start::2] = batch[start::2]
        among_others[start::2] = outputs(changed)[start::2]
    alone = usual
    with suppress(Exception):  # one that cannot take a lone row gives it no other answer
        alone = torch.cat([outputs(row[None], of=unused) for row in batch])
    if _differ(among_others, usual, 1e-4) or _differ(alone, usual, 1e-3):
        return [
            "In eval mode, a row's output changes with the other rows in its batch, or in an "
            "earlier one. The bound needs each row to be predicted on its own: remove what mixes "
            "rows."
        ]
    return []


def noise_reaches_weights(on: Evaluator, mean: Vector, sigma: float) -> bool:
    """Whether a draw gives the outputs of a new network that has the drawn weights.

    Later draws find out a network that kept something of the first. They also take each size of
    batch that measures a loss.
    """
    if on.builder.setup.built_in:
        return True
    chunks = {on.sampling(most_passes=1)[1], on.sampling()[1]} - {BATCH}
    trials = [(BATCH, None), (BATCH, None), *((each, 50 * each) for each in sorted(chunks))]
    with torch.no_grad(), seeded(0):
        centre = on.outputs()
        for chunk, count in trials:
            noise: Noise = {w: torch.randn_like(w) for w in on.noisy.weights.values()}
            some, new = replace(on, rows=on.rows[:count]), replace(on.builder, dense=()).start(mean)
            for weight, each in zip(new.weights.values(), noise.values(), strict=True):
                weight.add_(each, alpha=sigma)
            true = replace(some, noisy=new).outputs(0, chunk)
            effect = (true - centre[:count]).abs()
            slack = effect.clamp_min(effect.median(dim=0).values) / 1000
            if _differ(some.outputs(sigma, chunk, noise), true, 0, slack):
                return False
    return on.noisy.exact


def dense_layers(network: nn.Module, batch: Tensor) -> tuple[str, ...]:
    """The layers that provably see one vector for each row, once. `batch` has three rows."""
    probe = copy_of(network).eval()
    if type(probe) is nn.Linear:
        called, read = Counter([""]), set[str]()
    else:
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = fx.Tracer().trace(probe).nodes
        except Exception:  # what it runs depends on the rows, so no trace can show it
            return ()
        called = Counter(str(node.target) for node in nodes if node.op == "call_module")
        read = {str(node.target) for node in nodes if node.op == "get_attr"}
    named = {name for name, _ in (*network.named_parameters(), *network.named_buffers())}
    if read - named or any(m._forward_hooks or m._forward_pre_hooks for m in probe.modules()):
        return ()  # a weight may be used where the trace does not say
    uses = Counter(id(weight) for _, weight in probe.named_parameters(remove_duplicate=False))
    shapes: dict[str, list[tuple[int, ...]]] = {}
    for name, times in called.items():
        layer = probe.get_submodule(name)
        if (
            times == 1
            and type(layer) is nn.Linear
            and all(w.requires_grad and uses[id(w)] == 1 for w in layer.parameters())
            and not any(target.startswith(f"{name}.") for target in read)
        ):
            seen = shapes[name] = []
            layer.register_forward_pre_hook(
                lambda _, given, seen=seen: seen.append(tuple(given[0].shape[:-1]) if given else ())
            )
    with torch.no_grad():
        probe(batch[:2])
        probe(batch[:3])
    return tuple(name for name, seen in shapes.items() if seen == [(2,), (3,)])
