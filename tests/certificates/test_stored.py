"""The certificate folder: loading, checking, resuming."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from certificates.stored import manifest, reviews, vector
from support import blobs, certify, line, small_network, snapshot, stored_weights, table
from torch import nn

import genbound
from genbound import GenboundError
from genbound.certificates.job import CertificateJob
from genbound.certificates.network import Evaluator
from genbound.learners import TorchLearner

DATA = blobs(400, shift=2)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return certify(small_network, *DATA, checkpoints=[2], out=tmp_path_factory.mktemp("c"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "copy")


def test_a_loaded_certificate_predicts_with_the_risk_it_states(original):
    loaded = genbound.load(original.path, model=small_network)
    X, y = blobs(5000, shift=2, seed=1)
    said = loaded.predict(X, seed=0)
    result = loaded.to_dict()
    assert np.mean(said != y) == pytest.approx(result["heldout_loss"], abs=0.04)
    assert np.mean(said != y) < loaded.risk_bound < 0.45
    assert np.array_equal(said, loaded.predict(X, seed=0))
    assert not np.array_equal(said, loaded.predict(X, seed=1))
    assert np.mean(loaded.predict(X, single_draw=True) != y) < result["single_draw"]["risk_bound"]


def test_the_best_epoch_is_certified_and_its_choice_accounted_for(original):
    result = original.to_dict()
    assert result["risk_bound"] == min(at["risk_bound"] for at in result["by_epoch"])
    assert [line["choices"] for line in result["ledger"]] == [26, 2, 26]


def test_predicting_needs_the_certified_network(original):
    with pytest.raises(GenboundError, match="model="):
        genbound.load(original.path).predict(DATA[0])

    def other():
        return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))

    with pytest.raises(GenboundError, match="not the network that was certified"):
        genbound.load(original.path, model=other).predict(DATA[0])


def test_a_table_is_certified_from_the_command_line(cli):
    frame = table(300).assign(town=["Oslo", "Pisa", None] * 100)
    frame.loc[::9, "a"] = np.nan
    frame.to_csv("t.csv", index=False)
    command = "certify t.csv --target label --model tabular-net --jobs 1 --out c --json"
    result = cli(*command.split()).json
    assert {"risk_bound", "delta", "kl", "train_loss"} <= set(result)
    assert (result["rows_set_aside"], result["n"]) == (20, 140)
    assert cli("report", "c", "--json").json == result
    text = " ".join(cli("report", "c").out.split())
    assert result["statement"] in text
    assert "Held-out guarantee" in text
    fresh = table(500, seed=1).assign(town="Riga")
    assert (
        np.mean(genbound.load("c").predict(fresh, seed=0) != fresh["label"]) < result["risk_bound"]
    )
    assert cli("report", "c", "--delta", 0.5).code == 2


def test_the_published_method_is_called_an_estimate():
    certificate = certify(small_network, *DATA, method="published", epochs=2)
    assert (certificate.risk_bound, certificate.to_dict()["kind"]) == (None, "estimate")
    assert certificate.statement.startswith("An estimate, not a guarantee")
    assert certificate.to_dict()["ledger"][0]["each"] == 0.05 / 54
    windows = [stored_weights(certificate, f"window-{k}")[-1] for k in range(10)]
    assert vector(certificate, "prior") == pytest.approx(np.mean(windows, axis=0), abs=1e-6)


@pytest.mark.parametrize("method", ["paired", "self"])
def test_regression(method):
    certificate = certify("tabular-net", *line(600), method=method)
    X, y = line(2000, seed=1)
    scale = manifest(certificate)["identity"]["loss"]["scale"]
    risk = np.minimum(abs(certificate.predict(X, seed=0) - y) / scale, 1).mean()
    assert risk < certificate.risk_bound < 0.5


def edit(folder, change):
    stored = json.loads((folder / "certificate.json").read_text())
    change(stored)
    (folder / "certificate.json").write_text(json.dumps(stored))


def move_a_weight(folder):
    tensors = safetensors.numpy.load_file(folder / "posterior.safetensors")
    tensors["0.bias"][0] += 1
    safetensors.numpy.save_file(tensors, folder / "posterior.safetensors")
    digest = hashlib.sha256((folder / "posterior.safetensors").read_bytes()).hexdigest()
    edit(folder, lambda stored: stored["hashes"].update(posterior=digest))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda f: edit(f, lambda m: m["result"].update(risk_bound=0.01)), "stated as 0.01"),
        (lambda f: edit(f, lambda m: m["counts"]["design"].update(sigmas=1)), "disagree"),
        (lambda f: edit(f, lambda m: m["counts"]["draw"].update(log_ratio=-9)), "disagree"),
        (lambda f: edit(f, lambda m: m.pop("counts")), "damaged"),
        (lambda f: edit(f, lambda m: m.pop("result")), "unfinished"),
        (move_a_weight, "kl is stated as"),
        (
            lambda f: (f / "prior.safetensors").write_bytes(b"12"),
            "prior.safetensors does not",
        ),
    ],
)
def test_report_says_if_the_figures_disagree(cli, folder, spoil, words):
    spoil(folder)
    outcome = cli("report", folder)
    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err


def test_all_bounds_is_refused_for_a_certificate(folder, cli):
    outcome = cli("report", folder, "--all-bounds")
    assert outcome.code == 2
    assert "--all-bounds is for runs" in outcome.err


def retrain(monkeypatch, which, instead):
    train = CertificateJob.train

    def replaced(job, key, sides):
        return instead() if key == which else train(job, key, sides)

    monkeypatch.setattr(CertificateJob, "train", replaced)


def test_trainings_resume(original, folder):
    for name in ("trainings/posterior.npz", "trainings/draw.npz", "draw.safetensors"):
        (folder / name).unlink()
    prior = snapshot(folder)[folder / "trainings" / "prior.npz"]
    again = certify(small_network, *DATA, checkpoints=[2], out=folder)
    assert again.to_dict() == original.to_dict()
    assert snapshot(folder)[folder / "trainings" / "prior.npz"] == prior


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["posterior", "prior"])
def test_weights_that_retrain_differently_are_measured_again(original, folder, monkeypatch, lost):
    retrain(monkeypatch, lost, lambda: stored_weights(original, lost) * 0)
    (folder / "trainings" / f"{lost}.npz").unlink()
    resumed = certify(small_network, *DATA, checkpoints=[2], out=folder).to_dict()
    assert resumed == certify(small_network, *DATA, checkpoints=[2]).to_dict()
    assert resumed["kl"] > original.kl


def test_another_delta_is_refused_untouched(folder):
    before = snapshot(folder)
    with pytest.raises(GenboundError, match=r"delta was 0\.05"):
        certify(small_network, *DATA, checkpoints=[2], out=folder, delta=0.1)
    assert snapshot(folder) == before


@pytest.mark.slow
def test_a_prior_serves_another_split(original, monkeypatch):
    options = {"checkpoints": [2], "split": 1}
    expected = certify(small_network, *DATA, **options).to_dict()
    retrain(monkeypatch, "prior", pytest.fail)
    assert certify(small_network, *DATA, prior_from=original.path, **options).to_dict() == expected
    with pytest.raises(GenboundError, match="seed was 0"):
        certify(small_network, *DATA, prior_from=original.path, seed=1, **options)


@pytest.mark.slow
def test_the_windows_serve_another_threshold(monkeypatch):
    published = {"method": "published", "epochs": 1}
    first = certify(small_network, *DATA, **published)
    expected = certify(small_network, *DATA, sigma_threshold=0.3, **published).to_dict()
    retrain(monkeypatch, "window-0", pytest.fail)
    again = certify(small_network, *DATA, sigma_threshold=0.3, prior_from=first.path, **published)
    assert again.to_dict() == expected != first.to_dict()


@pytest.mark.slow
def test_splits_share_the_priors_weight_draws_and_no_others(monkeypatch):
    whole_draws, on_half, on_all, noise = Evaluator.whole_draws, ([], []), ([], []), []

    def spy(on, mean, sigma, seed, draws):
        (on_all if len(on.rows) == len(DATA[0]) else on_half)[split].append(seed)
        return whole_draws(on, mean, sigma, seed, draws)

    monkeypatch.setattr(Evaluator, "whole_draws", spy)
    for split in (0, 1):
        made = certify(small_network, *DATA, method="published", epochs=1, split=split)
        noise.append(vector(made, "draw") - vector(made, "posterior"))
    assert on_all[0] == on_all[1] != []
    assert set(on_half[0]).isdisjoint(on_half[1])
    assert abs(np.corrcoef(*noise)[0, 1]) < 0.5


@pytest.mark.slow
def test_two_workers_give_the_same_certificate(original):
    assert certify(small_network, *DATA, checkpoints=[2], jobs=2).to_dict() == original.to_dict()


@pytest.mark.slow
def test_checking_needs_no_pytorch_and_certifying_says_what_to_install(original):
    code = (
        "import sys, importlib.util as u; find = u.find_spec\n"
        "u.find_spec = lambda name, *a: None if name == 'torch' else find(name, *a)\n"
        "import genbound\n"
        "print(genbound.load(sys.argv[1]).risk_bound, 'torch' in sys.modules)\n"
        "try: genbound.certify('fcnn', 'digits')\n"
        "except genbound.GenboundError as error: print(error)\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, Path(original.path)], text=True)
    assert printed.splitlines()[0] == f"{original.risk_bound} False"
    assert "pip install" in printed.splitlines()[1]


def test_an_edited_forward_pass_is_noticed():
    def build(slope):
        return nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(slope), nn.Linear(8, 2))

    certificate = certify(lambda: build(0.01), *DATA, epochs=1)
    with pytest.raises(GenboundError, match="not the network that was certified"):
        genbound.load(certificate.path, model=lambda: build(0.5)).predict(DATA[0])


def test_images_must_keep_their_type():
    X = np.random.default_rng(0).integers(256, size=(40, 16, 16), dtype=np.uint8)
    certificate = certify("fcnn", X, np.arange(40) % 2, epochs=1)
    assert set(certificate.predict(X)) <= {0, 1}
    with pytest.raises(GenboundError, match="uint8"):
        certificate.predict(X / 255)


@pytest.mark.parametrize("target", [0, 0.9])
def test_a_target_loss_that_is_not_reached_is_pointed_out(target):
    learner = TorchLearner(small_network, epochs=1, target_loss=target)
    names = [each.name for each in certify(learner, *DATA, method="published").warnings]
    assert names == ["missed_target"] * (target == 0)


@pytest.mark.parametrize("name", ["text-1", "text-2", "holdout-2"])
def test_each_format_opens_predicts_and_resumes(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures" / name, tmp_path / name)
    opened, trained = genbound.load(folder), snapshot(folder / "trainings")
    assert opened.risk_bound == pytest.approx(manifest(opened)["result"]["risk_bound"])
    model, options = "linear", {}
    if name.startswith("text"):
        model, options = "tabular-net", {"epochs": 2}
        said = opened.predict(reviews(20, seed=1), single_draw=True).tolist()
        assert said == json.loads((folder / "predictions.json").read_text())
    for _ in range(2):  # the first time writes it in today's format
        again = certify(model, reviews(), "label", out=folder, **options)
        assert again.risk_bound == pytest.approx(opened.risk_bound)
    assert snapshot(folder / "trainings") == trained
