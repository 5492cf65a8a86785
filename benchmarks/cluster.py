"""Time real Dask workers on this machine: two against one, and the cost of scheduling for 64."""

import logging
import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier

import genbound
from benchmarks.harness import Ratio, timed

MANY = 64
SLEEP = 1.0
ROUNDS = 10  # trainings for each of the many workers
FLOOD = 1280  # trainings that take no time


def run() -> list[Ratio]:
    """Return the gain from a second worker, and the time that scheduling adds to a training."""
    import distributed

    with _cluster() as (address, add_worker):
        client = distributed.Client(address, set_as_default=False)
        with client:
            seconds = []
            for workers in (1, 2):
                add_worker()
                client.wait_for_workers(workers)
                _forests(client, 1, 4)  # the workers' first imports
                seconds.append(timed(lambda: _forests(client, 3, 30)))
            for _ in range(MANY - 2):
                add_worker()
            client.wait_for_workers(MANY)
            scheduling = _scheduling(client)
    one, two = seconds
    detail = f"90 forests: {one:.1f} s on one worker and {two:.1f} s on two"
    return [Ratio("two Dask workers, speed over one's", one / two, "≥ 1.6", detail), scheduling]


def _forests(client, supersamples: int, splits: int) -> None:
    """Measure a random forest on the cluster."""
    X, y = load_breast_cancer(return_X_y=True)
    sizes = {"supersamples": supersamples, "splits": splits}
    genbound.measure(RandomForestClassifier(), X, y, cluster=client, progress=False, **sizes)


def added_milliseconds() -> float:
    """Return what scheduling adds to each training, on a new cluster of many workers."""
    import distributed

    with _cluster() as (address, add_worker), distributed.Client(address) as client:
        for _ in range(MANY):
            add_worker()
        client.wait_for_workers(MANY)
        return _scheduling(client).value


def _scheduling(client) -> Ratio:
    """Measure what scheduling costs, with a learner that only sleeps."""

    def clocks() -> np.ndarray:
        """Return the wall time, and the processor times of the scheduler and of this process."""
        processor = client.run_on_scheduler(time.process_time), time.process_time()
        return np.array([time.perf_counter(), *processor])

    def sleepers(seconds: float, trainings: int) -> np.ndarray:
        """Run trainings that each sleep for `seconds`, and return how far the clocks moved."""

        def sleeper(X, y, seed):
            time.sleep(seconds)
            return lambda rows: np.resize(y, len(rows))

        X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
        before = clocks()
        options = {"supersamples": 1, "splits": trainings, "progress": False}
        # This leaves out a third check, which version 0.1 lacks.
        genbound.measure(sleeper, X, y, cluster=client, pretrained_elsewhere=True, **options)
        return clocks() - before

    sleepers(0.5, 2 * MANY)  # every worker's first imports
    # A run ends with two trainings in a row that check the learner, which are no scheduling.
    wall = sleepers(SLEEP, ROUNDS * MANY)[0] - 2 * SLEEP
    added = 1000 * (wall / ROUNDS - SLEEP)
    flood, scheduler, main = sleepers(0, FLOOD) / FLOOD * 1000
    detail = (
        f"{ROUNDS * MANY} trainings of {SLEEP:g} s took {wall:.1f} s, against {ROUNDS * SLEEP:g} s "
        f"with no cost, sending the data included. {FLOOD} that take no time passed at "
        f"{1000 / flood:.0f} a second, with all processes on {os.cpu_count()} cores; each cost "
        f"{scheduler:.1f} ms of the scheduler's processor time and {main:.1f} ms of the main "
        f"process's, which caps any cluster at about {1000 / max(scheduler, main):.0f} a second"
    )
    return Ratio(f"ms that scheduling adds to each training, {MANY} workers", added, "none", detail)


@contextmanager
def _cluster() -> Iterator[tuple]:
    """Start a scheduler, and yield its address and a function that adds one worker.

    Each worker is a process. They are forked, so that 64 need not each import the libraries.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["distributed", "genbound.execution.cluster", "genbound.runs.trainings", __name__]
    )
    processes = []

    def start(*arguments) -> None:
        processes.append(context.Process(target=_serve, args=arguments, daemon=True))
        processes[-1].start()

    try:
        ours, theirs = context.Pipe()
        start(None, theirs)
        address = ours.recv()
        yield address, lambda: start(address, None)
    finally:
        for process in processes:
            process.kill()
            process.join()


def _serve(address, pipe) -> None:
    """Run a worker for the scheduler at `address`. Without an address, run the scheduler."""
    import asyncio

    import dask
    import distributed

    logging.disable(logging.WARNING)
    # Idle workers watch themselves, which 64 on one small machine would spend its cores on.
    dask.config.set(
        {
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.interval": "1s",
            "distributed.admin.system-monitor.interval": "5s",
            "distributed.admin.system-monitor.gil.enabled": False,
        }
    )

    async def serve() -> None:
        loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        if address:
            server = distributed.Worker(address, nthreads=1, memory_limit=0, **loopback)
        else:
            server = distributed.Scheduler(port=0, **loopback)
        async with server:
            if pipe:
                pipe.send(server.address)
            await server.finished()

    asyncio.run(serve())
