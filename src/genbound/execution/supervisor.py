"""Run a command in a child process, so that no learner has the last word on how it ends."""

import ctypes
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

STOP_SIGNALS = {each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")}
RESUME = "Finished trainings are kept: repeat the command to resume."
ENDED_EARLY = (
    "The learner, or a library that it uses, ended the process before there was a result. Have "
    f"it return, or raise an error. {RESUME}"
)
_GRACE_SECONDS = 5
_PR_SET_PDEATHSIG = 1


def supervised(command: Callable[[], None]) -> None:
    """Call this before any thread starts. Windows cannot fork, and just calls the command."""
    if sys.platform == "win32":
        command()
        return
    heard = {each for each in STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the child's status is lost
    parent, (told, tell) = os.getpid(), os.pipe()
    if child := os.fork():
        os.set_blocking(told, False)
        _supervise(child, told, heard)
    if sys.platform == "linux":  # at once, even in compiled code, so that the folder is free
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        end_with(parent)
    stops = itertools.count()

    def interrupt(number: int, frame: object) -> None:
        if not next(stops):  # it comes twice: from the terminal, and from the parent
            raise KeyboardInterrupt

    for each in heard:
        signal.signal(each, interrupt)
    code: object = 1
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, heard)
        command()
        code = 0
    except SystemExit as end:
        code = end.code
        raise
    finally:
        os.write(tell, bytes([code % 256 if isinstance(code, int) else bool(code)]))


def _supervise(child: int, told: int, heard: set[signal.Signals]) -> NoReturn:
    """End with the code that the command meant. If it never chose one, it has failed."""
    stops: list[int] = []
    family: list[psutil.Process] = []

    def stop(number: int, frame: object) -> None:
        """Ask first. After the grace, or at a second Ctrl-C, kill."""
        stops.append(number)
        family.extend(psutil.Process().children(recursive=True))
        _send(family, number if len(stops) == 1 else signal.SIGKILL)
        signal.alarm(_GRACE_SECONDS)

    for each in (*heard, signal.SIGALRM):
        signal.signal(each, stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, heard)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, {*heard, signal.SIGALRM})
    _send(family, signal.SIGKILL)
    number = stops[0] if stops else max(0, -status)
    try:
        status = os.read(told, 1)[0]
    except BlockingIOError:
        status = status or 2
        with suppress(OSError):  # the terminal may have gone
            cursor = "\x1b[?25h\n" * os.isatty(2)  # which the progress bar had hidden
            os.write(2, f"{cursor}{_last_words(number)}\n".encode())
    if number in (signal.SIGTERM, signal.SIGHUP):  # service managers expect death by the signal
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    if number in (signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        signal.raise_signal(number)
    os._exit(128 + number if number else status)


def _last_words(number: int) -> str:
    if number in STOP_SIGNALS:
        return f"Stopped. {RESUME}"
    if number:
        return (
            f"Error: The process died ({signal.strsignal(number)}). The usual cause is too "
            f"little memory. Otherwise the learner crashes its process. {RESUME}"
        )
    return f"Error: {ENDED_EARLY}"


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def end_with(parent: int) -> None:
    """When the parent has gone, end this process and all that it has started."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        _send(psutil.Process().children(recursive=True), signal.SIGTERM)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
