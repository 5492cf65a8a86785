"""This module runs the experiments of Hellström and Durisi (2021), section 3 and appendix B.

n is the number of training rows, σ is the size of the noise on the weights, and K is the KL
divergence that `certificates.methods.pac_bayes` explains. A cell is one named variant of an
experiment. A split is one random choice of the training rows. `lab.pick`, `lab.sizes` and
`lab.cells` each return one of two settings: `full`, which is the paper's, or `quick`, for a quick
run.

The paper's bounds grow with K/n, and are vacuous on a few hundred rows. So quick runs keep
thousands of rows, and save time on the epochs and on the network instead.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

from genbound.bounds import pac_bayes_psi_bound
from genbound.learners import TorchLearner
from genbound.papers.experiments import Data, Json, Lab, published_values
from genbound.papers.outcome import Point, Value, Values

# Each cell is named by its network and then its data.
_CELLS = ("fcnn-mnist", "fcnn-fashion-mnist", "lenet-mnist", "lenet-fashion-mnist")
# σ is the most noise that changes the training loss by at most this threshold.
_SIGMA_THRESHOLD = {"mnist": 0.05, "fashion-mnist": 0.10}
_LEARNING_RATE = {"mnist": 0.001, "fashion-mnist": 0.003}
_TARGET_LOSS = {"mnist": 0.05, "fashion-mnist": 0.15}
_SIZES = (5000, 10000, 20000, 30000)
_FULL_SIZE = (30000,)
# For each of genbound's own methods, the table's name for the limit from a test on unseen rows.
_HELDOUT_NAMES = {"paired": "held-out guarantee", "self": "its prior's held-out guarantee"}


def table_1(lab: Lab) -> Iterator[Point]:
    """Yield each cell's published bounds, beside those of the paired and the self method.

    The paired and the self method are genbound's own certificates, which bound the risk. The table
    shows the paper's printed figures (`theirs`) beside ours.
    """
    lab.choices.append("`paired` and `self` train by genbound's recipe, on one split")
    for cell in lab.cells(full=_CELLS):
        network, name = cell.split("-", 1)
        data, epochs = lab.data(name), lab.pick("epochs", full=100, quick=2)
        optimizer = partial(torch.optim.SGD, lr=lab.pick("learning rate", full=0.01, quick=0.1))
        batch = lab.pick("batch size", full=512, quick=50)
        model = TorchLearner.preset(network, epochs=epochs, batch_size=batch, optimizer=optimizer)
        for n in lab.sizes(full=_FULL_SIZE, quick=(6000,)):
            results = _certify(lab, f"{cell}-n{n}", model, data, n, _SIGMA_THRESHOLD[name])
            ours = _values(results)
            for method in _HELDOUT_NAMES:
                # At the paper's 100 epochs or more, None lets genbound choose the epochs itself.
                options: Json = {"method": method, "epochs": epochs if epochs < 100 else None}
                (result,) = lab.certify(
                    f"{cell}-n{n}-{method}", network, data, splits=1, n=n, **options
                )
                ours |= _risk_bounds(lab, result, on_mnist=name == "mnist")
            theirs = published_values("certificates", cell)
            yield Point(f"n = {n}", cell, ours, len(results), theirs)


def _risk_bounds(lab: Lab, result: Json, *, on_mnist: bool) -> Values:
    """Return two limits on the risk from a certificate's JSON, and note their status in the lab.

    One limit is the PAC-Bayes bound, and the other comes from a plain test on unseen rows. If a
    warning says that they could be false, the certificate is "withheld", and neither is returned.
    """
    if result["withheld"]:
        return {}
    method = result["method"]
    values = {
        f"{method}: risk": Value(result["risk_bound"]),
        f"{method}: {_HELDOUT_NAMES[method]}": Value(result["heldout_guarantee"]["risk"]),
    }
    if on_mnist:
        lab.remarks.append(
            "On MNIST, `paired` and `self` give estimates, as their recipe was developed on these "
            "rows."
        )
        return {f"{name} (estimate)": value for name, value in values.items()}
    lab.guarantees |= dict.fromkeys(values, float(result["delta"]))
    return values


def by_n(lab: Lab) -> Iterator[Point]:
    """Yield each cell's bounds at each n."""
    lab.choices.append("the grid of n")
    for cell in lab.cells(full=_CELLS, quick=("fcnn-mnist", "fcnn-fashion-mnist")):
        network, name = cell.split("-", 1)
        data = lab.data(name)
        model = _with_momentum(lab, _LEARNING_RATE[name], _TARGET_LOSS[name], network)
        for n in lab.sizes(full=_SIZES, quick=(2500, 5000, 10000)):
            results = _certify(lab, f"{cell}-n{n}", model, data, n, _SIGMA_THRESHOLD[name])
            yield Point(cell, n, _values(results), len(results))


def kl_by_n(lab: Lab) -> Iterator[Point]:
    """Yield K at each n with a fixed σ, for networks that are trained to three target losses."""
    lab.choices.append("the grid of n")
    for target in lab.cells(full=("0.05", "0.015", "0.001")):
        data, model = lab.data("mnist"), _with_momentum(lab, rate=0.001, target=float(target))
        for n in lab.sizes(full=_SIZES, quick=(1500, 6000)):
            results = _certify(lab, f"target{target}-n{n}", model, data, n, sigma=0.01)
            yield Point(f"target {target}", n, {"K": _values(results)["K"]}, len(results))


