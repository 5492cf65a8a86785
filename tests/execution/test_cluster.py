"""A real scheduler and real workers, on loopback."""

import json
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import sklearn
from sklearn.tree import DecisionTreeClassifier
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
    """The keys that the scheduler or a worker still holds."""
    on_scheduler = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    on_workers = client.run(lambda dask_worker: list(dask_worker.data))
    return [key for keys in (on_scheduler, *on_workers.values()) for key in keys]


@pytest.fixture
def sent(monkeypatch):
    """Each job that is sent to the cluster."""
    jobs, pack = [], dask_side.pack
    monkeypatch.setattr(dask_side, "pack", lambda job, file: jobs.append(job) or pack(job, file))
    return jobs


@pytest.mark.slow
def test_a_task_that_kills_every_worker_stops_the_run(client, bench, undisturbed):
    bench.order("die")
    with pytest.raises(GenboundError, match="Every worker that was given one of the tasks died"):
        bench.measure(cluster=client)
    client.wait_for_workers(2, timeout=120)
    assert bench.resume() == undisturbed


@pytest.mark.slow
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


def test_the_result_is_a_local_runs_without_the_file(client, bench, undisturbed, sent):
    loaded = load_learner(bench.learner)
    for name in ("model.py", "beside.py"):
        (bench.folder / name).unlink()
    assert bench.figures(bench.measure(loaded, cluster=client)) == undisturbed
    assert os.getpid() not in bench.fits()
    assert len(sent) == 1
    assert client.status == "running"
    bench.processes.until(lambda: not leftovers(client))


def test_an_audit_is_the_same_as_a_local_one(client, sent):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(240, 3)), generator.integers(2, size=240)
    tables = X[:160], y[:160], X[160:], y[160:]
    tree = DecisionTreeClassifier(random_state=0).fit(*tables[:2])
    here, there = (
        genbound.audit(tree, *tables, references=20, progress=False, **place).summary()
        for place in ({"jobs": 1}, {"cluster": client})
    )
    assert sent
    assert there.audit == here.audit
    assert there.rows.equals(here.rows)


def test_a_run_moves_between_here_and_the_cluster(client, bench, undisturbed, cli):
    bench.order("fail")
    assert cli(*bench.arguments("--jobs", 1)).code == 2
    bench.order("fail")
    outcome = cli(*bench.arguments("--cluster", client.scheduler.address))
    assert outcome.code == 2
    assert "the learner raised RuntimeError: the matrix is singular" in outcome.err
    bench.processes.until(lambda: not leftovers(client))
    assert bench.resume(cluster=client.scheduler.address) == undisturbed


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_the_workers_stop_with_the_main_process(client, bench, undisturbed, how):
    bench.order("hang")
    program = (
        "from genbound.execution import cluster; cluster._GRACE_SECONDS = 0.5; "
        "from genbound.__main__ import command; command()"
    )
    arguments = bench.arguments("--cluster", client.scheduler.address)
    main = bench.processes.start("-c", program, *arguments, log=bench.folder / "log")
    bench.processes.until(lambda: len(bench.hanging()) == 2)
    main.send_signal(how)
    assert main.wait(60) == (130 if how == signal.SIGINT else -how)
    assert ("repeat the command to resume" in main.log.read_text()) == (how == signal.SIGINT)
    assert "Traceback" not in main.log.read_text()
    # The trainings would never finish, so their workers are restarted.
    bench.processes.until(lambda: not any(map(bench.processes.alive, bench.hanging())))
    client.wait_for_workers(2, timeout=120)
    assert not leftovers(client)
    assert bench.resume() == undisturbed


@pytest.mark.slow
def test_scikit_learns_settings_reach_the_workers(client, needs_frames):
    with sklearn.config_context(transform_output="pandas"):
        here, there = (
            run(needs_frames, *blobs(), splits=2, cluster=each) for each in (None, client)
        )
    assert there.summary().to_dict() == here.summary().to_dict()
    with pytest.raises(GenboundError, match="the learner raised"):  # and do not stay there
        run(needs_frames, *blobs(), splits=2, cluster=client)


def test_a_worker_that_is_too_small_is_refused_and_paused_ones_are_named(
    client, bench, monkeypatch, capfd
):
    workers = [(0, "paused"), (10**8, "paused"), (10**12, "paused")]
    monkeypatch.setattr(client, "run_on_scheduler", lambda function: workers)
    with pytest.raises(GenboundError, match=r"only 80% of its 100\.0 MB\. Raise --memory-limit"):
        bench.measure(cluster=client)
    assert not bench.out.exists()
    del workers[1]
    bench.measure(cluster=client)
    assert capfd.readouterr().err.count("paused all workers") == 1


def test_tasks_go_in_one_message_and_start_in_order_with_their_inputs(client, monkeypatch):
    batches, send = [], client.map
    monkeypatch.setattr(client, "map", lambda *a, **k: batches.append(a) or send(*a, **k))

    def job(task):
        time.sleep(0.01)
        return {task.keys[0]: (2 * task.inputs["x"], time.time())}

    tasks = [Task((str(number),), {"x": np.array(number)}) for number in range(60)]
    received = {}
    with closing(dask_side.ClusterExecutor(client, print)) as executor:
        for results in executor.run(job, tasks):
            received |= results
    assert len(batches) == 1
    assert [received[str(number)][0] for number in range(60)] == list(range(0, 120, 2))
    earliest = sorted(received, key=lambda key: received[key][1])[:10]
    assert max(map(int, earliest)) < 20


def test_a_cluster_of_threads_in_this_process(bench, undisturbed):
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    threads = {"processes": False, "n_workers": 1, "threads_per_worker": 2}
    with distributed.Client(set_as_default=False, **threads, **loopback) as own:
        assert bench.figures(bench.measure(cluster=own)) == undisturbed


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


@pytest.mark.slow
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


@pytest.mark.slow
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
    with pytest.raises(GenboundError, match=r"ModuleNotFoundError.*genbound.*Install the same"):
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
def test_what_is_no_address_is_refused_and_leaves_no_client(bench, cluster):
    before = set(threading.enumerate())
    with pytest.raises(GenboundError, match="address"):
        bench.measure(cluster=cluster)
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - before]


def test_without_dask_it_says_what_to_install(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GenboundError, match=r'pip install "\.\[cluster\]"') as raised:
        bench.measure(cluster="tcp://127.0.0.1:1")
    assert isinstance(raised.value, ImportError)


def test_an_experiment_on_the_cluster_gives_the_local_table(client, cli, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(dask_side, "_CONNECT_SECONDS", 120)  # the machine may be busy
    images = np.random.default_rng(0).integers(256, size=(12, 28, 28), dtype=np.uint8)
    monkeypatch.setattr(
        "genbound.papers.experiments.Lab.data", lambda *_: (images, np.tile([4, 9], 6))
    )
    command = ("reproduce", "mnist-4v9-seeds", "--n", 5, "--splits", 2, "--json")
    remote = cli(*command, "--out", "remote", "--cluster", client.scheduler.address).json
    assert remote["results"] == cli(*command, "--out", "local", "--jobs", 1).json["results"]
    assert remote["hardware"] == "a Dask cluster"
