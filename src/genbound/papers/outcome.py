"""This module holds an experiment's outcome, and presents it as a table and as a figure."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import permutations
from typing import TYPE_CHECKING, Any, NamedTuple

from genbound.display.text import rounded_up

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ("#1f5fa8", "#c2571a", "#7a7a7a", "#2e8b57", "#7b4ea3", "#a8323e", "#1a8a93")
LEGEND = (
    "± is one standard deviation, over supersamples or over a certificate's splits. "
    "A bound is an estimate unless it is called a guarantee. A star marks one that is vacuous."
)


@dataclass(frozen=True)
class Value:
    """A value is one figure's mean over the repeats, with its standard deviation if known."""

    mean: float
    std: float | None = None


Values = dict[str, Value]  # by a figure's name. The figure "K" is a KL divergence, and not a loss.


@dataclass(frozen=True)
class Point:
    """A point holds the figures at one value `x` on an experiment's axis.

    Attributes:
        series: the name of the curve that the point lies on. Each series gets its own panel.
        repeats: the number of supersamples, or of a certificate's splits.
    """

    series: str
    x: int | float | str
    ours: Values
    repeats: int
    published: Values = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """An outcome is an experiment's result, in a record that is small enough to keep.

    Attributes:
        scale: "full" or "quick", as the user asked. Even a full run may have departures.
        reduced: each departure from the paper's protocol.
        selection: the part of the experiment that the user picked, or "" for all of it.
        choices: what we chose where the paper says nothing, or where its code differs from it.
        guarantees: δ for each figure that is a guarantee. Every other figure is an estimate.
        warnings: the runs' warnings, each as a result's JSON has it.
        remarks: further sentences for the reader.
    """

    experiment: str
    title: str
    source: str
    axis: str
    scale: str
    reduced: list[str]
    selection: str
    command: str
    hardware: str
    core_seconds: float
    points: list[Point]
    choices: list[str]
    guarantees: dict[str, float]
    warnings: list[dict[str, Any]]
    remarks: list[str] = field(default_factory=list)

    @property
    def scale_note(self) -> str:
        """The note says how the run departed from the paper's protocol, if it did."""
        note = "The paper's protocol."
        if self.reduced:
            note = f"REDUCED, not the paper's protocol: {'; '.join(self.reduced)}."
        if self.selection:
            note += f" Only {self.selection}."
        if self.choices:
            note += f" Our own choices: {'; '.join(self.choices)}."
        return note

    def to_dict(self) -> dict[str, Any]:
        """Return the outcome as it is saved in JSON."""
        return asdict(self)


class OutcomeTable(NamedTuple):
    """A table of text has its headings, and its lines of cells."""

    headings: list[str]
    lines: list[list[str]]
    labels: int  # how many columns come before the figures


def caveats(outcome: Outcome) -> str:
    """Return sentences on the guarantees, on any conflict with the paper, and on the warnings."""
    sentences = [*outcome.remarks]
    if outcome.guarantees:
        sentences.append(
            "Unless marked as estimates, the `paired` and `self` figures are guarantees on the "
            f"risk, each on its own at δ = {max(outcome.guarantees.values()):g}; k of them hold "
            "together at kδ."
        )
    sentences += reversals(outcome)
    if outcome.warnings:
        names = dict.fromkeys(f"`{each['name']}`" for each in outcome.warnings)
        sentences.append(f"Warnings: {', '.join(names)}.")
    return " ".join(sentences)


def reversals(outcome: Outcome) -> Iterator[str]:
    """Yield a sentence for each two figures whose order is the opposite of the paper's."""
    for point in outcome.points:
        in_both = [name for name in point.published if name in point.ours]
        for low, high in permutations(in_both, 2):
            ours = point.ours[high].mean - point.ours[low].mean
            theirs = point.published[high].mean - point.published[low].mean
            if ours < 0 < theirs:
                yield (
                    f"The order is reversed at {outcome.axis} {point.x}: our {low} is above our "
                    f"{high}, where the paper's is below."
                )


def table(outcome: Outcome) -> OutcomeTable:
    """Return a table of the outcome's figures, with each published value next to ours."""
    names = _figure_names(outcome)
    has_series = len({point.series for point in outcome.points}) > 1
    # The first columns name the series if there are several, the point, and whose figures follow.
    labels = ["", outcome.axis, ""] if has_series else [outcome.axis, ""]
    lines = []
    for point in outcome.points:
        place = [point.series, str(point.x)] if has_series else [str(point.x)]
        ours = (
            _cell(
                point.ours, name, with_std=point.repeats > 1, guaranteed=name in outcome.guarantees
            )
            for name in names
        )
        lines.append([*place, "ours", *ours])
        if point.published:
            theirs = (_cell(point.published, name) for name in names)
            lines.append([*[""] * len(place), "published", *theirs])
    if len(names) > max(6, len(lines)):  # The table would be too wide, so it is transposed.
        headings, *lines = map(list, zip([*labels, *names], *lines, strict=True))
        return OutcomeTable(headings, lines, labels=1)
    return OutcomeTable([*labels, *names], lines, len(labels))


