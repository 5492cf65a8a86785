"""A real scheduler and real workers, on loopback."""

import json
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
import sklearn
from support import blobs, run

import genbound
from genbound import GenboundError
from genbound.execution.tasks import Task
from genbound.learners.resolve import load_learner

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

from genbound.execution import cluster as dask_side  # noqa: E402

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
WITHOUT_GENBOUND = ("--preload", "import sys; sys.modules['genbound'] = None")
SETTINGS = {
    "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1",  # fewer restarts to wait for
    "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver",  # and quicker ones
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "CUDA_VISIBLE_DEVICES": "",
}
NETWORK = """
from torch import nn
class Net(nn.Sequential):
    def __init__(self): super().__init__(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
def build(): return Net()
"""


def dask(processes, folder, *arguments):
    log = folder / f"{arguments[0]}-{len(processes.started)}.log"
    settings = SETTINGS | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
    return processes.start("-m", "dask", *arguments, *LOOPBACK, log=log, env=os.environ | settings)


def start_scheduler(processes, folder):
    file = folder / "scheduler.json"
    options = ("--port", 0, "--scheduler-file", file, *WITHOUT_GENBOUND)
    process = dask(processes, folder, "scheduler", *options)
    processes.until(lambda: file.exists() and file.read_text().endswith("}"))
    return process, json.loads(file.read_text())["address"]


@pytest.fixture(scope="module")
def client(processes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    _, address = start_scheduler(processes, folder)
    dask(processes, folder, "worker", address, "--nworkers", 2, "--nthreads", 2, "--memory-limit=0")
    with distributed.Client(address, set_as_default=False) as opened:
        opened.wait_for_workers(2, timeout=120)
        yield opened


def leftovers(client):
    def on_scheduler(dask_scheduler):
        kinds = ("worker_plugins", "plugins", "tasks", "handlers")
        return [name for kind in kinds for name in getattr(dask_scheduler, kind)]

    on_workers = client.run(lambda dask_worker: [*dask_worker.plugins, *dask_worker.data])
    names = [
        name
        for each in (client.run_on_scheduler(on_scheduler), *on_workers.values())
        for name in each
    ]
    return [name for name in names if "genbound" in name]


@pytest.fixture
def sent(client, monkeypatch):
    """The size of each part of a job that is sent."""
    sizes, holder = [], dask_side.dask_worker.job_part
    monkeypatch.setattr(
        dask_side.dask_worker, "job_part", lambda part: sizes.append(len(part)) or holder(part)
    )
    return sizes


def test_a_task_that_kills_every_worker_is_named(client, bench, undisturbed):
    bench.order("die")
    with pytest.raises(GenboundError, match=r"Every worker that was given s\d-split\d died"):
        bench.measure(cluster=client)
    client.wait_for_workers(2, timeout=120)
    assert bench.resume() == undisturbed


def test_a_killed_worker_comes_back_and_gets_the_job(client, bench, undisturbed, sent):
    client.wait_for_workers(2, timeout=120)
    bench.order("hang")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(bench.measure, cluster=client)
        try:
            bench.processes.until(lambda: running.done() or len(bench.hanging()) == 2)
            os.kill(bench.hanging()[0], signal.SIGKILL)
            bench.processes.until(lambda: running.done() or len(bench.hanging()) == 3)
        finally:
            (bench.orders / "hang").unlink()
        assert bench.figures(running.result()) == undisturbed
    assert len(sent) == 1


def test_the_result_is_a_local_runs_without_the_file(
    client, bench, undisturbed, sent, monkeypatch, capfd
):
    monkeypatch.setattr(dask_side, "_PART_BYTES", 4096)
    loaded = load_learner(bench.learner)
    for name in ("model.py", "beside.py"):
        (bench.folder / name).unlink()
    assert bench.figures(bench.measure(loaded, cluster=client)) == undisturbed
    assert os.getpid() not in bench.fits()
    assert len(sent) > 1
    assert "one training at a time" in capfd.readouterr().err
    assert client.status == "running"
    bench.processes.until(lambda: not leftovers(client))


def test_a_run_moves_between_here_and_the_cluster(client, bench, undisturbed, cli):
    bench.order("fail")
    assert cli(*bench.arguments("--jobs", 1)).code == 2
    bench.order("fail")
    outcome = cli(*bench.arguments("--cluster", client.scheduler.address))
    assert outcome.code == 2
    assert "the learner raised RuntimeError: the matrix is singular" in outcome.err
    bench.processes.until(lambda: not leftovers(client))
    assert bench.resume(cluster=client.scheduler.address) == undisturbed


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_the_workers_stop_with_the_main_process(client, bench, undisturbed, how):
    bench.order("hang")
    main = bench.command("--cluster", client.scheduler.address)
    bench.processes.until(lambda: len(bench.hanging()) == 2)
    main.send_signal(how)
    assert main.wait(60) == (130 if how == signal.SIGINT else -how)
    assert ("repeat the command to resume" in main.log.read_text()) == (how == signal.SIGINT)
    assert "Traceback" not in main.log.read_text()

    def idle():
        busy = client.run(lambda dask_worker: len(dask_worker.active_threads))
        return not any(busy.values()) and not leftovers(client)

    bench.processes.until(idle, 30)  # though the trainings would never finish
    assert bench.resume() == undisturbed


def test_a_training_whose_child_was_interrupted_runs_again(client, bench, undisturbed):
    """A worker that gets Ctrl-C takes a while to close, and can deliver a result meanwhile."""
    bench.order("shell")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(bench.measure, cluster=client)
        try:
            bench.processes.until(lambda: running.done() or len(bench.hanging()) == 2)
        finally:
            (bench.orders / "shell").unlink()
            for worker in set(bench.fits()):
                for child in psutil.Process(worker).children(recursive=True):
                    child.send_signal(signal.SIGINT)
        assert bench.figures(running.result()) == undisturbed
    assert len(bench.fits()) == 20 + 2 + 3  # two again, and three that check the learner


def test_scikit_learns_settings_reach_the_workers(client, needs_frames):
    with sklearn.config_context(transform_output="pandas"):
        here, there = (
            run(needs_frames, *blobs(), splits=2, cluster=each) for each in (None, client)
        )
    assert there.summary().to_dict() == here.summary().to_dict()
    with pytest.raises(GenboundError, match="the learner raised"):  # and do not stay there
        run(needs_frames, *blobs(), splits=2, cluster=client)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"limits": [0, 10**8, 10**12]}, r"needs about .* only 80% of its 100\.0 MB"),
        ({"joined": ["a nanny"]}, "restarted again and again"),
        ({"paused": True}, "all paused"),
        ({"threads": []}, "died before finishing anything"),
    ],
)
def test_workers_that_are_too_small_stop_the_run(client, bench, monkeypatch, change, said):
    call = dask_side.ClusterExecutor._call
    monkeypatch.setattr(dask_side.ClusterExecutor, "_call", lambda *a: (call(*a) or {}) | change)
    monkeypatch.setattr(dask_side, "_COUNT_SECONDS", 0.01)
    bench.order("hang")
    (bench.orders / "fits").write_text("0\n" * 4)  # so that the first hangs
    with pytest.raises(GenboundError, match=f"{said}.*--memory-limit"):
        bench.measure(cluster=client)
    assert bench.out.exists() != ("limits" in change)


