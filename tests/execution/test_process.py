"""Whatever a learner does to its process, no half model is stored and no failure is hidden."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import sklearn
from sklearn.neural_network import MLPClassifier
from support import blobs, certify, nearest, run, small_network
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from genbound import GenboundError
from genbound.learners.seeding import seeded

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")


@pytest.fixture(autouse=True)
def handlers():
    """As in a terminal, however the tests were started."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminate = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGINT, before)
    signal.signal(signal.SIGTERM, terminate)


def caught(react):
    def interrupt():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            react()

    return interrupt


def handled(number):
    return lambda: (signal.signal(number, lambda *_: None), signal.raise_signal(number))


@pytest.mark.parametrize(
    "interrupt",
    [
        caught(lambda: None),
        caught(lambda: warnings.warn("stopped early", stacklevel=1)),
        caught(lambda: 1 / 0),
        caught(sys.exit),
        handled(signal.SIGINT),
        handled(signal.SIGTERM),
    ],
    ids=["swallowed", "a warning", "an error", "an exit", "its own handler", "the same for TERM"],
)
def test_an_interrupted_training_is_never_stored(bench, undisturbed, monkeypatch, interrupt):
    def disturbed(seconds):
        if len(bench.fits()) == 3:
            interrupt()

    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", disturbed)  # which the learner calls
        with pytest.raises(KeyboardInterrupt):
            bench.measure()
    assert bench.stored() == 2
    assert bench.resume() == undisturbed


def test_ctrl_c_while_the_mlp_preset_fits(bench, cli, monkeypatch):
    command = (
        *bench.arguments("--jobs", 1, "--json", "--supersamples=1", "--splits=2"),
        "--learner",
        "mlp",
    )
    step, steps = MLPClassifier._backprop, iter(range(10**6))

    def interrupted(*arguments):
        if next(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupted)
    assert cli(*command).code == 130
    assert bench.stored() == 0
    assert cli(*command).json == cli(*command, "--out", "unbroken").json


def test_an_interrupt_that_a_certified_network_swallows(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    options = {"epochs": 2, "device": "cpu", "method": "self"}

    def forward(layer, rows):
        if (tmp_path / "trainings").exists():  # the checks are over
            caught(lambda: None)()
        return rows.relu()

    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.ReLU, "forward", forward)
        with pytest.raises(KeyboardInterrupt):
            certify(small_network, *blobs(60), out=tmp_path, **options)
    assert not list(tmp_path.glob("trainings/*"))
    resumed = certify(small_network, *blobs(60), out=tmp_path, **options)
    assert resumed.to_dict() == certify(small_network, *blobs(60), **options).to_dict()


def test_ctrl_c_that_only_the_learners_child_hears(bench, undisturbed):
    bench.order("shell")
    main = bench.command("--jobs", 1)
    bench.processes.until(bench.hanging)
    os.killpg(main.pid, signal.SIGINT)
    assert main.wait(60) == 130
    assert bench.stored() == 4
    assert bench.resume() == undisturbed


@pytest.mark.parametrize(
    ("how", "jobs"), [(signal.SIGTERM, 2), (signal.SIGHUP, 1)], ids=["TERM", "HUP"]
)
def test_a_stopped_command_leaves_no_data_and_no_process(bench, undisturbed, scratch, how, jobs):
    bench.order("shell")
    main = bench.command("--jobs", jobs)
    bench.processes.until(lambda: len(bench.hanging()) == jobs)
    family = [each.pid for each in psutil.Process(main.pid).children(recursive=True)]
    assert any(scratch.iterdir()) == (jobs > 1)
    main.send_signal(how)
    assert main.wait(60) == -how
    assert not any(scratch.iterdir())
    bench.processes.until(lambda: not any(map(bench.processes.alive, family)), 10)
    assert main.log.read_text().count("repeat the command to resume") == 1
    assert "Traceback" not in main.log.read_text()
    assert bench.resume() == undisturbed


def test_a_stopped_program_leaves_no_temporary_run_and_no_process(bench, scratch):
    bench.order("shell")
    call = "import genbound, sys; genbound.measure(*sys.argv[1:], 'label', jobs=2)"
    main = bench.processes.start("-c", call, bench.learner, bench.data, log=bench.folder / "log")
    bench.processes.until(lambda: len(bench.hanging()) == 2)
    assert len(list(scratch.iterdir())) == 2  # the run, and the workers' copy of the data
    main.terminate()
    bench.processes.until(lambda: not any(scratch.iterdir()), 10)
    bench.processes.until(lambda: not any(map(bench.processes.alive, bench.hanging())), 10)


