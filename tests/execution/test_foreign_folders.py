"""Someone else's folder runs no code, leads nowhere else, and fails with a clear error."""

import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import blobs, line, nearest, run, snapshot, warned

import genbound
from genbound import GenboundError
from genbound.execution.files import read_arrays, write_arrays
from genbound.runs.folder import RunFolder

RESULT = "trainings/s1-split0.npz"
OPTIONS = {"splits": 2, "flips": 2}
KINDS = {
    "labels": (blobs(24), {}),
    "numbers": (
        line(24),
        {"groups": np.arange(24) // 2, "loss": lambda a, b: abs(a - b), "loss_scale": 4},
    ),
}


def measure(out, kind="labels"):
    data, options = KINDS[kind]
    return run(nearest, *data, out=out, **OPTIONS, **options)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {kind: measure(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture
def folder(originals, tmp_path):
    return Path(shutil.copytree(originals["labels"].path, tmp_path / "theirs"))


class Forger:
    """Changes a run's files, and gives them hashes that match."""

    def __init__(self, original, path):
        self.path = Path(shutil.copytree(original.path, path))
        self.manifest = json.loads((path / "run.json").read_text())
        self.owner = RunFolder(path).id
        self.files = {
            file.relative_to(path).as_posix(): read_arrays(file, label=f"{self.owner}/{file.stem}")
            for file in path.rglob("*.npz")
        }

    def write(self, name, arrays):
        write_arrays(self.path / name, arrays, label=f"{self.owner}/{Path(name).stem}")

    def match_the_manifest(self):
        self.owner = RunFolder(self.path).id
        for name, arrays in self.files.items():
            self.write(name, arrays)


def places(value, at=()):
    if isinstance(value, dict) and at[-1:] not in (("learner",), ("loss_function",), ("data",)):
        for key in value:
            yield (*at, key)
            yield from places(value[key], (*at, key))


def changed(value, at, new):
    if len(at) > 1:
        return value | {at[0]: changed(value[at[0]], at[1:], new)}
    return {k: v for k, v in value.items() if k != at[0]} if new is ... else value | {at[0]: new}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_value_in_the_manifest_is_read_or_refused(originals, tmp_path, kind):
    forger, refused, tried = Forger(originals[kind], tmp_path / "run"), 0, 0
    for at in places(forger.manifest):
        for new in (..., None, "x", -1, 10**400, [[]], float("nan")):
            manifest = changed(forger.manifest, at, new)
            (forger.path / "run.json").write_text(json.dumps(manifest))
            tried += 1
            try:
                genbound.load(forger.path)
                forger.match_the_manifest()
                genbound.load(forger.path).summary()
            except GenboundError:
                refused += 1
    assert tried > refused > 0.8 * tried


def spoiled(array):
    yield "absent", None
    yield "another shape", array[None]
    yield "another kind", np.zeros(array.shape, "V3")
    if array.ndim:
        yield "shorter", array[..., :-1]
    if array.dtype.kind in "iuf":
        yield "large", np.full_like(array, np.nan if array.dtype.kind == "f" else 100)
    if array.dtype.kind == "i":
        yield "negative", np.full_like(array, -7)


# Any number is a seed or an ID, and groups are optional.
HARMLESS = {("seed", "large"), ("ids", "large"), ("ids", "negative"), ("groups", "absent")}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["plan.npz", "data.npz"])
def test_an_inconsistent_plan_or_data_file_is_refused(originals, tmp_path, kind, name):
    forger = Forger(originals[kind], tmp_path / "run")
    arrays = forger.files[name]
    for key in arrays:
        for how, array in spoiled(arrays[key]):
            if (key, how) not in HARMLESS:
                forger.write(name, changed(arrays, (key,), ... if array is None else array))
                with pytest.raises(GenboundError, match=f"{name} is damaged"):
                    genbound.load(forger.path).summary()


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("labels", "predictions"),
        ("numbers", "predictions"),
        ("numbers", "losses"),
        ("labels", "rowwise"),
    ],
)
def test_an_inconsistent_result_is_named_and_retrained(originals, tmp_path, kind, key):
    forger = Forger(originals[kind], tmp_path / "run")
    arrays = forger.files[RESULT]
    for _, array in list(spoiled(arrays[key]))[key == "rowwise" :]:
        forger.write(RESULT, changed(arrays, (key,), ... if array is None else array))
        assert "s1-split0" in warned(genbound.load(forger.path).summary())["damaged_files"]
    assert measure(forger.path, kind).summary().to_dict() == originals[kind].summary().to_dict()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def pickled(path, marker):
    path.write_bytes(pickle.dumps(Payload(marker)))


