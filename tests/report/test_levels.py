"""A finding's level and words follow from the figures: no false alarm, and no false clean bill."""

import numpy as np
import pandas as pd
import pytest
from report.reading import words
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import blobs, line, nearest, summary, warned

from genbound.stats.intervals import holm

TWO_BLOCKS = {"supersamples": 1, "splits": 20}
QUICK = {"supersamples": 1, "splits": 4}


def said(found, topic):
    (finding,) = (each for each in found.findings if each.topic == topic)
    return finding


def first_column(X, y, seed):
    return lambda rows: rows[:, 0].astype(int)


def with_error_rates(labels, parts, rates, **options):
    """Measure a learner that errs on exactly the share rates[part] of each part's rows."""
    place = pd.Series(parts).groupby(parts).cumcount().to_numpy()
    wrong = place < np.array(rates)[parts] * np.bincount(parts)[parts] - 0.5
    predictions = (labels + wrong) % (labels.max() + 1)
    X = np.column_stack([predictions, np.random.default_rng(0).normal(size=len(labels))])
    return summary(first_column, X, labels, pretrained_elsewhere=True, **QUICK, **options)


def by_site(rates, rows):
    parts = np.arange(len(rates)).repeat(rows)
    labels = np.random.default_rng(1).integers(2, size=len(parts))
    site = pd.Series(np.array(list("abcdef"))[parts], name="site")
    return with_error_rates(labels, parts, rates, slices=site)


def by_class(rates, rows):
    labels = np.arange(len(rates)).repeat(rows)
    return with_error_rates(labels, labels, rates)


def rare_class(share, shift, rows=2000):
    y = np.arange(rows) < share * rows
    X = np.random.default_rng(1).normal(size=(rows, 3))
    return X + np.array(shift) * y[:, None], y


# Subgroups


@pytest.mark.parametrize(
    ("rates", "rows", "level", "words_used"),
    [
        ((0.047, 0.006), 8000, "serious", "fares worst"),
        ((0.012, 0.003), 8000, "notable", "fares worst"),
        ((0.36, 0.28), 4000, "notable", "fares worst"),
        ((0.24, 0.2), 8000, "none", "fares a little worse, beyond chance"),
        ((0.06, 0.02), 100, "none", "which may be chance"),
    ],
)
def test_a_subgroup_is_judged_by_its_difference_and_its_ratio(rates, rows, level, words_used):
    finding = said(by_site(rates, rows), "subgroups")
    assert finding.level == level
    assert words_used in finding.statement
    assert finding.statement.startswith("Subgroup site: a")
    assert f"against {rates[1]:.3f}" in finding.statement


@pytest.mark.parametrize("rows", [(100, 300), (900, 150), (40, 2000)])
def test_a_class_is_compared_with_the_other_classes(rows):
    found = by_class((0.26, 0.013), rows)
    worse, better = (each.differences["heldout_loss"] for each in found.classes)
    assert (worse.verdict, better.verdict) == ("higher", "lower")
    assert worse.mean == pytest.approx(0.26 - 0.013, abs=0.012)
    assert said(found, "subgroups").level in ("notable", "serious")
    assert said(found, "subgroups").statement.startswith("Class 0 fares worst")


def test_the_classes_tests_are_corrected_for_their_number():
    differences = [
        each.differences["heldout_loss"] for each in by_class([0.17] + [0.1] * 9, 300).classes
    ]
    errors = [np.diff(each.interval)[0] / (2 * norm.ppf(0.975)) for each in differences]
    alone = 2 * norm.sf(np.abs([each.mean for each in differences]) / errors)
    assert alone[0] < 0.05
    assert [each.p_value for each in differences] == pytest.approx(holm(alone))
    assert {each.verdict for each in differences} == {"cannot_tell"}


