"""Give every command the same handling of --json, errors, Ctrl-C and the exit status."""

import inspect
import json
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from genbound.cautions import Caution
from genbound.cli.options import Flags, switch
from genbound.errors import COMMAND, GenboundError

if TYPE_CHECKING:
    from rich.console import RenderableType

# Ends the message of a command that stopped early.
_RESUME = "Finished trainings are kept: repeat the command to resume."


@dataclass
class Output:
    """Holds a command's result, in the forms in which it can be printed.

    Attributes:
        lines: the result for people to read.
        record: the result for --json.
        cautions: the warnings, which go to standard error.
        stopped: whether Ctrl-C came, so that this is only what was known by then.
        check_failed: whether the work was done, but a certificate was withheld, or a level of
            --fail-on was reached.
        failures: the lines that say which findings failed --fail-on, for standard error.
    """

    lines: list["RenderableType"]
    record: dict[str, Any]
    cautions: Iterable[Caution] = ()
    stopped: bool = False
    check_failed: bool = False
    failures: Sequence[str] = ()


def as_command(function: Callable[..., Output]) -> Callable[..., None]:
    """Turn a function that returns an Output into a command for Typer.

    The command has the function's flags, with each group of `Flags` spread out, and --json.
    """
    groups: dict[str, type[Flags]] = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Flags):
            groups[name] = parameter.annotation
            flags += inspect.signature(parameter.annotation).parameters.values()
        else:
            flags.append(parameter)

    def command(
        as_json: bool = switch("--json", "Print one JSON object and nothing else."), **values: Any
    ) -> None:
        """Gather the flags into their groups, call the function, and print its output."""
        for name, group in groups.items():
            members = inspect.signature(group).parameters
            values[name] = group(**{member: values.pop(member) for member in members})
        # The command line is recorded, so that a report can say how to repeat the work.
        token = COMMAND.set(shlex.join(["genbound", *sys.argv[1:]]))
        try:
            _run_and_print(function, values, as_json)
        except KeyboardInterrupt:
            print(f"Stopped. {_RESUME}", file=sys.stderr)
            raise typer.Exit(130) from None
        finally:
            COMMAND.reset(token)

    # Typer reads a command's flags from its signature.
    flags.append(inspect.signature(command).parameters["as_json"])
    flags = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
    command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    command.__doc__ = function.__doc__
    return command


def _run_and_print(function: Callable[..., Output], values: dict[str, Any], as_json: bool) -> None:
    """Call a command's function, and print its result, and nothing else, on standard output."""
    from rich.console import Console
    from rich.text import Text

    from genbound.display.terminal import warning_lines
    from genbound.display.text import printable

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # for terminals without Unicode
    errors = Console(stderr=True, soft_wrap=True)

    def fail(message: object) -> NoReturn:
        errors.print(Text("Error: ", "bold red") + printable(message, keep_lines=True))
        raise typer.Exit(2)

    try:
        with redirect_stdout(sys.stderr):  # The user's code may print.
            output = function(**values)
    except GenboundError as error:
        fail(error)
    except MemoryError:
        fail(f"The memory ran out. Free some, or use a larger machine or fewer rows. {_RESUME}")
    except SystemExit:
        fail(f"The learner or the loss raised SystemExit before there was a result. {_RESUME}")
    if as_json:
        print(json.dumps(output.record, indent=2, allow_nan=False))
    else:
        console = Console(highlight=False)
        console.width = min(console.width, 100)
        console.print(*output.lines, sep="\n")
    for line in warning_lines(output.cautions):
        errors.print(line)
    for failure in output.failures:
        errors.print(Text(printable(failure), "bold red"))
    if output.stopped:
        raise KeyboardInterrupt
    if output.check_failed:
        raise typer.Exit(3)
