"""The membership attack on one given model, whose references were trained apart from it.

The attack guesses whether a row is a member: a row that trained the model. The references are
models that were trained on known subsets of the rows. `attack.py` explains the two published
attacks, LiRA and RMIA.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from genbound.evidence import Trainings
from genbound.stats.arrays import Floats, Mask
from genbound.stats.attack import Attack, References, Signals

_TRUST_IN_REFERENCES = 20.0  # how firmly the model's weights are held near the references'


class ModelScores(NamedTuple):
    """The attack's scores for each row of the model's batch. Higher means more like a member.

    `lira` and `rmia` have no fitted weights, and so never look at which rows trained the model.
    """

    combined: Signals
    lira: Signals
    rmia: Signals


class ModelAttack(Attack):
    """Combines LiRA and RMIA with a row's distances from its references.

    Give every batch of references to `learn`, and at least one to `guess`, which fits the weights
    of the inputs. `score_model` then attacks the given model.
    """

    def score_model(self, model: Trainings, *, adapt: bool) -> ModelScores:
        """Score each row of the model, against all the references.

        A row's inputs are its LiRA and RMIA scores, its distances from the references, and a
        constant. The combined score is their weighted sum. The rows are in two folds, each with its
        own weights.

        Args:
            model: a batch with the model as its one training.
            adapt: whether to fit the weights to the model too, which needs test rows. A row is
                then scored with weights that were fitted on other rows.
        """
        assert self._weights is not None
        inputs = self._inputs(self._references(self._sums[..., model.rows]), self._signals(model))
        weights = self._weights[:, model.rows]
        if adapt:
            folds = self._fold_of(model.units)
            for fold in np.unique(folds):
                own = folds == fold
                start = weights[:, own.argmax()]
                others, members = inputs[..., ~own], model.trained[:, ~own]
                weights[:, own] = _fit(others, members, start, _TRUST_IN_REFERENCES)[:, None]
        combined = (weights * inputs[:, 0]).sum(axis=0)
        combined[np.isposinf(model.losses[0])] = -np.inf  # An infinite loss ranks last.
        return ModelScores(combined, inputs[0, 0], inputs[1, 0])

    def _inputs(self, references: References, signals: Signals) -> Signals:
        attacks, distances = super()._inputs(references, signals), references.distances(signals)
        return np.stack([*attacks, *distances, np.ones_like(signals)])

    def _fit_weights(self, inputs: Signals, members: Mask) -> Floats:
        start = np.zeros(len(inputs))
        start[:2] = 0.5  # Before any fitting, only LiRA and RMIA count.
        return _fit(inputs, members, start, firmness=1)


def _fit(inputs: Signals, members: Mask, start: Floats | Signals, firmness: float) -> Floats:
    """Fit a logistic regression in which members and others weigh the same in all.

    Args:
        inputs: of shape (inputs, trainings, rows).
        members: of shape (trainings, rows).
        start: the weights to stay near where the rows say little.
        firmness: the cost of a unit of squared distance from `start`.
    """
    is_member = members.ravel()
    signed = inputs.reshape(len(inputs), -1) * (2.0 * is_member - 1)
    counts = np.bincount(is_member, minlength=2)
    # The rarer side sets how much the rows can say. Without it, they say nothing.
    cell_weights = counts.min() / counts[is_member.astype(np.intp)]

    def cost_and_gradient(weights: Floats) -> tuple[float, Floats]:
        margins, shift = weights @ signed, weights - start
        cost = cell_weights @ np.logaddexp(0, -margins) + firmness * shift @ shift
        return cost, 2 * firmness * shift - signed @ (cell_weights * expit(-margins))

    return np.asarray(minimize(cost_and_gradient, start.astype(float), jac=True).x)
