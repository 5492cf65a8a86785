"""An experiment's outcome: a record small enough to keep, its table and its figure."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import permutations
from typing import TYPE_CHECKING, Any, NamedTuple

from genbound.analysis.guarantee import rounded_up

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ("#1f5fa8", "#c2571a", "#7a7a7a", "#2e8b57", "#7b4ea3", "#a8323e", "#1a8a93")
LEGEND = (
    "± is one standard deviation, over supersamples or over a certificate's splits. "
    "A bound is an estimate unless it is called a guarantee. A star marks one that is vacuous."
)


@dataclass(frozen=True)
class Value:
    mean: float
    std: float | None = None


Values = dict[str, Value]  # by a figure's name


@dataclass(frozen=True)
class Point:
    series: str
    x: int | float | str
    ours: Values
    repeats: int  # supersamples, or splits of a certificate
    published: Values = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    experiment: str
    title: str
    source: str
    axis: str
    scale: str  # as asked for; `reduced` says whether it was kept
    reduced: list[str]
    selection: str  # the part of the experiment that was picked, if not all
    command: str
    hardware: str
    core_seconds: float
    points: list[Point]
    choices: list[str]  # ours, where the paper says nothing or its code does otherwise
    guarantees: dict[str, float]  # by a figure's name, its δ. Every other figure is an estimate
    warnings: list[dict[str, Any]]  # each as a result's JSON has it
    remarks: list[str] = field(default_factory=list)

    @property
    def scale_note(self) -> str:
        part = f" Only {self.selection}." if self.selection else ""
        part += f" Our own choices: {'; '.join(self.choices)}." * bool(self.choices)
        if not self.reduced:
            return f"The paper's protocol.{part}"
        return f"REDUCED, not the paper's protocol: {'; '.join(self.reduced)}.{part}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Table(NamedTuple):
    headings: list[str]
    lines: list[list[str]]
    labels: int  # how many columns come before the figures


def caveats(outcome: Outcome) -> str:
    """Which figures are guarantees, where ours contradict the paper, and what was warned of."""
    said = [*outcome.remarks]
    if outcome.guarantees:
        said.append(
            "Unless marked as estimates, the `paired` and `self` figures are guarantees on the "
            f"risk, each on its own at δ = {max(outcome.guarantees.values()):g}; k of them hold "
            "together at kδ."
        )
    said += reversals(outcome)
    if names := dict.fromkeys(f"`{each['name']}`" for each in outcome.warnings):
        said.append(f"Warnings: {', '.join(names)}.")
    return " ".join(said)


def reversals(outcome: Outcome) -> Iterator[str]:
    """A sentence for each two figures that we put in the other order than the paper does."""
    for point in outcome.points:
        in_both = [name for name in point.published if name in point.ours]
        for low, high in permutations(in_both, 2):
            ours, theirs = (
                values[high].mean - values[low].mean for values in (point.ours, point.published)
            )
            if ours < 0 < theirs:
                yield (
                    f"The order is reversed at {outcome.axis} {point.x}: our {low} is above our "
                    f"{high}, where the paper's is below."
                )


def table(outcome: Outcome) -> Table:
    """A published figure stands next to ours."""
    names = list(dict.fromkeys(name for point in outcome.points for name in point.ours))
    several = len({point.series for point in outcome.points}) > 1
    lines = []
    for point in outcome.points:
        place = [point.series] * several + [str(point.x)]
        ours = (_cell(point.ours, n, point.repeats, n in outcome.guarantees) for n in names)
        lines.append([*place, "ours", *ours])
        if point.published:
            theirs = (_cell(point.published, name, 2) for name in names)
            lines.append([*[""] * len(place), "published", *theirs])
    headings = [*[""] * several, outcome.axis, "", *names]
    if len(names) > max(6, len(lines)):  # too wide to read across
        headings, *lines = map(list, zip(headings, *lines, strict=True))
        return Table(headings, lines, 1)
    return Table(headings, lines, several + 2)


def _cell(values: Values, name: str, repeats: int, guaranteed: bool = False) -> str:
    if name not in values:
        return ""
    mean, std = values[name].mean, values[name].std
    digits = 0 if name == "K" else 3 if mean < 10 else 1
    shown = rounded_up(mean) if guaranteed else f"{mean:z,.{digits}f}"
    text = shown + (f" ± {std:,.{digits}f}" if std is not None and repeats > 1 else "")
    return text + "*" * (mean >= 1 and name != "K")


def cost(outcome: Outcome) -> str:
    return f"{outcome.core_seconds / 60:.1f} minutes of processor time on {outcome.hardware}."


def grid(headings: Sequence[str], *lines: Sequence[str]) -> str:
    rows = [headings, ["---"] * len(headings), *lines]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown(outcome: Outcome, image: str) -> str:
    headings, lines, _ = table(outcome)
    parts = [
        f"{outcome.scale_note}\n",
        f"`{outcome.command}` took {cost(outcome)}\n",
        grid(headings, *lines),
    ]
    if said := caveats(outcome):
        parts.append(f"{said}\n")
    return "\n".join([*parts, f"![{outcome.title}]({image})\n"])


def figure_png(outcome: Outcome) -> bytes:
    from matplotlib.figure import Figure

    series = list(dict.fromkeys(point.series for point in outcome.points))
    across = min(2, len(series))
    down = -(-len(series) // across)
    kinds = "Bars are one standard deviation. A bound is an estimate unless called a guarantee."
    said = f"{outcome.scale_note} {kinds} {caveats(outcome)}"
    caption = textwrap.wrap(said.replace("`", ""), 140)
    figure = Figure(figsize=(9, 1 + 0.14 * len(caption) + 3 * down), layout="constrained")
    panels = figure.subplots(down, across, squeeze=False).ravel()
    for axes, name in zip(panels, series, strict=False):
        _panel(axes, [point for point in outcome.points if point.series == name], outcome)
    for axes in panels[len(series) :]:
        axes.set_visible(False)
    entries = {
        k: v for axes in panels for v, k in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside right center", frameon=False, fontsize=9)
    figure.suptitle(outcome.title, fontsize=12)
    figure.supxlabel("\n".join(caption), fontsize=8)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=90, metadata={"Software": None})
    return buffer.getvalue()


def _panel(axes: "Axes", points: list[Point], outcome: Outcome) -> None:
    from matplotlib.ticker import NullLocator

    axis = outcome.axis
    # Left to the table: what lies on another scale, or would crowd the panel.
    skipped = ("K", "held-out loss") if "gap" in points[0].ours else ("K",)
    every = dict.fromkeys(name for point in outcome.points for name in point.ours)  # one legend
    names = [n for n in every if n not in skipped and "guarantee" not in n] or ["K"]
    named = isinstance(points[0].x, str)
    top = 0.0
    for place, (name, colour) in enumerate(zip(names, _COLOURS, strict=False)):
        shift = 0.09 * (place - (len(names) - 1) / 2)
        for source, marker in (("ours", "o"), ("published", "x")):
            known = [
                (number + shift if named else point.x, value.mean, value.std or 0)
                for number, point in enumerate(points)
                if (value := getattr(point, source).get(name))
            ]
            if known:
                x, means, spreads = zip(*known, strict=True)
                line = "" if named else "-" if source == "ours" else ":"
                label = name if source == "ours" else f"{name}, published"
                axes.errorbar(x, means, spreads, fmt=marker + line, color=colour, ms=5, label=label)
                top = max(top, *means)
    if named:
        axes.set_xticks(
            range(len(points)), [str(point.x).replace("-", "\n", 1) for point in points]
        )
        axes.set_xlim(-0.5, len(points) - 0.5)
    elif axis in ("n", "target loss"):
        axes.set_xscale("log")
        axes.set_xticks([float(point.x) for point in points], [f"{point.x:,}" for point in points])
        axes.xaxis.set_minor_locator(NullLocator())
    if top > 2:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.set(xlabel="" if named else axis, title=points[0].series)
    axes.spines[["top", "right"]].set_visible(False)
