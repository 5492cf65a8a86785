"""The commands, gathered."""

from collections.abc import Callable
from typing import Annotated

import typer

import genbound
from genbound.cli.certify import certify
from genbound.cli.command import Output, guarded
from genbound.cli.demo import demo
from genbound.cli.exchange import export, import_
from genbound.cli.measure import measure
from genbound.cli.report import report
from genbound.cli.reproduce import reproduce

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: tuple[Callable[..., Output], ...] = (
    demo,
    measure,
    certify,
    report,
    reproduce,
    export,
    import_,
)
for command in _COMMANDS:
    app.command(command.__name__.rstrip("_"))(guarded(command))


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
