"""What a page is made of. All text in these records is plain, and is escaped when it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from genbound.errors import Caution

Tone = Literal["measured", "estimate", "second", "guarantee", "flagged", "faint"]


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


@dataclass(frozen=True)
class Curves:
    title: str
    axis: str
    x: Sequence[int]  # rising, and at least two
    curves: Sequence[Curve]
    logarithmic: bool = False


@dataclass(frozen=True)
class Beside:
    """Charts that stand side by side where there is room."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Folded:
    title: str
    blocks: Sequence["Block"]


Block = str | Note | Heading | Items | Code | Table | Bars | Curves | Beside | Folded


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Answer:
    topic: str
    sentence: str
    mark: str = ""  # such as "in doubt"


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
