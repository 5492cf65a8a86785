"""Define the command `genbound reproduce`."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from shutil import get_terminal_size
from typing import TYPE_CHECKING, Literal

import typer

from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.errors import whole_number

if TYPE_CHECKING:
    from rich.console import RenderableType

    from genbound.papers.outcome import OutcomeTable


def reproduce(
    name: str | None = typer.Argument(
        None, metavar="[NAME]", help="An experiment. Leave it out to list them."
    ),
    scale: Literal["quick", "full"] = o.option(None, "full is the paper's own protocol.", "quick"),
    n: str | None = o.option("ROWS", "Run only these training sizes, such as 75,250."),
    cell: str | None = o.option("NAME", "Run only these cells, such as fcnn-mnist."),
    splits: int | None = o.option("K2", "Trainings on each supersample. [default: by scale]"),
    supersamples: int | None = o.option("K1", "Draws of 2n rows, for the first paper."),
    *,
    workers: o.WorkerFlags,
    out: Path | None = o.OUT,
    overwrite: bool = o.OVERWRITE,
) -> Output:
    """Run an experiment of the two papers, with the published values beside ours."""
    from genbound.display.text import plain
    from genbound.papers import experiments
    from genbound.papers import outcome as presenting

    if name is None:
        return _list_experiments()
    counts = {"supersamples": supersamples, "splits": splits}
    # `lab` has the results and warnings of the single runs, and `stem` names the saved files.
    outcome, lab, stem = experiments.reproduce(
        name,
        scale=scale,
        n=o.whole_numbers("--n", n),
        cell=None if cell is None else list(dict.fromkeys(map(str.strip, cell.split(",")))),
        overrides={k: whole_number(k, v, least=1) for k, v in counts.items() if v is not None},
        out=out,
        overwrite=overwrite,
        **workers.given(),
    )
    lines: list[RenderableType] = [
        plain(f"{outcome.title}: {outcome.source}", "bold"),
        plain(outcome.scale_note, "yellow" if outcome.reduced else ""),
        *_split_to_width(presenting.table(outcome), get_terminal_size().columns),
        plain(f"{presenting.LEGEND} {presenting.caveats(outcome)}".strip(), "dim"),
        plain(f"{presenting.cost(outcome)} Saved as {stem}.md, .png and .json", "dim"),
    ]
    results = [result | {"reduced": outcome.reduced} for result in lab.results]
    record = outcome.to_dict() | {"results": results}
    withheld = any(result.get("withheld") for result in results)
    return Output(lines, record, lab.cautions, check_failed=withheld)


def _split_to_width(whole: "OutcomeTable", width: int) -> Iterator["RenderableType"]:
    """Split a table into parts that fit the terminal's width. Each part repeats the labels.

    The first `whole.labels` columns are those labels, which name each line.
    """
    from genbound.display.terminal import table

    columns = list(zip(whole.headings, *whole.lines, strict=True))
    # A column without a heading has the published values, and stays beside ours.
    starts = [at for at in range(whole.labels, len(columns)) if whole.headings[at]]
    figures = [columns[start:end] for start, end in pairwise([*starts, len(columns)])]
    while figures:
        part = [*columns[: whole.labels], *figures.pop(0)]
        while figures and sum(max(map(len, each)) + 2 for each in (*part, *figures[0])) <= width:
            part += figures.pop(0)
        headings, *lines = zip(*part, strict=True)
        yield from ("", table(headings, lines, left=whole.labels))


def _list_experiments() -> Output:
    """Return a table of the experiments, with what each costs at full scale."""
    from genbound.display.terminal import table
    from genbound.display.text import plain
    from genbound.papers.experiments import EXPERIMENTS

    listed = [
        {"name": each.name, "title": each.title, "source": each.source, "full_cost": each.cost}
        for each in EXPERIMENTS.values()
    ]
    rows = [(each.name, each.title, each.cost) for each in EXPERIMENTS.values()]
    costs = table(("experiment", "", "full scale"), rows, left=3)
    remark = "Costs are rough, for two cores. At --scale quick each takes a few minutes."
    return Output([costs, plain(remark, "dim")], {"experiments": listed})
