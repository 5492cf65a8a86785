"""A page becomes one HTML file, which has no script and fetches nothing.

Its charts are HTML and SVG laid out in percent, so their text keeps its size on a phone.
"""

import base64
import math
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from genbound.display.blocks import COLOURS, Bars, Curves, Page
from genbound.display.text import percent, printable

_MOST_STEPS = 5  # A vertical axis has at most this many steps, before its ends are rounded out.
_LABEL_ROOM = 16  # the percent of a chart's width that a tick's label needs on a phone


def html(page: Page) -> bytes:
    """Return the page as a whole HTML file."""
    return _TEMPLATES.get_template("document.html").render(page=page).encode()


def fragment(page: Page) -> str:
    """Return the page as a piece of HTML for a notebook. Its styles reach nothing outside it."""
    return _TEMPLATES.get_template("article.html").render(page=page)


def _printable_output(value: object) -> object:
    """Return a value that a template prints, with any control characters spelled out."""
    is_markup = hasattr(value, "__html__")
    return printable(value) if isinstance(value, str) and not is_markup else value


@dataclass(frozen=True)
class Scale:
    """A scale places values along one axis of a chart."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        """Return a value's position, in percent of the axis from `low` to `high`."""
        stretch = math.log if self.logarithmic else float
        low, high = stretch(self.low), stretch(self.high)
        return round(100 * (stretch(value) - low) / (high - low), 2)


def round_scale(values: list[float]) -> Scale:
    """Return a scale that holds the values and 0, and has round numbers as its ends and ticks."""
    low, high = min(0, *values), max(0.001, *values)  # The axis needs a length even if all are 0.
    rough = (high - low) / _MOST_STEPS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    ticks = [step * k for k in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Scale(ticks[0], ticks[-1], ticks)


def bar_scale(chart: Bars) -> Scale:
    """Return a scale without ticks that just holds 0, the bars and their intervals."""
    ends = [0.0, *(end for bar in chart.bars for end in (bar.start, bar.value, bar.part))]
    ends += [end for bar in chart.bars for end in bar.interval or ()]
    return Scale(min(ends), max(0.001, *ends), [])


def vertical_scale(chart: Curves) -> Scale:
    """Return the scale of a line chart's vertical axis."""
    if chart.upward:  # A chart that names its vertical axis has one scale for both axes.
        return horizontal_scale(chart)
    values = [value for curve in chart.curves for value in curve.values]
    return round_scale(
        values + [end for curve in chart.curves for bar in curve.bars for end in bar]
    )


def horizontal_scale(chart: Curves) -> Scale:
    """Return the scale of a line chart's horizontal axis, with the ticks that have room."""
    scale = Scale(chart.x[0], chart.x[-1], [chart.x[0]], chart.logarithmic)
    for x in chart.x[1:-1]:
        if scale.at(scale.ticks[-1]) + _LABEL_ROOM <= scale.at(x) <= 100 - _LABEL_ROOM:
            scale.ticks.append(x)
    scale.ticks.append(chart.x[-1])
    return scale


_TEMPLATES = Environment(
    loader=PackageLoader("genbound.display"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_printable_output,
)
_TEMPLATES.globals.update(bar_scale=bar_scale, percent=percent, colours=COLOURS)
_TEMPLATES.globals.update(horizontal_scale=horizontal_scale, vertical_scale=vertical_scale)
_TEMPLATES.filters["kind"] = lambda block: type(block).__name__
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()
