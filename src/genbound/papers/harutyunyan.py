"""These functions run the experiments of Harutyunyan et al. (2021), appendix B.

n is the number of training rows. A supersample is n pairs of rows. A split picks one row of each
pair to train on, and holds the other out. The gap is the held-out loss minus the training loss.
SGLD, or Langevin dynamics, is gradient descent with noise in each step.

`lab.pick`, `lab.sizes` and `lab.cells` each return one of two settings: `full`, which is the
paper's, or `quick`, for a quick run. A cell is one named variant of an experiment.
"""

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
from genbound.papers.experiments import Data, Json, Lab, published_values
from genbound.papers.outcome import Point, Value, Values

_SIZES = (75, 250, 1000, 4000)


def mnist(lab: Lab) -> Iterator[Point]:
    """Yield the CNN's gap and bounds at each n, with one seed for all the trainings."""
    data = _fours_and_nines(lab)
    for n in lab.sizes(full=_SIZES, quick=(75, 250, 1000)):
        yield _point("cnn", n, _standard_run(lab, data, n), published="mnist-4v9")


def mnist_by_epoch(lab: Lab) -> Iterator[Point]:
    """Yield the gap and the bounds at each checkpoint, from the same runs as `mnist`."""
    data = _fours_and_nines(lab)
    for n in lab.sizes(full=_SIZES, quick=(75, 250)):
        yield from _curve(f"n = {n}", _standard_run(lab, data, n))


def _standard_run(lab: Lab, data: Data, n: int) -> Json:
    """Return the JSON of the paper's main run at this n, in which the CNN has one fixed seed."""
    epochs = lab.pick("epochs", full=200, quick=30)
    options = {"epochs": epochs, "checkpoints": _even_epochs(epochs, count=10), "fixed_seed": True}
    plan = _plan(lab, supersamples=5, splits=30)
    return lab.measure(f"n{n}", "cnn", data, n=n, **options, **plan)


def mnist_wide(lab: Lab) -> Iterator[Point]:
    """Yield the gap and the bounds at each n, for a CNN that is four times as wide."""
    data = _fours_and_nines(lab)
    options = _plan(lab, supersamples=5, splits=30, quick_supersamples=3)
    options |= {"epochs": lab.pick("epochs", full=200, quick=20), "fixed_seed": True}
    for n in lab.sizes(full=_SIZES, quick=(75, 250)):
        wide = lab.measure(f"n{n}", "cnn-wide", data, n=n, **options)
        yield _point("cnn-wide", n, wide, published="mnist-4v9-wide")
        if lab.quick:  # A quick run cannot be compared with the paper, so train the usual CNN too.
            narrow = lab.measure(f"narrow-n{n}", "cnn", data, n=n, **options)
            yield _point("cnn", n, narrow, published="mnist-4v9")


def mnist_seeds(lab: Lab) -> Iterator[Point]:
    """Yield the CNN's gap and bounds at each n, with a separate seed for each training.

    `fixed_seed=False` gives the separate seeds. In `mnist`, all the trainings share one seed.
    """
    data, epochs = _fours_and_nines(lab), lab.pick("epochs", full=200, quick=30)
    for n in lab.sizes(full=_SIZES, quick=(75, 250)):
        plan = _plan(lab, supersamples=5, splits=30)
        result = lab.measure(f"n{n}", "cnn", data, n=n, epochs=epochs, fixed_seed=False, **plan)
        yield _point("cnn", n, result, published="mnist-4v9-seeds")


def mnist_sgld(lab: Lab) -> Iterator[Point]:
    """Yield the bounds by epoch under Langevin dynamics, for the CNN with or without batch norm."""
    cnn = PRESETS["cnn"]
    plain = replace(cnn, name="no-batch-norm", layers=_without_batch_norm, batch_norm=False)
    networks: dict[str, Any] = {cnn.name: cnn, plain.name: plain}
    epochs = lab.pick("epochs", full=40, quick=40)
    recipe = _Annealing(period=100, most=4000).recipe(rate=0.004, epochs=epochs, checkpoints=10)
    for cell in lab.cells(full=networks):
        data = _fours_and_nines(lab)
        learner = TorchLearner(networks[cell], batch_size=100, **recipe)
        # A quick run keeps this n: on fewer rows, training would end before SGLD's noise falls.
        for n in lab.sizes(full=(4000,), quick=(4000,)):
            plan = _plan(lab, supersamples=5, splits=30, quick_splits=2)
            yield from _langevin(lab, cell, learner, data, n, plan)


def _without_batch_norm(shape: Shape, outputs: int) -> nn.Module:
    """Return the CNN without batch norm, so that the gradient bound applies to it."""
    layers = PRESETS["cnn"].layers(shape, outputs).children()
    return nn.Sequential(*(layer for layer in layers if not isinstance(layer, nn.BatchNorm2d)))


def cifar(lab: Lab) -> Iterator[Point]:
    """Yield the gap and the bounds at each n, for a ResNet-50 that is fine-tuned on CIFAR-10."""
    data, epochs = lab.data("cifar10"), lab.pick("epochs", full=40, quick=8)
    learner = TorchLearner.preset("resnet50", epochs=epochs, side=_image_side(lab))
    for n in lab.sizes(full=(1000, 5000, 20000), quick=(64, 256)):
        plan = _plan(lab, supersamples=1, splits=40, quick_splits=4)
        result = lab.measure(f"n{n}", learner, data, n=n, **plan)
        yield _point("resnet50", n, result, published="cifar10-resnet50")