def test_every_class_and_subgroup_that_stands_apart_is_named():
    rates = (0.3, 0.25, 0.2, 0.02, 0.02, 0.02)
    classes = said(by_class(rates, 1500), "subgroups").statement
    assert [f"lass {label} " in classes for label in range(6)] == [True] * 3 + [False] * 3
    sites = said(by_site(rates, 1500), "subgroups").statement
    assert [f"site: {name} " in sites for name in "abcdef"] == [True] * 3 + [False] * 3


def test_a_subgroup_that_is_only_better_is_named():
    finding = said(by_site((0.2, 0.2, 0.2, 0.2, 0.2, 0.02), 300), "subgroups")
    assert finding.level == "none"
    assert "Better than the rest, beyond chance: subgroup site: f" in finding.statement


def test_too_few_rows_to_compare_is_unknown():
    assert said(by_class((0.5, 0.01), (6, 300)), "subgroups").level == "unknown"
    tiny = summary(Ridge(), *line(), slices=np.arange(120) < 5, **QUICK)
    assert said(tiny, "subgroups").level == "unknown"
    assert "too few rows" in said(by_class((0.5, 0, 0), (6, 99, 99)), "subgroups").statement


def test_figures_that_allow_no_verdict_are_unknown():
    def centred(X, y, seed):
        return lambda rows: (rows[:, 0] > rows[:, 0].mean()).astype(int)

    assert said(summary(centred, *blobs(400), **QUICK), "subgroups").level == "unknown"


def test_regression_without_slices_has_a_reason_in_place_of_the_finding():
    found = summary(Ridge(), *line(), **QUICK)
    assert "subgroups" not in [each.topic for each in found.findings]
    reason = found.to_dict()["not_applicable"]["subgroups"]
    assert reason in " ".join(str(found).split())
    assert reason in words(found._repr_html_())


# Leakage


class SomeNeighbours(KNeighborsClassifier):
    """A distance-weighted vote among a random share of the training rows."""

    def __init__(self, share=0.08, random_state=None):
        super().__init__(weights="distance", n_neighbors=15)
        self.share, self.random_state = share, random_state

    def fit(self, X, y):
        kept = np.random.default_rng(self.random_state).random(len(y)) < self.share
        return super().fit(X[kept], y[kept])


@pytest.mark.parametrize(
    ("share", "rows", "level"), [(0.08, 1000, "serious"), (0.025, 3000, "notable")]
)
def test_members_found_for_certain_are_a_leak_whatever_the_auc(share, rows, level):
    found = summary(SomeNeighbours(share), *blobs(rows, shift=0.3), **TWO_BLOCKS)
    assert found.audit.interval[0] < 0.55
    assert found.audit.tpr["0.001"] > share / 2
    assert said(found, "leakage").level == level
    assert "at 0.1% false positives" in said(found, "leakage").statement


@pytest.mark.parametrize("seed", range(3))
def test_a_stable_learner_is_not_accused_of_a_leak(seed):
    found = summary(GaussianNB(), *blobs(1000, seed=seed, shift=1), **TWO_BLOCKS)
    assert said(found, "leakage").level == "none"


@pytest.mark.slow
def test_a_leak_in_one_small_subgroup_is_not_averaged_away():
    def noisy_in_the_east(X, y, seed):
        usual, memory = GaussianNB().fit(X[X[:, 0] < 90], y[X[:, 0] < 90]), nearest(X, y, seed)
        return lambda rows: np.where(rows[:, 0] > 90, memory(rows), usual.predict(rows))

    X, y = blobs(2000, shift=4)
    east = np.arange(2000) < 100
    X[east] = 99 + np.random.default_rng(0).normal(size=(100, 3))
    found = summary(noisy_in_the_east, X, y, slices=pd.Series(east, name="east"), **TWO_BLOCKS)
    assert found.audit.interval[0] < 0.55
    assert said(found, "leakage").level != "none"
    assert "On the subgroup east: True" in said(found, "leakage").statement


def test_no_attack_is_unknown_and_comes_before_none():
    found = summary(GaussianNB(), *blobs(400, shift=4), **QUICK)
    assert (found.findings[0].topic, found.findings[0].level) == ("leakage", "unknown")
    assert {each.level for each in found.findings[1:]} == {"none"}
    assert "Leakage (unknown): No attack could be run." in str(found)


