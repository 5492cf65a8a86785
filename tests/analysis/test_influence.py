"""The ranking metrics and their influences, against scikit-learn with weighted rows."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from genbound.stats.influence import Segments, Units


@pytest.mark.parametrize("which", [0, 1])
def test_an_influence_is_the_slope_of_the_metric_in_the_weight_of_its_row(which):
    metric = (roc_auc_score, average_precision_score)[which]
    generator = np.random.default_rng(0)
    of, positive = generator.integers(3, size=(1, 45)), generator.random(45) < 0.4
    scores = generator.choice([-np.inf, -2, -0.0, 0.0, 0.5, 3, np.inf], size=(1, 45))
    positive[of[0] == 2] = False
    found = Segments(of, 4, with_influence=True).ranking(scores, positive)[which]

    assert np.isnan(found.values[2:]).all()  # one class, and no rows
    assert not found.influence[of == 2].any()
    for segment in (0, 1):
        inside = of[0] == segment
        given = positive[inside], np.clip(scores[0, inside], -9, 9)
        nudged = [metric(*given, sample_weight=w) for w in 1 + 1e-6 * np.eye(inside.sum())]
        assert found.values[segment] == pytest.approx(metric(*given))
        slopes = (np.array(nudged) - metric(*given)) / 1e-6
        assert found.influence[0, inside] == pytest.approx(slopes, abs=1e-6)


def test_the_rows_of_a_group_are_one_unit_in_each_slice():
    slots, slices = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 1, 0, 0, 0, 1])
    variances = Units(slots, slices, 3).variances(np.array([[1.0, 2, 3, 4, 5, 6]]))
    assert variances.tolist() == [[(1 + 3) ** 2 + (4 + 5) ** 2, 2**2 + 6**2, 0]]