def ending(*lines):
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True, timeout=60
    )
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("os._exit(0)", 2, "before there was a result"),
        ("ctypes.CDLL(None).exit(0)", 2, "before there was a result"),  # as Fortran's STOP does
        ("os.execlp('true', 'true')", 2, "before there was a result"),
        ("atexit.register(os._exit, 0); sys.exit(2)", 2, ""),
        ("os.kill(os.getpid(), 9)", -9, "too little memory"),
        ("s.signal(2, s.SIG_IGN); os.kill(os.getppid(), 2); time.sleep(60)", 130, "Stopped"),
        ("sys.exit(0)", 0, ""),
    ],
)
def test_a_command_ends_as_it_meant_to_or_fails(code, status, said):
    ended, errors = ending(
        "import atexit, ctypes, os, signal as s, sys, time",
        "from genbound.execution import supervisor",
        "supervisor._GRACE_SECONDS = 1",
        f"supervisor.supervised(lambda: exec({code!r}))",
    )
    assert ended == status
    assert said in errors


def test_a_file_that_exits_while_it_loads(bench):
    (bench.folder / "model.py").write_text("import ctypes; ctypes.CDLL(None)._exit(0)")
    main = bench.command()
    assert main.wait(60) == 2
    assert "before there was a result" in main.log.read_text()


@pytest.mark.parametrize("jobs", [1, 2], ids=["one job", "one training left"])
def test_a_learner_cannot_end_a_program_with_success(bench, monkeypatch, capfd, jobs):
    bench.measure()
    (bench.out / "trainings" / "s1-split9.npz").unlink()
    bench.order("exit")
    (bench.orders / "fits").write_text("0\n" * 4)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            bench.measure(jobs=jobs)
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert "before there was a result" in capfd.readouterr().err


def test_an_exit_outside_a_training_is_an_error_too():
    with pytest.raises(GenboundError, match="SystemExit"):
        run(nearest, *blobs(), loss=lambda labels, predictions: sys.exit(0), loss_scale=1)
    with pytest.raises(GenboundError, match="SystemExit"):
        certify(lambda: sys.exit(0), *blobs())


def test_one_job_takes_a_learner_that_cannot_be_pickled_or_that_forks():
    lock, real_exit, ends = threading.Lock(), os._exit, set()

    def fit(X, y, seed):
        with lock:
            if not (child := os.fork()):
                os._exit(0)
            ends.add(os.waitpid(child, 0)[1])
        return nearest(X, y, seed)

    run(fit, *blobs(), supersamples=1, splits=2)
    assert ends == {0}
    assert os._exit is real_exit


def test_runs_in_threads_share_nothing():
    def noisy(name):
        def fit(X, y, seed):
            X = X + np.random.normal(size=X.shape)  # noqa: NPY002
            time.sleep(0.001)
            warnings.warn(name, stacklevel=1)
            assert {each["num_threads"] for each in threadpool_info()} == {1}
            return nearest(X + random.gauss(), y, seed)

        found = run(fit, *blobs(), seed=len(name), supersamples=1).summary()
        return found.to_dict(), found.rows.to_csv()

    def state():
        threads = [each["num_threads"] for each in threadpool_info()]
        return threads, list(warnings.filters), random.getstate(), os._exit

    names = ("one", "other")
    with threadpool_limits(2), ThreadPoolExecutor(2) as threads:
        alone, before = [noisy(name) for name in names], state()
        OpenBLASController.clear_controlling_thread(force=True)  # or no other could set limits
        assert list(threads.map(noisy, names)) == alone
        assert state() == before


def test_a_certificate_beside_a_run_is_the_same():
    pytest.importorskip("torch")
    calls = (
        lambda: certify(small_network, *blobs(60), epochs=5, device="cpu").to_dict(),
        lambda: (
            run(small_network, *blobs(60), epochs=5, device="cpu", splits=2).summary().to_dict()
        ),
    )
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda call: call(), calls)) == [call() for call in calls]


def test_scikit_learns_settings_reach_the_workers(needs_frames):
    with sklearn.config_context(transform_output="pandas"):
        figures = [run(needs_frames, *blobs(), splits=2, jobs=jobs).summary() for jobs in (1, 2)]
    assert figures[0].to_dict() == figures[1].to_dict()


@pytest.mark.parametrize("started", [False, True])
def test_cudas_state_is_read_only_once_cuda_has_started(monkeypatch, started):
    torch, calls = pytest.importorskip("torch"), []
    cuda = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: started,
        get_rng_state_all=lambda: calls.append("read") or "state",
        set_rng_state_all=calls.append,
        manual_seed_all=calls.append,
    )
    with monkeypatch.context() as patch:
        patch.setattr(torch, "cuda", cuda)
        patch.setattr(torch.backends.cuda, "is_built", lambda: True)
        with seeded(7):
            pass
    assert calls == (["read", 7, "state"] if started else [7, torch.initial_seed()])
