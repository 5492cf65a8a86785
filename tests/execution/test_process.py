"""Whatever a learner does to its process, no half model is stored and no failure is hidden."""

import hashlib
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import sklearn
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from support import blobs, certify, nearest, run, small_network, table
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import genbound
from genbound import GenboundError
from genbound.learners.resolve import load_learner
from genbound.learners.seeding import seeded

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")


def caught(react):
    def interrupt():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            react()

    return interrupt


@pytest.mark.parametrize(
    "interrupt",
    [
        caught(lambda: None),
        caught(lambda: warnings.warn("stopped early", stacklevel=1)),
        caught(lambda: 1 / 0),
        caught(sys.exit),
    ],
    ids=["swallowed", "a warning", "an error", "an exit"],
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


def test_a_handler_of_the_callers_is_called_and_hides_no_interrupt(bench, monkeypatch):
    heard = []
    signal.signal(signal.SIGINT, handler := lambda number, frame: heard.append(number))
    monkeypatch.setattr(time, "sleep", lambda seconds: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        bench.measure()
    assert (heard, bench.stored()) == ([signal.SIGINT], 0)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("order", ["shell", "handle"])
def test_no_learner_can_hide_ctrl_c_from_the_command(bench, undisturbed, order):
    bench.order(order)
    main = bench.command("--jobs", 1)
    bench.processes.until(lambda: bench.hanging() and bench.stored() == 4)
    assert main.pid not in bench.fits()
    os.killpg(main.pid, signal.SIGINT)
    assert main.wait(60) == 130
    assert bench.stored() == 4
    assert bench.resume() == undisturbed


def test_ctrl_c_makes_the_command_report_its_finished_blocks(bench):
    bench.order("crawl")
    main = bench.command("--jobs", 1, "--splits", 1000)
    bench.processes.until(lambda: bench.stored() >= 12)
    os.killpg(main.pid, signal.SIGINT)
    assert main.wait(60) == 130
    assert "unfinished" in main.log.read_text()
    reported = json.loads((bench.out / "summary.json").read_text())
    assert reported["trainings"] == bench.stored() // 10 * 10
    assert reported["heldout_guarantee"]["risk"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "jobs"), [(signal.SIGTERM, 2), (signal.SIGHUP, 1)], ids=["TERM", "HUP"]
)
def test_a_stopped_command_leaves_no_data_and_no_process(bench, undisturbed, scratch, how, jobs):
    bench.order("shell")
    main = bench.command("--jobs", jobs)
    bench.processes.until(lambda: len(bench.hanging()) == jobs)
    family = [each.pid for each in psutil.Process(main.pid).children(recursive=True)]
    assert any(scratch.iterdir())
    main.send_signal(how)
    assert main.wait(60) == 130
    assert not any(scratch.iterdir())
    bench.processes.until(lambda: not any(map(bench.processes.alive, family)), 10)
    assert main.log.read_text().count("repeat the command to resume") == 1
    assert "Traceback" not in main.log.read_text()
    assert bench.resume() == undisturbed


@pytest.mark.slow
def test_a_killed_program_leaves_no_process_and_only_a_private_run(bench, scratch):
    bench.order("shell")
    call = "import genbound, sys; genbound.measure(*sys.argv[1:], 'label', jobs=2)"
    main = bench.processes.start("-c", call, bench.learner, bench.data, log=bench.folder / "log")
    bench.processes.until(lambda: len(bench.hanging()) == 2)
    assert len(list(scratch.iterdir())) == 2  # the run, and the workers' copy of the data
    main.terminate()
    bench.processes.until(lambda: not any(map(bench.processes.alive, bench.hanging())), 10)
    (left,) = scratch.iterdir()
    assert (left / "run.json").exists()
    assert left.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_importing_and_running_leave_the_process_as_it_was():
    program = """
import os, signal
import pandas, sklearn.neighbors, threadpoolctl

def state():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return dict(vars(os)), dict(os.environ), handlers, blocked, os.fstat(1).st_ino

before = state()
import genbound, genbound.__main__, genbound.cli.app
for jobs in (1, 2):
    genbound.measure("knn", "wine", supersamples=1, splits=2, jobs=jobs).summary()
genbound.certify("knn", "wine")
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_training_sees_no_change_to_os_and_only_one_handler():
    def state():
        others = signal.valid_signals() - {signal.SIGINT}
        handlers = {number: signal.getsignal(number) for number in others}
        children = psutil.Process().children()
        return dict(vars(os)), handlers, signal.set_wakeup_fd(-1), children

    class During:  # A class is not copied for each training, as a list would be.
        states = deque()  # noqa: RUF012

    before = state()

    def fit(X, y, seed):
        During.states.append(state())
        return nearest(X, y, seed)

    run(fit, *blobs(), supersamples=1, splits=2)
    assert During.states
    assert all(each == before for each in During.states)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_a_learner_cannot_end_the_command_with_success(bench):
    bench.order("exit")
    main = bench.command("--jobs", 1)
    assert main.wait(120) == 2
    assert "A worker died 4 times at s0-split4" in main.log.read_text()
    assert bench.stored() == 4


UNPICKLABLE = """
import threading
from sklearn.neighbors import KNeighborsClassifier
from neighbour_with_lock import LOCK as NEIGHBOURS_LOCK, Step
from sklearn.pipeline import make_pipeline

LOCK = threading.Lock()

def function(X, y, seed):
    with LOCK, NEIGHBOURS_LOCK:
        return KNeighborsClassifier(3).fit(X, y).predict

pipeline = make_pipeline(Step(), KNeighborsClassifier(3))
"""
NEIGHBOUR = """
import threading
from sklearn.base import BaseEstimator, TransformerMixin

LOCK = threading.Lock()

class Step(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        with LOCK:
            return X
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["function", "pipeline"])
def test_a_worker_runs_the_file_of_a_learner_that_cannot_be_pickled(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "model.py").write_text(UNPICKLABLE)
    (tmp_path / "neighbour_with_lock.py").write_text(NEIGHBOUR)
    loaded = load_learner(f"{tmp_path / 'model.py'}:{name}")
    (tmp_path / "model.py").write_text("raise RuntimeError('edited since')")
    in_workers = run(loaded, *blobs(), splits=2, jobs=2).summary()
    assert in_workers.gap == run(KNeighborsClassifier(3), *blobs(), splits=2).summary().gap


def test_a_lock_from_no_file_cannot_go_to_workers():
    lock = threading.Lock()
    with pytest.raises(GenboundError, match=r"cannot be sent to a worker.*file\.py:object"):
        run(lambda X, y, seed: lock and nearest(X, y, seed), *blobs(), jobs=2)


UNREPEATABLE = """
import os
import numpy as np

class Model:
    def __init__(self):
        self.trained_in, self.allocator = os.getppid(), os.environ["MALLOC_TRIM_THRESHOLD_"]
        self.cut = np.random.default_rng().normal()

    def predict(self, X):
        return np.where(np.asarray(X)[:, 0] > self.cut, "yes", "no")

def fit(X, y, seed):
    return Model()
"""


@pytest.mark.slow
def test_the_command_saves_the_very_model_that_a_worker_tested(bench):
    (bench.folder / "model.py").write_text(UNREPEATABLE)
    flags = ("--model", bench.learner, "--out", bench.out, "--pretrained-elsewhere")
    command = ("-m", "genbound", "certify", bench.data, "--target", "label", *flags)
    main = bench.processes.start(*command, "--save-model", "m.pkl", log=bench.folder / "log")
    assert main.wait(120) == 0, main.log.read_text()
    content = (bench.folder / "m.pkl").read_bytes()
    model, rows = pickle.loads(content), table()
    assert (model.trained_in, model.allocator) == (main.pid, str(256 * 2**20))
    found = genbound.load(bench.out).to_dict()
    assert found["model_sha256"] == hashlib.sha256(content).hexdigest()
    errors = (model.predict(rows.drop(columns="label")) != rows["label"]).sum()
    assert errors == round(20 * found["heldout_loss"] + 60 * found["train_loss"])
    assert {path.stem for path in bench.out.glob("trainings/*")} == {"holdout", "saved"}


@pytest.mark.parametrize(
    "arguments",
    ["measure wine --loss exits.py:loss --loss-scale 1", "certify wine --model exits.py:network"],
)
def test_an_exit_outside_a_training_fails_the_command_too(cli, tmp_path, arguments):
    source = "def loss(labels, predictions): raise SystemExit\ndef network(): raise SystemExit\n"
    (tmp_path / "exits.py").write_text(source)
    outcome = cli(*arguments.split())
    assert outcome.code == 2
    assert "SystemExit" in outcome.err


def test_one_job_takes_a_learner_that_cannot_be_pickled_or_that_forks():
    lock, ends = threading.Lock(), set()

    def fit(X, y, seed):
        with lock:
            if not (child := os.fork()):
                os._exit(0)
            ends.add(os.waitpid(child, 0)[1])
        return nearest(X, y, seed)

    run(fit, *blobs(), supersamples=1, splits=2)
    assert ends == {0}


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
        return threads, list(warnings.filters), random.getstate()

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


@pytest.mark.slow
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