def test_submissions_are_bounded_and_inputs_travel(client, monkeypatch):
    submitted, send = [], client.submit
    monkeypatch.setattr(
        client, "submit", lambda f, item, **k: submitted.append(item) or send(f, item, **k)
    )
    tasks = [Task((str(number),), {"x": np.array(number)}) for number in range(30)]
    received = {}
    with closing(dask_side.ClusterExecutor(client, print)) as executor:
        for results in executor.run(lambda task: {task.keys[0]: 2 * task.inputs["x"]}, tasks):
            assert 4 <= len(submitted) <= len(received) + 4  # twice the workers
            received |= results
    assert received == {str(number): 2 * number for number in range(30)}


def test_a_library_that_the_workers_lack_is_named(client):
    class Job:
        def __reduce__(self):
            return __import__, ("a_library_of_the_clients",)

    with (
        closing(dask_side.ClusterExecutor(client, print)) as executor,
        pytest.raises(GenboundError, match=r"could not load .*a_library_of_the_clients"),
    ):
        list(executor.run(Job(), [Task(("only",))]))


@pytest.fixture
def network(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "net.py").write_text(NETWORK)
    loaded = f"{tmp_path / 'net.py'}:build"
    return loaded, *blobs(60)


def test_a_certificate_is_a_local_ones_and_resumes_either_way(client, network, tmp_path, sent):
    def certify(name, **where):
        options = {"epochs": 2, "device": "cpu", "progress": False}
        return genbound.certify(*network, out=tmp_path / name, **options, **where).to_dict()

    here = certify("here", jobs=1)
    assert certify("there", cluster=client) == here
    assert len(sent) == 1  # for all three stages
    for name, where in (("here", {"cluster": client}), ("there", {"jobs": 1})):
        for key in ("posterior", "draw"):
            (tmp_path / name / "trainings" / f"{key}.npz").unlink()
        assert certify(name, **where) == here


