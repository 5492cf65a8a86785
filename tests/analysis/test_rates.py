"""The four rates of two classes, overall and in slices, and slices that cross columns."""

import json

import numpy as np
import pandas as pd
import pytest
from analysis.built import analysed, drawn, evidence_of, finding, tenths
from report.reading import words
from scipy.special import ndtr
from scipy.stats import binomtest, norm
from sklearn.metrics import confusion_matrix, precision_score, recall_score
from support import blobs, run, table

import genbound
from genbound.api.slicing import slice_columns
from genbound.data.source import as_dataset
from genbound.display.terminal import terminal
from genbound.display.text import as_text, figure
from genbound.findings.metrics import MetricRecord
from genbound.findings.slices import SliceRecord
from genbound.stats.cutting import slicings
from genbound.stats.influence import RowParts
from genbound.stats.intervals import holm
from genbound.stats.metrics import RATES, MetricTally

QUICK = {"supersamples": 1, "splits": 4}


def scikit_learns(labels, predictions):
    shares = confusion_matrix(labels, predictions, normalize="true")
    recall, precision = recall_score(labels, predictions), precision_score(labels, predictions)
    return np.array([recall, shares[0, 1], precision, predictions.mean()])


@pytest.mark.parametrize("one_model", [True, False])
def test_the_rates_and_their_differences_are_scikit_learns(one_model):
    generator = np.random.default_rng(0)
    labels, log_odds = drawn(generator, 2000)
    site = generator.choice(list("abc"), 2000, p=[0.5, 0.3, 0.2])
    trained = np.arange(2000) < 1600 if one_model else tenths(generator, 2000)
    results = analysed(evidence_of(labels, log_odds, trained), {"site": site})

    def expected(sides, rows):
        lines = np.atleast_2d(sides) & rows
        return np.mean([scikit_learns(labels[at], 1 * (log_odds[at] > 0)) for at in lines], axis=0)

    parts = [(each.metrics, site == each.value) for each in results[SliceRecord].slices]
    for metrics, rows in [(results[MetricRecord].metrics, True), *parts]:
        assert [metrics[name].train.mean for name in RATES] == pytest.approx(
            expected(trained, rows)
        )
        heldout = [metrics[name].heldout.mean for name in RATES]
        assert heldout == pytest.approx(expected(~trained, rows))
    for each in results[SliceRecord].slices:
        excess = expected(~trained, site == each.value) - expected(~trained, site != each.value)
        found = [each.differences[name].mean for name in RATES]
        assert found == pytest.approx(excess, abs=1e-9 if one_model else 0.02)


@pytest.mark.parametrize(("found", "positives"), [(0, 4), (1, 3), (1, 40), (12, 12), (20, 50)])
def test_the_interval_of_a_rate_is_the_exact_one(found, positives):
    labels = np.tile(np.arange(100) < positives, 2).astype(int)
    log_odds = np.tile(np.where(np.arange(100) < found, 1.0, -1.0), 2)
    metrics = analysed(evidence_of(labels, log_odds, np.arange(200) < 100))[MetricRecord].metrics
    exact = binomtest(found, positives).proportion_ci()
    assert metrics["recall"].heldout.interval == pytest.approx(exact, abs=0.003)


