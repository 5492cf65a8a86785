"""What cannot fit is refused before anything is written."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from support import blobs, line, nearest, run

import genbound
from genbound import GenboundError, capacity


@pytest.fixture
def room(monkeypatch):
    def limit(*, memory=10**12, disk=10**12):
        monkeypatch.setattr(capacity, "free_memory", lambda: memory)
        monkeypatch.setattr(capacity, "free_disk", lambda path: disk)

    return limit


@pytest.fixture
def estimates(monkeypatch):
    seen, require = [], capacity.require_room

    def spy(memory, needs, folder):
        seen.append(needs)
        require(memory, needs, folder)

    monkeypatch.setattr(capacity, "require_room", spy)
    return seen


@pytest.mark.parametrize("flag", ["--splits", "--supersamples", "--flips"])
@pytest.mark.parametrize("count", [10**12, 10**400], ids=["huge", "beyond floats"])
@pytest.mark.parametrize("command", ["measure", "export"])
def test_a_huge_plan_is_never_drawn(bench, cli, command, flag, count):
    outcome = cli(command, bench.data, "--target", "label", flag, count, "--out", bench.out)
    assert outcome.code == 2
    assert "of memory" in outcome.err
    assert flag in outcome.err
    assert not bench.out.exists()


def test_finished_trainings_need_no_more_disk(bench, undisturbed, room, estimates):
    room(disk=50_000)
    with pytest.raises(GenboundError, match=r"0\.1 MB of disk.*--out"):
        bench.measure()
    assert not bench.out.exists()
    room()
    bench.measure()
    (bench.out / "trainings" / "s1-split1.npz").unlink()
    room(disk=50_000)
    assert bench.resume() == undisturbed


def test_fewer_workers_come_before_a_refusal(bench, undisturbed, room, monkeypatch, capfd):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    room(memory=10**8)
    with pytest.raises(GenboundError, match=r"4 workers need .* Use --jobs 1 or jobs=1"):
        bench.measure(jobs=4)
    assert not bench.out.exists()
    assert bench.figures(bench.measure(jobs=None)) == undisturbed
    assert "Using 1" in capfd.readouterr().err
    assert len(set(bench.fits())) == 1


def test_a_certificate_that_cannot_fit_is_refused(tmp_path, room):
    pytest.importorskip("torch")
    for lack in ("memory", "disk"):
        room(**{lack: 10**6})
        with pytest.raises(GenboundError, match=f"of {lack}.*smaller network"):
            genbound.certify("fcnn", *blobs(200), out=tmp_path / "out", jobs=1)
    assert not (tmp_path / "out").exists()


def test_predictions_that_would_not_unpack_are_refused(tmp_path, room):
    genbound.export_plan(*blobs(), out=tmp_path / "run", supersamples=1, splits=2)
    np.savez_compressed(tmp_path / "p.npz", **{"s0-split0": np.zeros(10**6)})
    room(memory=10**6)
    with pytest.raises(GenboundError, match=r"Unpacking .* 8\.0 MB"):
        genbound.import_predictions(tmp_path / "run", tmp_path / "p.npz")


@pytest.mark.parametrize(
    ("learner", "data"),
    [(DummyClassifier(), blobs(20_000)), (DummyRegressor(), line(20_000))],
    ids=["labels", "numbers"],
)
def test_the_disk_estimate_is_near_what_is_written(tmp_path, estimates, learner, data):
    run(learner, *data, out=tmp_path)
    written = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert 0.7 < estimates[0].disk / written < 1.6


@pytest.mark.slow
def test_analysis_holds_only_the_rows_that_were_sampled():
    def peak(supersamples):
        stored = run(nearest, *blobs(50_000), n=10, supersamples=supersamples, splits=2)
        tracemalloc.start()
        try:
            stored.summary()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < 1.2 * peak(2)


@pytest.mark.parametrize(
    ("membership", "top", "limit", "none", "held"),
    [
        ("0::/job/step", "", "memory.max", "max", "anon 300\nfile 5000\nshmem 100\n"),
        (
            "3:cpu:/\n4:memory:/job/step",
            "memory",
            "memory.limit_in_bytes",
            2**62,
            "total_rss 400\n",
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_limit_on_any_group_above_counts(
    tmp_path, monkeypatch, membership, top, limit, none, held
):
    monkeypatch.setattr(capacity, "_GROUPS", tmp_path)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text(membership)
    for group, most in (("job", 1000), ("job/step", none)):
        folder = Path(tmp_path, top, group)
        folder.mkdir(parents=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / "memory.stat").write_text(held)
    assert capacity.free_memory() == 600


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_limit_on_the_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**8, before[1]))
    try:
        assert capacity.free_memory() == pytest.approx(10**8, rel=0.1)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