def _figure_names(outcome: Outcome) -> list[str]:
    """Return the names of all our figures, in the order in which they first appear."""
    return list(dict.fromkeys(name for point in outcome.points for name in point.ours))


def _cell(values: Values, name: str, with_std: bool = True, guaranteed: bool = False) -> str:
    """Return the named figure as a table's text, or "" if `values` lacks it.

    A guarantee is rounded up. A figure of 1 or more gets a star, as a bound that says nothing about
    a loss in [0, 1]. "K" is a KL divergence and not a loss, so it gets no star and no decimals.
    """
    if name not in values:
        return ""
    mean, std = values[name].mean, values[name].std
    digits = 3 if mean < 10 else 1
    if name == "K":
        digits = 0
    text = rounded_up(mean) if guaranteed else f"{mean:z,.{digits}f}"
    if with_std and std is not None:
        text += f" ± {std:,.{digits}f}"
    return f"{text}*" if mean >= 1 and name != "K" else text


def cost(outcome: Outcome) -> str:
    """Return a phrase that says how long the trainings took, and on what machine."""
    return f"{outcome.core_seconds / 60:.1f} minutes of processor time on {outcome.hardware}."


def grid(headings: Sequence[str], *lines: Sequence[str]) -> str:
    """Return a table in Markdown."""
    rows = [headings, ["---"] * len(headings), *lines]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown(outcome: Outcome, image: str) -> str:
    """Return the outcome's notes and table in Markdown, with a link to the figure at `image`."""
    headings, lines, _ = table(outcome)
    paragraphs = [
        outcome.scale_note,
        f"`{outcome.command}` took {cost(outcome)}",
        grid(headings, *lines).rstrip(),
        caveats(outcome),
        f"![{outcome.title}]({image})\n",
    ]
    return "\n\n".join(filter(None, paragraphs))


def figure_png(outcome: Outcome) -> bytes:
    """Return a PNG image with a panel for each series, and with the notes as its caption."""
    from matplotlib.figure import Figure

    series = list(dict.fromkeys(point.series for point in outcome.points))
    across = min(2, len(series))
    down = math.ceil(len(series) / across)
    kinds = "Bars are one standard deviation. A bound is an estimate unless called a guarantee."
    notes = f"{outcome.scale_note} {kinds} {caveats(outcome)}"
    caption = textwrap.wrap(notes.replace("`", ""), 140)
    figure = Figure(figsize=(9, 1 + 0.14 * len(caption) + 3 * down), layout="constrained")
    legend: dict[Any, Any] = {}  # each curve by its label
    for number, name in enumerate(series, start=1):
        axes = figure.add_subplot(down, across, number)
        _draw_panel(axes, [point for point in outcome.points if point.series == name], outcome)
        legend |= {curve.get_label(): curve for curve in axes.containers}
    figure.legend(legend.values(), legend, loc="outside right center", frameon=False, fontsize=9)
    figure.suptitle(outcome.title, fontsize=12)
    figure.supxlabel("\n".join(caption), fontsize=8)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90, metadata={"Software": None})
    return buffer.getvalue()


def _draw_panel(axes: "Axes", points: list[Point], outcome: Outcome) -> None:
    """Draw one series. Each figure has the same colour in every panel, so one legend serves all."""
    # Some figures are left to the table. K, a KL divergence, is far larger than any loss, and the
    # guarantees, or a held-out loss beside its gap, would crowd the panel.
    skipped = ("K", "held-out loss") if "gap" in points[0].ours else ("K",)
    names = [n for n in _figure_names(outcome) if n not in skipped and "guarantee" not in n]
    names = names or ["K"]
    # A cell is a named variant of an experiment. Cells stand side by side, with no line between.
    has_cells = isinstance(points[0].x, str)
    highest = 0.0
    for index, (name, colour) in enumerate(zip(names, _COLOURS, strict=False)):
        # Within a cell, the figures are spread sideways, so that their markers do not overlap.
        shift = 0.09 * (index - (len(names) - 1) / 2)
        for source, label, style in ("ours", name, "o-"), ("published", f"{name}, published", "x:"):
            known = [
                (number + shift if has_cells else point.x, value.mean, value.std or 0)
                for number, point in enumerate(points)
                if (value := getattr(point, source).get(name))
            ]
            if known:
                x, means, spreads = zip(*known, strict=True)
                form = style[0] if has_cells else style
                axes.errorbar(x, means, spreads, fmt=form, color=colour, ms=5, label=label)
                highest = max(highest, *means)
    if has_cells:
        labels = [str(point.x).replace("-", "\n", 1) for point in points]
        axes.set(xticks=range(len(points)), xticklabels=labels, xlim=(-0.5, len(points) - 0.5))
    elif outcome.axis in ("n", "target loss"):
        axes.set_xscale("log")
        axes.set_xticks([float(point.x) for point in points], [f"{point.x:,}" for point in points])
        axes.set_xticks([], minor=True)
    if highest > 2:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.set(xlabel="" if has_cells else outcome.axis, title=points[0].series)
    axes.spines[["top", "right"]].set_visible(False)
