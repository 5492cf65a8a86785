"""This benchmark times the paired method against the published one, at a reduced size."""

import numpy as np

import genbound
from benchmarks.harness import Ratio, timed
from genbound.learners import TorchLearner

ROWS, EPOCHS = 4096, 20


def run() -> list[Ratio]:
    """Return how much faster the paired method is, with one recipe on made-up images."""
    generator = np.random.default_rng(0)
    y = generator.integers(10, size=ROWS)
    patterns = generator.integers(2, size=(10, 28, 28)) * 64
    X = (patterns[y] + generator.integers(128, size=(ROWS, 28, 28))).astype(np.uint8)

    def seconds(method: str, epochs: int = EPOCHS) -> float:
        network = TorchLearner.preset("fcnn", epochs=epochs)
        return timed(lambda: genbound.certify(network, X, y, method=method, jobs=1, progress=False))

    seconds("paired", epochs=1)  # This loads the libraries, so that neither time includes that.
    paired, published = seconds("paired"), seconds("published")
    detail = (
        f"{paired:.1f} s against {published:.1f} s on one core: the 600² network, "
        f"n = {ROWS // 2:,}, {EPOCHS} epochs"
    )
    return [Ratio("paired certificate, speed-up over published", published / paired, "≥ 3", detail)]
