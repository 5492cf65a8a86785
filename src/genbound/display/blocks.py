"""A report is a `Page` made of these blocks, which `terminal` and `html` both show.

The terminal shows a part of the page, in the same words. It leaves out curves, pictures and
`PageOnly` blocks, and gives bars as their figures. All text here is plain, and is escaped when it
is shown. A string is a paragraph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from genbound.cautions import Caution

# A tone is the role of a bar or a curve, and decides its colour.
Tone = Literal["measured", "estimate", "second", "guarantee", "flagged", "faint"]
COLOURS: dict[Tone, str] = {
    "measured": "#33414f",
    "estimate": "#2f74b5",
    "second": "#b0629b",
    "guarantee": "#22795f",
    "flagged": "#c96a1b",
    "faint": "#b9c7d6",
}


@dataclass(frozen=True)
class Note:
    """A note is a paragraph in small print."""

    text: str


@dataclass(frozen=True)
class Heading:
    """A heading names a part of a section."""

    text: str


@dataclass(frozen=True)
class Items:
    """Items are shown as a bulleted list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Code is shown line by line, for the reader to copy."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Picture:
    """A picture fills a table's cell. Its description is for readers who cannot see it."""

    png: bytes
    description: str


@dataclass(frozen=True)
class Table:
    """A table has columns of text, aligned left, and columns of numbers, aligned right.

    Attributes:
        headings: a heading that starts with "<" marks a column of text. The mark is not shown.
        left: the number of leading columns that are text.
        brief_lines: the most lines that the terminal shows, or None for all.
        brief_columns: the most columns that the terminal shows, or None for all.
    """

    headings: Sequence[str]
    lines: Sequence[Sequence[str | Picture]]
    left: int = 1
    brief_lines: int | None = None
    brief_columns: int | None = None

    def is_text(self, column: int) -> bool:
        """Return whether a column holds text, and not numbers."""
        return column < self.left or self.headings[column].startswith("<")

    def longest(self, column: int) -> int:
        """Return the length of the longest text in a column, its heading included."""
        values = (self.headings[column].removeprefix("<"), *(line[column] for line in self.lines))
        return max(len(value) for value in values if isinstance(value, str))


@dataclass(frozen=True)
class Bar:
    """A bar shows one value in a bar chart.

    Attributes:
        text: the value as people should read it.
        start: where the bar begins. Only HTML draws a start other than 0.
        part: the end of a second bar that is drawn over this bar from 0. It can show, for example,
            how much of the value chance alone would give.
        interval: the two ends of the value's range of uncertainty, if it has such a range.
    """

    label: str
    value: float
    text: str
    tone: Tone = "measured"
    start: float = 0.0
    part: float = 0.0
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Bars:
    """A bar chart has horizontal bars on one scale.

    Attributes:
        axis: the name of that scale.
        legend: the meaning of each tone.
        part_tone: the tone of each bar's `part`.
    """

    title: str
    axis: str
    bars: Sequence[Bar]
    legend: Sequence[tuple[Tone, str]] = ()
    part_tone: Tone = "faint"


@dataclass(frozen=True)
class Curve:
    """A curve is one line in a line chart.

    Attributes:
        x: the positions of the values. If this is empty, the chart's positions are used.
        tag: a text that is written beside the point, for a curve of a single point.
        bars: the two ends of each value's error bar, if the values have any.
    """

    label: str
    values: Sequence[float]
    tone: Tone
    dashed: bool = False
    x: Sequence[float] = ()
    tag: str = ""
    bars: Sequence[Sequence[float]] = ()

    @property
    def dotted(self) -> bool:
        """Whether each point gets a dot, which it does on a solid line of up to 25 points."""
        return not self.dashed and len(self.values) <= 25


@dataclass(frozen=True)
class Curves:
    """A line chart shows curves over one horizontal axis.

    Attributes:
        axis: the name of the horizontal axis.
        x: at least two positions on that axis, in rising order.
        logarithmic: whether that axis is logarithmic.
        upward: the name of the vertical axis. If it is given, the chart shows one share against
            another, and both axes have the same scale, with `x` as their ticks.
        note: says what the error bars are.
    """

    title: str
    axis: str
    x: Sequence[float]
    curves: Sequence[Curve]
    logarithmic: bool = False
    upward: str = ""
    note: str = ""


@dataclass(frozen=True)
class Beside:
    """These charts stand side by side where there is room."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Folded:
    """These blocks are hidden under a title until it is clicked. The terminal shows them all."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class PageOnly:
    """These blocks are shown in HTML, and left out in the terminal."""

    blocks: Sequence["Block"]


Block = str | Note | Heading | Items | Code | Table | Bars | Curves | Beside | Folded | PageOnly


@dataclass(frozen=True)
class Section:
    """A section has a title and blocks. It is left out wherever it has nothing to show."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Answer:
    """An answer is one of the findings with which a page opens.

    Attributes:
        mark: a word that stands beside the topic, such as "serious", or "withheld" for a guarantee
            that cannot be given.
        next_step: what the reader can do about the finding.
    """

    topic: str
    sentence: str
    mark: str = ""
    next_step: str | None = None


@dataclass(frozen=True)
class Page:
    """A page is one whole report.

    Attributes:
        kind: what is reported on. HTML shows this above the title.
        scope: says what work the figures come from.
        alerts: what the reader must know before any figure.
        terms: explains the words that a newcomer needs for the answers.
        mark: a few words on a flaw that affects every figure, or nothing. They are repeated beside
            each answer and each section's title.
    """

    kind: str
    title: str
    scope: str
    alerts: Sequence[str]
    answers: Sequence[Answer]
    terms: str
    warnings: Sequence[Caution]
    sections: Sequence[Section]
    mark: str = ""
