"""Refuse a network for which a PAC-Bayes certificate would be false.

The certificate is for the network with Gaussian noise on its learned weights. So the weights must
be all that the network learns, and the noise must reach every weight. Once the weights are drawn, a
row's output must depend on that row alone. These checks test a user's code for each condition.
"""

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
from genbound.learners.inspection import PRETRAINED_OPTION, fitted_parts, reachable
from genbound.learners.seeding import seeded
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import copy_of, fixed_state, is_array, own_fields
from genbound.learners.torch.model import outputs_of
from genbound.runs.trainings import blamed_on_learner

UNREACHED = (
    "The noise does not reach every weight that the network uses: with one draw of the weights, it "
    "gives other outputs than a new network that has those weights. Its forward pass reads weights "
    "from a list, a closure or a copy. Have it read them from its layers, as self.layer.weight."
)


def start_training(network: nn.Module) -> None:
    """Put the network in training mode, but leave any pretrained batch norm in eval mode.

    A batch norm counts as pretrained if its running mean is no longer 0.
    """
    network.train()
    for module in network.modules():
        mean = getattr(module, "running_mean", None)
        if mean is not None and mean.any():
            module.eval()


def require_unchanged(network: nn.Module, before: dict[str, Tensor]) -> None:
    """Raise an error if anything but the learned weights has changed, such as a buffer.

    `before` is what `fixed_state` returned for the network before it trained.
    """
    after = fixed_state(network)
    changed = [k for k in after if k not in before or not torch.equal(before[k], after[k])]
    if changed:
        raise GenboundError(
            f"Training changes {listing(changed)}, but the bound covers only learned parameters. "
            "Use an nn.Parameter instead. In place of batch norm, use GroupNorm or LayerNorm."
        )


def check_network(builder: NetworkBuilder, batch: Tensor, *, stated: bool) -> bool:
    """Check a network before any training, and raise an error if it cannot be certified.

    A part counts as pretrained if it may hold values that the seed did not draw: a fitted model
    that the user's function holds, an array that is the same for two seeds, or an array kept
    outside the parameters and buffers. `built_in` marks one of genbound's own networks.

    Args:
        builder: builds the network.
        batch: a few rows, as the network takes them.
        stated: whether the user states that any pretrained parts never saw these rows.

    Returns:
        Whether the network has pretrained parts.
    """
    with blamed_on_learner(f"a trial on rows of shape {tuple(batch.shape[1:])}"), torch.no_grad():
        outputs = outputs_of(builder.build(seed=0).eval()(batch))
    builder.setup.require_outputs(outputs, len(batch))

    network, other = builder.build(seed=0), builder.build(seed=1)
    pretrained = [] if builder.setup.built_in else fitted_parts(builder.setup.build)
    pretrained += _same_for_any_seed(network, other) + _arrays_in_reach(network)
    if pretrained and not stated:
        raise GenboundError(
            f"The network starts with values that its seed does not set ({listing(pretrained)}). "
            "If they were fitted on these rows, the certificate would be false. Build a new "
            "network, without seeding or loading inside the function, or state that they never "
            f"saw these rows with {PRETRAINED_OPTION}."
        )
    # Last, check that a forward pass learns nothing, and that it predicts each row on its own.
    with torch.no_grad(), seeded(0):
        _require_forward_learns_nothing(other, batch)
        for weight in network.parameters():
            if weight.requires_grad:
                # Add a little noise, since a layer of zeros would hide earlier layers' faults.
                weight.add_(torch.randn_like(weight), alpha=0.05)
    require_rowwise_predictions(network, batch)
    return bool(pretrained)


def _require_forward_learns_nothing(network: nn.Module, batch: Tensor) -> None:
    """Refuse a network whose weights or other state change in a forward pass in training mode."""
    state = fixed_state(network)
    weights = [weight.clone() for weight in network.parameters()]
    start_training(network)
    network(batch)
    if not all(map(torch.equal, weights, network.parameters())):
        raise GenboundError(
            "The forward pass overwrites parameters, so the network that predicts would not "
            "be the one that was drawn. Remove the data-dependent initialization or max_norm."
        )
    require_unchanged(network, state)


