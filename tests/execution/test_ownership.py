"""genbound replaces only what it wrote for the same work, or may overwrite, and never an input."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, blobs, run, snapshot, table

import genbound
from genbound import GenboundError

QUICK = ("--supersamples", 1, "--splits", 2, "--jobs", 1)
CERTIFY = ("certify", "t.csv", "--target", "label", "--model")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def measure(cli):
    table().to_csv("t.csv", index=False)

    def command(out, *more, learner="knn"):
        options = ("--target", "label", "--learner", learner, "--out", out)
        return cli("measure", "t.csv", *options, *QUICK, *more)

    return command


def refused(command, cause):
    """The command fails for this cause, and no file here has changed."""
    before = snapshot(Path())
    outcome = command()
    assert outcome.code == 2
    assert cause in " ".join(outcome.err.split())
    after = {path: each for path, each in snapshot(Path()).items() if path.name != ".lock"}
    assert after == {path: each for path, each in before.items() if path.name != ".lock"}


@pytest.mark.parametrize("overwrite", [(), ("--overwrite",)])
@pytest.mark.parametrize("name", ["data.npz", "plan.npz"])
@pytest.mark.parametrize("command", ["measure", "export"])
def test_an_input_in_the_output_folder_is_not_replaced(cli, command, name, overwrite):
    Path("mine").mkdir()
    X, y = blobs()
    np.savez(f"mine/{name}", X=X, y=y)
    refused(lambda: cli(command, f"mine/{name}", "--out", "mine", *overwrite), "is an input")


@pytest.mark.parametrize("name", ["data.npz", "notes.partial", ".draft.partial"])
def test_a_folder_with_a_file_of_the_users_is_not_taken(measure, name):
    Path("mine").mkdir()
    with Path("mine", name).open("wb") as file:
        np.savez(file, precious=np.arange(3))
    refused(lambda: measure("mine"), "holds other files")


@pytest.mark.parametrize("name", ["t.csv", "./t.csv", "link.csv", "model.py"])
def test_a_model_never_replaces_an_input(measure, cli, name):
    os.link("t.csv", "link.csv")
    Path("model.py").write_text("from sklearn.svm import SVC\nsvc = SVC()\n")
    command = (*CERTIFY, "model.py:svc", "--save-model", name, "--overwrite")
    refused(lambda: cli(*command), "is an input")


@pytest.mark.slow
def test_a_saved_model_is_replaced_only_by_its_own_certificate(measure, cli):
    save = ("--save-model", "model.pkl")
    assert cli(*CERTIFY, "knn", *save).code == cli(*CERTIFY, "knn", *save).code == 0
    first = Path("model.pkl").read_bytes()
    refused(lambda: cli(*CERTIFY, "linear", *save), "--overwrite")
    assert cli(*CERTIFY, "linear", *save, "--overwrite").code == 0
    assert Path("model.pkl").read_bytes() != first
    refused(lambda: cli(*CERTIFY, "knn", *save), "--overwrite")
    refused(
        lambda: cli(*CERTIFY, "knn", "--out", "c", "--save-model", "c/report.html"), "is needed"
    )


@pytest.mark.slow
def test_a_page_replaces_only_the_same_runs_page(measure, cli):
    measure("a"), measure("b", learner="linear"), measure("c", learner="forest")
    Path("index.html").write_text("<p>mine</p>")
    refused(lambda: cli("report", "a", "--out", "index.html"), "--overwrite")
    assert cli("report", "a", "--out", "index.html", "--overwrite").code == 0
    assert cli("report", "a", "--out", "index.html", "--delta", 0.1).code == 0
    refused(lambda: cli("report", "b", "--out", "index.html"), "--overwrite")
    Path("index.html").write_text(Path("index.html").read_text().replace("knn", "my model"))
    refused(lambda: cli("report", "a", "--out", "index.html"), "edited")
    assert cli("report", "a", "b").code == cli("report", "b", "a").code == 0
    refused(lambda: cli("report", "a", "c"), "--overwrite")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["report.html", "summary.json", "rows.html"])
def test_a_folder_of_runs_keeps_the_users_files(measure, cli, name):
    measure("runs/n20", "--n", 20), measure("runs/n30", "--n", 30)
    Path("runs", name).write_text('{"mine": 1}')
    refused(lambda: cli("report", "runs"), "--overwrite")
    refused(lambda: measure("runs", "--n", "20,35"), "--overwrite")


def test_notes_added_to_rows_csv_are_kept_and_nothing_trains(measure, cli):
    measure("a")
    rows = Path("a/rows.csv")
    rows.write_text(rows.read_text().replace("\n", ",checked\n", 2))
    refused(lambda: cli("report", "a"), "edited")
    refused(lambda: measure("a", "--splits", 4), "edited")
    assert measure("a", "--overwrite").code == 0
    assert "checked" not in rows.read_text()


def test_the_reports_of_an_earlier_release_are_known_unless_edited(tmp_path, cli):
    for name in ("plain", "edited"):
        shutil.copytree(FIXTURES / "run-2-doubt", name)
    assert cli("report", "plain").code == 0
    rows = Path("edited/rows.csv")
    rows.write_text(rows.read_text().replace("\n", ",checked\n", 1))
    refused(lambda: cli("report", "edited"), "edited")


def test_predictions_written_into_a_plan_are_kept(measure, cli):
    export = ("export", "t.csv", "--target", "label", "--out", "p", "--supersamples", 1)
    assert cli(*export, "--splits", 2).code == cli(*export, "--splits", 4).code == 0
    split = Path("p/plan/s0-split0.csv")
    split.write_text(answered := split.read_text().replace("\n", ",yes\n"))
    assert cli(*export, "--splits", 4).code == 2
    assert split.read_text() == answered


@pytest.mark.slow
@pytest.mark.parametrize("sizes", ["20,30", "10,25"])
def test_a_sweeps_folder_takes_no_other_learner(measure, sizes):
    measure("sweep", "--n", "20,30")
    refused(lambda: measure("sweep", "--n", sizes, learner="linear"), "holds other work")
    assert measure("sweep", "--n", "10,20").code == 0


@pytest.mark.slow
def test_other_work_is_replaced_when_that_is_allowed(measure):
    measure("a", "--splits", 4, "--slice", "a")
    Path("a/notes.txt").write_text("mine")
    refused(lambda: measure("a", learner="linear"), "--overwrite")
    replaced = measure("a", "--overwrite", "--json", learner="linear").json
    assert replaced == measure("fresh", "--json", learner="linear").json
    assert Path("a/notes.txt").read_text() == "mine"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_whatever_holds_rows_is_for_its_owner_alone(tmp_path, cli):
    umask = os.umask(0o022)
    try:
        made = run("knn", table(), "label", show="a", out=tmp_path / "run")
        genbound.certify("knn", table(), "label", save_model="m.pkl", progress=False)
        genbound.sweep("knn", table(), "label", n=[10, 20], out="sweep", **SMALL)
        old = shutil.copytree(FIXTURES / "run-2", tmp_path / "old")
        run("linear", table(40), "label", out=old, supersamples=1, splits=12)
    finally:
        os.umask(umask)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"]
    assert {path.name for path in files if mode(path) & 0o077} == {"report.html"}
    assert mode(made.path) == 0o700
    (made.path / "report.html").chmod(0o640)
    cli("report", made.path)
    assert mode(made.path / "report.html") == 0o640


def test_python_refuses_in_the_same_way(tmp_path):
    (file := tmp_path / "model.pkl").write_text("mine")
    with pytest.raises(GenboundError, match="overwrite=True"):
        genbound.certify("knn", table(), "label", save_model=file, progress=False)
    assert file.read_text() == "mine"


def test_a_file_of_the_users_with_a_name_of_the_format_is_kept(measure):
    measure("a")
    np.savez("a/slices.npz", precious=np.arange(3))
    refused(lambda: measure("a"), "--overwrite")
