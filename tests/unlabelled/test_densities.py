"""Runs of models that have no labels: their figures, their findings and their reports."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import run, warned

import genbound
from genbound import GenboundError

X = np.random.default_rng(0).normal(size=(400, 2))
SIDE = {"side": np.where(X[:, 0] > 1, "far", "near")}
TWO_BLOCKS = {"supersamples": 1, "splits": 20}
SHARP, TOPHAT = KernelDensity(bandwidth=0.005), KernelDensity(bandwidth=0.3, kernel="tophat")


class Rescaled:
    """A density whose loss is in other units."""

    def __init__(self, rows, factor, offset):
        self.density = KernelDensity(bandwidth=0.15).fit(rows)
        self.factor, self.offset = factor, offset

    def losses(self, rows):
        return self.offset - self.factor * self.density.score_samples(rows)


def levels(summary):
    return {each.topic: each.level for each in summary.findings}


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    out = tmp_path_factory.mktemp("gaussian")
    return run(GaussianMixture(1), X, **TWO_BLOCKS, loss_scale=4, slices=SIDE, out=out)


@pytest.fixture(scope="module")
def sharp(tmp_path_factory):
    return run(SHARP, X, **TWO_BLOCKS, slices=SIDE, out=tmp_path_factory.mktemp("sharp"))


@pytest.fixture(scope="module")
def tophat(tmp_path_factory):
    return run(TOPHAT, X, **TWO_BLOCKS, slices=SIDE, out=tmp_path_factory.mktemp("tophat"))


def test_a_sharp_density_leaks_and_a_gaussian_hardly_does(gaussian, sharp):
    leaky, tight = sharp.summary(), gaussian.summary()
    assert leaky.audit.auc > 0.99
    assert leaky.audit.exposed > 380
    assert levels(leaky)["leakage"] == levels(leaky)["overfitting"] == "serious"
    assert tight.audit.auc < 0.57
    assert tight.audit.exposed == 0
    assert levels(tight)["leakage"] == levels(tight)["overfitting"] == "none"
    # Both sides leak wholly, so neither leaks more.
    assert {each.differences["audit"].verdict for each in leaky.slices} == {"cannot_tell"}


@pytest.mark.parametrize(
    "learner", [GaussianMixture(1), SHARP, make_pipeline(StandardScaler(), KernelDensity())]
)
def test_the_losses_are_scikit_learns_on_the_same_splits(learner):
    result = run(learner, X, supersamples=1, splits=4)
    (batch,) = result.evidence()
    rows = X[batch.rows]
    scores = np.array([learner.fit(rows[line]).score_samples(rows) for line in batch.trained])
    summary = result.summary()
    assert summary.heldout_loss.mean == pytest.approx(-scores[~batch.trained].mean(), rel=1e-9)
    assert summary.train_loss.mean == pytest.approx(-scores[batch.trained].mean(), rel=1e-9)


def test_the_interval_holds_the_true_risk_and_is_about_as_wide_as_it_should_be(gaussian):
    low, high = gaussian.summary().heldout_loss.interval
    # A standard normal in two dimensions has this entropy, and its loss has a variance of 1.
    assert low < np.log(2 * np.pi * np.e) < high
    assert (high - low) / 2 == pytest.approx(1.96 / np.sqrt(200), rel=0.15)


@pytest.mark.parametrize(("factor", "offset"), [(1e-5, 0), (1000, -1e5)])
def test_the_findings_do_not_depend_on_the_units(factor, offset):
    def measured(factor, offset):
        fit = lambda rows, _, seed: Rescaled(rows, factor, offset)  # noqa: E731
        return run(fit, X[:200], **TWO_BLOCKS, slices={"side": SIDE["side"][:200]}).summary()

    usual, other = measured(1, 0), measured(factor, offset)
    assert levels(usual) == levels(other)
    assert levels(usual)["overfitting"] != "none"
    assert other.gap.mean == pytest.approx(factor * usual.gap.mean)
    assert other.gap.interval == pytest.approx([factor * end for end in usual.gap.interval])
    assert other.audit.auc == pytest.approx(usual.audit.auc, abs=0.002)
    assert other.rows["flagged"].sum() == pytest.approx(usual.rows["flagged"].sum(), abs=3)
    (printed,) = re.findall(r"a\sgap\sof\s(\S+)", str(other))
    assert float(printed) == pytest.approx(other.gap.mean, rel=1e-3)


def test_a_subgroup_in_the_tail_fares_worse(gaussian):
    far, near = gaussian.summary().slices
    assert far.heldout_loss.mean > near.heldout_loss.mean > 1
    assert far.differences["heldout_loss"].verdict == "higher"
    assert levels(gaussian.summary())["subgroups"] == "serious"


def test_without_a_scale_there_is_no_bound_and_no_guarantee(sharp):
    summary = sharp.summary()
    record = summary.to_dict()
    assert not summary.bounds
    assert summary.heldout_guarantee.risk is record["scaled_losses"] is None
    assert "guarantee" not in levels(summary)
    assert "--loss-scale" in record["not_applicable"]["bounds"]
    assert "--loss-scale" in record["not_applicable"]["guarantee"]
    with pytest.raises(GenboundError, match="--loss-scale"):
        summary.plot("gap")


def test_the_bounds_and_the_guarantee_are_for_the_loss_clipped_at_both_ends():
    narrow = X * 0.2  # Its density is above 1 in the middle, so the loss is negative there.
    result = run(GaussianMixture(1), narrow, **TWO_BLOCKS, loss_scale=1.5)
    (batch,) = result.evidence()
    summary, scaled = result.summary(), (batch.losses / 1.5).clip(0, 1)
    outside = ((batch.losses < 0) | (batch.losses > 1.5)).mean()
    record, guarantee = summary.to_dict(), summary.heldout_guarantee
    assert summary.heldout_loss.mean < 0
    assert record["loss"]["clipped_share"] == pytest.approx(outside)
    heldout = scaled[~batch.trained].mean()
    assert record["scaled_losses"]["heldout_loss"]["mean"] == pytest.approx(heldout)
    expected = genbound.bounds.mean_risk_guarantee(heldout, n=200, delta=0.05)
    assert guarantee.risk == pytest.approx(expected)
    assert f"min(max(loss / 1.5, 0), 1), which clips {outside:.1%}" in guarantee.statement
    gap = heldout - scaled[batch.trained].mean()
    assert gap <= summary.bounds["difference_psi"].gap < 0.1
    assert "much_clipped" in warned(summary)


def test_an_infinite_loss_leaves_no_mean_and_ranks_last(tophat):
    (batch,) = tophat.evidence()
    assert np.isposinf(batch.losses).any()
    record = strict_json((tophat.path / "summary.json").read_text())
    assert record["heldout_loss"] == record["gap"] == {"mean": None, "std": None, "interval": None}
    assert record["train_loss"]["mean"] == pytest.approx(batch.losses[batch.trained].mean())
    assert "infinite" in record["loss"]["reason"]
    assert "infinite_losses" in warned(tophat.summary())
    # Only held-out rows are infinite. With those ranked last, every member is found before them.
    roc, infinite = record["audit"]["roc"], np.isposinf(batch.losses[~batch.trained]).mean()
    assert np.interp(1 - infinite, roc["fpr"], roc["tpr"]) > 0.95
    assert levels(tophat.summary())["subgroups"] == "unknown"


def test_a_model_that_is_infinite_on_every_new_row_overfits():
    summary = run(KernelDensity(bandwidth=1e-6, kernel="tophat"), X, **TWO_BLOCKS).summary()
    assert summary.audit.auc == 1
    assert levels(summary)["overfitting"] == "serious"


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (lambda rows: np.where(rows[:, 0] > 2, np.nan, 1), "a loss of NaN for"),
        (lambda rows: 1.0, "one loss for each row"),
        (lambda rows: ["low"] * len(rows), "no numbers"),
    ],
)
def test_faulty_losses_are_refused(losses, message):
    with pytest.raises(GenboundError, match=message):
        run(lambda X, y, seed: type("Model", (), {"losses": staticmethod(losses)})(), X)


@pytest.mark.parametrize("name", ["gaussian", "sharp", "tophat"])
def test_no_report_speaks_of_labels_or_classes(name, request, cli):
    result = request.getfixturevalue(name)
    record = strict_json((result.path / "summary.json").read_text())
    for topic in ("labels", "metrics"):
        assert record["not_applicable"].pop(topic) == "The rows have no labels."
    pages = [(result.path / page).read_text() for page in ("report.html", "rows.html")]
    texts = [re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL) for page in pages]
    texts += [json.dumps(record), (result.path / "rows.csv").read_text()]
    texts.append(cli("report", result.path, "--all-bounds").out.replace(str(result.path), ""))
    for text in texts:
        assert not re.findall(r"label|class|suspect|regression|\bnan\b", text, re.IGNORECASE)


@pytest.mark.parametrize("kind", ["gap", "metrics", "roc", "slices", "memorization"])
def test_the_charts_are_drawn(gaussian, kind):
    from matplotlib.figure import Figure

    assert gaussian.summary().plot(kind, ax=Figure().subplots()).has_data()


def test_runs_are_compared_row_for_row(gaussian, tophat):
    sharp, wide = (run(KernelDensity(bandwidth=each), X, **TWO_BLOCKS) for each in (0.1, 0.5))
    comparison = genbound.compare(sharp, wide, tophat)
    against_wide, against_infinite, _ = comparison.paired
    difference = wide.summary().heldout_loss.mean - sharp.summary().heldout_loss.mean
    assert against_wide.heldout_loss.mean == pytest.approx(difference)
    assert (against_wide.verdict, against_infinite.verdict) == ("lower", "cannot_tell")
    assert strict_json(json.dumps(comparison.to_dict()))["paired"][1]["gap"]["mean"] is None
    assert "<svg" in comparison._repr_html_()
    assert "min(max(loss / 4, 0), 1)" in " ".join(str(genbound.compare(gaussian, wide)).split())


def test_densities_of_different_spaces_are_not_compared():
    small = {"supersamples": 1, "splits": 2}
    one, two = (run(make_pipeline(PCA(k), GaussianMixture()), X, **small) for k in (1, 2))
    assert genbound.compare(one, two).to_dict()["unpaired"][0]["reason"] == "Their losses differ."
    metres, feet = (run(GaussianMixture(), rows, **small) for rows in (X, 3.28 * X))
    assert not genbound.compare(metres, feet).paired


@pytest.mark.parametrize("options", [{}, {"loss_scale": 5}])
def test_a_sweep_shows_the_gap_falling(tmp_path, options):
    small = {"supersamples": 1, "splits": 10, "jobs": 1, "progress": False}
    runs = genbound.sweep(GaussianMixture(), X, n=[10, 200], out=tmp_path, **small, **options)
    assert runs[0].summary().gap.mean > runs[1].summary().gap.mean
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_a_run_resumes_and_grows(tmp_path):
    first = run(SHARP, X, supersamples=1, splits=10, out=tmp_path)
    stored = {path: path.stat().st_mtime_ns for path in (tmp_path / "trainings").iterdir()}
    assert first.summary().audit.auc is None
    grown = run(SHARP, X, **TWO_BLOCKS, out=tmp_path)
    assert {path: path.stat().st_mtime_ns for path in stored} == stored
    assert genbound.load(tmp_path).summary().audit == grown.summary().audit
    with pytest.raises(GenboundError, match="other work"):
        run(SHARP, X + 1, **TWO_BLOCKS, out=tmp_path)


def test_groups_stay_together():
    generator = np.random.default_rng(1)
    groups = np.repeat(np.arange(100), 3)
    rows = generator.normal(size=(100, 2))[groups] + 0.01 * generator.normal(size=(300, 2))
    learner = KernelDensity(bandwidth=0.05)
    apart, together = run(learner, rows).summary(), run(learner, rows, groups=groups).summary()
    assert together.heldout_loss.mean > 2 * apart.heldout_loss.mean
    assert "line_order" in warned(apart)
    assert not warned(together)


def test_later_rows_that_drift_are_found():
    table = pd.DataFrame({"a": X[:, 0] + np.linspace(0, 6, 400), "day": np.arange(400)})
    summary = run(GaussianMixture(), table, time="day", supersamples=1).summary()
    early, last = table["a"][:360], table["a"][360:]
    expected = -norm.logpdf(last, early.mean(), early.std(ddof=0)).mean()
    assert summary.forward.periods[-1].heldout_loss.mean == pytest.approx(expected, rel=1e-5)
    assert levels(summary)["time"] == "serious"
    infinite = run(TOPHAT, table, time="day", supersamples=1).summary()
    assert levels(infinite)["time"] == "unknown"
    assert "Later rows" in infinite._repr_html_()


@pytest.mark.parametrize("options", [{"flips": 4}, {"exact": True, "n": 4, "splits": None}])
def test_flips_and_exact_runs_give_their_bounds(options):
    summary = run(TOPHAT, X[:60], loss_scale=4, supersamples=1, **options).summary()
    gap = summary.to_dict()["scaled_losses"]["gap"]["mean"]
    assert 0 < gap <= summary.bounds["fcmi"].gap
    assert any("erasure" in name for name in summary.bounds)


def test_a_few_exposed_rows_among_many_need_more_trainings():
    rows = np.random.default_rng(0).normal(size=(1000, 1))
    notes = run(GaussianMixture(), rows, **TWO_BLOCKS).summary().audit.notes
    assert "unless about 3 do" in notes[-1]
