"""The gap and its bounds are drawn against n or the epoch, with error bars."""

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import genbound

matplotlib.use("Agg")
SMALL = {"supersamples": 3, "splits": 10, "jobs": 1, "progress": False}


@pytest.fixture(scope="module")
def runs():
    return genbound.sweep("knn", "breast-cancer", n=[30, 120], **SMALL)


def test_a_sweep_draws_each_figure_with_its_bar(runs):
    ax = genbound.compare(*reversed(runs)).plot(ax=Figure().subplots())
    drawn = {
        line.get_label(): (line.get_xydata(), np.array(bars.get_segments())[..., 1])
        for line, bars in zip(ax.get_legend_handles_labels()[0], ax.collections, strict=True)
    }
    summaries = [run.summary() for run in runs]
    points, bars = drawn["measured gap"]
    np.testing.assert_allclose(points, [(each.n, each.gap.mean) for each in summaries])
    np.testing.assert_allclose(bars, [each.gap.interval for each in summaries])
    for label, name in [("pooled f-CMI bound", "pooled"), ("plug-in f-CMI bound", "fcmi")]:
        points, bars = drawn[f"{label} (estimate)"]
        bounds = [each.bounds[name] for each in summaries]
        np.testing.assert_allclose(points[:, 1], [each.gap for each in bounds])
        np.testing.assert_allclose(np.diff(bars)[:, 0], [2 * each.std for each in bounds])
    assert "one standard deviation" in " ".join(ax.get_legend().get_title().get_text().split())


def test_other_comparisons_have_no_curve_over_n(runs):
    other = genbound.measure("linear", "breast-cancer", n=30, **SMALL)
    with pytest.raises(genbound.GenboundError, match="nothing but n"):
        genbound.compare(runs[0], other).plot()


def test_only_two_classes_make_the_pooled_bound_the_f_cmi_bound(runs):
    assert "pooled f-CMI bound (pooled)" in str(runs[0].summary())
    for data, loss in [("wine", None), ("diabetes", None), ("breast-cancer", "brier")]:
        text = str(genbound.measure("knn", data, loss=loss, n=30, **SMALL).summary())
        assert "pooled loss-pair bound (pooled)" in text
        assert "pooled f-CMI" not in text
        assert ("plug-in f-CMI bound" in text) == (data == "wine")
