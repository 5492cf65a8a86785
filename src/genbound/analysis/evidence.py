"""Read a run one supersample at a time, so that memory does not grow with their number."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.execution.files import Arrays, DamagedFileError
from genbound.runs.folder import RunFolder
from genbound.runs.plan import Supersample, Training


@dataclass(frozen=True)
class Outcomes:
    """What some trainings on one supersample gave at one checkpoint. Arrays have a line each."""

    supersample: Supersample
    coins: NDArray[np.bool_]  # (trainings, n)
    predictions: NDArray[Any]  # (trainings, rows)
    losses: NDArray[np.float64]  # (trainings, rows), in [0, 1]
    clipped: NDArray[np.bool_]  # (trainings, rows)
    laws: NDArray[np.float32] | None  # (trainings, rows, classes), if labels were drawn
    hypotheses: NDArray[np.uint8] | None  # (trainings, 32)

    @property
    def grouped(self) -> bool:
        return len(self.supersample.rows) > 2 * len(self.coins[0])

    @property
    def has_label_pairs(self) -> bool:
        """Whether a pair's predictions are two labels. Real numbers and groups never repeat."""
        return self.predictions.dtype.kind != "f" and not self.grouped

    @cached_property
    def label_pairs(self) -> NDArray[Any]:
        """(trainings, n, 2), numbered as they appear, so that names cannot move even a last bit."""
        codes = pd.factorize(self.predictions.ravel())[0].astype(self.predictions.dtype)
        return np.reshape(codes, (len(self.predictions), -1, 2))

    @cached_property
    def trained(self) -> NDArray[np.bool_]:
        return self.supersample.trained(self.coins)

    @cached_property
    def pair_losses(self) -> NDArray[np.float64]:
        """(trainings, n, 2). A group's loss is the mean over its rows."""
        losses = self.losses
        if self.grouped:
            sizes = np.bincount(self.supersample.slots)
            losses = np.add.reduceat(losses, sizes.cumsum() - sizes, axis=1) / sizes
        return losses.reshape(len(losses), -1, 2)

    def train_losses(self, coins: NDArray[np.bool_]) -> NDArray[np.float64]:
        """(trainings, n): the loss of the side that `coins` pick. `~coins` gives the held-out."""
        return np.where(coins, self.pair_losses[..., 1], self.pair_losses[..., 0])


@dataclass(frozen=True)
class Evidence:
    """The finished whole blocks of one supersample, and the finished flips of those."""

    run: RunFolder
    supersample: Supersample
    blocks: tuple[int, ...]
    splits: dict[Training, Arrays]
    flips: dict[Training, Arrays]

    def outcomes(self, results: dict[Training, Arrays], checkpoint: int = -1) -> Outcomes:
        def stacked(name: str) -> NDArray[Any] | None:
            if not all(name in result for result in results.values()):
                return None
            return np.stack([result[name][checkpoint] for result in results.values()])

        loss, predictions = self.run.loss, stacked("predictions")
        assert predictions is not None
        raw = stacked("losses")
        if raw is None:
            raw = loss.of_predictions(self.run.data["targets"][self.supersample.rows], predictions)
        return Outcomes(
            self.supersample,
            np.stack([self.run.plan.coins(training) for training in results]),
            predictions,
            loss.clip(raw),
            raw > (loss.scale or 1),
            stacked("scores") if self.run.draw_labels else None,
            stacked("hypothesis"),
        )


@dataclass
class Reader:
    run: RunFolder
    damaged: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Evidence]:
        for number in range(len(self.run.plan.pairs)):
            if evidence := self._supersample(number):
                yield evidence

    def _supersample(self, number: int) -> Evidence | None:
        plan = self.run.plan
        splits = self._leading(plan.splits(number))
        whole = int(np.searchsorted(np.cumsum(plan.blocks), len(splits), side="right"))
        if not whole:
            return None
        blocks = plan.blocks[:whole]
        flips = self._leading([flip for flip in plan.flips(number) if flip.base < sum(blocks)])
        supersample = plan.supersample(number, self.run.data.get("groups"))
        kept = dict(list(splits.items())[: sum(blocks)])
        return Evidence(self.run, supersample, blocks, kept, flips)

    def _leading(self, trainings: list[Training]) -> dict[Training, Arrays]:
        """Results up to the first gap. To skip over one would pick splits by how they went."""
        results = {}
        for training in trainings:
            if training.key not in self.run.store:
                break
            try:
                result = self.run.store.read(training.key)
            except DamagedFileError:
                self.damaged.append(self.run.store.path(training.key).name)
                break
            if not self.run.draw_labels:
                result.pop("scores", None)  # large, and no bound uses them
            results[training] = result
        return results
