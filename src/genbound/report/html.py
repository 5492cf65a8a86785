"""A page as HTML: one file, with no script, that fetches nothing.

Its charts are HTML and SVG laid out in percent, so their text keeps its size on a phone.
"""

import base64
import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from genbound.report.blocks import COLOURS, Bars, Curves, Page
from genbound.report.text import percent, printable

if TYPE_CHECKING:
    from jinja2 import Environment

_MOST_STEPS = 5
_LABEL_ROOM = 16  # percent of the width that a tick's label needs on a phone


def html(page: Page) -> bytes:
    return _environment().get_template("document.html").render(page=page).encode()


def fragment(page: Page) -> str:
    """For a notebook. Its styles reach nothing outside it."""
    return _environment().get_template("article.html").render(page=page)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("genbound.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.globals.update(
        of_bars=of_bars, across=across, up=up, percent=percent, colours=COLOURS
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def _shown(value: object) -> object:
    is_markup = hasattr(value, "__html__")
    return printable(value) if isinstance(value, str) and not is_markup else value


@dataclass(frozen=True)
class Scale:
    """Where values lie on a chart, in percent of its width or height."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        stretch = math.log if self.logarithmic else float
        low, high = stretch(self.low), stretch(self.high)
        return round(100 * (stretch(value) - low) / (high - low), 2)


def of_values(values: list[float]) -> Scale:
    """From a round number to a round number, and always through 0."""
    low, high = min(0, *values), max(0.001, *values)
    rough = (high - low) / _MOST_STEPS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    ticks = [step * k for k in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Scale(ticks[0], ticks[-1], ticks)


def of_bars(chart: Bars) -> Scale:
    ends = [0.0, *(end for bar in chart.bars for end in (bar.start, bar.value, bar.part))]
    ends += [end for bar in chart.bars for end in bar.interval or ()]
    return Scale(min(ends), max(0.001, *ends), [])


def up(chart: Curves) -> Scale:
    if chart.upward:
        return across(chart)
    return of_values([value for curve in chart.curves for value in curve.values])


def across(chart: Curves) -> Scale:
    scale = Scale(chart.x[0], chart.x[-1], [chart.x[0]], chart.logarithmic)
    for x in chart.x[1:-1]:
        if scale.at(scale.ticks[-1]) + _LABEL_ROOM <= scale.at(x) <= 100 - _LABEL_ROOM:
            scale.ticks.append(x)
    scale.ticks.append(chart.x[-1])
    return scale
