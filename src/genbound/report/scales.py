"""Where a chart's values and ticks lie on a page, in percent of its width or height."""

import math
from dataclasses import dataclass

from genbound.report.blocks import Bars, Curves

_MOST_STEPS = 5
_LABEL_ROOM = 16  # percent of the width that a tick's label needs on a phone


@dataclass(frozen=True)
class Scale:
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
    return Scale(min(ends), max(0.001, *ends), [])


def up(chart: Curves) -> Scale:
    return of_values([value for curve in chart.curves for value in curve.values])


def across(chart: Curves) -> Scale:
    scale = Scale(chart.x[0], chart.x[-1], [chart.x[0]], chart.logarithmic)
    for x in chart.x[1:-1]:
        if scale.at(scale.ticks[-1]) + _LABEL_ROOM <= scale.at(x) <= 100 - _LABEL_ROOM:
            scale.ticks.append(x)
    scale.ticks.append(chart.x[-1])
    return scale
