"""Time the preset networks through `genbound.measure`, beside a plain PyTorch loop."""

from dataclasses import dataclass
from typing import Any

import loky
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

import genbound
from benchmarks.harness import Ratio, timed
from genbound.execution.process import one_thread
from genbound.learners.torch.model import InputFormat, row_shape
from genbound.learners.torch.presets import PRESETS


@dataclass(frozen=True)
class Case:
    """Holds a preset's name and its data. Half of the rows train in each training."""

    preset: str
    X: Any
    y: Any

    @property
    def n(self) -> int:
        return len(self.y) // 2

    def network(self) -> nn.Module:
        """Return a new network of the preset, for two classes."""
        return PRESETS[self.preset].build(row_shape(self.X), 2)

    def inputs(self) -> torch.Tensor:
        """Return all the rows as the network takes them."""
        plain = InputFormat(torch.device("cpu"))
        return plain.batch(plain.rows(self.X))

    def measured(self, supersamples: int, splits: int, device: str) -> float:
        """Return genbound's seconds for each training, with the workers' start and predictions."""
        seconds = timed(
            lambda: genbound.measure(
                self.preset,
                self.X,
                self.y,
                supersamples=supersamples,
                splits=splits,
                device=device,
                progress=False,
            )
        )
        return seconds / (supersamples * splits)

    def plain(self, trainings: int, device: str) -> float:
        """Return the seconds for each training of a plain loop, after a warm-up."""
        self._train_plainly(2, device)
        epochs = PRESETS[self.preset].recipe["epochs"]
        seconds = timed(lambda: [self._train_plainly(epochs, device) for _ in range(trainings)])
        return seconds / trainings

    def _train_plainly(self, epochs: int, device: str) -> torch.Tensor:
        """Train as a PyTorch tutorial would, and return the predictions for all the rows."""
        recipe, inputs = PRESETS[self.preset].recipe, self.inputs()
        rows = TensorDataset(inputs[: self.n], torch.tensor(self.y[: self.n]))
        loader = DataLoader(rows, batch_size=recipe["batch_size"], shuffle=True)
        network = self.network().to(device)
        optimizer = recipe["optimizer"](network.parameters())
        for _ in range(epochs):
            for batch, labels in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(batch.to(device)), labels.to(device)).backward()
                optimizer.step()
        with torch.no_grad():
            return network.eval()(inputs.to(device)).argmax(dim=1).cpu()

    def operations(self) -> float:
        """Return the floating-point operations in one training's products and convolutions."""
        network, inputs = self.network(), self.inputs()[: self.n]
        with FlopCounterMode(display=False) as counter:
            network(inputs).sum().backward()
        return float(counter.get_total_flops() * PRESETS[self.preset].recipe["epochs"])


def matrix_multiply_limit() -> float:
    """Return the machine's operations a second: one core's best large product, times the cores."""
    matrix = torch.randn(1024, 1024)
    with one_thread():
        best = min(timed(lambda: matrix @ matrix) for _ in range(20))
    return 2 * 1024**3 / best * loky.cpu_count(only_physical_cores=True)


def _cnn_on_cpu(cnn: Case) -> Ratio:
    """Return the speed of a few of the CNN's trainings, over the plain loop's speed."""
    trainings = 2 * max(5, loky.cpu_count())
    plain, ours = cnn.plain(2, "cpu"), cnn.measured(1, trainings, "cpu")
    limit = cnn.operations() / matrix_multiply_limit()
    detail = (
        f"{ours:.2f} s a training (mean of {trainings}), against {plain:.2f} s (mean of 2); "
        f"{limit / ours:.0%} of the matrix-multiply limit, which is {limit:.2f} s"
    )
    return Ratio(f"cnn, n = {cnn.n}", plain / ours, "≥ 1.6", detail)


def all_150(case: Case, device: str, timed_plainly: int) -> Ratio:
    """Return the speed of a default run over the plain loop's, timed on fewer networks."""
    plain, ours = case.plain(timed_plainly, device), case.measured(5, 30, device)
    detail = f"{150 * ours:.1f} s, against {150 * plain:.0f} s (150 × the mean of {timed_plainly})"
    name = f"{case.preset}, 150 trainings, n = {case.n}" + (", GPU" if device == "cuda" else "")
    return Ratio(name, plain / ours, "≥ 10", detail)


def made_up_cases() -> tuple[Case, Case]:
    """Return the CNN with made-up images, and the tabular network with a made-up table."""
    random = np.random.default_rng(0)
    labels = np.arange(500) % 2
    patterns = random.integers(0, 32, (2, 28, 28, 1))
    images = random.integers(0, 224, (500, 28, 28, 1)) + patterns[labels]
    cnn = Case("cnn", images.astype(np.uint8), labels)
    features = random.normal(size=(2000, 32))
    signal = features[:, :4].sum(axis=1) + random.normal(size=2000)
    table = Case("tabular-net", features, (signal > 0).astype(np.int64))
    return cnn, table


def run() -> list[Ratio]:
    """Return the ratios of both networks on the CPU."""
    cnn, table = made_up_cases()
    return [_cnn_on_cpu(cnn), all_150(table, "cpu", 4)]