def coverage_of_rates(design, share, distance, grouped, draws=400, rows=200):
    """Return how often each held-out rate's interval holds the truth, among those that are given.

    The rows fall into `draws` slices, each of which is an independent sample.
    """
    generator, total = np.random.default_rng(0), draws * rows
    units = np.arange(total) // (5 if grouped else 1)
    count = units.max() + 1
    labels = (generator.random(count) < share).astype(int)[units]
    noise = 0.8 * generator.normal(size=count)[units] + 0.6 * generator.normal(size=total)
    if design == "tenths":
        trained = tenths(generator, count)[:, units]
    else:
        trained = (generator.random(count) < 0.8)[units]
    log_odds = noise + distance * (2 * labels - 1)
    evidence = evidence_of(labels, log_odds, trained, units if grouped else None)
    tally = MetricTally(evidence, RowParts(np.arange(total) // rows, draws), positive=1)
    tally.add(evidence.batches[0])
    recall = ndtr(distance)
    selected = share * recall + (1 - share) * (1 - recall)
    truths = dict(
        zip(RATES, [recall, 1 - recall, share * recall / selected, selected], strict=True)
    )
    metrics = [tally.metrics(part) for part in range(draws)]
    covered = {}
    for name, truth in truths.items():
        ends = [each[name].heldout.interval for each in metrics if each[name].heldout]
        covered[name] = np.mean([low <= truth <= high for low, high in ends])
    return covered


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "share", "distance", "grouped"),
    [
        ("one model", 0.05, 0.0, False),  # two held-out positives
        ("one model", 0.1, 1.7, False),
        ("one model", 0.4, 2.3, False),
        ("one model", 0.3, 1.0, True),
        ("tenths", 0.1, 1.0, False),
    ],
)
def test_the_intervals_hold_their_coverage_where_positives_are_few(
    design, share, distance, grouped
):
    assert min(coverage_of_rates(design, share, distance, grouped).values()) >= 0.94


def two_sites(shares=(0.3, 0.3), distances=((1, 1), (1, 1)), rows=20_000):
    """Each site has its share of positives, and a distance for its negatives and its positives."""
    generator, site = np.random.default_rng(0), np.arange(rows) % 2
    labels = (generator.random(rows) < np.array(shares)[site]).astype(int)
    log_odds = generator.normal(size=rows) + np.array(distances)[site, labels] * (2 * labels - 1)
    evidence = evidence_of(labels, log_odds, np.arange(rows) < rows // 2)
    return analysed(evidence, {"site": np.array(["a", "b"])[site]})


def test_a_lower_recall_is_a_fault_although_the_error_rate_is_lower():
    results = two_sites(shares=(0.05, 0.5), distances=((1.4, 0), (1, 1.2)))
    first, _ = results[SliceRecord].slices
    assert first.differences["heldout_loss"].verdict == "lower"
    found = finding(results, "subgroups")
    assert found.statement.startswith("Subgroup site: a fares worst, with a held-out recall of 0.")
    assert (found.level, found.value) == ("serious", first.metrics["recall"].heldout.mean)
    assert "subgroup site: b (" in found.statement
    assert "false-positive rate 0.1" in found.statement


def test_other_base_rates_alone_are_no_fault():
    results = two_sites(shares=(0.1, 0.5))
    verdicts = [results[SliceRecord].slices[0].differences[name].verdict for name in RATES]
    assert verdicts == ["cannot_tell", "cannot_tell", "lower", "lower"]
    assert finding(results, "subgroups").level == "none"
    assert "The selection rate differs by site" in finding(results, "subgroups").statement


def test_all_differences_share_one_correction():
    slices = two_sites(distances=((1, 0.85), (1, 1)))[SliceRecord].slices
    tests = [each for part in slices for each in part.differences.values()]
    errors = [np.diff(each.interval)[0] / (2 * norm.ppf(0.975)) for each in tests]
    alone = 2 * norm.sf(np.abs([each.mean for each in tests]) / errors)
    assert len(tests) >= 12
    assert [each.p_value for each in tests] == pytest.approx(holm(alone))


def share_with_a_false_verdict(share, distance, draws=100):
    generator, false = np.random.default_rng(0), []
    for _ in range(draws):
        evidence = evidence_of(*drawn(generator, 1000, share, distance), np.arange(1000) < 600)
        site = generator.choice(4, 1000, p=[0.05, 0.1, 0.25, 0.6])
        slices = analysed(evidence, {"site": site})[SliceRecord].slices
        tests = [each for part in slices for each in part.differences.values()]
        false.append(any(each.verdict != "cannot_tell" for each in tests))
    return np.mean(false)


@pytest.mark.slow
@pytest.mark.parametrize(("share", "distance"), [(0.15, 0.7), (0.3, 1.6)])
def test_slices_at_random_seldom_get_a_verdict(share, distance):
    assert share_with_a_false_verdict(share, distance) <= 0.05


def test_three_classes_have_no_rates():
    X, _ = blobs()
    assert not run("knn", X, np.arange(120) % 3, **QUICK).summary().metrics.keys() & set(RATES)


# Crossed slices


def people(rows=600):
    generator = np.random.default_rng(1)
    sex, age = generator.choice(["F", "M"], rows), generator.uniform(18, 90, rows).round(3)
    return table(rows).assign(sex=sex, age=age)


def titles(given, frame):
    dataset = as_dataset(frame.drop(columns="label"), frame["label"], task=None)
    return [each.columns for each in slicings(slice_columns(given, dataset.index, dataset))]


def test_columns_are_crossed_by_a_plus_or_a_tuple_and_a_real_name_wins():
    frame = people(40).assign(**{"a+b": 1})
    assert titles("sex + age", frame) == titles([("sex", "age")], frame) == [("sex", "age")]
    assert titles(("sex", "age"), frame) == [("sex",), ("age",)]
    assert titles(["a+b", "b+a", ("a+b", "sex")], frame) == [("a+b",), ("b", "a"), ("a+b", "sex")]
    assert titles(["sex+sex", ("sex",)], frame) == [("sex",)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("sex+agee", "Did you mean 'age'"),
        ("sex+", "lacks the name of a column"),
        ([()], "lacks the name of a column"),
        (["a+b", ("a", "b")], "another order"),
    ],
)
def test_a_bad_crossing_is_refused(given, message):
    with pytest.raises(genbound.GenboundError, match=message):
        titles(given, people(40).assign(**{"a+b": 1}))


