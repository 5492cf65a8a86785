"""One fitted model of any kind, certified by the rows that it never saw."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from support import blobs, certify, line, nearest, small_network, snapshot, table, warned

import genbound
from genbound import GenboundError
from genbound.learners import TorchLearner


def limit(errors, n, delta=0.05):
    exact = stats.binomtest(errors, n, alternative="less").proportion_ci(1 - delta).high
    return pytest.approx(exact, rel=1e-8)


def kl_limit(q, n, delta=0.05):
    def excess(r):
        return q * mpmath.log(q / r) + (1 - q) * mpmath.log((1 - q) / (1 - r)) + np.log(delta) / n

    return pytest.approx(float(mpmath.findroot(excess, (q, 1 - 1e-12), solver="bisect")), rel=1e-8)


def numbered(X):
    return np.c_[X, np.arange(len(X)) / 1e6]


def remembering(learner):
    """Its model says which rows of `numbered` trained it."""

    def fit(X, y, seed):
        model = learner().fit(X, y)
        model.rows = np.rint(X[:, -1] * 1e6).astype(int)
        return model

    return fit


def test_the_bounds_are_scipys_on_the_rows_that_the_returned_model_never_saw():
    X, y = blobs(400, shift=1)
    certificate = certify(remembering(KNeighborsClassifier), X := numbered(X), y, holdout_share=0.3)
    result, out = certificate.to_dict(), ~np.isin(range(400), certificate.model.rows)
    wrong = certificate.predict(X) != y
    assert (result["method"], result["n"], result["trained_on"]) == ("holdout", out.sum(), 280)
    assert certificate.risk_bound == limit(wrong[out].sum(), 120)
    assert certificate.train_loss == pytest.approx(wrong[~out].mean())
    for each in result["classes"]:
        rows = out & (y == each["label"])
        assert each["risk_bound"] == limit(wrong[rows].sum(), rows.sum(), 0.05 / 2)
    assert genbound.load(certificate.path).to_dict() == result


def test_nothing_of_a_heldout_row_reaches_the_model_or_the_loss():
    X, y = line(200)
    one = certify(remembering(LinearRegression), X := numbered(X), y)
    out = ~np.isin(range(200), one.model.rows)
    other = certify(remembering(LinearRegression), X + 9 * out[:, None], y + 1000 * out)
    assert other.model.coef_.tolist() == one.model.coef_.tolist()
    assert other.to_dict()["loss"] == one.to_dict()["loss"] == "min(|error| / 8, 1)"
    loss = np.minimum(abs(one.predict(X) - y) / 8, 1)[out].mean()
    assert one.risk_bound == kl_limit(loss, 50)


def test_groups_are_held_out_whole_and_weigh_equally():
    X, y = blobs(600, shift=1)
    groups = np.sqrt(np.arange(600) * 4).astype(int)
    certificate = certify(remembering(LogisticRegression), X := numbered(X), y, groups=groups)
    result, trained = certificate.to_dict(), np.isin(range(600), certificate.model.rows)
    assert set(groups[trained]).isdisjoint(groups[~trained])
    rows = pd.DataFrame({"wrong": certificate.predict(X) != y, "group": groups, "y": y})[~trained]
    for figures, part in [(result, rows), (result["classes"][1], rows[rows["y"] == 1])]:
        means = part.groupby("group")["wrong"].mean()
        delta = 0.05 if figures is result else 0.025
        assert figures["risk_bound"] == kl_limit(means.mean(), len(means), delta)
    assert "recall" not in result["classes_statement"]
    assert f"held-out loss is {rows['wrong'].mean():.3f}" in certificate.statement


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_coverage(grouped):
    """A table of majority votes, whose risk has a closed form. A group is one row, many times."""
    sets, delta, failed = 100, 0.2, Counter()
    chance = np.where(np.arange(30) % 2, 0.8, 0.3)

    def votes(X, y, seed):
        return (np.bincount(X[:, 0], 2 * y - 1, 30) > 0).astype(int).take

    for seed in range(sets):
        generator = np.random.default_rng(seed)
        x = generator.integers(30, size=200)
        y, copies = (generator.random(200) < chance[x]).astype(int), 1 + 19 * grouped
        groups = np.arange(200).repeat(copies) if grouped else None
        made = certify(
            votes,
            x.repeat(copies)[:, None],
            y.repeat(copies),
            groups=groups,
            delta=delta,
            seed=seed,
        )
        says, result = made.predict(np.arange(30)), made.to_dict()
        risk = np.mean(np.where(says, 1 - chance, chance))
        of_class = np.average(says, weights=1 - chance), np.average(1 - says, weights=chance)
        failed["risk"] += made.risk_bound < risk
        failed["classes"] += any(
            each["risk_bound"] < true
            for each, true in zip(result["classes"], of_class, strict=True)
        )
        failed["the loss itself"] += result["heldout_loss"] < risk
    allowed = stats.binom.ppf(0.999, sets, delta)
    assert failed.pop("the loss itself") > allowed >= max(failed.values())


def test_an_already_fitted_model_is_tested_on_every_row(tmp_path):
    X, y = blobs(300, seed=1)
    model = LogisticRegression().fit(X, y + (X[:, 0] > 2.5))  # it knows a class that these lack
    X, y = blobs(200)
    certificate = certify(model, X, y, already_fitted=True, out=tmp_path)
    assert (model.predict(X) == 2).any()
    assert certificate.risk_bound == limit((model.predict(X) != y).sum(), 200)
    assert certificate.model is model
    assert certificate.train_loss is None
    before = snapshot(tmp_path)
    with pytest.raises(GenboundError, match="predicts otherwise"):
        certify(LogisticRegression().fit(X, y), X, y, already_fitted=True, out=tmp_path)
    assert snapshot(tmp_path).items() >= {(k, v) for k, v in before.items() if k.name != ".lock"}


def test_a_scale_that_saw_the_heldout_labels_is_accounted_for():
    X, y = line(200)
    loss = np.minimum(abs(3 * X[:, 0] - y) / 8, 1).mean()
    for scale, delta in (None, 0.05 / (2 * 4 * 5)), (8, 0.05):
        made = certify(lambda X: 3 * X[:, 0], X, y, already_fitted=True, loss_scale=scale)
        assert made.risk_bound == kl_limit(loss, 200, delta)


def test_a_loss_on_probabilities():
    model, (X, y) = LogisticRegression().fit(*blobs(seed=1)), blobs()
    brier = np.mean((model.predict_proba(X)[:, 1] - y) ** 2)
    assert certify(model, X, y, already_fitted=True, loss="brier").risk_bound == kl_limit(
        brier, 120
    )


def test_probabilities_keep_their_order_where_the_rows_lack_a_class():
    def miss(labels, probabilities):
        return 1 - probabilities[np.arange(len(labels)), labels]

    X, y = blobs()
    model = LogisticRegression().fit(X, y + (X[:, 0] > 1.5))
    made = certify(model, X, y + 1, already_fitted=True, loss=miss)
    assert made.risk_bound == kl_limit(miss(y + 1, model.predict_proba(X)).mean(), 120)
    assert [(each["label"], each["n"]) for each in made.to_dict()["classes"]] == [
        (1, 120 - y.sum()),
        (2, y.sum()),
    ]


def test_the_model_takes_the_rows_that_were_certified_and_gives_what_was_scored():
    X, y = blobs()
    made = certify(LogisticRegression(), frame := pd.DataFrame({"v": list(X)}), y, loss="brier")
    result, brier = made.to_dict(), np.mean((made.model.predict_proba(frame)[:, 1] - y) ** 2)
    assert brier == pytest.approx(0.75 * result["train_loss"] + 0.25 * result["heldout_loss"])
    assert np.mean(made.predict(frame) == y) > 0.8


def test_a_learner_that_would_train_in_place_is_refused():
    lock = threading.Lock()
    with pytest.raises(GenboundError, match="cannot be copied"):
        certify(lambda X, y, seed: lock and nearest(X, y, seed), *blobs())


def test_a_fitted_module_whose_reading_would_be_a_guess_is_refused():
    from torch import nn

    X, y = blobs()
    for network, rows in (
        (nn.Linear(3, 3), X),
        (nn.Linear(3, 1), X),
        (nn.Linear(4, 2), np.ones((120, 4, 4), "u1")),
    ):
        with pytest.raises(GenboundError, match="Give a function predict"):
            certify(network, rows, y, already_fitted=True)


def test_a_page_to_share_gives_no_small_class_away(cli):
    X, y = blobs()
    certify("knn", X, np.where(np.arange(120) % 10 == 0, "rare", y.astype(str)), out="c")
    assert "all hold together" in Path("c/rows.html").read_text()
    assert "all hold together" not in Path("c/report.html").read_text()
    for flags, shown in ((), True), (("--no-rows",), False):
        printed = " ".join(cli("report", "c", *flags).out.split())
        assert ("all hold together" in printed) == shown


def test_predictions_that_depend_on_other_rows_get_no_certificate():
    def ranks(X, y, seed):
        return lambda rows: (rows[:, 0] > rows[:, 0].mean()).astype(int)

    certificate = certify(ranks, *blobs(400))
    assert (certificate.risk_bound, certificate.to_dict()["classes"]) == (None, [])
    assert "predictions_not_rowwise" in warned(certificate)
    assert "at most" not in repr(certificate)


def test_a_doubt_reaches_the_classes_too():
    result = certify("knn", pd.concat([table()] * 2), "label").to_dict()
    assert result["doubts"] == ["duplicate_rows"]
    assert "withheld (duplicate_rows)" in result["statement"]
    assert (result["risk_bound"], result["classes"], result["classes_statement"]) == (
        None,
        [],
        None,
    )


def test_a_resumed_certificate_returns_the_certified_model_or_none(tmp_path):
    def fit(X, y, seed):
        log = Path(path)
        log.write_text(log.read_text() + ".")
        return nearest(X, y if len(log.read_text()) < 4 else 1 - y, seed)

    path, (X, y) = str(tmp_path / "fits"), blobs()
    Path(path).write_text("")
    first, second, third = (certify(fit, X, y, out=tmp_path / "c") for _ in range(3))
    assert Path(path).read_text() == ".."  # on wrong labels, and then on the right ones
    assert second.to_dict() == first.to_dict()
    assert second.predict(X).tolist() == first.predict(X).tolist()
    with pytest.raises(GenboundError, match="does not repeat"):
        third.predict(X)


def test_the_saved_model_has_its_hash_recorded_and_is_never_opened(cli):
    (frame := table(200)).to_csv("t.csv", index=False)
    command = ["certify", "t.csv", "--target", "label", "--model", "forest", "--json"]
    unsaved, saved = cli(*command).json, cli(*command, "--save-model", "models/m.pkl").json
    content = Path("models/m.pkl").read_bytes()
    assert (
        saved
        == unsaved | {"model_sha256": hashlib.sha256(content).hexdigest()}
        == cli(*command).json
    )
    wrong = (pickle.loads(content).predict(frame) != frame["label"]).sum()
    assert wrong == round(50 * saved["heldout_loss"] + 150 * saved["train_loss"])
    before = snapshot(Path("models"))
    assert (cli(*command, "--save-model", "models/m.pkl").json, snapshot(Path("models"))) == (
        saved,
        before,
    )
    (folder,) = Path("genbound-runs").glob("t-csv-forest-certificate-*")
    assert saved["model_sha256"] in "".join(cli("report", folder).out.split())
    with pytest.raises(GenboundError, match="runs no code"):
        genbound.load(folder).predict(frame)
    stored = json.loads((folder / "certificate.json").read_text())
    stored["result"]["classes"][0]["risk_bound"] = 0.01
    (folder / "certificate.json").write_text(json.dumps(stored))
    assert "stated as 0.01" in cli("report", folder).err


def test_a_network_can_be_certified_as_it_is_and_the_other_methods_say_so():
    from torch.optim import Adam

    learner = TorchLearner(small_network, epochs=5, optimizer=partial(Adam, lr=0.05))
    noisy, plain = (certify(learner, *blobs(400), method=each) for each in (None, "holdout"))
    assert "--method holdout" in noisy.to_dict()["advice"]
    assert plain.risk_bound < noisy.risk_bound
    X, y = blobs(seed=1)
    again = certify(plain.model.network, X, y, already_fitted=True)
    assert again.risk_bound == limit((plain.predict(X) != y).sum(), 120)


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (FrozenEstimator(LogisticRegression().fit(*blobs())), {}, "stays fitted"),
        (LogisticRegression(), {"already_fitted": True}, "not fitted"),
        ("forest", {"already_fitted": True}, "needs a fitted model"),
        (small_network, {"already_fitted": True}, "needs a fitted model"),
        (nearest, {"already_fitted": True, "holdout_share": 0.5}, "already fitted"),
        ("forest", {"holdout_share": 1}, "between 0 and 1"),
        ("forest", {"sigma": 0.1}, "not for the holdout method"),
        ("forest", {"save_model": "."}, "is a folder"),
        ("forest", {"groups": np.zeros(120)}, "group"),
        (small_network, {"save_model": "m.pkl"}, "not for the paired method"),
        (small_network, {"groups": np.arange(120) // 2}, "holdout method"),
    ],
)
def test_refusals_give_their_reason(model, options, reason):
    with pytest.raises(GenboundError, match=reason):
        certify(model, *blobs(), **options)


@pytest.mark.slow
def test_adult_agrees_with_scipy_without_pytorch(tmp_path):
    data = Path(os.environ.get("GENBOUND_DATA", "no data"), "tables", "adult.csv.gz")
    if not data.exists():
        pytest.skip("needs tables/adult.csv.gz under GENBOUND_DATA")
    code = (
        "import sys, importlib.util as u; find = u.find_spec\n"
        "u.find_spec = lambda name, *a: None if name == 'torch' else find(name, *a)\n"
        "from genbound.cli import main\n"
        "try: main()\n"
        "finally: assert 'torch' not in sys.modules"
    )
    command = ["certify", data, "--target", "income", "--model", "boosting", "--json"]
    result = json.loads(
        subprocess.check_output([sys.executable, "-c", code, *command], cwd=tmp_path)
    )
    assert result["risk_bound"] == limit(round(result["heldout_loss"] * result["n"]), result["n"])
    assert (result["risk_bound"] < 0.145, result["doubts"]) == (True, [])
