"""The experiments of Hellström and Durisi (2021), section 3 and appendix B.

Its bounds grow with K/n, and are vacuous on a few hundred rows. So quick runs keep thousands, and
save on epochs and on the network instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

from genbound.bounds import pac_bayes_psi_bound
from genbound.learners import TorchLearner
from genbound.papers.lab import Certified, Checkpoint, Data, Lab
from genbound.papers.outcome import Point, Value, Values

_CELLS = {
    f"{network}-{data}": (network, data)
    for network in ("fcnn", "lenet")
    for data in ("mnist", "fashion-mnist")
}
_THRESHOLD = {"mnist": 0.05, "fashion-mnist": 0.10}
_RATE = {"mnist": 0.001, "fashion-mnist": 0.003}
_TARGET = {"mnist": 0.05, "fashion-mnist": 0.15}
_SIZES = (5000, 10000, 20000, 30000)
_FULL = (30000,)
_PLAIN = {"paired": "held-out guarantee", "self": "its prior's held-out guarantee"}


def _cell(*intervals: tuple[float, float]) -> Values:
    """Table 1 gives the mean and two standard deviations."""
    named = zip(_COLUMNS[1:], intervals, strict=True)
    return {name: Value(mean, width / 2) for name, (mean, width) in named}


def _line(*means: float) -> Values:
    return dict(zip(_COLUMNS, map(Value, means), strict=True))


# The paper's figures are shown beside ours, and enter no computation.
_COLUMNS = ("training loss", "held-out loss", "slow bound", "fast bound")
_TABLE_1 = {
    "fcnn-mnist": _cell((0.098, 0.006), (0.213, 0.010), (0.198, 0.012)),
    "fcnn-fashion-mnist": _cell((0.265, 0.057), (0.356, 0.041), (0.471, 0.098)),
    "lenet-mnist": _cell((0.045, 0.006), (0.291, 0.018), (0.171, 0.016)),
    "lenet-fashion-mnist": _cell((0.301, 0.051), (0.437, 0.030), (0.557, 0.076)),
}
_TABLE_3 = {
    "25": _line(0.106, 0.216, 5.561, 44.52),
    "50": _line(0.088, 0.364, 9.811, 141.0),
    "75": _line(0.090, 0.461, 10.45, 160.1),
    "100": _line(0.081, 0.494, 11.67, 200.4),
}


def table_1(lab: Lab) -> Iterator[Point]:
    lab.assume("`paired` and `self` train by genbound's recipe, on one split")
    for cell in lab.cells(_CELLS):
        network, name = _CELLS[cell]
        data, epochs = lab.data(name), lab.pick("epochs", 100, 2)
        optimizer = partial(torch.optim.SGD, lr=lab.pick("learning rate", 0.01, 0.1))
        batch = lab.pick("batch size", 512, 50)
        model = TorchLearner.preset(network, epochs=epochs, batch_size=batch, optimizer=optimizer)
        for n in lab.sizes(_FULL, (6000,)):
            results = _published(lab, f"{cell}-n{n}", model, data, n, _THRESHOLD[name])
            ours = _values(results)
            for method in _PLAIN:
                short: dict[str, Any] = {"epochs": epochs} if epochs < 100 else {}
                label = f"{cell}-n{n}-{method}"
                (made,) = lab.certify(label, network, data, 1, method=method, n=n, **short)
                plain = made.heldout_guarantee
                ours |= lab.guarantee(f"{method}: risk", made.risk_bound, made.delta, data=name)
                ours |= lab.guarantee(
                    f"{method}: {_PLAIN[method]}", plain.risk, plain.delta, data=name
                )
            yield Point(f"n = {n}", cell, ours, len(results), _TABLE_1[cell])


def by_n(lab: Lab) -> Iterator[Point]:
    lab.assume("the grid of n")
    for cell in lab.cells(_CELLS, ("fcnn-mnist", "fcnn-fashion-mnist")):
        network, name = _CELLS[cell]
        data, model = lab.data(name), _momentum(lab, network, _RATE[name], _TARGET[name])
        for n in lab.sizes(_SIZES, (2500, 5000, 10000)):
            results = _published(lab, f"{cell}-n{n}", model, data, n, _THRESHOLD[name])
            yield Point(cell, n, _values(results), len(results))


def kl_by_n(lab: Lab) -> Iterator[Point]:
    lab.assume("the grid of n")
    for target in lab.cells(("0.05", "0.015", "0.001")):
        data, model = lab.data("mnist"), _momentum(lab, _lenet(lab), 0.001, float(target))
        for n in lab.sizes(_SIZES, (1500, 6000)):
            results = _published(lab, f"target{target}-n{n}", model, data, n, sigma=0.01)
            yield Point(f"target {target}", n, {"K": _values(results)["K"]}, len(results))


def by_target(lab: Lab) -> Iterator[Point]:
    lab.assume("the grid of targets")
    targets = ("0.1", "0.05", "0.03", "0.02", "0.015", "0.01", "0.005")
    for target in lab.cells(targets, ("0.1", "0.05", "0.015")):
        data, model = lab.data("mnist"), _momentum(lab, _lenet(lab), 3e-4, float(target))
        for n in lab.sizes(_FULL, (8000,)):
            results = _published(lab, f"target{target}-n{n}", model, data, n)
            yield Point(f"n = {n}", float(target), _values(results), len(results))


def by_epoch(lab: Lab) -> Iterator[Point]:
    lab.assume("the grid of epochs")
    thresholds = lab.cells(("0.05", "0.15"))
    for threshold in thresholds:
        data, epochs = lab.data("mnist"), lab.pick("epochs", 100, 8)
        step = max(1, epochs // lab.pick("checkpoints", 10, 4))
        model = _momentum(
            lab, _lenet(lab), 0.001, None, epochs, checkpoints=range(step, epochs, step)
        )
        for n in lab.sizes(_FULL, (8000,)):
            name, first = (f"threshold{each}-n{n}" for each in (threshold, thresholds[0]))
            results = _published(lab, name, model, data, n, float(threshold), prior=first)
            for at in zip(*(result.by_epoch for result in results), strict=True):
                values = _values(results, at)
                yield Point(f"threshold {threshold}, n = {n}", at[0].epoch, values, len(at))


def random_labels(lab: Lab) -> Iterator[Point]:
    lab.assume("SGD with momentum, until a training loss of 0.05")
    for percent in lab.cells(_TABLE_3, ("0", "25", "100")):  # 0 is the control
        X, digits = lab.data("mnist")
        generator = np.random.default_rng(0)
        replaced = generator.random(len(X)) < int(percent) / 100
        y = np.where(replaced, generator.integers(2, size=len(X)), digits >= 5)
        model = _momentum(lab, _lenet(lab), 0.001, 0.05)
        for n in lab.sizes(_FULL, (5000,)):
            results = _published(lab, f"random{percent}-n{n}", model, (X, y), n)
            theirs = _TABLE_3.get(percent, {})
            yield Point(f"n = {n}", int(percent), _values(results), len(results), theirs)


def _lenet(lab: Lab) -> str:
    return lab.pick("network", "lenet", "fcnn")


def _momentum(
    lab: Lab,
    network: str,
    rate: float,
    target: float | None,
    epochs: int | None = None,
    **more: Any,
) -> TorchLearner:
    rate = lab.pick("learning rate", rate, 0.02)
    return TorchLearner.preset(
        network,
        optimizer=partial(torch.optim.SGD, lr=rate, momentum=0.9),
        schedule=None,
        batch_size=lab.pick("batch size", 512, 200),
        target_loss=target,
        epochs=epochs or lab.pick("most epochs", 2000, 50),
        **more,
    )


def _published(
    lab: Lab, name: str, model: Any, data: Data, n: int, threshold: float = 0.05, **options: Any
) -> list[Certified]:
    lab.assume("standardized pixels", "a held-out loss from many weight draws, not five")
    options |= {"method": "published", "n": n, "sigma_threshold": threshold}
    return lab.certify(name, model, data, lab.pick("splits", 10, 1), **options)


def _values(results: list[Certified], epoch: Sequence[Checkpoint] = ()) -> Values:
    """Return the means over the splits, at their last epoch unless another is given.

    If a split's certificate is withheld there is no bound, as the rest would be a selection.
    """
    n, delta = results[0].n, results[0].ledger[0].each
    splits = epoch or results
    columns: dict[str, list[Any]] = {
        "training loss": [at.train_loss for at in splits],
        "held-out loss": [at.heldout_loss for at in splits],
    }
    if not any(result.withheld for result in results):
        columns["slow bound"] = [at.slow for at in splits]
        columns["fast bound"] = [at.fast for at in splits]
        # The Ψ bound is at the published δ, and an estimate like the other two.
        columns["Ψ bound"] = [
            pac_bayes_psi_bound(at.train_loss, at.kl, n=n, delta=delta) for at in splits
        ]
    columns["K"] = [at.kl for at in splits]
    return {
        name: Value(fmean(values), stdev(values) if len(values) > 1 else None)
        for name, values in columns.items()
    }
