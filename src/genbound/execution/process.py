"""A process in which a learner runs, and may do anything: catch Ctrl-C, exit, start threads."""

import functools
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn

from threadpoolctl import ThreadpoolController

from genbound.errors import GenboundError
from genbound.execution.supervisor import ENDED_EARLY, STOP_SIGNALS
from genbound.learners.late_imports import once_torch_is_loaded
from genbound.learners.seeding import exclusive

_PATH = os.pathsep.join([os.defpath, os.environ.get("PATH", "")])  # for cat, sh and rm


@contextmanager
def one_thread(libraries: ThreadpoolController | None = None) -> Iterator[None]:
    """Have the process to oneself, on one core, so that results do not depend on the workers."""
    with exclusive(), ExitStack() as restore:

        def limit_torch(torch: Any) -> None:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)

        limited = libraries or ThreadpoolController()
        with once_torch_is_loaded(limit_torch), limited.limit(limits=1):
            yield


_CHECK: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


@contextmanager
def interrupts_watched() -> Iterator[Callable[[], None]]:
    """Give a check that raises KeyboardInterrupt once a stop signal has come, whoever caught it.

    The block ends with that check too, so an interrupt that became another error is one again.
    """
    with ExitStack() as stack:
        if not (check := _CHECK.get()):
            handled, sent = (
                stack.enter_context(_handled_here()),
                stack.enter_context(_sent_to_group()),
            )

            def check() -> None:
                if handled() or sent():
                    raise KeyboardInterrupt from None

            stack.callback(_CHECK.reset, _CHECK.set(check))
        try:
            yield check
        except (Exception, SystemExit):
            check()
            raise
        check()


@contextmanager
def _handled_here() -> Iterator[Callable[[], bool]]:
    """Python writes each signal's number to the wakeup socket, whichever handler it then calls."""
    reader, writer = socket.socketpair()
    numbers = bytearray()

    def came() -> bool:
        with suppress(BlockingIOError):
            numbers.extend(reader.recv(4096))
        return any(number in numbers for number in STOP_SIGNALS)

    def hand_back(before: int) -> None:
        signal.set_wakeup_fd(before)
        with suppress(OSError):  # an event loop may be waiting for them
            came()
            os.write(before, numbers)

    with reader, writer, ExitStack() as restore:
        reader.setblocking(False)
        writer.setblocking(False)
        with suppress(ValueError):  # only the main thread handles signals
            before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            restore.callback(hand_back, before)
        yield came


@contextmanager
def _sent_to_group() -> Iterator[Callable[[], bool]]:
    """A terminal signals a whole process group, and so kills an idle `cat` in ours.

    Python itself hears nothing during os.system, or where compiled code has its own handler.
    """
    if os.name != "posix":
        yield lambda: False
        return
    ours, theirs = socket.socketpair()
    with theirs:
        end = theirs.fileno()
        cat = subprocess.Popen(["cat"], stdin=end, stdout=end, env={"PATH": _PATH})

    def came() -> bool:
        with suppress(OSError):
            if cat.returncode is None and ours.send(b"?") and ours.recv(1):
                return False
        return -cat.wait() in STOP_SIGNALS

    with ours, cat:
        try:
            yield came
        finally:
            cat.kill()


_REAL_EXIT = os._exit
_runs: list[int] = []  # the process ID, once for each run that is under way


@contextmanager
def exits_refused() -> Iterator[None]:
    """Keep a learner from ending the process as if all had gone well. Use it in `exclusive`."""
    _runs.append(os.getpid())
    os._exit = _exit
    try:
        yield
    except SystemExit as error:
        raise GenboundError(f"{ENDED_EARLY} (It raised SystemExit.)") from error
    finally:
        _runs.pop()
        if not _runs:
            os._exit = _REAL_EXIT


def _exit(status: int) -> NoReturn:
    if status % 256 == 0 and os.getpid() in _runs:  # a forked child may end as it likes
        os.write(2, f"Error: {ENDED_EARLY}\n".encode())
        status = 2
    _REAL_EXIT(status)


def temporary_folder() -> Path:
    """A new folder for the caller to remove. If this process is killed first, it goes too."""
    return Path(tempfile.mkdtemp(prefix=_removed_at_the_end(tempfile.gettempdir(), os.getpid())))


@functools.cache
def _removed_at_the_end(parent: str, owner: int) -> str:
    """A prefix. A shell waits on a pipe, which closes with its owner, and removes what has it."""
    prefix = f"genbound-{secrets.token_hex(6)}-"
    if os.name == "posix":
        script = 'trap "" HUP INT TERM; exec 3<&0; (read -r _ <&3; rm -rf -- "$0"*) &'
        waited_on, _never_closed = os.pipe()
        command = ["sh", "-c", script, str(Path(parent, prefix))]
        subprocess.run(
            command, stdin=waited_on, stdout=subprocess.DEVNULL, env={"PATH": _PATH},
            start_new_session=True,
        )  # fmt: skip
        os.close(waited_on)
    return prefix
