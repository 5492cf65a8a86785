"""Notice Ctrl-C in the main process, and have the workers end when the main process does.

This module imports nothing slow, since the command and each worker load it first.
"""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

import psutil

# Whether this process is the `genbound` command, which never trains in its main process.
IS_COMMAND = ContextVar("is_command", default=False)
# When that command began, by `time.monotonic`. Its first time limit counts from then.
COMMAND_START: ContextVar[float | None] = ContextVar("command_start", default=None)
_LONGEST_HALT_SECONDS = 5


@contextmanager
def noticing_interrupts() -> Iterator[Callable[[], None]]:
    """Notice Ctrl-C even if code in the block catches the KeyboardInterrupt.

    scikit-learn's `MLPClassifier` catches it, and returns a half-trained model.

    Yields:
        A function that raises KeyboardInterrupt if Ctrl-C has been pressed. It is also called
        when the block ends, in case the block turned the KeyboardInterrupt into another error.
    """
    interrupted = False
    usual_handler = signal.getsignal(signal.SIGINT)

    def raise_if_interrupted() -> None:
        if interrupted:
            raise KeyboardInterrupt from None

    # There is nothing to notice if Ctrl-C is ignored, ends the process, or goes to another thread.
    if not callable(usual_handler) or threading.current_thread() is not threading.main_thread():
        yield raise_if_interrupted
        return

    def set_flag(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        usual_handler(number, frame)

    signal.signal(signal.SIGINT, set_flag)
    try:
        yield raise_if_interrupted
    finally:
        signal.signal(signal.SIGINT, usual_handler)
        raise_if_interrupted()


def start_worker(main_process_id: int, temporary_folder: str) -> None:
    """Set up a new worker process on this machine, before its first task.

    Args:
        main_process_id: the process that started this worker. The worker ends when it does.
        temporary_folder: holds the workers' copy of the data.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the main process stops the workers.
    # Standard output (1) now goes to standard error (2), so a learner's prints stay out of reports.
    os.dup2(2, 1)
    Path(temporary_folder, f"{os.getpid()}.worker").touch()
    arguments = (main_process_id, temporary_folder)
    threading.Thread(target=_end_with_main_process, args=arguments, daemon=True).start()


def suspend_workers(temporary_folder: str) -> None:
    """Halt those of this folder's workers that have started processes, before they are killed.

    A worker's children are killed first. If the worker still ran, it could then start another
    child, which nothing would end.
    """
    # Each worker leaves a file here that is named after its process ID.
    started = {path.stem for path in Path(temporary_folder).glob("*.worker")}
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(child.pid) in started and child.children():
                child.suspend()
                # A worker that was halted while it sent a result must finish before it is killed.
                timer = threading.Timer(_LONGEST_HALT_SECONDS, _resume, [child])
                timer.daemon = True
                timer.start()


def _resume(worker: psutil.Process) -> None:
    with suppress(psutil.Error):
        worker.resume()


def _end_with_main_process(main_process_id: int, temporary_folder: str) -> None:
    """Wait until the main process has gone. Then remove the data's copy, and kill this worker."""
    with suppress(psutil.NoSuchProcess):
        main_process = psutil.Process(main_process_id)
        while main_process.is_running() and main_process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    shutil.rmtree(temporary_folder, ignore_errors=True)
    worker = psutil.Process()
    for process in [*worker.children(recursive=True), worker]:
        with suppress(psutil.Error):
            process.kill()
