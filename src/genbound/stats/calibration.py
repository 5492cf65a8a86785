"""How often a stated probability comes true, in ten bins of that probability."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from genbound.evidence import Scores, Trainings
from genbound.information.indexing import chunks

_BINS = 10


@dataclass(frozen=True)
class CalibrationBin:
    """The predictions whose probability lies in one range.

    Attributes:
        predicted: their mean probability.
        observed: how often they came true.
        share: their share of all predictions.
        units: how many rows, or groups if there are any, an average training has in the bin.
    """

    predicted: float
    observed: float
    share: float
    units: float


class CalibrationTally:
    """Counts predictions by their probability: of the `positive` class, or else the highest."""

    def __init__(self, positive: int | None) -> None:
        """Start with empty bins. `positive` is None unless there are two classes."""
        self._positive = positive
        # For each bin and side: the count of predictions, their sum, and how many came true.
        self._sums = np.zeros((3, _BINS, 2))
        self._units, self._trainings = np.zeros((_BINS, 2)), 0

    def add(self, trainings: Trainings, scores: Scores) -> None:
        """Add a batch of trainings whose scores are probabilities.

        With two classes, the probability is the positive class's, and it comes true if the row has
        that label. Otherwise it is the likeliest class's. `log_odds` are for the row's own label,
        so their sign is turned for a negative row. Training rows and held-out rows are counted
        apart.
        """
        labels, predictions = trainings.labels_and_predictions()
        self._trainings += len(predictions)
        for chunk in chunks(*trainings.trained.shape):
            if self._positive is not None:
                came_true = np.broadcast_to(labels == self._positive, predictions[chunk].shape)
                predicted = expit(scores.log_odds[chunk] * np.where(came_true, 1.0, -1.0))
            else:
                predicted, columns = scores.top[chunk].astype(np.float64), scores.columns
                likeliest = predictions[chunk] if columns is None else columns[chunk].argmax(-1)
                came_true = likeliest == labels
            # A vote of 3 in 10 belongs to the bin that ends at 0.3, however it was rounded.
            bins = np.clip(np.ceil(predicted * _BINS - 1e-5) - 1, 0, _BINS - 1).astype(np.intp)
            cells = 2 * bins + ~trainings.trained[chunk]
            for place, terms in enumerate((None, predicted.ravel(), came_true.ravel())):
                self._sums[place] += np.bincount(cells.ravel(), terms, 2 * _BINS).reshape(_BINS, 2)
            for line in cells:
                if trainings.grouped:  # Count a group once in each bin that it has rows in.
                    line = np.unique(trainings.units * 2 * _BINS + line) % (2 * _BINS)
                self._units += np.bincount(line, minlength=2 * _BINS).reshape(_BINS, 2)

    def bins(self, side: int) -> list[CalibrationBin]:
        """Return the bins that are not empty. `side` is `sides.TRAINED` or `sides.HELD_OUT`."""
        total = float(self._sums[0, :, side].sum())
        by_bin = np.column_stack([*self._sums[..., side], self._units[:, side]]).tolist()
        return [
            CalibrationBin(
                predicted / count, observed / count, count / total, units / self._trainings
            )
            for count, predicted, observed, units in by_bin
            if count
        ]
