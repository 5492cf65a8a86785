"""What a report is made of. It is written once, as a `Page`, and `terminal` and `html` show it.

The terminal shows a part of the page, in the same words: no curve or picture, nothing that is
`PageOnly`, and bars as their figures. All text here is plain, and is escaped when it is shown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from genbound.cautions import Caution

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
    """Small print."""

    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Items:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]


@dataclass(frozen=True)
class Picture:
    png: bytes
    description: str


@dataclass(frozen=True)
class Table:
    """The first `left` columns, and those headed "<...", are text. The rest are numbers."""

    headings: Sequence[str]
    lines: Sequence[Sequence[str | Picture]]
    left: int = 1
    brief_lines: int | None = None  # the terminal shows only so many
    brief_columns: int | None = None

    def is_text(self, column: int) -> bool:
        return column < self.left or self.headings[column].startswith("<")

    def longest(self, column: int) -> int:
        values = (self.headings[column].removeprefix("<"), *(line[column] for line in self.lines))
        return max(len(value) for value in values if isinstance(value, str))


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str  # the value as people should read it
    tone: Tone = "measured"
    start: float = 0.0
    part: float = 0.0  # drawn over the bar, from 0
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Bars:
    title: str
    axis: str
    bars: Sequence[Bar]
    legend: Sequence[tuple[Tone, str]] = ()
    part_tone: Tone = "faint"


@dataclass(frozen=True)
class Curve:
    label: str
    values: Sequence[float]
    tone: Tone
    dashed: bool = False
    x: Sequence[float] = ()  # its own, in place of the chart's
    tag: str = ""  # written beside a single point

    @property
    def dotted(self) -> bool:
        return not self.dashed and len(self.values) <= 25


@dataclass(frozen=True)
class Curves:
    title: str
    axis: str
    x: Sequence[float]  # rising, and at least two
    curves: Sequence[Curve]
    logarithmic: bool = False
    # Naming this axis makes a chart of one share against another. Both have `x` as their ticks.
    upward: str = ""


@dataclass(frozen=True)
class Beside:
    """Charts that stand side by side where there is room."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Folded:
    """Closed at first on a page. The terminal shows it open."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class PageOnly:
    blocks: Sequence["Block"]


Block = str | Note | Heading | Items | Code | Table | Bars | Curves | Beside | Folded | PageOnly


@dataclass(frozen=True)
class Section:
    """It is left out wherever it has nothing to show."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Answer:
    topic: str
    sentence: str
    mark: str = ""  # such as "serious" or "withheld"
    next_step: str | None = None


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    scope: str
    alerts: Sequence[str]
    answers: Sequence[Answer]
    terms: str  # what a newcomer needs in order to read the answers
    warnings: Sequence[Caution]
    sections: Sequence[Section]
    mark: str = ""  # a fault in every figure, repeated at each answer and section
