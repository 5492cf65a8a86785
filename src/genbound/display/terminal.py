"""A page becomes text and tables for the terminal, which Rich lays out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from rich import table as rich
from rich.console import Group, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.text import Text

from genbound.cautions import Caution
from genbound.display import blocks as b
from genbound.display.text import as_text, plain


def terminal(page: b.Page) -> Group:
    """Return the page without its warnings, which the command line sends to standard error."""

    def titled(title: str, mark: str = "") -> Text:
        """Return a bold title, followed in brackets by its own mark and the page's mark."""
        marks = ", ".join(filter(None, (mark, page.mark)))
        return plain(title, "bold") + plain(f" ({marks})" if marks else "", "yellow")

    def answer_line(each: b.Answer) -> Text:
        step = plain(f" Next: {each.next_step}" if each.next_step else "", "italic")
        return titled(each.topic, each.mark) + plain(f": {each.sentence}") + step

    lines: list[RenderableType] = [
        plain(page.title, "bold"),
        *(plain(alert, "bold red") for alert in page.alerts),
        plain(page.scope),
        "",
        *map(answer_line, page.answers),
        plain(page.terms, "dim"),
    ]
    for section in page.sections:
        shown = list(_render(section.blocks))
        if shown:
            lines += ["", titled(section.title), *shown]
    return Group(*lines)


def plain_text(page: b.Page) -> str:
    """Return the page and its warnings as text without colour, which is what `print` shows."""
    cautions = warning_lines(page.warnings)
    return as_text(Group(terminal(page), *([""] if cautions else []), *cautions))


def warning_lines(cautions: Iterable[Caution]) -> list[Text]:
    """Return a line for each warning, with its name and its message."""
    return [plain(f"Warning ({c.name}): ", "yellow") + plain(c.message) for c in cautions]


def _render(blocks: Iterable[b.Block]) -> Iterator[RenderableType]:
    """Yield what the terminal shows of each block."""
    for block in blocks:
        match block:
            case str():
                yield plain(block)
            case b.Note(text):
                yield plain(text, "dim")
            case b.Heading(text):
                yield plain(text, "italic")
            case b.Items(items):
                yield _grid(b.Table(("", ""), [("-", item) for item in items], left=2), gap=1)
            case b.Code(lines):
                yield from map(plain, lines)
            case b.Table():
                yield _grid(block)
            case b.Bars():
                lines_of_bars = [(bar.label, bar.text) for bar in block.bars]
                yield _grid(b.Table(("", ""), lines_of_bars, left=2))
            case b.Beside(inner):
                yield from _render(inner)
            case b.Folded(title, inner):
                yield from _render([b.Heading(title), *inner])
            case b.Curves() | b.PageOnly():
                pass
            case _:
                assert_never(block)


def _grid(block: b.Table, gap: int = 2) -> Padding:
    """Return an indented table without pictures, with `gap` spaces between its columns."""
    # The terminal shows only the first `brief_lines` and `brief_columns`, or all for None.
    lines = block.lines[: block.brief_lines]
    columns = [
        column
        for column in range(len(block.headings))
        if not any(isinstance(line[column], b.Picture) for line in block.lines)
    ][: block.brief_columns]
    grid = rich.Table(
        box=None,
        header_style="dim",
        show_header=any(block.headings),
        padding=(0, gap, 0, 0),  # top, right, bottom, left
        pad_edge=False,
    )
    for column in columns:
        # A leading "<" only marks a column of text, and is not shown.
        title = plain(block.headings[column].removeprefix("<"))
        side: JustifyMethod = "left" if block.is_text(column) else "right"
        grid.add_column(title, justify=side, overflow="fold")
    for line in lines:
        grid.add_row(*(plain(line[column]) for column in columns))
    return Padding.indent(grid, 2)


def table(headings: Sequence[str], lines: Iterable[Sequence[object]], left: int = 1) -> Padding:
    """Return a table that is not part of a page. Its first `left` columns are text."""
    return _grid(b.Table(headings, [list(map(str, line)) for line in lines], left))


def heading(title: str, rest: str = "") -> Group:
    """Return a bold title after an empty line, with `rest` beside it in plain type."""
    return Group("", plain(title, "bold") + plain(f" {rest}" if rest else ""))
