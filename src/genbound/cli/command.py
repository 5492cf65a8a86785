"""What every command shares: errors, Ctrl-C, and a standard output that holds only the result."""

import ctypes
import functools
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ParamSpec

import typer

from genbound.cautions import Caution
from genbound.errors import COMMAND, GenboundError
from genbound.execution.supervisor import ENDED_EARLY, RESUME

if TYPE_CHECKING:
    from rich.console import RenderableType

Parameters = ParamSpec("Parameters")
_NO_MEMORY = f"The memory ran out. Free some, or use a larger machine or fewer rows. {RESUME}"


@dataclass(frozen=True)
class Output:
    """A command's result, in both forms."""

    shown: list["RenderableType"]
    record: dict[str, Any]
    as_json: bool
    cautions: Iterable[Caution] = field(default_factory=list)
    stopped: bool = False  # by Ctrl-C, so that this is only what was known by then
    check_failed: bool = False  # The work was done, but a certificate was withheld.


def guarded(command: Callable[Parameters, Output]) -> Callable[Parameters, None]:
    @functools.wraps(command)
    def run(*arguments: Parameters.args, **options: Parameters.kwargs) -> None:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                stream.reconfigure(errors="backslashreplace")  # for terminals without Unicode
        token = COMMAND.set(shlex.join(["genbound", *sys.argv[1:]]))
        try:
            _show(lambda: command(*arguments, **options))
        except KeyboardInterrupt:
            print(f"Stopped. {RESUME}", file=sys.stderr)
            raise typer.Exit(130) from None
        finally:
            COMMAND.reset(token)

    return run


def _show(command: Callable[[], Output]) -> None:
    # Imported here, so that --help is quick.
    from rich.console import Console
    from rich.text import Text

    from genbound.report.terminal import warning_lines
    from genbound.report.text import printable

    errors = Console(stderr=True, soft_wrap=True)
    try:
        with _prints_to_stderr():
            output = command()
    except (GenboundError, MemoryError, SystemExit) as error:
        other = _NO_MEMORY if isinstance(error, MemoryError) else ENDED_EARLY
        cause = error if isinstance(error, GenboundError) else other
        errors.print(Text("Error: ", "bold red") + printable(cause, keep_lines=True))
        raise typer.Exit(2) from None
    if output.as_json:
        print(json.dumps(output.record, indent=2, allow_nan=False))
    else:
        console = Console(highlight=False)
        console.width = min(console.width, 100)
        console.print(*output.shown, sep="\n")
    for line in warning_lines(output.cautions):
        errors.print(line)
    if output.stopped:
        raise KeyboardInterrupt
    if output.check_failed:
        raise typer.Exit(3)


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Learners print, from Python and from C."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)  # C's own buffer would be emptied at exit
        os.dup2(kept, 1)
        os.close(kept)