def test_crossed_slices_are_stored_and_shared_without_their_edges(tmp_path):
    frame = people()
    run("linear", frame, "label", slices=["sex+age"], out=tmp_path, **QUICK)
    found = genbound.load(tmp_path).summary()
    first, edge = found.slices[0], found.slices[0].value.removeprefix("F & ≤ ")
    assert (first.column, len(found.slices)) == ("sex+age", 8)
    assert first.rows == sum((frame.sex == "F") & (frame.age <= float(edge)))
    shared = found.to_dict(rows=False)
    assert shared["slices"][0]["value"] == "F & range 1 of 4 (lowest)"
    assert f"≤ {edge}" in (tmp_path / "rows.html").read_text()
    assert f"≤ {edge}" not in json.dumps(shared, ensure_ascii=False) + found._repr_html_()
    printed = as_text(terminal(found._page()), width=80)
    assert figure(first.heldout_loss) in printed
    assert figure(first.gap) in printed
    for name in RATES:
        assert figure(found.metrics[name].heldout) in printed
        assert figure(first.metrics[name].heldout) in printed
        assert figure(first.metrics[name].heldout) in words(tmp_path / "rows.html")


def test_text_that_looks_like_a_range_keeps_its_name():
    bands = pd.Series(np.where(np.arange(120) < 60, "≤ 50K", "> 50K"), name="band")
    shared = run("knn", *blobs(), slices=bands, **QUICK).summary().to_dict(rows=False)
    assert {each["value"] for each in shared["slices"]} == {"≤ 50K", "> 50K"}


def test_no_margin_gives_away_a_small_cell_and_no_id_is_crossed():
    frame = people(616).drop(columns="age")
    frame["sex"] = np.repeat(["F", "M"], 308)
    frame["race"] = np.tile(np.repeat(["p", "q", "r"], [200, 100, 8]), 2)
    frame["patient_id"] = np.arange(616) % 3
    slices = ["sex", "sex+race", "sex+patient_id"]
    shared = run("linear", frame, "label", slices=slices, **QUICK).summary().to_dict(rows=False)
    # F, minus F & p and F & q, would be the eight rows of F & r.
    assert [each["value"] for each in shared["slices"]] == ["F", "M", "F & p", "M & p"]
