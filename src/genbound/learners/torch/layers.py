"""Look into a network, copy it, and call it with other weights."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

OwnDropout = nn.Dropout  # Models that earlier versions saved need this name, to be unpickled.
_PYTORCHS_FIELDS = frozenset(vars(nn.Module()))


def copy_of(network: nn.Module) -> nn.Module:
    """Return a deep copy of the network.

    `deepcopy` alone refuses a computed tensor, such as weight normalization leaves on a layer.
    """
    computed = {
        id(value): value.detach().clone()
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, computed)


def copy_on_cpu(network: nn.Module) -> nn.Module:
    """Return a copy that holds nothing on a GPU, so that any machine can unpickle the copy."""
    copied = copy_of(network).cpu()
    for module in copied.modules():
        for name, value in own_fields(module).items():
            if isinstance(value, Tensor):  # neither a parameter nor a buffer, so `cpu` missed it
                setattr(module, name, value.cpu())
    return copied


def weighted_layers(network: nn.Module) -> list[nn.Module]:
    """Return the modules that hold parameters themselves, in the order of their definition."""
    return [module for module in network.modules() if list(module.parameters(recurse=False))]


def starts_with_embedding(network: nn.Module) -> bool:
    """Return whether the first layer that has weights is an embedding, and so takes integers."""
    layers = weighted_layers(network)
    return bool(layers) and isinstance(layers[0], nn.Embedding | nn.EmbeddingBag)


def dtype_of(network: nn.Module) -> torch.dtype:
    """Return the type of the network's first floating-point weight, or float32 if it has none."""
    dtypes = (weight.dtype for weight in network.parameters() if weight.is_floating_point())
    return next(dtypes, torch.float32)


def storages(network: nn.Module) -> list[int]:
    """Return a number for each parameter and buffer. Tensors that share memory get the same."""
    return [
        id(tensor)  # such a tensor has no memory of its own to point to
        if nn.parameter.is_lazy(tensor) or tensor.is_sparse or tensor.is_meta or not tensor.numel()
        else tensor.untyped_storage().data_ptr()
        for tensor in (*network.parameters(), *network.buffers())
    ]


def has_shared_memory(network: nn.Module) -> bool:
    """Return whether two of the network's tensors share memory, as a weight and a view of it do."""
    addresses = storages(network)
    return len(set(addresses)) < len(addresses)


def own_fields(module: nn.Module) -> dict[str, Any]:
    """Return the module's plain attributes, without its parameters, buffers, layers and hooks."""
    return {name: value for name, value in vars(module).items() if name not in _PYTORCHS_FIELDS}


def is_array(value: object) -> bool:
    """Return whether the value is a tensor, or a NumPy array of numbers."""
    return torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def fixed_state(network: nn.Module) -> dict[str, Tensor]:
    """Return a copy of every array that the network holds beside the weights that it trains.

    Those are its buffers, its frozen parameters, and arrays that are plain attributes, by name.
    """
    state: dict[str, Any] = dict(network.named_buffers())
    state |= {name: w for name, w in network.named_parameters() if not w.requires_grad}
    for prefix, module in network.named_modules():
        for name, value in vars(module).items():
            if is_array(value):
                state[f"{prefix}.{name}".lstrip(".")] = value
    return {name: torch.as_tensor(value).detach().cpu().clone() for name, value in state.items()}


def call_with(network: nn.Module, weights: dict[str, Tensor], batch: Tensor) -> Any:
    """Return the network's result on a batch, with `weights` in place of the parameters so named.

    A parameter that several layers share is replaced in each of those layers. PyTorch's own
    `tie_weights` would do that too, but corrupts a layer that has two names.
    """
    names = {id(weight): name for name, weight in network.named_parameters() if name in weights}
    replacements = {
        place: weights[names[id(weight)]]
        for prefix, module in network.named_modules()
        for place, weight in module.named_parameters(prefix, recurse=False, remove_duplicate=False)
        if id(weight) in names
    }
    return torch.func.functional_call(network, replacements, (batch,), tie_weights=False)
