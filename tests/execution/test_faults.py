"""Whatever befalls a local run, it ends with the figures of an undisturbed one."""

import errno
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import snapshot, warned

import genbound
from genbound import GenboundError
from genbound.execution import local
from genbound.execution.process import pack
from genbound.execution.tasks import Task

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")


@pytest.mark.slow
def test_the_main_process_is_killed_at_a_random_moment(bench, undisturbed, scratch):
    bench.order("crawl")
    main = bench.command("--jobs", 2)
    bench.processes.until(lambda: bench.stored() >= 2)
    children = [child.pid for child in psutil.Process(main.pid).children(recursive=True)]
    (copy_of_data,) = scratch.iterdir()
    assert copy_of_data.stat().st_mode & 0o077 == 0
    time.sleep(random.Random(0).uniform(0, 0.1))
    main.kill()
    main.wait()
    assert children
    bench.processes.until(lambda: not any(map(bench.processes.alive, children)))
    assert not any(scratch.iterdir())
    assert bench.resume() == undisturbed


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", [0, 1, 2, 3, 12, 23])
def test_a_kill_between_writing_a_file_and_naming_it(bench, undisturbed, monkeypatch, step):
    """The steps are data.npz, plan.npz, run.json, results, and the first report."""
    rename, steps = Path.replace, iter(range(100))

    def replace(partial, path):
        if next(steps) == step:
            rename(partial, partial.with_name(f".{path.name}.1.partial"))  # no cleanup follows
            raise Killed
        return rename(partial, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(Killed):
            bench.measure()
    assert list(bench.out.rglob("*.partial"))
    assert bench.resume() == undisturbed
    assert all(path.stat().st_mode & 0o077 == 0 for path in bench.out.rglob("*.partial"))


@pytest.mark.slow
def test_a_second_command_is_refused_and_ctrl_c_stops_the_first(bench, undisturbed, cli):
    bench.order("hang")
    main = bench.command("--jobs", 2)
    bench.processes.until(lambda: len(bench.hanging()) == 2 and bench.stored())
    before = {name: (bench.out / name).stat().st_mtime_ns for name in ("run.json", "plan.npz")}
    second = cli(*bench.arguments("--jobs", 1))
    assert second.code == 2
    assert "Another command is using" in second.err
    assert before == {name: (bench.out / name).stat().st_mtime_ns for name in before}

    os.killpg(main.pid, signal.SIGINT)  # as a terminal does
    assert main.wait(60) == 130
    assert not any(map(bench.processes.alive, bench.hanging()))  # though they would never finish
    assert "repeat the command to resume" in main.log.read_text()
    assert "Traceback" not in main.log.read_text()
    assert bench.resume() == undisturbed


@pytest.mark.slow
def test_a_worker_is_killed(bench, undisturbed):
    bench.order("die once")
    assert bench.figures(bench.measure(jobs=2)) == undisturbed
    assert not (bench.orders / "die once").exists()


@pytest.mark.slow
def test_the_task_that_kills_its_worker_is_named_and_not_one_beside_it(monkeypatch, tmp_path):
    def job(task):
        if task.keys == ("second",):
            os._exit(0)
        while len(list(tmp_path.iterdir())) < 2:  # until the workers have started again
            time.sleep(0.01)
        return {task.keys[0]: {}}

    def counted_pool(*arguments):
        (tmp_path / f"pool {len(list(tmp_path.iterdir()))}").touch()
        return pool(*arguments)

    pool = local._WorkerPool
    monkeypatch.setattr(local, "_WorkerPool", counted_pool)
    monkeypatch.setattr(local, "_CRASHES_BEFORE_RUNNING_ALONE", 1)  # fewer restarts to wait for
    monkeypatch.setattr(local, "_CRASHES_BEFORE_GIVING_UP", 2)
    tasks = [Task((name,)) for name in ("first", "second", "third")]
    results = filter(None, local.LocalExecutor(2).run(job, tasks))
    assert next(results) == {"first": {}}
    with pytest.raises(GenboundError, match="died 2 times at second"):
        next(results)


def test_a_learner_that_fails_on_some_splits_stops_the_run(bench, undisturbed, cli):
    bench.order("fail")
    outcome = cli(*bench.arguments("--jobs", 1))
    assert outcome.code == 2
    assert "s0-split4, the learner raised RuntimeError: the matrix is singular" in outcome.err
    assert not (bench.out / "summary.json").exists()
    assert bench.resume() == undisturbed


@pytest.mark.parametrize(("limit", "stored"), [(1000, 0), (10_000, 20)])
def test_the_system_refuses_a_write_halfway(bench, undisturbed, limit, stored):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(GenboundError, match=r"Cannot write .*Free some space"):
            bench.measure()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert bench.stored() == stored
    assert not list(bench.out.rglob("*.partial"))
    assert bench.resume() == undisturbed


def test_the_disk_fills_up_among_the_trainings(bench, undisturbed, cli, monkeypatch):
    opened = Path.open

    def full(path, mode="r", *arguments, **options):
        file = opened(path, mode, *arguments, **options)
        if mode == "wb" and bench.stored() == 13:
            file.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        outcome = cli(*bench.arguments("--jobs", 1))
    assert outcome.code == 2
    assert "No space left on device" in outcome.err
    assert bench.stored() == 13
    assert bench.resume() == undisturbed


def test_damaged_results_are_found_named_and_retrained(bench, undisturbed, capfd):
    bench.measure()
    cut, emptied, flipped, moved = (bench.out / f"trainings/s1-split{j}.npz" for j in (3, 4, 5, 6))
    cut.write_bytes(cut.read_bytes()[:-40])
    emptied.write_bytes(b"")
    content = bytearray(flipped.read_bytes())
    content[220] ^= 1
    flipped.write_bytes(content)
    moved.write_bytes(moved.with_name("s0-split6.npz").read_bytes())
    assert cut.name in warned(genbound.load(bench.out).summary())["damaged_files"]
    bench.order()
    capfd.readouterr()
    assert bench.figures(bench.measure()) == undisturbed
    said = capfd.readouterr().err
    assert all(f"{path} is damaged" in said for path in (cut, emptied, flipped, moved))
    assert len(bench.fits()) == 4


def test_a_refused_number_of_jobs_touches_nothing(bench):
    bench.measure()
    before = snapshot(bench.out)
    with pytest.raises(GenboundError, match="jobs is 0"):
        bench.measure(jobs=0, splits=20)
    assert snapshot(bench.out) == before


def test_workers_map_one_copy_of_an_array(tmp_path):
    path, arrays = tmp_path / "job", {"X": np.arange(10**5), "Y": np.eye(3).T}
    with path.open("wb") as file:
        pack(lambda task: arrays, file)
    first, second = (local._load_job.__wrapped__(path)(None) for _ in range(2))
    content = path.read_bytes()
    with path.open("r+b") as file:
        file.seek(content.index(np.arange(50_000, 50_004).tobytes()))
        file.write(np.int64(-1).tobytes())
    assert first["X"][50_000] == second["X"][50_000] == -1  # both see the file's own pages
    first["X"][0] = 7
    assert second["X"][0] == 0
    assert np.array_equal(first["Y"], np.eye(3))
