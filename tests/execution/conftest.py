"""A learner in a file that misbehaves on demand, and real processes to run it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import table

import genbound

LEARNER = """
import os, signal, time
from pathlib import Path
import numpy as np
from beside import distances

def disturb(orders):
    with open(orders / "fits", "a") as log:
        print(os.getpid(), file=log)
    if len((orders / "fits").read_text().split()) < 5:
        return
    try:
        (orders / "die once").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    except FileNotFoundError:
        pass
    if (orders / "die").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    if (orders / "fail").exists():
        raise RuntimeError("the matrix is singular")
    if (orders / "exit").exists():
        os._exit(0)
    if (orders / "shell").exists():  # Python ignores Ctrl-C meanwhile
        return os.system(f"echo > '{{orders}}/beat '$$; exec sleep 100")
    if (orders / "handle").exists():  # as a library that stops early on Ctrl-C
        heard = []
        signal.signal(signal.SIGINT, lambda *_: heard.append(True))
        (orders / f"beat {{os.getpid()}}").touch()
        while not heard:
            time.sleep(0.001)
        return True
    if (orders / "crawl").exists():
        time.sleep(0.05)
    while (orders / "hang").exists():
        (orders / f"beat {{os.getpid()}}").write_text(str(time.time()))
        time.sleep(0.02)

def fit(X, y, seed):
    if disturb(Path({orders!r})):
        X = X * 0  # half trained
    X = np.asarray(X) + np.random.normal(size=X.shape)
    time.sleep(0.001)  # another thread would now draw from the same generator
    X += np.random.normal(size=X.shape)
    return lambda rows: y[distances(np.asarray(rows), X).argmin(axis=1)]
"""
BESIDE = "def distances(a, b): return ((a[:, None] - b) ** 2).sum(axis=2)\n"
# The fits after the last, which look for carried state and for a learner that ignores its rows.
CHECKS = {"repeat": 2, "relabelled": 1}
SIZE = {"supersamples": 2, "splits": 10}


class Processes:
    """Each in a process group of its own, as a shell would start it."""

    def __init__(self):
        self.started = []

    def start(self, *arguments, log, **options):
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdout=file,
                stderr=file,
                cwd=log.parent,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **options,
            )
        process.log = log
        self.started.append(process)
        return process

    def end(self):
        for process in self.started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @staticmethod
    def until(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return result

    @staticmethod
    def alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False


class Bench:
    def __init__(self, folder, processes):
        self.folder, self.processes = folder, processes
        self.orders, self.out, self.data = folder / "orders", folder / "run", folder / "t.csv"
        self.orders.mkdir()
        (folder / "model.py").write_text(LEARNER.format(orders=str(self.orders)))
        (folder / "beside.py").write_text(BESIDE)
        table().to_csv(self.data, index=False)
        self.learner = f"{folder / 'model.py'}:fit"

    def order(self, name=None):
        """From the fifth training on. Each order replaces the last, and resets the count."""
        for path in self.orders.iterdir():
            path.unlink(missing_ok=True)
        if name:
            (self.orders / name).touch()

    def measure(self, learner=None, **options):
        options = SIZE | {"jobs": 1, "out": self.out, "progress": False} | options
        return genbound.measure(learner or self.learner, self.data, "label", **options)

    def arguments(self, *more):
        sizes = (f"--{name}={count}" for name, count in SIZE.items())
        common = ("--target", "label", "--learner", self.learner, "--out", self.out)
        return ("measure", self.data, *common, *sizes, *more)

    def command(self, *more):
        return self.processes.start(
            "-m", "genbound", *self.arguments(*more), log=self.folder / "log"
        )

    def fits(self):
        path = self.orders / "fits"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def hanging(self):
        return [int(path.name.split()[1]) for path in self.orders.glob("beat *")]

    def stored(self):
        return len(list(self.out.glob("trainings/s*-split*.npz")))

    def resume(self, **options):
        """The figures, once just the missing trainings have run."""
        self.order()
        missing = SIZE["supersamples"] * SIZE["splits"] - self.stored()
        done = {key for key in CHECKS if (self.out / "trainings" / f"{key}.npz").exists()}
        if missing:
            done.discard("repeat")  # it must come after the last
        figures = self.figures(self.measure(**options))
        assert len(self.fits()) == missing + sum(CHECKS[key] for key in CHECKS.keys() - done)
        return figures

    @staticmethod
    def figures(run):
        summary = run.summary()
        return json.dumps(summary.to_dict()), summary.rows.to_csv()


@pytest.fixture(scope="module")
def processes():
    started = Processes()
    yield started
    started.end()


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path, Processes())
    yield made
    made.order()
    made.processes.end()


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    quiet = Bench(tmp_path_factory.mktemp("undisturbed"), None)
    return quiet.figures(quiet.measure(out=None))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder of the processes that the test starts."""
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def needs_frames():
    by_name = make_column_transformer(("passthrough", ["x0", "x2"]))
    return make_pipeline(StandardScaler(), by_name, KNeighborsClassifier())