def cifar_sgld(lab: Lab) -> Iterator[Point]:
    """Yield the bounds by epoch, for the ResNet-50 of `cifar` under Langevin dynamics."""
    data, epochs = lab.data("cifar10"), lab.pick("epochs", full=16, quick=4)
    recipe = _Annealing(period=300, most=16000).recipe(rate=0.01, epochs=epochs, checkpoints=8)
    learner = TorchLearner.preset("resnet50", side=_image_side(lab), **recipe)
    for n in lab.sizes(full=(20000,), quick=(128,)):
        plan = _plan(lab, supersamples=1, splits=40, quick_splits=4)
        yield from _langevin(lab, "resnet50", learner, data, n, plan)


@dataclass(frozen=True)
class _Annealing:
    """This class lowers SGLD's learning rate and noise over time, as in the paper's Tables 3 and 5.

    `rate` gives the factor on the initial learning rate. `inverse_temperature` starts at 100, and
    then grows exponentially up to `most`. Stored runs refer to this class by its name.

    Attributes:
        period: the number of steps after which the learning rate falls by a tenth.
        most: the highest inverse temperature. A higher value means less noise in SGLD's steps.
    """

    period: int
    most: float

    def rate(self, step: int, epoch: int) -> float:
        return 0.9 ** (step // self.period)

    def inverse_temperature(self, step: int) -> float:
        return min(self.most, max(100, 10 * math.exp(min(step / self.period, 20))))

    def recipe(self, rate: float, epochs: int, checkpoints: int) -> dict[str, Any]:
        """Return TorchLearner's arguments for SGLD, with about this number of checkpoints."""
        return {
            "optimizer": partial(SGLD, lr=rate, inverse_temperature=self.inverse_temperature),
            "schedule": self.rate,
            "epochs": epochs,
            "checkpoints": _even_epochs(epochs, checkpoints),
        }


def _langevin(
    lab: Lab, name: str, learner: TorchLearner, data: Data, n: int, plan: dict[str, Any]
) -> Iterator[Point]:
    """Measure a learner that trains by SGLD, and yield a point for each checkpoint.

    Each point has our bounds, and the value of the formula that the paper plots. `plan` is what
    `_plan` returns.
    """
    lab.choices.append("the true SGLD update, where the authors' code adds almost no noise")
    result = lab.measure(f"{name}-n{n}", learner, data, n=n, **plan)
    lab.remarks.append(langevin.REMARK)
    if reason := result["not_applicable"].get("gradient"):
        lab.remarks.append(f"The gradient bound does not apply to {name}. {reason}")
    theirs = langevin.published_curve(learner, data, n, lab.placement.get("device") or "auto")
    for point in _curve(f"{name}, n = {n}", result):
        yield replace(point, ours=point.ours | {"the published curve": Value(theirs[int(point.x)])})


def _image_side(lab: Lab) -> int:
    """Return the side in pixels to which CIFAR-10's images are enlarged."""
    lab.choices.append("images are enlarged, as in the authors' code")
    return lab.pick("image side", full=224, quick=64)


def _fours_and_nines(lab: Lab) -> Data:
    """Return MNIST's images of the digits 4 and 9, with their labels."""
    X, y = lab.data("mnist")
    kept = np.isin(y, (4, 9))
    return X[kept], y[kept]


def _plan(
    lab: Lab, *, supersamples: int, splits: int, quick_supersamples: int = 1, quick_splits: int = 10
) -> Json:
    """Return the options of `measure` that say how many trainings a run has.

    A run draws `supersamples` supersamples, and trains on `splits` splits of each. Those two
    numbers are the paper's, and a quick run uses the other two. As in the paper, each split is
    drawn independently of the others.
    """
    return {
        "supersamples": lab.pick("supersamples", full=supersamples, quick=quick_supersamples),
        "splits": lab.pick("splits", full=splits, quick=quick_splits),
        "coins": "independent",
    }


def _even_epochs(epochs: int, count: int) -> list[int]:
    """Return about `count` evenly spaced epochs."""
    step = max(1, epochs // count)
    return list(range(step, epochs + 1, step))


def _values(result: Json) -> Values:
    """Return the figures to show, from the JSON of a run or of one of its epochs."""
    bounds = result["bounds"]
    values = {
        "held-out loss": Value(result["heldout_loss"]["mean"], result["heldout_loss"]["std"]),
        "gap": Value(result["gap"]["mean"], result["gap"]["std"]),
        "f-CMI bound": Value(bounds["fcmi"]["gap"], bounds["fcmi"]["std"]),
        "its noise floor": Value(bounds["fcmi"]["noise_floor"]),
        "pooled estimate": Value(bounds["pooled"]["gap"], bounds["pooled"]["std"]),
        "Ψ bound": Value(bounds["difference_psi"]["gap"], bounds["difference_psi"]["std"]),
    }
    if "gradient" in bounds:
        values["gradient bound"] = Value(bounds["gradient"]["gap"], bounds["gradient"]["std"])
    return values


def _point(series: str, n: int, result: Json, published: str) -> Point:
    """Return a run's figures, beside the paper's for the experiment that `published` names."""
    return Point(series, n, _values(result), result["supersamples"], published_values(published, n))


def _curve(series: str, result: Json) -> Iterator[Point]:
    """Yield a run's figures at each of its checkpoints."""
    for at in result["by_epoch"]:
        yield Point(series, at["epoch"], _values(at), result["supersamples"])