def test_it_is_the_workers_gpu_that_counts(client, network, tmp_path, monkeypatch):
    from genbound.learners.torch import devices

    def measure(name, **options):
        sizes = {"supersamples": 1, "splits": 2, "epochs": 1, "progress": False}
        run = genbound.measure(*network, out=tmp_path / name, **sizes, **options)
        stored = json.loads((run.path / "run.json").read_text())
        return run.summary().to_dict(), stored["training_path"]["device"]

    def pretend(gpu):
        from genbound.learners.torch import devices

        devices.has_gpu = lambda: gpu
        devices.present = lambda device: devices.torch.device("cpu")

    monkeypatch.setattr(devices.torch.cuda, "is_available", lambda: False)
    assert measure("auto", cluster=client) == measure("here", jobs=1)
    with pytest.raises(GenboundError, match="no GPU on a worker"):
        measure("refused", cluster=client, device="cuda")
    client.run(pretend, True)
    try:
        assert measure("asked", cluster=client, device="cuda")[1] == "cuda"
        assert measure("found", cluster=client)[1] == "cuda"
    finally:
        client.run(pretend, False)


def test_no_workers_then_unfit_ones_then_no_scheduler(bench, undisturbed, monkeypatch):
    scheduler, address = start_scheduler(bench.processes, bench.folder)
    bare, unfit = [], ("--memory-limit=0", *WITHOUT_GENBOUND)

    def on_note(self, message):
        assert message.startswith("Waiting for workers")
        assert address in message
        options = ("--no-nanny", "--nthreads", 1, *unfit)
        bare.append(dask(bench.processes, bench.folder, "worker", address, *options))

    notes = "genbound.report.progress.ProgressReport.note"
    monkeypatch.setattr(notes, on_note)
    with pytest.raises(
        GenboundError, match=r"worker at tcp://127\.0\.0\.1:\d+ cannot import genbound"
    ):
        bench.measure(cluster=address)
    assert len(bare) == 1

    def leaves(worker):
        os.killpg(worker.pid, signal.SIGKILL)
        with distributed.Client(address, set_as_default=False) as watcher:
            bench.processes.until(lambda: not watcher.nthreads())

    leaves(bare[0])
    unfit = ("--memory-limit=150MB",)
    bench.order("hang")
    with pytest.raises(GenboundError, match=r"only 80% of its 150\.0 MB\. Raise --memory-limit"):
        bench.measure(cluster=address)
    leaves(bare[1])
    monkeypatch.setattr(notes, lambda self, message: threading.Timer(0.2, scheduler.kill).start())
    monkeypatch.setattr(dask_side, "_CONNECT_SECONDS", 2)
    with pytest.raises(GenboundError, match=r"scheduler at .* was lost.*repeat the command"):
        bench.measure(cluster=address)
    assert bench.resume() == undisturbed


@pytest.mark.parametrize("more", [(), ("--n", "10,20")], ids=["run", "sweep"])
def test_an_unreachable_scheduler_is_named_before_the_folder_is_touched(
    bench, cli, monkeypatch, more
):
    monkeypatch.setattr(dask_side, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        outcome = cli(*bench.arguments("--cluster", address, *more))
    assert outcome.code == 2
    assert f"Cannot reach a Dask scheduler at {address}" in outcome.err
    assert not bench.out.exists()


@pytest.mark.parametrize("cluster", ["", 8786, "tcp://127.0.0.1:port", "nothing://127.0.0.1:1"])
def test_what_is_no_address_is_refused(bench, cluster):
    with pytest.raises(GenboundError, match="address"):
        bench.measure(cluster=cluster)


def test_without_dask_it_says_what_to_install(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GenboundError, match=r'pip install "\.\[cluster\]"') as raised:
        bench.measure(cluster="tcp://127.0.0.1:1")
    assert isinstance(raised.value, ImportError)


def test_an_experiment_on_the_cluster_gives_the_local_table(client, cli, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(dask_side, "_CONNECT_SECONDS", 120)  # the machine may be busy
    images = np.random.default_rng(0).integers(256, size=(12, 28, 28), dtype=np.uint8)
    monkeypatch.setattr("genbound.papers.lab.Lab.data", lambda *_: (images, np.tile([4, 9], 6)))
    command = ("reproduce", "mnist-4v9-seeds", "--n", 5, "--splits", 2, "--json")
    remote = cli(*command, "--out", "remote", "--cluster", client.scheduler.address).json
    assert remote["results"] == cli(*command, "--out", "local", "--jobs", 1).json["results"]
    assert remote["hardware"] == "a Dask cluster"