def by_target(lab: Lab) -> Iterator[Point]:
    """Yield the bounds for each training loss at which the training stops."""
    lab.choices.append("the grid of targets")
    targets = ("0.1", "0.05", "0.03", "0.02", "0.015", "0.01", "0.005")
    for target in lab.cells(full=targets, quick=("0.1", "0.05", "0.015")):
        data, model = lab.data("mnist"), _with_momentum(lab, rate=3e-4, target=float(target))
        for n in lab.sizes(full=_FULL_SIZE, quick=(8000,)):
            results = _certify(lab, f"target{target}-n{n}", model, data, n)
            yield Point(f"n = {n}", float(target), _values(results), len(results))


def by_epoch(lab: Lab) -> Iterator[Point]:
    """Yield the bounds at each checkpoint, for two thresholds in the search for σ.

    σ is the most noise that changes the training loss by at most the threshold. The prior does not
    depend on the threshold, so its trainings are made once, for the first threshold.
    """
    lab.choices.append("the grid of epochs")
    thresholds = lab.cells(full=("0.05", "0.15"))
    for threshold in thresholds:
        data, epochs = lab.data("mnist"), lab.pick("epochs", full=100, quick=8)
        step = max(1, epochs // lab.pick("checkpoints", full=10, quick=4))
        checkpoints = range(step, epochs, step)
        model = _with_momentum(lab, rate=0.001, target=None, epochs=epochs, checkpoints=checkpoints)
        for n in lab.sizes(full=_FULL_SIZE, quick=(8000,)):
            name, first = f"threshold{threshold}-n{n}", f"threshold{thresholds[0]}-n{n}"
            results = _certify(lab, name, model, data, n, float(threshold), prior=first)
            for index, at in enumerate(results[0]["by_epoch"]):
                # In each split's JSON, this epoch's figures replace those of the last epoch.
                values = _values([result | result["by_epoch"][index] for result in results])
                yield Point(f"threshold {threshold}, n = {n}", at["epoch"], values, len(results))


def random_labels(lab: Lab) -> Iterator[Point]:
    """Yield the bounds on MNIST in two classes, as more and more labels are made random."""
    lab.choices.append("SGD with momentum, until a training loss of 0.05")
    # A quick run cannot be compared with the paper, so it adds a cell without random labels.
    for percent in lab.cells(full=("25", "50", "75", "100"), quick=("0", "25", "100")):
        X, digits = lab.data("mnist")
        generator = np.random.default_rng(0)
        replaced = generator.random(len(X)) < int(percent) / 100
        y = np.where(replaced, generator.integers(2, size=len(X)), digits >= 5)
        model = _with_momentum(lab, rate=0.001, target=0.05)
        for n in lab.sizes(full=_FULL_SIZE, quick=(5000,)):
            results = _certify(lab, f"random{percent}-n{n}", model, (X, y), n)
            theirs = published_values("random-labels", percent)
            yield Point(f"n = {n}", int(percent), _values(results), len(results), theirs)


def _with_momentum(
    lab: Lab, rate: float, target: float | None, network: str = "", epochs: int = 0, **more: Any
) -> TorchLearner:
    """Return a learner that trains by SGD with momentum, until its loss falls to the target.

    Args:
        rate: the paper's learning rate. A quick run uses a higher one.
        target: the training loss at which to stop, or None to train for all the epochs.
        network: the name of a built-in network. The default is LeNet, or "fcnn" in a quick run.
        epochs: the most epochs, or 0 for the default.
        more: further arguments for the `TorchLearner`.
    """
    return TorchLearner.preset(
        network or lab.pick("network", full="lenet", quick="fcnn"),
        optimizer=partial(
            torch.optim.SGD, lr=lab.pick("learning rate", full=rate, quick=0.02), momentum=0.9
        ),
        schedule=None,
        batch_size=lab.pick("batch size", full=512, quick=200),
        target_loss=target,
        epochs=epochs or lab.pick("most epochs", full=2000, quick=50),
        **more,
    )


def _certify(
    lab: Lab, name: str, model: Any, data: Data, n: int, threshold: float = 0.05, **options: Any
) -> list[Json]:
    """Certify the model by the published method, and return a certificate's JSON for each split.

    `threshold` is the most by which the noise on the weights may change the training loss.
    """
    lab.choices += ["standardized pixels", "a held-out loss from many weight draws, not five"]
    options |= {"method": "published", "n": n, "sigma_threshold": threshold}
    return lab.certify(name, model, data, lab.pick("splits", full=10, quick=1), **options)


def _values(results: list[Json]) -> Values:
    """Return each figure's mean and standard deviation over the splits' certificates.

    If a warning withholds the bounds of any certificate, no bound is given at all. A mean over
    the remaining certificates would be biased.
    """
    # The ledger's `each` is the share of δ that one of the paper's two bounds gets.
    n, delta = results[0]["n"], results[0]["ledger"][0]["each"]
    columns = {
        "training loss": [at["train_loss"] for at in results],
        "held-out loss": [at["heldout_loss"] for at in results],
    }
    if not any(result["withheld"] for result in results):
        columns["slow bound"] = [at["slow"] for at in results]
        columns["fast bound"] = [at["fast"] for at in results]
        # The Ψ bound gets the same share of δ as the other two, and like them is an estimate.
        columns["Ψ bound"] = [
            pac_bayes_psi_bound(at["train_loss"], at["kl"], n=n, delta=delta) for at in results
        ]
    columns["K"] = [at["kl"] for at in results]
    return {
        name: Value(fmean(values), stdev(values) if len(values) > 1 else None)
        for name, values in columns.items()
    }
