"""The figures and findings for one given model, and for splits that hold out a tenth."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis.built import analysed, drawn, evidence_of, finding, tenths
from scipy.special import ndtr

from genbound.evidence import Evidence, Trainings
from genbound.evidence.loss import Loss
from genbound.findings import metrics, slices
from genbound.findings.classes import ClassRecord
from genbound.findings.losses import LossRecord
from genbound.findings.metrics import MetricRecord
from genbound.findings.slices import SliceRecord
from genbound.findings.summary import figures_as_json
from genbound.report.sharing import shareable_results


def one_model(generator, train, test, share=0.3, distance=1.0):
    members = np.arange(train + test) < train
    return evidence_of(*drawn(generator, train + test, share, distance), members)


def one_regression(generator, train, test):
    """A model whose errors are standard normal, and whose R² is 0.5."""
    rows = np.arange(train + test)
    predictions, errors = generator.normal(size=(2, 1, len(rows)))
    labels, members = (predictions + errors)[0], rows < train
    batch = Trainings(
        rows=rows,
        units=rows,
        blocks=(1,),
        trained=members[None],
        losses=np.minimum(np.abs(errors) / 4, 1),
        labels=labels,
        predictions=predictions,
    )
    return Evidence(
        ids=pd.RangeIndex(len(rows)),
        loss=Loss("absolute", scale=4.0),
        baseline_losses=np.minimum(np.abs(labels) / 4, 1),
        batches=[batch],
        labels=labels,
        members=members,
    )


def simulated(design, draws=150):
    """Return each held-out interval's coverage, and the share of alarms, where nothing overfits."""
    generator, covered, alarms = np.random.default_rng(0), [], []
    truths = {"loss": ndtr(-1), "roc_auc": ndtr(2**0.5), "balanced_accuracy": ndtr(1)}
    for _ in range(draws):
        if design == "regression":
            evidence = one_regression(generator, 400, 30)
            truths = {
                "loss": (2 / np.pi) ** 0.5 / 4,
                "mae": (2 / np.pi) ** 0.5,
                "rmse": 1,
                "r2": 0.5,
            }
        elif design == "tenths":
            evidence = evidence_of(*drawn(generator, 300), tenths(generator, 300))
        else:
            evidence = one_model(generator, 400, design)
        results = analysed(evidence)
        figures = {name: each.heldout for name, each in results[MetricRecord].metrics.items()}
        figures["loss"] = results[LossRecord].heldout_loss
        ends = {name: figures[name].interval for name in truths if figures[name]}
        covered.append({name: low <= truths[name] <= high for name, (low, high) in ends.items()})
        alarms.append(finding(results, "overfitting").level in ("notable", "serious"))
    return pd.DataFrame(covered, dtype=float).mean().to_dict(), np.mean(alarms)


@pytest.mark.slow
@pytest.mark.parametrize("design", [15, 100, "tenths", "regression"])
def test_intervals_cover_the_truth_and_noise_is_not_called_overfitting(design):
    coverage, alarms = simulated(design)
    assert min(coverage.values()) >= 0.91
    assert alarms <= 0.03


def test_each_side_has_the_interval_of_its_own_size():
    results = analysed(one_model(np.random.default_rng(0), 9000, 1000))
    sides = [(each.train, each.heldout) for each in results[MetricRecord].metrics.values()]
    for train, heldout in [
        *sides,
        (results[LossRecord].train_loss, results[LossRecord].heldout_loss),
    ]:
        assert np.diff(heldout.interval) / np.diff(train.interval) == pytest.approx(3, rel=0.2)


def test_a_drop_that_the_loss_hides_is_judged_by_its_interval():
    generator, members = np.random.default_rng(0), np.arange(10_000) < 8000
    labels = (generator.random(10_000) < 0.015).astype(int)
    log_odds = generator.normal(size=10_000) - 5 + labels * np.where(members, 10, 1.2)
    results = analysed(evidence_of(labels, log_odds, members))
    found = finding(results, "overfitting")
    assert results[LossRecord].gap.interval[0] < 0.02
    assert found.level == "serious"
    assert found.statement.startswith("It overfits.")
    assert "trainings" not in found.statement
    assert results[MetricRecord].metrics["roc_auc"].steady_drop is None


def test_a_model_is_called_useless_only_on_enough_test_rows():
    def level(seed, test, distance):
        evidence = one_model(np.random.default_rng(seed), 500, test, share=0.5, distance=distance)
        return finding(analysed(evidence), "overfitting").level

    # A model with an error rate of 0.31 sometimes gets half of a dozen rows wrong.
    levels = [level(seed, 12, distance=0.5) for seed in range(40)]
    assert "unknown" in levels
    assert "serious" not in levels
    assert level(0, 20_000, distance=0) == "serious"


