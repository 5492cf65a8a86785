"""Resuming, extending and reopening."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import blobs, nearest, run, snapshot, summary, table, warned

import genbound
from genbound import GenboundError


class Counted:
    """Counts on the class, since each training gets a copy of the object."""

    def __init__(self, fail_at=None):
        type(self).fits, self.fail_at = 0, fail_at

    def describe(self):
        return {}

    def fit(self, X, y, *, seed):
        if self.fits == self.fail_at:
            raise RuntimeError("the licence ran out")
        type(self).fits += 1
        return type("Model", (), {"predict": staticmethod(nearest(X, y, seed))})


DATA = blobs(shift=0.5)
REPEAT = 2  # the fits with which carried state is looked for
RELABELLED = 1  # the fit on wrong labels, which a run that grows does not repeat


def test_a_failed_run_keeps_its_trainings_and_resumes(tmp_path):
    with pytest.raises(GenboundError, match="RuntimeError: the licence ran out"):
        run(Counted(fail_at=13), *DATA, out=tmp_path)
    partial = genbound.load(tmp_path).summary()
    assert (partial.to_dict()["finished"], partial.to_dict()["trainings"]) == (False, 10)
    assert "unfinished" in partial.heldout_guarantee.doubts
    assert "This run is unfinished" in str(partial)
    assert partial.bounds == summary(Counted(), *DATA, supersamples=1).bounds
    learner = Counted()
    resumed = summary(learner, *DATA, out=tmp_path)
    assert learner.fits == 7 + REPEAT + RELABELLED
    assert resumed.to_dict() == summary(Counted(), *DATA).to_dict()
    assert resumed.to_dict() == json.loads((tmp_path / "summary.json").read_text())


def test_a_run_grows_without_retraining(tmp_path):
    run(Counted(), *DATA, out=tmp_path)
    learner, larger = Counted(), {"splits": 24, "supersamples": 3, "flips": 4}
    grown = summary(learner, *DATA, out=tmp_path, **larger)
    assert learner.fits == 3 * 28 - 20 + 3 + REPEAT  # each first flip is fitted twice
    assert grown.to_dict() == summary(Counted(), *DATA, **larger).to_dict()
    with pytest.raises(GenboundError, match="can only grow"):
        run(Counted(), *DATA, out=tmp_path)


def test_a_short_block_stays_balanced_when_the_run_grows(tmp_path):
    run(Counted(), *DATA, out=tmp_path, splits=4)
    learner = Counted()
    plan = run(learner, *DATA, out=tmp_path, splits=12)._folder.plan
    assert (plan.blocks, learner.fits) == ((4, 6, 2), 16 + REPEAT)
    coins = np.array([plan.coins(split) for split in plan.splits(1)])
    for block in np.split(coins, [4, 10]):
        assert (2 * block.sum(axis=0) == len(block)).all()


def test_a_mended_learner_may_reuse_a_folder_with_no_trainings(tmp_path):
    with pytest.raises(GenboundError, match="ZeroDivisionError"):
        run(lambda X, y, seed: 1 / 0, *DATA, out=tmp_path)
    with pytest.raises(GenboundError, match="no whole block"):
        genbound.load(tmp_path).summary()
    assert summary(nearest, *DATA, out=tmp_path).to_dict()["finished"]


def test_someone_elses_files_are_left_alone(tmp_path):
    (tmp_path / "rows.csv").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(GenboundError, match="holds other files"):
        run(nearest, *DATA, out=tmp_path)
    assert snapshot(tmp_path) == before


def test_an_own_loss_is_read_back_without_its_code(tmp_path):
    finished = summary(nearest, *DATA, out=tmp_path, loss=lambda a, b: 0.25 * (a != b))
    assert genbound.load(tmp_path).summary().to_dict() == finished.to_dict()
    assert finished.gap.mean == pytest.approx(summary(nearest, *DATA).gap.mean / 4)
    with pytest.raises(GenboundError, match="loss_function"):
        run(nearest, *DATA, out=tmp_path, loss=lambda a, b: 0.5 * (a != b))


def test_other_library_versions_are_pointed_out(tmp_path, monkeypatch):
    run(nearest, *DATA, out=tmp_path)
    monkeypatch.setattr("genbound.runs.folder.library_versions", lambda: {"numpy": "99"})
    assert "mixed_versions" not in warned(summary(nearest, *DATA, out=tmp_path))
    assert "mixed_versions" in warned(summary(nearest, *DATA, out=tmp_path, supersamples=3))


def test_a_temporary_folder_goes_with_its_run():
    finished = run(nearest, *DATA, splits=2)
    path = finished.path
    assert path.exists()
    del finished
    assert not path.exists()


@pytest.mark.parametrize("lost", [["plan"], ["data"], ["plan", "data"]])
def test_a_lost_plan_or_data_file_is_rebuilt(tmp_path, lost):
    run(Counted(), *DATA, out=tmp_path, splits=4, flips=6)
    larger = {"splits": 12, "flips": 8}  # its blocks and flips are not those of a new run
    before = summary(Counted(), *DATA, out=tmp_path, **larger).to_dict()
    for name in lost:
        (tmp_path / f"{name}.npz").unlink()
    with pytest.raises(GenboundError, match="Repeat the command"):
        genbound.load(tmp_path).summary()
    learner = Counted()
    assert summary(learner, *DATA, out=tmp_path, **larger).to_dict() == before
    assert learner.fits == 0


def test_a_learner_may_change_the_working_directory(cli, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "m.py").write_text(
        "import os\n"
        "def fit(X, y, seed):\n"
        f"    os.chdir({str(tmp_path / 'elsewhere')!r})\n"
        "    return lambda rows: y[[0] * len(rows)]\n"
    )
    flags = ("--learner", "m.py:fit", "--splits", 2, "--jobs", 1, "--out", "run", "--json")
    assert cli("measure", "wine", *flags).json["finished"]
    assert (tmp_path / "run" / "report.html").exists()
    assert not list((tmp_path / "elsewhere").iterdir())


def test_one_long_id_takes_only_its_own_room(tmp_path):
    ids = ["x" * 5000, *map(str, range(1999))]
    run("linear", table(2000).set_axis(ids), "label", out=tmp_path, supersamples=1, splits=2)
    assert (tmp_path / "data.npz").stat().st_size < 60_000
    assert genbound.load(tmp_path).summary().rows.index.tolist() == ids


def test_a_file_that_is_open_elsewhere_is_named(tmp_path, monkeypatch):
    replace = Path.replace

    def as_on_windows(self, target):
        if target.name == "rows.csv":
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.raises(GenboundError, match=r"rows\.csv.*kept.*Excel"):
        run("knn", *DATA, out=tmp_path)
    assert genbound.load(tmp_path).summary().to_dict()["finished"]