def pickled_array(path, marker):
    with path.open("wb") as file:
        np.savez(file, predictions=np.array([Payload(marker)]), sha256="")


def compressed(path, marker):
    """The same arrays, so only the refusal to unpack can stop it."""
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez_compressed(path, **arrays)


def claiming(descr):
    def terabytes(path, marker):
        header = io.BytesIO()
        form = {"descr": descr, "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(header, form)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("warnings.npy", header.getvalue())

    return terabytes


def linked(path, marker):
    path.symlink_to(path.rename(marker.with_name("outside")))


def piped(path, marker):
    path.unlink()
    os.mkfifo(path)


def nested(path, marker):
    path.write_text("[" * 10**5)


@pytest.mark.parametrize("name", ["run.json", "plan.npz", "data.npz", RESULT])
@pytest.mark.parametrize(
    "spoil",
    [pickled, pickled_array, compressed, claiming("<f8"), claiming("|V0"), linked, piped, nested],
)
def test_a_file_that_is_not_ours_is_named(folder, tmp_path, cli, name, spoil):
    if spoil is compressed and name == "run.json":
        (folder / name).write_bytes(b"\x1f\x8b")
    else:
        spoil(folder / name, tmp_path / "ran")
    if name == RESULT:
        assert "s1-split0" in warned(genbound.load(folder).summary())["damaged_files"]
    else:
        outcome = cli("report", folder)
        assert outcome.code == 2
        assert name in outcome.err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["trainings", ".lock", RESULT, "summary.json", "rows.csv"])
@pytest.mark.parametrize("dangling", [False, True])
def test_nothing_is_written_through_a_link(folder, tmp_path, cli, name, dangling):
    outside, link = tmp_path / "outside", folder / name
    outside.mkdir()
    (folder / RESULT).write_text("to be trained again")
    if not link.exists():
        link.write_text("mine")
    link.rename((tmp_path if dangling else outside) / "target")
    link.symlink_to(outside / "target")
    before = snapshot(outside)
    if name in ("trainings", ".lock"):
        with pytest.raises(GenboundError, match=f"{name} is a link"):
            measure(folder)
    elif name == RESULT:
        measure(folder)
        assert not link.is_symlink()
    else:
        with pytest.raises(GenboundError, match=f"{name} exists, and was left untouched"):
            measure(folder)
        assert cli("report", folder).code == 2
        assert link.is_symlink()
        assert cli("report", folder, "--overwrite").code == 0
        assert not link.is_symlink()
    assert cli("report", folder).code == (2 if name == "trainings" else 0)
    assert snapshot(outside) == before


def test_a_sweeps_linked_run_is_refused(folder, tmp_path, cli):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "n12").symlink_to(folder)
    before = snapshot(folder)
    assert "n12 is a link" in cli("report", tmp_path / "sweep").err
    with pytest.raises(GenboundError, match="n12 is a link"):
        genbound.sweep(nearest, *blobs(24), n=[6, 12], out=tmp_path / "sweep", jobs=1)
    assert snapshot(folder) == before


def test_a_plan_is_not_exported_through_a_link(tmp_path):
    plan = genbound.export_plan(*blobs(24), out=tmp_path / "run", supersamples=1, splits=2)
    plan.symlink_to(plan.rename(tmp_path / "outside"))
    before = snapshot(tmp_path / "outside")
    with pytest.raises(GenboundError, match="plan is a link"):
        genbound.export_plan(*blobs(24), out=tmp_path / "run", supersamples=1, splits=4)
    assert snapshot(tmp_path / "outside") == before


def test_a_newer_run_is_refused_by_name(folder, cli):
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"format_version": 99, "new": 1}))
    before = snapshot(folder)
    assert "run format version 99" in cli("report", folder).err
    with pytest.raises(GenboundError, match=r"run format version 99.*Upgrade genbound"):
        measure(folder)
    assert snapshot(folder) == before


def test_a_newer_certificate_is_refused_by_name(tmp_path, cli):
    newer = {"format": "genbound-certificate", "format_version": 99}
    (tmp_path / "certificate.json").write_text(json.dumps(newer))
    assert "certificate format version 99" in cli("report", tmp_path).err
    pytest.importorskip("torch")
    with pytest.raises(GenboundError, match="certificate format version 99"):
        genbound.certify("fcnn", *blobs(200), out=tmp_path, jobs=1)
    assert [path.name for path in tmp_path.iterdir()] == ["certificate.json"]
