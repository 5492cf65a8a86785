"""genbound reproduce"""

from collections.abc import Iterator
from itertools import pairwise
from shutil import get_terminal_size
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.errors import whole_number

if TYPE_CHECKING:
    from rich.console import RenderableType

    from genbound.papers.outcome import Table


def reproduce(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list them.")
    ] = None,
    scale: Annotated[
        Literal["quick", "full"], typer.Option(help="full is the paper's protocol.")
    ] = "quick",
    n: Annotated[str | None, typer.Option("--n", metavar="N", help="Only these sizes.")] = None,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only these cells, such as fcnn-mnist.")
    ] = None,
    splits: Annotated[
        int | None, typer.Option(metavar="K2", help="In place of the scale's number.")
    ] = None,
    supersamples: Annotated[
        int | None, typer.Option(metavar="K1", help="The same, for the first paper.")
    ] = None,
    *,
    placing: o.Placing,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> Output:
    """Run an experiment of the two papers, with the published values beside ours."""
    from genbound.papers import experiments
    from genbound.papers import outcome as presenting
    from genbound.report.text import plain

    if name is None:
        return _listing(as_json)
    counts = {"supersamples": supersamples, "splits": splits}
    outcome, lab, stem = experiments.reproduce(
        name,
        scale=scale,
        n=o.whole_numbers("--n", n),
        cell=None if cell is None else list(dict.fromkeys(map(str.strip, cell.split(",")))),
        overrides={k: whole_number(k, v, least=1) for k, v in counts.items() if v is not None},
        out=out,
        overwrite=overwrite,
        **placing.given(),
    )
    shown: list[RenderableType] = [
        plain(f"{outcome.title}: {outcome.source}", "bold"),
        plain(outcome.scale_note, "yellow" if outcome.reduced else ""),
        *_fitted(presenting.table(outcome), get_terminal_size().columns),
        plain(f"{presenting.LEGEND} {presenting.caveats(outcome)}".strip(), "dim"),
        plain(f"{presenting.cost(outcome)} Saved as {stem}.md, .png and .json", "dim"),
    ]
    results = [result | {"reduced": outcome.reduced} for result in lab.results]
    record = outcome.to_dict() | {"results": results}
    withheld = any(result.get("withheld") for result in results)
    return Output(shown, record, as_json, lab.cautions, check_failed=withheld)


def _fitted(whole: "Table", width: int) -> Iterator["RenderableType"]:
    """As many tables as it takes for no figure to be folded. Each repeats the labels."""
    from genbound.report.terminal import table

    columns = list(zip(whole.headings, *whole.lines, strict=True))
    # A column without a heading has the published values, and stays beside ours.
    starts = [at for at in range(whole.labels, len(columns)) if whole.headings[at]]
    figures = [columns[start:end] for start, end in pairwise([*starts, len(columns)])]
    while figures:
        shown = [*columns[: whole.labels], *figures.pop(0)]
        while figures and sum(max(map(len, c)) + 2 for c in (*shown, *figures[0])) <= width:
            shown += figures.pop(0)
        headings, *lines = zip(*shown, strict=True)
        yield from ("", table(headings, lines, left=whole.labels))


def _listing(as_json: bool) -> Output:
    from genbound.papers.experiments import EXPERIMENTS
    from genbound.report.terminal import table
    from genbound.report.text import plain

    listed = [
        {"name": each.name, "title": each.title, "source": each.source, "full_cost": each.cost}
        for each in EXPERIMENTS.values()
    ]
    lines = ((each["name"], each["title"], each["full_cost"]) for each in listed)
    shown: list[RenderableType] = [
        table(("experiment", "", "full scale"), lines, left=3),
        plain("Costs are rough, for two cores. At --scale quick each takes a few minutes.", "dim"),
    ]
    return Output(shown, {"experiments": listed}, as_json)
