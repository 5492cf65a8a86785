"""The checks for dependent rows catch what makes a guarantee false, and little else."""

from dataclasses import replace

import numpy as np
import pytest
from data.dependent_tables import dependent, independent
from scipy.stats import beta
from sklearn.neighbors import KNeighborsClassifier

from genbound.cautions.withholding import doubt_names, judged
from genbound.data.checks import check_rows
from genbound.data.checks.dependence import are_alike, likeness
from genbound.data.source import as_dataset


def is_withheld(dataset):
    # The lowest loss makes copies count soonest.
    cautions = check_rows(dataset)
    return doubt_names(judged(cautions, heldout_loss=0, units=len(dataset), independent_rows=False))


def test_likeness_is_the_mean_product_within_bunches():
    values = np.random.default_rng(0).normal(size=(30, 2))
    values -= values.mean(axis=0)
    bunches = np.repeat([4, 0, 2, 9], [1, 12, 7, 10])
    together = (bunches[:, None] == bunches) & ~np.eye(30, dtype=bool)
    products = values @ values.T
    assert likeness(values, bunches) == pytest.approx(
        products[together].mean() / products.diagonal().mean()
    )
    assert not are_alike(values, bunches, least=0)
    assert are_alike(np.sort(values, axis=0), bunches, least=0)


@pytest.mark.slow
def test_few_harmless_tables_lose_their_guarantee():
    datasets = (as_dataset(independent(seed), "label", task=None) for seed in range(200))
    assert sum(bool(is_withheld(dataset)) for dataset in datasets) <= 4


@pytest.mark.slow
def test_few_dependent_tables_get_a_guarantee_below_their_risk():
    false_guarantees = 0
    for seed in range(200):
        table, new = dependent(seed)
        features = [name for name in table if name.startswith("x")]
        ignored = {name: table[name].copy for name in table if name not in features}
        dataset = replace(as_dataset(table[features], table.label, task=None), aside=ignored)
        if is_withheld(dataset):
            continue
        heldout = table.sample(frac=0.25, random_state=0)
        training = table.drop(heldout.index)
        model = KNeighborsClassifier().fit(training[features], training.label)
        errors = (model.predict(heldout[features]) != heldout.label).sum()
        guarantee = beta.ppf(0.95, errors + 1, len(heldout) - errors)
        false_guarantees += guarantee < 1 - model.score(new[features], new.label)
    assert false_guarantees <= 10
