"""Gather the commands. Each imports the library only when it runs, so that --help is quick."""

import typer

import genbound
from genbound.cli.audit import audit
from genbound.cli.certify import certify
from genbound.cli.command import as_command
from genbound.cli.measure import demo, export, import_, measure
from genbound.cli.report import report
from genbound.cli.reproduce import reproduce

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function in (demo, audit, measure, certify, report, reproduce, export, import_):
    app.command(function.__name__.rstrip("_"))(as_command(function))


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    """How well does a learning algorithm generalize? Try `genbound demo`."""
    if version:
        print(f"genbound {genbound.__version__}")
        raise typer.Exit