@pytest.mark.parametrize("learner", [nearest, lambda X, y, seed: GaussianNB().fit(X, y).predict])
def test_an_attack_without_scores_says_that_it_saw_only_labels(learner):
    finding = said(summary(learner, *blobs(200, shift=0.7), **TWO_BLOCKS), "leakage")
    assert "saw only labels" in finding.statement


# Overfitting


def with_outliers():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1000, 3))
    return X, X[:, 0] + (generator.random(1000) < 0.01) * 100 * generator.normal(size=1000)


@pytest.mark.parametrize(
    ("learner", "data"),
    [
        (DecisionTreeRegressor(), with_outliers()),
        (DecisionTreeClassifier(), rare_class(0.02, 2.2)),
        (nearest, rare_class(0.02, 2.2)),
    ],
)
def test_overfitting_that_the_loss_hides_is_found_by_a_metric(learner, data):
    found = summary(learner, *data, **TWO_BLOCKS)
    assert found.gap.interval[0] < 0.02
    finding = said(found, "overfitting")
    assert finding.level in ("notable", "serious")
    assert finding.statement.startswith("It overfits.")
    assert "or more in 95% of the trainings" in finding.statement


def test_a_linear_model_does_not_overfit_a_heavy_tail():
    assert said(summary(Ridge(), *with_outliers(), **TWO_BLOCKS), "overfitting").level == "none"


@pytest.mark.parametrize("options", [{}, {"loss": "brier"}])
@pytest.mark.parametrize("rows", [600, 3000])
def test_a_correct_model_of_a_rare_class_raises_no_alarm(rows, options):
    data = rare_class(0.03, [1.2, 0, 0], rows)
    found = summary(LogisticRegression(), *data, **TWO_BLOCKS, **options)
    assert found.metrics["roc_auc"].heldout.mean == pytest.approx(0.8, abs=0.08)
    assert "no_better_than_baseline" not in warned(found)
    assert said(found, "overfitting").level == "none"
    assert "but the model's AUC is" in said(found, "overfitting").statement


@pytest.mark.parametrize(("offset", "level"), [(0.11, "none"), (0.3, "serious")])
def test_a_good_r2_excuses_a_loss_unless_that_is_clearly_worse_than_a_constant(offset, level):
    """The learner finds the rare large labels, and is off by `offset` on all rows."""
    X = np.random.default_rng(0).normal(size=(1000, 2))

    def fit(X, y, seed):
        return lambda rows: 5.0 * (rows[:, 0] > 1.7) + offset

    y = 5.0 * (X[:, 0] > 1.7) + X[:, 1] / 10
    found = summary(fit, X, y, loss_scale=1, pretrained_elsewhere=True, **QUICK)
    baseline = found.to_dict()["loss"]["baseline"]
    assert found.heldout_loss.mean > 0.98 * baseline
    assert (found.heldout_loss.interval[0] > baseline) == (level == "serious")
    assert said(found, "overfitting").level == level
    assert said(found, "labels").level != "unknown"


def test_a_model_that_ranks_a_rare_class_at_chance_is_still_called_useless():
    found = summary(LogisticRegression(), *rare_class(0.03, 0), **QUICK)
    assert "no_better_than_baseline" in warned(found)
    assert said(found, "overfitting").level == "serious"


def test_the_next_steps_warn_of_two_ways_to_fool_oneself():
    X, y = blobs(300, shift=1.5)
    found = summary(RandomForestClassifier(5), X, y, supersamples=1, splits=30)
    step = said(found, "overfitting").next_step
    assert "A smaller gap is not a better model: compare the runs" in step
    for topic, kind in (("leakage", "exposed"), ("labels", "suspect")):
        assert found.rows[kind].any()
        warning = f"Dropping {kind} rows and measuring the rest makes every later figure false."
        assert warning in said(found, topic).next_step
