"""An audit of one fitted model that has no labels."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import skops.io
import wordy
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import warned

import genbound
from genbound import GenboundError

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)).round(6), columns=["a", "b"])
TRAIN, TEST = ROWS[:400], ROWS[400:]


def audit(model, train=TRAIN, test=TEST, **options):
    small = {"references": 20, "jobs": 1, "progress": False}
    return genbound.audit(model, train, X_test=test, **small | options)


def levels(summary):
    return {each.topic: each.level for each in summary.findings}


def test_a_sharp_density_leaks(tmp_path):
    model = make_pipeline(StandardScaler(), KernelDensity(bandwidth=0.005)).fit(TRAIN)
    summary = audit(model, test=TEST[["b", "a"]], out=tmp_path).summary()
    assert summary.heldout_loss.mean == pytest.approx(-model.score_samples(TEST).mean())
    assert summary.train_loss.mean == pytest.approx(-model.score_samples(TRAIN).mean())
    assert summary.audit.auc > 0.98
    assert summary.audit.epsilon > 2
    assert levels(summary)["leakage"] == levels(summary)["overfitting"] == "serious"
    record = summary.to_dict()
    assert record["references"]["resemble"]
    assert "--loss-scale" in record["not_applicable"].pop("guarantee")
    del record["not_applicable"]
    page = re.sub(
        r"<style.*?</style>|<[^>]*>", " ", (tmp_path / "rows.html").read_text(), flags=re.S
    )
    for text in (page, json.dumps(record), (tmp_path / "rows.csv").read_text()):
        assert not re.findall(r"label|class(?!ifier that)|suspect", text, re.IGNORECASE)


def test_a_gaussian_gets_a_guarantee_for_its_scaled_loss():
    model = GaussianMixture().fit(TRAIN)
    summary = audit(model, loss_scale=6).summary()
    scaled = (-model.score_samples(TEST) / 6).clip(0, 1).mean()
    expected = genbound.bounds.kl_inverse(scaled, -np.log(0.05) / 200)
    assert summary.heldout_guarantee.risk == pytest.approx(expected)
    assert "min(max(loss / 6, 0), 1)" in summary.heldout_guarantee.statement
    assert levels(summary)["leakage"] == levels(summary)["overfitting"] == "none"


@pytest.mark.parametrize("bandwidth", [0.005, 0.5])
def test_without_test_rows_the_references_stand_in(bandwidth):
    summary = audit(KernelDensity(bandwidth=bandwidth).fit(TRAIN), test=None).summary()
    assert summary.to_dict()["references"]["resemble"]
    assert (summary.audit.of, summary.audit.auc > 0.98) == ("references", bandwidth < 0.1)


def test_a_model_that_saw_its_test_rows_gets_no_guarantee():
    summary = audit(KernelDensity(bandwidth=0.05).fit(ROWS), loss_scale=6).summary()
    assert "saw_test_rows" in summary.heldout_guarantee.doubts


def test_tables_that_overlap_or_differ_are_found():
    model = GaussianMixture().fit(TRAIN)
    assert "tables_overlap" in warned(audit(model, test=ROWS[300:]).summary())
    shifted = audit(model, test=TEST.assign(b=TEST["b"] + 1)).summary()
    assert (shifted.shift.verdict, shifted.shift.columns) == ("differ", ["b"])
    assert levels(shifted)["overfitting"] == "unknown"
    assert "need not be overfitting" in " ".join(str(shifted).split())
    assert "constant guess" not in str(shifted)


def test_an_infinite_loss_ranks_last():
    model = KernelDensity(bandwidth=0.2, kernel="tophat").fit(TRAIN)
    summary = audit(model).summary()
    is_infinite = np.isinf(summary.rows["loss"])
    scores = summary.rows["attack_score"]
    assert scores[is_infinite].max() < scores[~is_infinite].min()
    assert summary.to_dict()["heldout_loss"]["mean"] is None
    assert "infinite" in summary._repr_html_()


def test_a_language_model_shows_its_exposed_texts_to_its_owner_alone(monkeypatch, tmp_path):
    wordy.act_as_pretrained(monkeypatch)
    texts, fit = wordy.texts(300), wordy.fine_tuning(0.05)
    model = fit(texts[:150], None, 0)
    summary = audit(model, texts[:150], texts[150:], learner=fit, out=tmp_path).summary()
    assert summary.audit.auc > 0.75
    surest = texts[summary.rows["attack_score"][:150].idxmax()]
    assert surest in (tmp_path / "rows.html").read_text()
    assert surest not in (tmp_path / "report.html").read_text()


def test_a_model_that_predicts_still_needs_its_labels():
    model = DecisionTreeClassifier().fit(TRAIN, TRAIN["a"] > 0)
    for options in ({}, {"task": "unsupervised"}):
        with pytest.raises(GenboundError, match=r"labels are missing|is for classification"):
            audit(model, **options)


def test_the_command_audits_a_saved_density(cli):
    model = GaussianMixture(2, random_state=0).fit(TRAIN)
    skops.io.dump(model, "model.skops")
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)
    command = ["audit", "model.skops", "--train", "train.csv", "--test", "test.csv"]
    record = cli(*command, "--references", 20, "--json").json
    assert record["heldout_loss"]["mean"] == pytest.approx(-model.score(TEST))
    assert record["task"] == "unsupervised"
