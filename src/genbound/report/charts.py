"""What each chart shows. The page draws them as HTML, and `plots` with Matplotlib."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from genbound.analysis.records import Bound, EpochFigures, Findings
from genbound.bounds.catalogue import HEADLINE
from genbound.certificates.records import Certification
from genbound.report import certificate_phrases, phrases
from genbound.report.blocks import Bar, Bars, Curve, Curves, Tone
from genbound.report.text import bound, cell, number, spread

_CLASSES = 12
_BINS = 10
_TONES: dict[str, Tone] = dict(zip(HEADLINE, ("second", "estimate"), strict=True))


def bound_bar(name: str, each: Bound) -> Bar:
    floor = f", noise floor {number(each.noise_floor)}" if each.noise_floor else ""
    return Bar(name, each.gap, bound(each.gap) + floor, "estimate", part=each.noise_floor)


def gap(findings: Findings) -> Bars:
    measured = Bar("measured gap", findings.gap.mean, spread(findings.gap, findings.supersamples))
    bounds = [bound_bar(name, findings.bounds[name]) for name in reversed(HEADLINE)]
    legend: list[tuple[Tone, str]] = [("estimate", phrases.bound_kind(findings))]
    if any(bar.part for bar in bounds):
        legend.append(("faint", "its noise floor"))
    return Bars("The gap and its bounds", "gap", [measured, *bounds], legend)


def memorization(rows: pd.DataFrame) -> Bars:
    """Most rows lie at 0 and would dwarf the others, so only those above it are counted."""
    above = rows[rows["memorization"] > 0]
    values, flagged = above["memorization"].to_numpy(), above["flagged"].to_numpy()
    top = next(end for end in (0.1, 0.2, 0.5, np.inf) if values.max(initial=0) <= end)
    edges = np.linspace(0, min(top, 1), _BINS + 1).round(2)
    values = values.round(12)  # so that 0.3 lies in one bin however it was summed
    counts, marked = (np.histogram(each, edges)[0].tolist() for each in (values, values[flagged]))
    bars = [
        Bar(f"{low:g} to {high:g}", count, f"{count:,}", "faint", part=part)
        for (low, high), count, part in zip(pairwise(edges), counts, marked, strict=True)
    ]
    legend: list[tuple[Tone, str]] = [("flagged", "flagged"), ("faint", "not flagged")]
    return Bars("Rows by memorization, where it is above 0", "rows", bars, legend, "flagged")


def classes(findings: Findings) -> Bars | None:
    scored = [(c.memorization, c) for c in findings.classes if c.memorization is not None]
    if not scored:
        return None
    shown = sorted(scored, key=lambda each: -each[0])[:_CLASSES]
    which = f": the top {len(shown)} of {len(scored):,}" if len(shown) < len(scored) else ""
    bars = [Bar(cell(each.label), value, number(value)) for value, each in shown]
    return Bars(f"Mean memorization by class{which}", "mean memorization", bars)


def gap_curves(axis: str, x: list[int], points: Sequence[Findings | EpochFigures]) -> Curves:
    curves = [Curve("measured gap", [at.gap.mean for at in points], "measured")]
    for name in reversed(HEADLINE):
        bounds = [at.bounds[name] for at in points]
        curves.append(Curve(f"{name} ({bounds[0].kind})", [b.gap for b in bounds], _TONES[name]))
        if any(floors := [each.noise_floor for each in bounds]):
            curves.append(Curve(f"{name} noise floor", floors, _TONES[name], dashed=True))
    return Curves("The gap and its bounds (not guarantees)", axis, x, curves, axis == "n")


def loss_curves(axis: str, x: list[int], points: Sequence[Findings | EpochFigures]) -> Curves:
    curves = [
        Curve("held-out loss", [at.heldout_loss.mean for at in points], "measured"),
        Curve("training loss", [at.train_loss.mean for at in points], "measured", dashed=True),
    ]
    return Curves("The losses", axis, x, curves, axis == "n")


def epochs(findings: Findings) -> Curves | None:
    points = findings.by_epoch
    return gap_curves("epoch", [at.epoch for at in points], points) if len(points) > 1 else None


def terms(record: Certification) -> Bars:
    steps, total = record.chosen.steps, record.chosen.value
    starts = [0.0, *(step.value for step in steps)]
    bars = [
        Bar(step.name, step.value, f"{step.value - start:+z.3f}", start=start)
        for step, start in zip(steps, starts, strict=False)
    ]
    tone: Tone = "guarantee" if record.kind == "guarantee" else "estimate"
    last = Bar(certificate_phrases.bounded(record), total, bound(total), tone)
    return Bars("From the training loss to the bound", "loss", [*bars, last])
