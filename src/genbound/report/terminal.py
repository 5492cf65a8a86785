"""A run's findings for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from genbound.analysis.records import ClassFigures, Findings
from genbound.bounds.catalogue import HEADLINE
from genbound.errors import Caution
from genbound.report import phrases, selection
from genbound.report.text import bound, bound_with_error, cell, number, plain, spread

_CLASSES = 12
_ROWS = 5


def table(headings: Sequence[str], lines: Iterable[Sequence[object]], left: int = 1) -> Padding:
    """The first `left` columns, and a last one headed "<...", are text. The rest are numbers."""
    grid = Table(box=None, header_style="dim", pad_edge=False)
    for place, heading in enumerate(headings):
        is_text = place < left or heading.startswith("<")
        grid.add_column(
            plain(heading.removeprefix("<")),
            justify="left" if is_text else "right",
            overflow="fold",
        )
    for line in lines:
        grid.add_row(*map(plain, line))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def heading(title: str, rest: str = "") -> Group:
    return Group("", plain(title, "bold") + plain(f" {rest}" if rest else ""))


def warning_lines(cautions: Iterable[Caution]) -> list[Text]:
    return [plain(f"Warning ({c.name}): ", "yellow") + plain(c.message) for c in cautions]


def render(findings: Findings, rows: pd.DataFrame, *, all_bounds: bool = False) -> Group:
    """Everything but the warnings, which the command line sends to standard error."""
    state = "" if findings.finished else " (UNFINISHED)"
    theory = all_bounds or findings.flips > 0 or findings.exact is not None
    return Group(
        plain(phrases.title(findings) + state, "bold"),
        *(plain(note, "dim") for note in findings.notes),
        plain(phrases.scope(findings)),
        plain(phrases.loss(findings)),
        "",
        *_losses(findings),
        *_bounds(findings, theory),
        *(_theory(findings) if theory else ()),
        *_epochs(findings),
        heading("Held-out guarantee.", findings.heldout_guarantee.statement),
        plain(phrases.assuming(findings.heldout_guarantee.assumptions), "dim"),
        *_rows(findings, rows),
    )


def every_bound(name: str, findings: Findings) -> Group:
    return Group(heading(name), *_bounds(findings, True), *_theory(findings))


def _losses(findings: Findings) -> Iterator[RenderableType]:
    shown = selection.worst_classes(findings, _CLASSES)
    parts: list[tuple[str, Findings | ClassFigures]] = [("all", findings)]
    parts += [(f"class {each.label}", each) for each in shown]
    yield table(
        ("", "rows", "training loss", "held-out loss", "gap"),
        (
            (
                name,
                f"{part.rows:,}",
                *(
                    spread(value, findings.supersamples)
                    for value in (part.train_loss, part.heldout_loss, part.gap)
                ),
            )
            for name, part in parts
        ),
    )
    if len(shown) < len(findings.classes):
        yield plain(f"  The worst {len(shown)} of {len(findings.classes):,} classes.", "dim")


def _bounds(findings: Findings, theory: bool) -> Iterator[RenderableType]:
    yield heading("Bounds on the gap.", phrases.bounds_note(findings))
    yield table(
        ("", "gap ≤", "noise floor", "<information in"),
        (
            (
                name,
                bound_with_error(each, findings.supersamples),
                number(each.noise_floor),
                each.information,
            )
            for name, each in findings.bounds.items()
            if theory or name in HEADLINE or each.kind == "stated"
        ),
    )


def _theory(findings: Findings) -> Iterator[RenderableType]:
    if findings.flips:
        yield plain("  s.e. is the standard error from sampling the flips.", "dim")
    if findings.squared_gap_bounds:
        yield heading(
            "Bounds on the squared gap,", "here risk minus training loss, and Markov's tail."
        )
        yield table(
            ("", "E gap² ≤", "s.e.", "P(|gap| ≥ 0.5) ≤"),
            (
                (
                    name,
                    bound(each.squared_gap),
                    number(each.standard_error),
                    bound(min(1, each.tails[-1]["probability"])),
                )
                for name, each in findings.squared_gap_bounds.items()
            ),
        )
    if findings.stability:
        yield heading("Stability:", "the change of a prediction when one training row is replaced.")
        yield table(("", "value", "s.e."), phrases.stability(findings))
    if findings.exact:
        yield heading("The square-root bound for each m,", "fcmi being in the raw predictions.")
        lines = findings.exact["by_m"]
        yield table(
            list(lines[0]), ((m, *map(bound, rest)) for m, *rest in map(dict.values, lines))
        )
    yield heading("Not applicable.")
    for names, reason in phrases.not_applicable(findings):
        yield Padding(plain(f"{names}: ", "dim") + plain(reason), (0, 0, 0, 2))


def _epochs(findings: Findings) -> Iterator[RenderableType]:
    if len(findings.by_epoch) > 1:
        yield heading("By epoch.", "The other figures are for the last.")
        yield table(
            ("epoch", "training loss", "held-out loss", "gap", *HEADLINE),
            (
                (
                    at.epoch,
                    *(number(each.mean) for each in (at.train_loss, at.heldout_loss, at.gap)),
                    *(bound(at.bounds[name].gap) for name in HEADLINE),
                )
                for at in findings.by_epoch
            ),
        )


def _rows(findings: Findings, rows: pd.DataFrame) -> Iterator[RenderableType]:
    yield heading("Rows.", phrases.rows(findings))
    ids = selection.has_ids(rows)
    for title, shown in (
        ("most memorized", selection.most_memorized(rows[rows["flagged"]], _ROWS)),
        ("most suspect", selection.most_suspect(rows, _ROWS)),
    ):
        if len(shown):
            yield table(
                (title, "label", "usual prediction", "held-out loss", "memorization"),
                (
                    (
                        f"row {row.row}" + (f" ({cell(row.Index)})" if ids else ""),
                        cell(row.label),
                        cell(row.usual_prediction),
                        number(row.heldout_loss),
                        number(row.memorization),
                    )
                    for row in shown.itertuples()
                ),
                left=3,
            )