def _varies(values: Any) -> bool:
    """Return whether an array holds more than one distinct value."""
    flat = torch.as_tensor(values).detach().flatten()
    return bool((flat != flat[:1]).any())


def _same_for_any_seed(network: nn.Module, other: nn.Module) -> list[str]:
    """Return the names of the arrays that are equal in two networks built from different seeds.

    Such arrays were loaded or computed, and not drawn. Plain constants, such as a bias of zeros,
    are left out.
    """
    suspects: dict[str, Tensor] = {
        name: w for name, w in network.named_parameters() if w.requires_grad and _varies(w)
    }
    for name, values in fixed_state(network).items():
        if _varies(values) or ((values != 0) & (values != 1)).any():
            suspects[name] = values
    others = dict(other.named_parameters()) | fixed_state(other)
    return [key for key in suspects if key in others and torch.equal(suspects[key], others[key])]


def _arrays_in_reach(network: nn.Module) -> list[str]:
    """Return the paths of arrays that a layer keeps in a container, or that `forward` refers to.

    Such arrays are neither parameters nor buffers, and may have been computed from the rows.
    """
    found = []
    for name, module in network.named_modules():
        kept = {key: value for key, value in own_fields(module).items() if not is_array(value)}
        for path, part in reachable({"forward": type(module).forward} | kept):
            if is_array(part) and not isinstance(part, nn.Parameter) and _varies(part):
                found.append(f"{name}.{path}".lstrip("."))
    return found


