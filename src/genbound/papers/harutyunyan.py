"""The experiments of Harutyunyan et al. (2021), appendix B."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from genbound.learners import SGLD, TorchLearner
from genbound.learners.torch.presets import PRESETS, Shape
from genbound.papers import langevin
from genbound.papers.lab import Data, Lab, Measured
from genbound.papers.outcome import Point, Value, Values


def _published(
    sizes: tuple[int, ...], gaps: tuple[float, ...], bounds: tuple[float, ...]
) -> dict[int, Values]:
    lines = zip(sizes, gaps, bounds, strict=True)
    return {n: {"gap": Value(gap), "f-CMI bound": Value(bound)} for n, gap, bound in lines}


# Shown beside ours, and in no computation. The paper only plots them: the values are in
# github.com/hrayrhar/f-CMI.
_SIZES = (75, 250, 1000, 4000)
_MNIST = _published(_SIZES, (0.0835, 0.0345, 0.0141, 0.0081), (0.2226, 0.0950, 0.0408, 0.0265))
_MNIST_WIDE = _published(_SIZES, (0.0925, 0.0374, 0.0134, 0.0079), (0.2399, 0.1102, 0.0395, 0.0254))
_MNIST_SEEDS = _published(
    _SIZES, (0.0892, 0.0363, 0.0155, 0.0081), (0.2427, 0.1073, 0.0467, 0.0257)
)
_CIFAR = _published((1000, 5000, 20000), (0.1325, 0.0954, 0.0499), (0.3469, 0.2807, 0.1591))


def _without_batch_norm(shape: Shape, outputs: int) -> nn.Module:
    layers = PRESETS["cnn"].layers(shape, outputs).children()
    return nn.Sequential(*(layer for layer in layers if not isinstance(layer, nn.BatchNorm2d)))


_PLAIN = replace(PRESETS["cnn"], name="no-batch-norm", layers=_without_batch_norm, batch_norm=False)


def mnist(lab: Lab) -> Iterator[Point]:
    data = _fours_and_nines(lab)
    for n in lab.sizes(_SIZES, (75, 250, 1000)):
        yield _point("cnn", n, _standard_run(lab, data, n), _MNIST)


def mnist_by_epoch(lab: Lab) -> Iterator[Point]:
    data = _fours_and_nines(lab)
    for n in lab.sizes(_SIZES, (75, 250)):
        yield from _curve(f"n = {n}", _standard_run(lab, data, n))


def _standard_run(lab: Lab, data: Data, n: int) -> Measured:
    epochs = lab.pick("epochs", 200, 30)
    options = {"epochs": epochs, "checkpoints": _evenly(epochs, 10), "fixed_seed": True}
    return lab.measure(f"n{n}", "cnn", data, n=n, **options, **_plan(lab, 5, 30))


def mnist_wide(lab: Lab) -> Iterator[Point]:
    data, options = _fours_and_nines(lab), _plan(lab, 5, 30, quick=(3, 10))
    options |= {"epochs": lab.pick("epochs", 200, 20), "fixed_seed": True}
    for n in lab.sizes(_SIZES, (75, 250)):
        wide = lab.measure(f"n{n}", "cnn-wide", data, n=n, **options)
        yield _point("cnn-wide", n, wide, _MNIST_WIDE)
        if lab.quick:  # the published figures are no yardstick for a reduced run
            narrow = lab.measure(f"narrow-n{n}", "cnn", data, n=n, **options)
            yield _point("cnn", n, narrow, _MNIST)


def mnist_seeds(lab: Lab) -> Iterator[Point]:
    data, epochs = _fours_and_nines(lab), lab.pick("epochs", 200, 30)
    for n in lab.sizes(_SIZES, (75, 250)):
        result = lab.measure(f"n{n}", "cnn", data, n=n, epochs=epochs, **_plan(lab, 5, 30))
        yield _point("cnn", n, result, _MNIST_SEEDS)


def mnist_sgld(lab: Lab) -> Iterator[Point]:
    epochs, networks = lab.pick("epochs", 40, 40), {"cnn": PRESETS["cnn"], _PLAIN.name: _PLAIN}
    recipe = _Annealing(100, 4000).recipe(0.004, epochs, 10)
    for cell in lab.cells(networks):
        network: Any = networks[cell]
        data, learner = _fours_and_nines(lab), TorchLearner(network, batch_size=100, **recipe)
        for n in lab.sizes((4000,), (4000,)):  # fewer rows would end before the noise falls
            yield from _langevin(lab, cell, learner, data, n, _plan(lab, 5, 30, quick=(1, 2)))


def cifar(lab: Lab) -> Iterator[Point]:
    data, epochs = lab.data("cifar10"), lab.pick("epochs", 40, 8)
    learner = TorchLearner.preset("resnet50", epochs=epochs, side=_side(lab))
    for n in lab.sizes((1000, 5000, 20000), (64, 256)):
        result = lab.measure(f"n{n}", learner, data, n=n, **_plan(lab, 1, 40, quick=(1, 4)))
        yield _point("resnet50", n, result, _CIFAR)


def cifar_sgld(lab: Lab) -> Iterator[Point]:
    data, epochs = lab.data("cifar10"), lab.pick("epochs", 16, 4)
    recipe = _Annealing(300, 16000).recipe(0.01, epochs, 8)
    learner = TorchLearner.preset("resnet50", side=_side(lab), **recipe)
    for n in lab.sizes((20000,), (128,)):
        yield from _langevin(lab, "resnet50", learner, data, n, _plan(lab, 1, 40, quick=(1, 4)))


@dataclass(frozen=True)
class _Annealing:
    """The schedules of Tables 3 and 5."""

    period: int
    most: float

    def rate(self, step: int, epoch: int) -> float:
        return 0.9 ** (step // self.period)

    def inverse_temperature(self, step: int) -> float:
        return min(self.most, max(100, 10 * math.exp(min(step / self.period, 20))))

    def recipe(self, rate: float, epochs: int, points: int) -> dict[str, Any]:
        return {
            "optimizer": partial(SGLD, lr=rate, inverse_temperature=self.inverse_temperature),
            "schedule": self.rate,
            "epochs": epochs,
            "checkpoints": _evenly(epochs, points),
        }


def _langevin(
    lab: Lab, name: str, learner: TorchLearner, data: Data, n: int, plan: dict[str, Any]
) -> Iterator[Point]:
    lab.assume("the true SGLD update, where the authors' code adds almost no noise")
    result = lab.measure(f"{name}-n{n}", learner, data, n=n, **plan)
    lab.remarks[langevin.REMARK] = None
    if reason := result.not_applicable.get("gradient"):
        lab.remarks[f"The gradient bound does not apply to {name}. {reason}"] = None
    theirs = langevin.published_curve(learner, data, n, lab.placement.get("device") or "auto")
    for point in _curve(f"{name}, n = {n}", result):
        yield replace(point, ours=point.ours | {"the published curve": Value(theirs[int(point.x)])})


def _side(lab: Lab) -> int:
    lab.assume("images are enlarged, as in the authors' code")
    return lab.pick("image side", 224, 64)


def _fours_and_nines(lab: Lab) -> Data:
    X, y = lab.data("mnist")
    kept = np.isin(y, (4, 9))
    return X[kept], y[kept]


def _plan(
    lab: Lab, supersamples: int, splits: int, quick: tuple[int, int] = (1, 10)
) -> dict[str, Any]:
    return {
        "supersamples": lab.pick("supersamples", supersamples, quick[0]),
        "splits": lab.pick("splits", splits, quick[1]),
        "coins": "independent",
    }


def _evenly(epochs: int, points: int) -> list[int]:
    step = max(1, epochs // points)
    return list(range(step, epochs + 1, step))


def _values(at: Measured) -> Values:
    fcmi, psi, gradient = at.bounds["fcmi"], at.bounds["difference_psi"], at.bounds.get("gradient")
    return {
        "held-out loss": at.heldout_loss,
        "gap": at.gap,
        "f-CMI bound": Value(fcmi.gap, fcmi.std),
        "its noise floor": Value(fcmi.noise_floor),
        "Ψ bound": Value(psi.gap, psi.std),
    } | ({"gradient bound": Value(gradient.gap, gradient.std)} if gradient else {})


def _point(series: str, n: int, result: Measured, theirs: dict[int, Values]) -> Point:
    return Point(series, n, _values(result), result.supersamples, theirs.get(n, {}))


def _curve(series: str, result: Measured) -> Iterator[Point]:
    for at in result.by_epoch:
        yield Point(series, at.epoch, _values(at), result.supersamples)
