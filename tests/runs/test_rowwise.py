"""The check that a model predicts each row on its own, on plain functions of row numbers."""

import numpy as np
import pytest

from genbound.runs.rowwise import is_rowwise

ROWS = np.arange(200)
FEATURE = np.random.default_rng(0).normal(size=200)


def check(model, kind, *, seedable=True):
    own_generator = np.random.default_rng(1)

    def predict(rows, call):
        values = model(FEATURE[rows], np.random.default_rng(call) if seedable else own_generator)
        if kind == "scores":
            return np.column_stack([-values, values])
        return (values > 0 if kind == "classification" else values).astype(float)[:, None]

    return is_rowwise(predict, ROWS, (FEATURE > 0).astype(int), 0, kind)


@pytest.mark.parametrize("kind", ["classification", "regression", "scores"])
@pytest.mark.parametrize("seedable", [True, False])
def test_rows_may_have_noise_of_their_own(kind, seedable):
    assert check(lambda x, generator: x, kind, seedable=seedable)
    assert check(lambda x, generator: x + generator.normal(size=len(x)), kind, seedable=seedable)


@pytest.mark.parametrize("kind", ["classification", "regression", "scores"])
def test_dependence_on_other_rows_is_seen(kind):
    assert not check(lambda x, generator: x - 10 * x.mean(), kind)


@pytest.mark.parametrize("kind", ["classification", "regression"])
def test_a_draw_that_all_rows_share_is_seen(kind):
    assert not check(lambda x, generator: x + 2 * generator.normal(), kind)
