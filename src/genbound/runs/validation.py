"""Whether a run folder's files fit together. Anyone can forge a hash, so it proves nothing here.

Each check raises ValueError with what is wrong.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.execution.files import Arrays
from genbound.runs.losses import TASK_OF_LOSS, Loss
from genbound.runs.plan import BLOCK, Plan
from genbound.runs.settings import Settings

_NONE = type(None)
_NUMBER = (int, float, _NONE)
_MOST_WARNINGS = 100
# A dict stands for an object with those keys, a list for a list of such, a tuple for any of these.
_MANIFEST = {
    "identity": {
        "learner": (dict, _NONE),
        "data": {"rows": int, "labels": str, "groups": (str, _NONE)},
        "settings": {"n": int, "seed": int, "coins": str, "fixed_seed": bool, "exact": bool},
        "loss": {"name": str, "own": bool, "scale": _NUMBER, "scale_from_data": bool},
        "loss_function": (dict, _NONE),
        "classes": ([(str, int, float, bool)], _NONE),
        "checkpoints": [(int, _NONE)],
        "draw_labels": bool,
        "keep_scores": bool,
    },
    "learner_name": str,
    "data_name": str,
    "notes": [str],
    "cautions": [{"name": str, "message": str, "doubts_guarantee": bool}],
    "analysis": dict.fromkeys(("delta", "threshold", "vc_dimension", "lipschitz"), _NUMBER),
    "command": (str, _NONE),
    "training_path": ({"at_once": int, "device": str}, _NONE),
    "versions": [dict],
}


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is missing, or cannot be what it is")


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, tuple):
        return any(_fits(value, each) for each in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(each, form[0]) for each in value)
    if isinstance(form, dict):
        return isinstance(value, dict) and all(
            key in value and _fits(value[key], form[key]) for key in form
        )
    return type(value) is form


def check_manifest(manifest: dict[str, Any]) -> None:
    for key, form in _MANIFEST.items():
        _require(key in manifest and _fits(manifest[key], form), key)
    identity, analysis = manifest["identity"], manifest["analysis"]
    settings, loss = Settings(**identity["settings"]), Loss(**identity["loss"])
    _require(settings.n >= 2 and settings.seed >= 0, "n or seed")
    _require(settings.coins in ("balanced", "independent"), "coins")
    classes = identity["classes"]
    _require(classes is None or len(pd.array(classes)) == len(set(classes)) > 0, "classes")
    task = "regression" if classes is None else "classification"
    _require(loss.scale is None or float(loss.scale) > 0, "the loss's scale")
    scaled = (loss.scale is not None) == (task == "regression")
    _require(loss.own or (TASK_OF_LOSS.get(loss.name) == task and scaled), "loss")
    _require(classes or not identity["draw_labels"], "draw_labels")
    epochs = identity["checkpoints"]
    _require(epochs == [None] or (epochs and None not in epochs), "checkpoints")
    _require(len(analysis) == 4 and all(abs(v or 0) < 1e308 for v in analysis.values()), "analysis")
    _require((manifest["training_path"] or {"at_once": 1})["at_once"] >= 1, "training_path")


def _array(arrays: Arrays, name: str, kinds: str, *shape: int | None) -> NDArray[Any]:
    """The array, if its dtype is of one of the kinds and it has the shape. None is any length."""
    _require(name in arrays, name)
    array = arrays[name]
    _require(array.dtype.kind in kinds and array.dtype.isnative and array.itemsize, name)
    _require(array.ndim == len(shape), name)
    _require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), name)
    if array.dtype.kind == "U":
        _require((np.frombuffer(array.tobytes(), np.uint32) <= 0x10FFFF).all(), name)
    return array


def _within(array: NDArray[Any], low: float, high: float) -> bool:
    return bool(array.size and low <= array.min() and array.max() <= high)  # NaN fails


def _numbers_all(codes: NDArray[Any], count: int) -> bool:
    """Whether the codes are 0 to count − 1, each at least once."""
    in_range = codes.dtype == np.int64 and count <= len(codes) and _within(codes, 0, count - 1)
    return in_range and bool(np.bincount(codes, minlength=count).all())


def check_data(data: Arrays, classes: list[Any] | None) -> None:
    targets = _array(data, "targets", "i" if classes else "f", None)
    rows = len(targets)
    if classes:
        _require(_numbers_all(targets, len(classes)), "targets")
    else:
        _require(targets.dtype == np.float64 and rows and np.isfinite(targets).all(), "targets")
    pd.Index(_array(data, "ids", "biufMU", rows))
    _require(_within(_array(data, "baseline_losses", "f", rows), 0, 1), "baseline_losses")
    if "groups" in data:
        groups = _array(data, "groups", "i", rows)
        _require(_numbers_all(groups, int(groups.max()) + 1), "groups")


def checked_plan(arrays: Arrays, settings: Settings, units: int) -> Plan:
    n = settings.n
    pairs = _array(arrays, "pairs", "i", None, n, 2)
    _require(_within(pairs, 0, units - 1), "pairs")
    _require(all(np.diff(np.sort(each, axis=None)).all() for each in pairs), "pairs")
    count = len(_array(arrays, "kind", "U", None))
    blocks = _array(arrays, "blocks", "i", None)
    _require(_within(blocks, 2, count if settings.exact else BLOCK), "blocks")
    for name in ("supersample", "number", "seed", "base", "flipped"):
        _array(arrays, name, "i", count)
    _require(_within(arrays["seed"], 0, 2**31 - 1), "seed")
    _require(_array(arrays, "packed_coins", "u", count, -(-n // 8)).itemsize == 1, "packed_coins")

    plan, splits, each = Plan.from_arrays(arrays), int(blocks.sum()), count // len(pairs)
    _require(each >= splits and (each == splits or not settings.exact), "the number of trainings")
    kind = "exact" if settings.exact else "sampled"
    order = [(kind, j) for j in range(splits)] + [("flip", j) for j in range(each - splits)]
    found = [(t.supersample, t.kind, t.number) for t in plan.trainings]
    _require(found == [(k, *at) for k in range(len(pairs)) for at in order], "a training")
    for number in range(len(pairs)):
        _check_coins(plan, settings, number)
    return plan


def _check_coins(plan: Plan, settings: Settings, supersample: int) -> None:
    splits = plan.splits(supersample)
    coins = np.stack([plan.coins(split) for split in splits])
    if settings.exact:
        _require(len(plan.blocks) == 1 and len(coins) == 2**plan.n, "blocks")
        _require((coins @ 2 ** np.arange(plan.n) == np.arange(len(coins))).all(), "a coin")
    elif settings.coins == "balanced":
        for block in np.split(coins, np.cumsum(plan.blocks)[:-1]):
            _require((2 * block.sum(axis=0, dtype=np.uint8) == len(block)).all(), "a coin")
    for flip in plan.flips(supersample):
        _require(0 <= flip.base < len(splits), "a flip")
        changed = np.flatnonzero(plan.coins(flip) != coins[flip.base])
        _require(changed.tolist() == [flip.flipped], "a flip")


def check_result(
    result: Arrays, shape: tuple[int, int], loss: Loss, classes: int, *, draw_labels: bool
) -> None:
    """`shape` is the number of checkpoints, and of rows in the training's supersample."""
    said = _array(result, "predictions", "u" if classes else "f", *shape)
    if classes:
        compact = said.dtype == np.min_scalar_type(classes - 1)
        _require(compact and _within(said, 0, classes - 1), "predictions")
    else:
        _require(said.dtype == np.float64 and np.isfinite(said).all(), "predictions")
    _require(("losses" in result) == loss.own, "losses")
    if loss.own:
        losses, most = _array(result, "losses", "f", *shape), np.inf if loss.scale else 1
        _require(losses.dtype == np.float64 and _within(losses, 0, most), "losses")
    if draw_labels:
        scores = _array(result, "scores", "f", *shape, classes)
        _require(_within(scores, 0, 2) and _within(scores.sum(axis=2), 0.99, 1.01), "scores")
    if "hypothesis" in result:
        _require(_array(result, "hypothesis", "u", shape[0], 32).itemsize == 1, "hypothesis")
    for name in result.keys() & {"rowwise", "isolated", "repeatable"}:
        _array(result, name, "b")
    if "seconds" in result:
        _require(_within(_array(result, "seconds", "f"), 0, 1e12), "seconds")
    if "warnings" in result:
        _require(len(_array(result, "warnings", "U", None)) <= _MOST_WARNINGS, "warnings")
