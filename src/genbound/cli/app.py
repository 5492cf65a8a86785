"""The commands, gathered. They load the library only when they run, so that --help is quick."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import genbound
from genbound.cli.certify import certify
from genbound.cli.command import Output, guarded
from genbound.cli.measure import demo, export, import_, measure
from genbound.cli.options import Flags
from genbound.cli.report import report
from genbound.cli.reproduce import reproduce


def _spread_out(command: Callable[..., Output]) -> Callable[..., Output]:
    """Give Typer a parameter for each flag of a group, and the command the group."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: kind
        for name, each in parameters.items()
        if isinstance(kind := each.annotation, type) and issubclass(kind, Flags)
    }
    members = {name: inspect.signature(kind).parameters for name, kind in groups.items()}

    @functools.wraps(command)
    def spread(**flags: Any) -> Output:
        for name, kind in groups.items():
            flags[name] = kind(**{member: flags.pop(member) for member in members[name]})
        return command(**flags)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, own in parameters.items()
        for each in (members[name].values() if name in groups else [own])
    ]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in flat}
    return spread


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, measure, certify, report, reproduce, export, import_):
    app.command(command.__name__.rstrip("_"))(guarded(_spread_out(command)))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"genbound {genbound.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """How well does a learning algorithm generalize? Try `genbound demo`."""
