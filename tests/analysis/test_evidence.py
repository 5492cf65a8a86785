"""Evidence that is built by hand, with no pairs and no folder, gives the figures and findings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, log_loss, roc_auc_score

from genbound.evidence import Evidence, Scores, Trainings
from genbound.evidence.loss import Loss
from genbound.findings.exposure import ExposureRecord
from genbound.findings.losses import LossRecord
from genbound.findings.metrics import MetricRecord
from genbound.findings.question import AnalysisOptions
from genbound.findings.slices import SliceRecord
from genbound.findings.summary import analyse, figures_as_json, findings_of

ROWS, MODELS, LEAK = 901, 40, 1.5
LABELS = np.arange(ROWS) % 2
LEAKS = np.arange(ROWS) < 400
SLICES = pd.DataFrame({"site": np.where(LEAKS, "leaky", "tight")})


@pytest.fixture(scope="module")
def trainings():
    """Each model trains on a random 70% of the rows, and is surer of those at the leaky site."""
    generator = np.random.default_rng(0)
    trained = generator.random((MODELS, ROWS)) < 0.7
    log_odds = 0.5 + generator.normal(size=trained.shape) + LEAK * (trained & LEAKS)
    own = expit(log_odds)
    columns = np.where(LABELS[:, None] == [0, 1], own[..., None], 1 - own[..., None])
    arrays = (log_odds, columns.max(axis=2), (columns**2).sum(axis=2), columns)
    return Trainings(
        rows=np.arange(ROWS),
        units=np.arange(ROWS),
        blocks=(10,) * 4,
        trained=trained,
        losses=1.0 * (log_odds < 0),
        labels=LABELS,
        predictions=columns.argmax(axis=2),
        scores=Scores(False, *(each.astype(np.float32) for each in arrays)),
    )


def analysed(*batches, rows=ROWS, slices=SLICES, **facts):
    facts = {"labels": LABELS, "classes": ["no", "yes"]} | facts
    evidence = Evidence(
        ids=pd.RangeIndex(rows),
        loss=Loss("zero_one"),
        baseline_losses=np.full(rows, 0.5),
        batches=batches,
        **facts,
    )
    return analyse(evidence, AnalysisOptions(positive=facts["classes"] and "yes", slices=slices))


@pytest.fixture(scope="module")
def results(trainings):
    return analysed(trainings)


def test_the_losses_are_the_means_on_each_side(trainings, results):
    losses = results[LossRecord]
    assert losses.train_loss.mean == pytest.approx(trainings.losses[trainings.trained].mean())
    assert losses.heldout_loss.mean == pytest.approx(trainings.losses[~trainings.trained].mean())
    assert losses.heldout_loss.interval[0] < ndtr(-0.5) < losses.heldout_loss.interval[1]


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("roc_auc", roc_auc_score),
        ("log_loss", log_loss),
        ("brier", brier_score_loss),
        ("balanced_accuracy", lambda labels, scores: balanced_accuracy_score(labels, scores > 0.5)),
    ],
)
def test_the_metrics_are_scikit_learns(trainings, results, name, metric):
    sides = zip(~trainings.trained, trainings.scores.columns, strict=True)
    expected = np.mean([metric(LABELS[out], columns[out, 1]) for out, columns in sides])
    assert results[MetricRecord].metrics[name].heldout.mean == pytest.approx(expected, rel=1e-5)


def test_the_attack_finds_the_leak_in_the_slice_that_has_it(trainings, results):
    leaky, tight = results[SliceRecord].slices
    assert leaky.audit.auc == pytest.approx(ndtr(LEAK / 2**0.5), abs=0.02)
    assert tight.audit.auc == pytest.approx(0.5, abs=0.02)
    assert tight.audit.auc < results[ExposureRecord].audit.auc < leaky.audit.auc
    assert leaky.differences["audit"].verdict == "higher"
    trained_there = trainings.trained & LEAKS
    assert leaky.train_loss.mean == pytest.approx(trainings.losses[trained_there].mean())
    assert {each.topic: each.level for each in findings_of(results)}["leakage"] == "serious"


def test_the_bounds_and_the_guarantee_are_skipped_with_their_reason(results):
    record = figures_as_json(results)
    assert not record.keys() & {"bounds", "heldout_guarantee"}
    assert "in pairs" in record["not_applicable"]["bounds"]
    assert "in pairs" in record["not_applicable"]["guarantee"]


def test_a_row_that_no_batch_has_is_unused(trainings, results):
    more = analysed(trainings, rows=ROWS + 1, slices=None, labels=np.append(LABELS, 0))
    assert more[LossRecord] == results[LossRecord]
    assert more.rows["memorization"].isna().tolist() == [False] * ROWS + [True]


def test_losses_alone_give_the_gap_and_the_attack(trainings):
    losses = expit(-trainings.scores.log_odds.astype(float))
    bare = replace(trainings, losses=losses, labels=None, predictions=None, scores=None)
    results = analysed(bare, labels=None, classes=None)
    gap = losses[~bare.trained].mean() - losses[bare.trained].mean()
    assert results[LossRecord].gap.mean == pytest.approx(gap)
    leaky, _ = results[SliceRecord].slices
    assert leaky.audit.auc == pytest.approx(ndtr(LEAK / 2**0.5), abs=0.03)
    assert "labels" not in [each.topic for each in findings_of(results)]
    assert figures_as_json(results)["not_applicable"]["metrics"] == "The rows have no labels."


def test_the_rows_of_a_group_need_not_be_neighbours(trainings):
    groups = np.arange(ROWS) % 300
    trained = trainings.trained[:, groups]
    grouped = replace(trainings, units=groups, trained=trained)
    by_group = pd.DataFrame(grouped.losses.T).groupby(groups).mean().to_numpy().T
    losses = analysed(grouped, groups=groups)[LossRecord]
    assert losses.heldout_loss.mean == pytest.approx(by_group[~trained[:, :300]].mean())
    assert losses.by_row.heldout_loss.mean == pytest.approx(grouped.losses[~trained].mean())