def test_a_class_or_a_slice_may_lack_a_side():
    generator, rows = np.random.default_rng(0), np.arange(600)
    labels, log_odds = drawn(generator, 600)
    site = np.select([rows < 100, rows >= 550], ["old", "new"], "both")
    results = analysed(evidence_of(labels * (rows < 500), log_odds, rows < 500), {"site": site})
    both, new, old = results[SliceRecord].slices
    assert new.reason == old.reason != both.reason
    assert "10 in training and 10 held out" in new.reason
    assert results[ClassRecord].classes[1].heldout_loss is None
    assert results[MetricRecord].metrics["recall"].reason.startswith("The training or the held-out")
    assert finding(results, "subgroups").level == "unknown"
    for form in (results, shareable_results(results)):
        assert "NaN" not in json.dumps(figures_as_json(form))
        assert [*metrics.section(form), *slices.section(form)]


def test_a_slice_needs_ten_rows_in_the_held_out_tenth():
    generator = np.random.default_rng(0)
    site = np.repeat(["a", "b", "c"], [60, 140, 800])
    evidence = evidence_of(*drawn(generator, 1000), tenths(generator, 1000))
    found = analysed(evidence, {"site": site})[SliceRecord].slices
    assert [each.heldout_loss is not None for each in found] == [False, True, True]


def counted(cells, group_size=1):
    """Return the results for one model, from each site's rows by side and class.

    A site has its (negatives, positives) in training, and then its (negatives, positives) held out.
    """
    places = np.repeat(np.arange(4 * len(cells)), np.ravel(cells))
    site, members, labels = places // 4, places % 4 < 2, places % 2
    groups = np.arange(len(places)) // group_size if group_size > 1 else None
    log_odds = np.random.default_rng(0).normal(size=len(places)) + 2 * labels - 1
    return analysed(evidence_of(labels, log_odds, members, groups), {"site": site})


LARGE = (300, 300, 100, 100)


@pytest.mark.parametrize(("positives", "group_size", "shown"), [(9, 1, 0), (10, 1, 2), (45, 5, 0)])
def test_a_shared_class_has_ten_rows_or_groups_on_each_side(positives, group_size, shown):
    shared = shareable_results(counted([(300, 300, 100, positives)], group_size))
    assert len(shared[ClassRecord].classes) == shown
    for record in (shared[MetricRecord], *shared[SliceRecord].slices):
        assert (record.metrics["recall"].heldout is not None) == bool(shown)


def test_a_slice_with_few_test_rows_cannot_be_worked_out():
    results = counted([LARGE, LARGE, (200, 200, 50, 50), (200, 200, 2, 1)])
    first, second = shareable_results(results)[SliceRecord].slices
    assert (first.value, second.value) == ("0", "1")
    excess = first.heldout_loss.mean - second.heldout_loss.mean
    assert first.differences["heldout_loss"].mean == pytest.approx(excess)


def test_the_recall_of_a_few_test_rows_cannot_be_worked_out():
    results = counted([LARGE, LARGE, (200, 200, 50, 50), (200, 200, 50, 6)])
    assert all("recall" in each.differences for each in results[SliceRecord].slices)
    shared = shareable_results(results)[SliceRecord].slices
    recalls = [each.metrics["recall"].heldout for each in shared]
    assert recalls[2:] == [None, None]
    assert ["recall" in each.differences for each in shared] == [True, True, False, False]
    assert shared[0].differences["recall"].mean == pytest.approx(recalls[0].mean - recalls[1].mean)


@pytest.mark.parametrize(("grouped", "shown"), [(False, [12, 30, 100]), (True, [100])])
def test_a_shared_calibration_bin_has_ten_rows_or_groups_of_its_own_side(grouped, shown):
    log_odds = np.repeat([0.1, -3, -1, 0.5, 1, 3], [2000, 12, 30, 6, 6, 100])
    rows = np.arange(len(log_odds))
    evidence = evidence_of(rows % 2, log_odds, rows < 2000)
    if grouped:  # The bin of 30 rows is one group.
        groups = pd.factorize(np.where(log_odds == -1, -1, rows))[0]
        evidence = replace(evidence, groups=groups, batches=[replace(*evidence, units=groups)])
    bins = shareable_results(analysed(evidence))[MetricRecord].calibration.heldout
    assert [each.share * 154 for each in bins] == pytest.approx(shown)