def _differ(found: Tensor, true: Tensor, *, share: float = 0, slack: Tensor | float = 0) -> bool:
    """Return whether two sets of outputs, each (rows, outputs), differ by more than rounding.

    An output may be off by `share` of its size, plus `slack`. Each output has its own tolerance,
    so that a huge output hides no other. The predicted class may differ in at most one row, or
    in one row of every 200.
    """
    size = true.abs().clamp_min(true.abs().median(dim=0).values)
    tolerance = max(share, 100 * torch.finfo(true.dtype).eps) * size + slack
    other_class = int((found.argmax(dim=1) != true.argmax(dim=1)).sum())
    return bool(((found - true).abs() > tolerance).any()) or other_class > max(1, len(true) // 200)


def require_rowwise_predictions(network: nn.Module, batch: Tensor) -> None:
    """Refuse a network that is random in eval mode, or that lets rows affect each other."""

    def outputs(rows: Tensor, seed: int = 0, of: nn.Module = network) -> Tensor:
        with torch.no_grad(), seeded(seed), repeatable(batch.device):
            return outputs_of(of.eval()(rows)).reshape(len(rows), -1)

    unused = copy_of(network)  # If the network remembers its batches, this copy has seen none.
    usual = outputs(batch)
    if not usual.isfinite().all():
        return  # `Evaluator.predictions` reports outputs that are not finite.
    if _differ(outputs(batch, seed=1), usual, share=1e-4):
        raise GenboundError(
            "The network is random in eval mode, so its losses would be neither exact nor "
            "independent. Leave the noise to genbound, and use dropout only while training."
        )
    # Every second row keeps its place in the batch, while its neighbours are replaced.
    among_others = usual.clone()
    for start in (0, 1):
        changed = batch[:1].expand_as(batch).clone()
        changed[start::2] = batch[start::2]
        among_others[start::2] = outputs(changed)[start::2]
    alone = usual
    with suppress(Exception):  # A network that fails on a batch of one row skips this comparison.
        alone = torch.cat([outputs(row[None], of=unused) for row in batch])
    if _differ(among_others, usual, share=1e-4) or _differ(alone, usual, share=1e-3):
        raise GenboundError(
            "In eval mode, a row's output changes with the other rows in its batch, or in an "
            "earlier one. The bound needs each row to be predicted on its own: remove what mixes "
            "rows."
        )


def noise_reaches_weights(evaluator: Evaluator, mean: Vector, sigma: float) -> bool:
    """Return whether the noise that genbound adds reaches every weight that the network uses.

    Each trial draws the noise once, and applies it in two ways: as a measurement of the loss does,
    and by adding it to the weights of a new network. The outputs must agree. The first two trials
    use full batches: the second catches a network that cached weights from the first. Further
    trials use each smaller batch size (`chunk`) in which a loss will be measured.

    Args:
        evaluator: the noisy network, with some rows.
        mean: the network's weights, as a vector.
        sigma: the standard deviation of the noise.
    """
    if evaluator.builder.setup.built_in:  # genbound's own networks are known to pass.
        return True
    # The held-out loss is measured in one pass over the rows, and the training loss in several.
    _, heldout_chunk, _ = evaluator.sampling(most_passes=1)
    _, training_chunk, _ = evaluator.sampling()
    chunks = {heldout_chunk, training_chunk} - {BATCH}
    with torch.no_grad(), seeded(0):
        noiseless = evaluator.outputs()
        for chunk in (BATCH, BATCH, *sorted(chunks)):
            count = None if chunk == BATCH else 50 * chunk  # all rows, or 50 small batches
            trial = replace(evaluator, rows=evaluator.rows[:count])
            noise: Noise = {w: torch.randn_like(w) for w in trial.noisy.weights.values()}
            # `dense` names the layers that take a shortcut, and add the noise to their outputs. The
            # new network has none: its weights themselves get the noise.
            drawn = replace(trial.builder, dense=()).start(mean)
            for weight, draw in zip(drawn.weights.values(), noise.values(), strict=True):
                weight.add_(draw, alpha=sigma)
            true = replace(trial, noisy=drawn).outputs(sigma=0, chunk=chunk)
            # The outputs may differ by a thousandth of what the noise does to them.
            effect = (true - noiseless[:count]).abs()
            slack = effect.clamp_min(effect.median(dim=0).values) / 1000
            if _differ(trial.outputs(sigma, chunk, noise), true, slack=slack):
                return False
    # The shortcut is valid only if each such layer ran once per pass, on one vector for each row.
    return evaluator.noisy.shortcut_is_valid


def dense_layers(network: nn.Module, batch: Tensor) -> tuple[str, ...]:
    """Return the names of the nn.Linear layers whose noise can be drawn for each row.

    Such a layer's noise can be added to its outputs, which is much faster than drawing weights.
    The layer must be called once, on one vector for each row, and nothing else may use its weights.
    A trace of the forward pass must show this. `batch` has at least three rows.
    """
    probe = copy_of(network).eval()
    # `calls` counts each layer's calls, and `read` names the tensors that the forward pass reads
    # directly. A network that is a single layer has the name "".
    if type(probe) is nn.Linear:
        calls, read = Counter([""]), set[str]()
    else:
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = fx.Tracer().trace(probe).nodes
        except Exception:  # The forward pass branches on its input, so it cannot be traced.
            return ()
        calls = Counter(str(node.target) for node in nodes if node.op == "call_module")
        read = {str(node.target) for node in nodes if node.op == "get_attr"}
    named = {name for name, _ in (*network.named_parameters(), *network.named_buffers())}
    # PyTorch has no public way to ask whether hooks are registered.
    if read - named or any(m._forward_hooks or m._forward_pre_hooks for m in probe.modules()):
        return ()  # a weight may be used where the trace does not show it
    uses = Counter(id(weight) for _, weight in probe.named_parameters(remove_duplicate=False))
    shapes: dict[str, list[tuple[int, ...]]] = {}  # each layer's input shapes, less the last axis
    for name, times in calls.items():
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
    # A layer sees one vector for each row if it gets 2 vectors for 2 rows, and 3 for 3.
    with torch.no_grad():
        probe(batch[:2])
        probe(batch[:3])
    return tuple(name for name, seen in shapes.items() if seen == [(2,), (3,)])
