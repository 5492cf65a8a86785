"""The usual metrics of a model, computed for many segments of cells at once.

Each figure equals scikit-learn's on the same predictions. A cell is one row in one training, and a
segment is a set of cells that share a figure, such as one training's held-out rows. `influence.py`
says more.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.stats.arrays import Floats, Mask, ratio
from genbound.stats.influence import Estimate, Segments

WORST_LOG_LOSS = -np.log(np.finfo(np.float64).eps)  # where scikit-learn clips


def regression_errors(
    segments: Segments, labels: Floats, predictions: Floats
) -> dict[str, Estimate]:
    """Return the MAE, the RMSE and R², for predictions of shape (trainings, rows).

    Each estimate also has every cell's influence: how far that cell moves its segment's figure.
    `on_root` and `on_r2` derive those of the RMSE and of R² by the chain rule.
    """
    errors = predictions - labels
    squared = segments.mean(errors**2)
    root = np.sqrt(squared.values)
    on_root = squared.influence * segments.at_cells(ratio(1, 2 * root))

    labels = labels - labels[0]  # A large offset would cost the variance its digits.
    centre = segments.mean(np.broadcast_to(labels, errors.shape)).values
    variance = segments.mean((labels - centre[segments.codes]) ** 2)
    # Rounding leaves equal labels a tiny variance.
    inverse = ratio(1, np.where(variance.values > 1e-22 * centre**2, variance.values, 0))
    unexplained = squared.values * inverse
    on_r2 = variance.influence * segments.at_cells(unexplained) - squared.influence
    return {
        "mae": segments.mean(np.abs(errors)),
        "rmse": Estimate(root, segments.sizes, on_root),
        "r2": Estimate(1 - unexplained, segments.sizes, on_r2 * segments.at_cells(inverse)),
    }


def balanced_accuracy(
    segments: Segments, labels: NDArray[Any], is_right: Mask, classes: int
) -> Estimate:
    """Return the mean recall of the classes that each segment has.

    Each segment is divided by class, and the share of right predictions in each piece is a recall.
    """
    by_class = Segments(
        segments.codes * classes + labels,
        segments.count * classes,
        with_influence=segments.with_influence,
    )
    recalls = by_class.mean(is_right)
    sizes = recalls.fewest.reshape(-1, classes)
    weight = ratio(1, np.count_nonzero(sizes, axis=1))
    values = np.nansum(recalls.values.reshape(-1, classes), axis=1) * weight
    return Estimate(values, _balanced_size(sizes.T), recalls.influence * segments.at_cells(weight))


def decision_rates(segments: Segments, is_positive: Mask, is_selected: Mask) -> dict[str, Estimate]:
    """Return the recall, the false-positive rate, the precision and the selection rate.

    Args:
        segments: the cells that share a figure.
        is_positive: whether each row has the positive label.
        is_selected: whether the positive class was predicted, of shape (trainings, rows).
    """
    return {
        "recall": segments.share(is_selected, among=is_positive),
        "false_positive_rate": segments.share(is_selected, among=~is_positive),
        "precision": segments.share(is_positive, among=is_selected),
        "selection_rate": segments.share(is_selected, among=np.ones_like(is_positive)),
    }


def ranking_metrics(
    segments: Segments, labels: NDArray[Any], scores: NDArray[Any], classes: Iterable[int]
) -> dict[str, Estimate]:
    """Return the AUC and the average precision, as means over `classes`, each against the rest.

    `scores` has the shape (trainings, rows, classes). A segment's mean leaves out the classes that
    the segment lacks.

    The cells' influences, which say how far each moves its figure, are averaged in the same way.
    """
    totals, sizes = np.zeros((2, segments.count)), []
    influences = np.zeros((2, *segments.codes.shape) if segments.with_influence else 2)
    for label in classes:
        auc, precision = segments.ranking(scores[..., label], labels == label)
        totals += np.nan_to_num([auc.values, precision.values])
        influences += np.array([auc.influence, precision.influence])
        sizes.append(auc.fewest)
    weight, size = ratio(1, np.count_nonzero(sizes, axis=0)), _balanced_size(np.array(sizes))
    return {
        name: Estimate(totals[place] * weight, size, influences[place] * segments.at_cells(weight))
        for place, name in enumerate(("roc_auc", "average_precision"))
    }


def probability_metrics(
    segments: Segments, log_odds: NDArray[Any], sums_of_squares: NDArray[Any], classes: int
) -> dict[str, Estimate]:
    """Return the log loss and the Brier score, from the log-odds of each row's own label."""
    with np.errstate(over="ignore"):
        odds_against = np.exp(-log_odds.astype(np.float64))
    surprise, probability = np.log1p(odds_against), 1 / (1 + odds_against)
    brier = (1 - probability) ** 2 if classes == 2 else sums_of_squares - 2 * probability + 1
    return {
        "log_loss": segments.mean(np.minimum(surprise, WORST_LOG_LOSS)),
        "brier": segments.mean(np.maximum(brier, 0)),
    }


def _balanced_size(sizes: NDArray[Any]) -> Floats:
    """Return the effective sample size of a mean in which every class weighs the same.

    `sizes` has each class's number of rows in each segment, with shape (classes, segments).
    """
    classes = np.count_nonzero(sizes, axis=0)
    return np.nan_to_num(ratio(classes**2, np.nansum(ratio(1, sizes), axis=0)))
