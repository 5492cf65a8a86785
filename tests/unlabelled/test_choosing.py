"""Which learners may do without labels, and what is said to those that may not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity
from support import blobs, nearest, run, table

import genbound
from genbound import GenboundError

X, Y = blobs()
FEW = {"supersamples": 1, "splits": 2}


def density(X, y, seed):
    assert y is None
    return KernelDensity().fit(X)


def classifier(X, y, seed):
    return LogisticRegression().fit(X, y)


def figures(learner, X, y=None, **options):
    return run(learner, X, y, **FEW, **options).summary().to_dict()


@pytest.mark.parametrize(
    "learner", ["forest", LogisticRegression(), KMeans(2), classifier, nearest]
)
def test_a_learner_that_needs_labels_is_told_how_to_get_them(learner, tmp_path):
    with pytest.raises(GenboundError, match=r"The labels are missing\. Pass them as y"):
        run(learner, X)
    table().drop(columns="label").to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(GenboundError, match=r"predict with --target\. The columns are 'a', 'b'"):
        run(learner, tmp_path / "table.csv")


def test_a_fit_function_may_return_a_density():
    assert figures(density, X)["heldout_loss"] == figures(KernelDensity(), X)["heldout_loss"]


def test_a_search_over_densities_is_a_density():
    search = GridSearchCV(KernelDensity(), {"bandwidth": [0.5, 1]}, cv=2)
    assert figures(search, X)["loss"]["name"] == "negative log-likelihood"


def test_data_that_brings_its_labels_keeps_them_unless_the_learner_has_no_use_for_them(tmp_path):
    np.savez(tmp_path / "with.npz", X=X, y=Y)
    np.savez(tmp_path / "without.npz", X=X)
    assert figures(nearest, tmp_path / "with.npz")["task"] == "classification"
    expected = figures(KernelDensity(), X)["heldout_loss"]
    assert figures(KernelDensity(), tmp_path / "with.npz")["heldout_loss"] == expected
    assert figures(density, tmp_path / "without.npz")["heldout_loss"] == expected
    assert figures(density, tmp_path / "with.npz", task="unsupervised")["heldout_loss"] == expected
    wine = figures(GaussianMixture(), "wine", slices="target")
    features = load_wine(as_frame=True).data
    expected = figures(GaussianMixture(), features)["heldout_loss"]
    assert wine["heldout_loss"]["mean"] == pytest.approx(expected["mean"])
    assert len(wine["slices"]) == 3


def test_a_density_of_an_arff_file_has_all_its_columns(tmp_path):
    lines = ["@relation r", *(f"@attribute {name} numeric" for name in "abc"), "@data"]
    text = "\n".join(lines) + "\n" + pd.DataFrame(X).to_csv(index=False, header=False)
    (tmp_path / "table.arff").write_text(text)
    found = figures(KernelDensity(), tmp_path / "table.arff")["heldout_loss"]["mean"]
    assert found == pytest.approx(figures(KernelDensity(), X)["heldout_loss"]["mean"])


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (KernelDensity(), {"y": Y}, "leave out y"),
        (KernelDensity(), {"loss": "squared"}, "Leave out loss="),
        (KernelDensity(), {"positive": 1}, "Leave out --positive"),
        (KernelDensity(), {"keep_scores": True}, "Leave out draw_labels and keep_scores"),
        (KernelDensity(), {"loss_scale": 0}, "loss_scale"),
        (density, {"y": Y, "task": "unsupervised"}, "has no target"),
        ("forest", {"task": "unsupervised"}, "The labels are missing"),
    ],
)
def test_options_that_do_not_go_together_are_refused(learner, options, message):
    with pytest.raises(GenboundError, match=message):
        run(learner, X, **options)


def test_certificates_and_exported_plans_need_labels(tmp_path):
    with pytest.raises(GenboundError, match="The labels are missing"):
        genbound.export_plan(X, out=tmp_path)
    with pytest.raises(GenboundError, match="Only measure and audit"):
        genbound.export_plan(X, out=tmp_path, task="unsupervised")
    with pytest.raises(GenboundError, match="The labels are missing"):
        genbound.certify(KernelDensity(), X)


def test_the_command_needs_no_target_and_gates_on_the_findings(cli, tmp_path):
    table().to_csv("table.csv", index=False)
    source = "from sklearn.neighbors import KernelDensity\nmodel = KernelDensity(bandwidth=0.01)"
    (tmp_path / "kde.py").write_text(source)
    command = ["measure", "table.csv", "--learner", "kde.py:model", "--ignore", "label"]
    command += ["--supersamples", 1, "--splits", 20]
    assert cli(*command, "--json").json["task"] == "unsupervised"
    assert cli(*command, "--fail-on", "leakage:serious").code == 3
    no_guarantee = cli(*command, "--fail-on", "guarantee:serious")
    assert no_guarantee.code == 3
    assert "does not apply" in no_guarantee.out + no_guarantee.err
    refused = cli("measure", "table.csv")
    assert refused.code == 2
    assert "Name the column to predict with --target" in refused.err
