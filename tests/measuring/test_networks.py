"""Networks, checkpoints and sweeps through the API and the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import SMALL, blobs, nearest, run, small_network, summary, table

import genbound
from genbound import GenboundError
from genbound.learners import TorchLearner


@pytest.mark.slow
def test_a_checkpoint_is_what_a_shorter_training_gives():
    X, y = blobs()
    curve = summary(small_network, X, y, epochs=6, checkpoints=[2]).to_dict()
    short = summary(small_network, X, y, epochs=2).to_dict()
    early, last = curve["by_epoch"]
    assert (early["epoch"], early["gap"]) == (2, short["gap"])
    assert early["bounds"]["fcmi"] == short["bounds"]["fcmi"]
    assert (last["epoch"], last["heldout_loss"]) == (6, curve["heldout_loss"])
    assert early["heldout_loss"] != last["heldout_loss"]


@pytest.mark.slow
def test_the_path_is_kept_on_resume(tmp_path, monkeypatch):
    def path():
        return json.loads((tmp_path / "run.json").read_text())["training_path"]

    run(small_network, *blobs(), epochs=1, out=tmp_path)
    first = path()
    monkeypatch.setattr("genbound.learners.torch.stacks.stack_size", lambda *_: 1)
    run(small_network, *blobs(), epochs=1, out=tmp_path, supersamples=3)
    assert path() == first
    assert first["method"] == "vmap"


def test_a_diverged_training_stops_the_run():
    learner = TorchLearner(small_network, epochs=5, optimizer=lambda w: torch.optim.SGD(w, lr=1e30))
    with pytest.raises(GenboundError, match="diverged"):
        run(learner, *blobs())


@pytest.mark.slow
def test_a_pytorch_data_set_gives_what_its_arrays_give():
    X, y = blobs()
    X = X.astype(np.float32)
    dataset = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    assert (
        summary(small_network, dataset, epochs=2).gap == summary(small_network, X, y, epochs=2).gap
    )


@pytest.mark.slow
def test_an_image_folder_from_the_command_line(cli):
    generator = np.random.default_rng(0)
    for number in range(24):
        (folder := Path("photos", ("dark", "light")[number % 2])).mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(100, size=(40, 30), dtype=np.uint8) + 150 * (number % 2)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    command = "measure photos --learner cnn --image-size 28 --epochs 25 --checkpoints 1 --splits 2"
    result = cli(*command.split(), "--supersamples", 1, "--jobs", 1, "--json").json
    assert [at["epoch"] for at in result["by_epoch"]] == [1, 25]
    assert [each["label"] for each in result["classes"]] == ["dark", "light"]
    assert result["heldout_loss"]["mean"] < 0.2


@pytest.mark.slow
def test_a_sweep_is_a_folder_of_runs(cli):
    table().to_csv("t.csv", index=False)
    command = ("measure", "t.csv", "--target", "label", "--learner", "knn", "--splits", 2)
    swept = cli(*command, "--jobs", 1, "--n", "30,10", "--out", "sweep", "--json").json
    assert [result["n"] for result in swept["results"]] == [10, 30]
    assert cli("report", "sweep", "--json").json == swept
    alone = cli(*command, "--jobs", 1, "--n", 30, "--json").json
    assert genbound.load("sweep/n30").summary().to_dict() == alone


@pytest.mark.slow
def test_all_bounds_are_shown_for_each_run_of_a_sweep(cli):
    command = ("measure", "wine", "--learner", "knn", "--n", "10,20", "--supersamples", 1)
    swept = cli(*command, "--splits", 2, "--jobs", 1, "--out", "sweep", "--all-bounds")
    assert swept.out.count("losses_psi") == 2
    assert cli("report", "sweep", "--all-bounds").out.count("losses_psi") == 2
    assert "losses_psi" not in cli("report", "sweep").out


def test_measure_sends_several_sizes_to_sweep():
    with pytest.raises(GenboundError, match=r"genbound\.sweep"):
        genbound.measure(nearest, *blobs(), n=[10, 20])


def test_a_sweep_refuses_its_largest_n_before_it_trains(tmp_path):
    with pytest.raises(GenboundError, match="at most 60"):
        genbound.sweep(nearest, *blobs(), n=[10, 61], out=tmp_path / "sweep", **SMALL)
    assert not (tmp_path / "sweep").exists()
