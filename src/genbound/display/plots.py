"""A report's charts can be drawn with Matplotlib, which is loaded only when it is needed."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from genbound.display.blocks import COLOURS, Bars, Curves
from genbound.display.text import percent, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH = 28  # characters


def plot(chart: Bars | Curves, ax: "Axes | None", *, title_mark: str) -> "Axes":
    """Draw a chart on `ax`, or on a new figure. `title_mark` follows the chart's title."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(8, 3.8), layout="constrained")
    if isinstance(chart, Bars):
        _draw_bars(chart, ax)
    else:
        _draw_curves(chart, ax)
    title = textwrap.fill(printable(chart.title + title_mark), width=60)
    ax.set_title(title, loc="left", parse_math=False, usetex=False)
    ax.set_xlabel(chart.axis)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _draw_bars(chart: Bars, ax: "Axes") -> None:
    """Draw a bar chart on `ax`, with each bar's interval and its value as text."""
    from matplotlib.patches import Patch
    from matplotlib.patheffects import withStroke

    outlined = withStroke(linewidth=3, foreground="white")
    bars, places = chart.bars, range(len(chart.bars))
    # Each bar is 0.6 thick, and so reaches 0.3 to either side of its place.
    ax.barh(places, [bar.value for bar in bars], 0.6, color=[COLOURS[bar.tone] for bar in bars])
    # A bar's `part` is a second bar on top, such as the share that chance alone would give.
    ax.barh(places, [bar.part for bar in bars], 0.6, color=COLOURS[chart.part_tone])
    for place, bar in enumerate(bars):
        if bar.part > bar.value > 0:  # The second bar hides the first, so a line marks its end.
            ax.vlines(bar.value, place - 0.3, place + 0.3, color=COLOURS[bar.tone], linewidth=3)
        if bar.interval:
            low, high = bar.interval
            ax.hlines(place, low, high, color="black", path_effects=[outlined])
        end = (max(0, bar.value, bar.part, *bar.interval or ()), place)
        text = bar.text.replace(", noise", "\nnoise")
        # The text starts 4 points to the right of the bar's end.
        ax.annotate(text, end, (4, 0), textcoords="offset points", va="center", fontsize="small")
    # A label such as "$5 to $10" must not be typeset as a formula.
    labels = [textwrap.fill(printable(bar.label), _LABEL_WIDTH, max_lines=2) for bar in bars]
    ax.set_yticks(places, labels, parse_math=False, usetex=False)
    ax.margins(x=0.3)  # room for the texts
    room_for_legend = 0.15 * len(bars) if chart.legend else 0
    ax.set_ylim(len(bars) - 0.5, -0.5 - room_for_legend)
    if chart.legend:
        patches = [Patch(color=COLOURS[tone], label=label) for tone, label in chart.legend]
        ax.legend(handles=patches, loc="upper right", ncols=2, frameon=False, fontsize="small")


def _draw_curves(chart: Curves, ax: "Axes") -> None:
    """Draw a line chart on `ax`, with a legend."""
    for curve in chart.curves:
        line = "--" if curve.dashed else "-"
        style = f"o{line}" if curve.dotted else line
        x = curve.x or chart.x
        ax.plot(x, curve.values, style, color=COLOURS[curve.tone], label=curve.label)
        if curve.bars:
            lengths = np.abs(np.transpose(curve.bars) - curve.values)
            colour = COLOURS[curve.tone]
            ax.errorbar(x, curve.values, lengths, fmt="none", color=colour, linewidth=1, capsize=4)
    if chart.logarithmic:
        ax.set(xscale="log", yscale="log" if chart.upward else "linear")
    # `upward` names the vertical axis. Both axes then show shares, with the same ticks.
    if chart.upward:
        ax.set_ylabel(chart.upward)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(chart.x, map(percent, chart.x))
    elif chart.logarithmic:
        ax.set_xticks(chart.x, [f"{x:,}" for x in chart.x])
        ax.set_xticks([], minor=True)
    else:
        ax.locator_params(axis="x", integer=True)
    legend = ax.legend(frameon=False, fontsize="small", alignment="left")
    if chart.note:  # Such a chart has too many curves to leave room for the legend.
        legend.set_title(textwrap.fill(chart.note, width=40))
        legend.get_title().set_fontsize("small")
        legend.set_loc("upper left")
        legend.set_bbox_to_anchor((1, 1))
