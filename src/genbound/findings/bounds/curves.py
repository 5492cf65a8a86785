"""The gap and its bounds as curves: over a run's epochs, or over the sizes of a sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from genbound.bounds.catalogue import PLUG_IN
from genbound.display import blocks as b
from genbound.display.text import bound, number
from genbound.findings.bounds.records import BoundRecord, CurvePoint
from genbound.findings.bounds.section import headline, title
from genbound.findings.losses import LossRecord, as_scaled
from genbound.findings.question import Results
from genbound.findings.scope import ScopeRecord
from genbound.stats.sides import Losses

# The colour of each bound's curve. A pooled estimate shares it with the nearest plug-in one.
_TONES: dict[str, b.Tone] = {
    "pooled_psi": "estimate",
    "difference_psi": "estimate",
    "pooled": "second",
    "fcmi": "second",
    "gradient": "flagged",
}


@dataclass(frozen=True)
class Series:
    """A series holds the losses and the bounds at several epochs, or at several values of n.

    Attributes:
        axis: "epoch" or "n".
        x: each point's place on that axis.
        titles: what the report calls each bound that all the points have, by its name.
    """

    axis: str
    x: list[int]
    points: Sequence[CurvePoint]
    titles: dict[str, str]

    def blocks(self) -> Iterator[b.Block]:
        """Yield charts of the gap, its bounds and the losses, and a table of their figures."""
        yield b.Beside([self.gap_chart(), loss_chart(self.axis, self.x, self.points)])
        yield b.Folded("The figures", [self._table()])

    def gap_chart(self) -> b.Curves:
        """Chart the measured gap and its bounds, with error bars."""
        gaps = [point.gap for point in self.points]
        intervals = [gap.interval or (gap.mean, gap.mean) for gap in gaps]
        measured = b.Curve("measured gap", [gap.mean for gap in gaps], "measured", bars=intervals)
        curves = [self._bound_curve(name) for name in self.titles]
        note = "The bars are the gap's 95% interval."
        if any(point.bounds["fcmi"].std for point in self.points):
            note += " On a bound, they are ± one standard deviation over supersamples."
        heading = "The gap and its bounds (not guarantees)"
        is_over_n = self.axis == "n"
        return b.Curves(heading, self.axis, self.x, [measured, *curves], is_over_n, note=note)

    def _bound_curve(self, name: str) -> b.Curve:
        """Return one bound's curve. A plug-in estimate is dashed, if there is a pooled one."""
        bounds = [point.bounds[name] for point in self.points]
        kind, highest = bounds[0].kind, float("inf")
        if name == "gradient":  # It can grow without limit, and would flatten the other curves.
            kind, highest = f"{kind}, cut off at 1", 1
        return b.Curve(
            f"{self.titles[name]} ({kind})",
            [min(highest, each.gap) for each in bounds],
            _TONES[name],
            dashed=name in PLUG_IN and "pooled" in self.titles,
            bars=[
                (min(highest, each.gap - each.std), min(highest, each.gap + each.std))
                for each in bounds
            ],
        )

    def _table(self) -> b.Table:
        """Return a line of figures for each point. A bound's heading is its key in the JSON."""
        plug_in = [name for name in self.titles if name in PLUG_IN]
        headings = [self.axis, "training loss", "held-out loss", "gap", *self.titles]
        shown = len(headings)
        headings += [f"noise floor of {name}" for name in plug_in]
        lines = []
        for place, point in zip(self.x, self.points, strict=True):
            losses = (point.train_loss, point.heldout_loss, point.gap)
            line = [f"{place:,}", *(number(each.mean) for each in losses)]
            line += [bound(point.bounds[name].gap) for name in self.titles]
            lines.append(line + [number(point.bounds[name].noise_floor) for name in plug_in])
        return b.Table(headings, lines, brief_columns=shown)


def loss_chart(axis: str, x: list[int], points: Sequence[Losses]) -> b.Curves:
    """Chart the held-out and the training loss, over "epoch" or "n"."""
    curves = [
        b.Curve("held-out loss", [point.heldout_loss.mean for point in points], "measured"),
        b.Curve(
            "training loss", [point.train_loss.mean for point in points], "measured", dashed=True
        ),
    ]
    return b.Curves("The losses", axis, x, curves, logarithmic=axis == "n")


def _titles(points: Sequence[CurvePoint], record: BoundRecord) -> dict[str, str]:
    """Return the titles of the bounds to draw, by name. A bound is drawn if every point has it."""
    names = [
        name
        for name in (*headline(record), "gradient")
        if all(name in point.bounds for point in points)
    ]
    return {name: title(name, record) for name in names}


def over_sizes(runs: Sequence[Results]) -> Series:
    """Return the series of a sweep, whose runs differ only in n."""
    runs = sorted(runs, key=lambda results: results[ScopeRecord].n)
    points = []
    for results in runs:
        losses, bounds = as_scaled(results)[LossRecord], results[BoundRecord].bounds
        points.append(CurvePoint(losses.train_loss, losses.heldout_loss, losses.gap, bounds))
    sizes = [results[ScopeRecord].n for results in runs]
    return Series("n", sizes, points, _titles(points, runs[0][BoundRecord]))


def _over_epochs(record: BoundRecord) -> Series:
    """Return the series of a run's checkpoints."""
    points = record.by_epoch
    return Series("epoch", [point.epoch for point in points], points, _titles(points, record))


def epoch_section(results: Results) -> Iterator[b.Block]:
    """Yield the curves over the epochs, if the run has checkpoints."""
    if len(results[BoundRecord].by_epoch) > 1:
        yield from _over_epochs(results[BoundRecord]).blocks()
        yield b.Note("All other figures are for the last epoch.")


def epoch_chart(results: Results) -> b.Curves | str:
    """Return the gap and its bounds over the epochs, or the reason why there is no such chart."""
    if len(results[BoundRecord].by_epoch) > 1:
        return _over_epochs(results[BoundRecord]).gap_chart()
    return (
        "This run has no checkpoints to plot. Measure a network with checkpoints= (--checkpoints)."
    )
