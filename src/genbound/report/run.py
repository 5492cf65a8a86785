"""A run's report. Each section is one function of the findings, listed in `run_page`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from genbound.analysis.bounds import Bound, EpochFigures
from genbound.analysis.losses import Losses
from genbound.analysis.rows import ClassFigures
from genbound.analysis.summarize import Findings
from genbound.bounds.catalogue import HEADLINE
from genbound.errors import GenboundError
from genbound.report import sharing
from genbound.report.blocks import (
    Answer,
    Bar,
    Bars,
    Beside,
    Block,
    Curve,
    Curves,
    Folded,
    Heading,
    Items,
    Note,
    Page,
    PageOnly,
    Section,
    Table,
    Tone,
)
from genbound.report.rows import Thumbnails, listed
from genbound.report.text import (
    GROUP_RISK,
    RISK,
    assumptions,
    bound,
    bound_with_error,
    cell,
    guarantee_mark,
    number,
    spread,
)

METHOD = (
    "genbound draws a supersample of 2n rows and puts them into n pairs. In each split, a coin "
    "for each pair picks the row that trains, and the other is held out. The learner is trained "
    "afresh on every split. The gap is the held-out loss minus the training loss, and the risk "
    "is the loss on the whole population. The more the predictions reveal about the coins, the "
    "larger the gap can be: the bounds rest on that information."
)
ONE_AT_A_TIME = (
    "Each guarantee holds on its own. To pick the best of k runs, divide delta by k (--delta)."
)
CARRIED = "too good: carried state"
_BRIEF_CLASSES, _CLASSES, _BINS = 12, 30, 10
_TONES: dict[str, Tone] = dict(zip(HEADLINE, ("second", "estimate"), strict=True))

Points = Sequence[Findings | EpochFigures]


def run_page(
    findings: Findings,
    rows: pd.DataFrame,
    *,
    thumbnails: Thumbnails,
    reproduction: Sequence[Block] = (),
    show_rows: bool = True,
    all_bounds: bool = False,
) -> Page:
    findings = findings if show_rows else sharing.without_rows(findings)
    sections = {
        "Training against held-out": _losses(findings),
        "Over the epochs": _epochs(findings),
        "Memorization": _memorization(findings, rows),
        "Rows": listed(rows, thumbnails) if show_rows else (),
        "Bounds on the gap": bounds(findings, all_bounds=all_bounds),
        "Method and assumptions": _method(findings),
        "To reproduce this": reproduction,
    }
    return Page(
        kind="run",
        title=title(findings),
        scope=scope(findings),
        alerts=alerts(findings),
        answers=_answers(findings),
        terms=f"{GROUP_RISK if findings.groups else RISK} {loss(findings)}",
        warnings=findings.warnings,
        sections=[Section(name, list(blocks)) for name, blocks in sections.items()],
        mark=CARRIED * findings.carried_state,
    )


def chart(kind: str, findings: Findings, rows: pd.DataFrame) -> Bars | Curves:
    """One of the report's charts, for `Summary.plot`."""
    # Each gives its chart, or the reason why there is none.
    kinds: dict[str, Callable[[], Bars | Curves | str]] = {
        "gap": lambda: _gap_chart(findings),
        "memorization": lambda: _memorization_chart(rows),
        "classes": lambda: _class_chart(findings),
        "epochs": lambda: _epoch_chart(findings),
    }
    if not isinstance(kind, str) or kind not in kinds:
        names = ", ".join(map(repr, kinds))
        raise GenboundError(f"kind is {kind!r}. Use one of {names}, and give axes as ax=.")
    if isinstance(drawn := kinds[kind](), str):
        raise GenboundError(drawn)
    return drawn


# The top of the page


def title(findings: Findings) -> str:
    return findings.learner + (f" on {findings.data}" if findings.data else "")


def scope(findings: Findings) -> str:
    total, unit = (findings.groups, "groups") if findings.groups else (findings.rows, "rows")
    share = "half" if findings.n == total // 2 else "out"
    splits = f"all {findings.splits:,}" if findings.coins == "all" else findings.splits
    plural = "s" * (findings.supersamples > 1)
    return (
        f"Every figure is for training on n = {findings.n:,} {unit}, {share} of the "
        f"{total:,}, over {findings.supersamples} supersample{plural} × {splits} splits"
        + (f", and {findings.flips} flips each" if findings.flips else "")
        + (", with independent coins" if findings.coins == "independent" else "")
        + ("; ± is the spread over supersamples." if plural else ".")
    )


def alerts(findings: Findings, name: str = "This run") -> list[str]:
    unfinished = (
        f"{name} is unfinished. Its figures rest on the {findings.trainings:,} trainings so far, "
        "and may change. Repeat the command that made it to go on."
    )
    carried = (
        f"{name} cannot be trusted: its learner carries state between trainings, so it has seen "
        "its held-out rows. Every figure is too good."
    )
    return [carried] * findings.carried_state + [unfinished] * (not findings.finished)


def marks(findings: Findings) -> str:
    """What must follow the name of a run, or the title of its plot."""
    said = [CARRIED] * findings.carried_state + ["unfinished"] * (not findings.finished)
    return f" ({'; '.join(said)})" if said else ""


def loss(findings: Findings) -> str:
    figures = findings.loss
    sentence = f"Loss: {figures.formula}"
    if figures.scale is not None:
        origin = "chosen from the labels" if figures.scale_from_data else "yours"
        sentence += (
            f". The scale is {origin}; {figures.clipped_share:.1%} of all losses were clipped, "
            f"and {figures.heldout_clipped_share:.1%} of the held-out ones"
        )
    return sentence + (
        ". Each group counts equally; within a class, each row does." if findings.groups else "."
    )


def _answers(findings: Findings) -> list[Answer]:
    guarantee, rows = findings.heldout_guarantee, findings.memorization
    what = "an error rate" if findings.loss.formula == "0-1 loss" else "a loss"
    gap = (
        f"The learner has {what} of {number(findings.train_loss.mean)} on the rows it trains on "
        f"and {number(findings.heldout_loss.mean)} on held-out rows: a gap of "
        f"{number(findings.gap.mean)}."
    )
    labels = {0: "no label looks", 1: "1 label looks"}.get(
        rows.suspect, f"{rows.suspect:,} labels look"
    )
    memorized = (
        f"Of the {rows.scored:,} rows scored, {f'{rows.flagged:,}' if rows.flagged else 'none'} "
        f"{'are' if rows.flagged > 1 else 'is'} flagged as memorized, and {labels} suspect."
    )
    mark = guarantee_mark(guarantee.risk, doubted=bool(guarantee.doubts))
    return [
        Answer("Gap", gap),
        Answer("Memorization", memorized),
        Answer("Guarantee", guarantee.statement, mark),
    ]


# Losses


def _losses(findings: Findings) -> Iterator[Block]:
    classes = findings.classes
    if len(classes) > _BRIEF_CLASSES:
        classes = sorted(classes, key=lambda c: -c.heldout_loss.mean if c.heldout_loss else 1)
    whole = (findings.rows, findings.memorization.flagged, findings.memorization.suspect)
    parts: list[tuple[str, Findings | Losses | ClassFigures, int, int, int]] = [
        ("all, by group" if findings.by_row else "all", findings, *whole),
        *([("all, by row", findings.by_row, *whole)] if findings.by_row else []),
        *((f"class {cell(c.label)}", c, c.rows, c.flagged, c.suspect) for c in classes[:_CLASSES]),
    ]
    lines = [
        (
            name,
            f"{rows:,}",
            *(
                spread(value, findings.supersamples)
                for value in (part.train_loss, part.heldout_loss, part.gap)
            ),
            f"{flagged:,}",
            f"{suspect:,}",
        )
        for name, part, rows, flagged, suspect in parts
    ]
    headings = ("", "rows", "training loss", "held-out loss", "gap", "flagged", "suspect")
    yield Table(headings, lines, brief_lines=2 + _BRIEF_CLASSES, brief_columns=5)
    if len(classes) > _BRIEF_CLASSES:
        yield Note(f"Of {len(classes):,} classes, those with the highest held-out loss come first.")


def curves(axis: str, x: list[int], points: Points) -> list[Block]:
    """The gap, its bounds and the losses, over epochs or over n."""
    losses = [
        Curve("held-out loss", [at.heldout_loss.mean for at in points], "measured"),
        Curve("training loss", [at.train_loss.mean for at in points], "measured", dashed=True),
    ]
    lines = [
        (
            f"{place:,}",
            *(number(each.mean) for each in (at.train_loss, at.heldout_loss, at.gap)),
            *headline_cells(at),
        )
        for place, at in zip(x, points, strict=True)
    ]
    table = Table((axis, "training loss", "held-out loss", "gap", *HEADLINE_HEADINGS), lines)
    return [
        Beside([_gap_curves(axis, x, points), Curves("The losses", axis, x, losses, axis == "n")]),
        Folded("The figures", [table]),
    ]


def _gap_curves(axis: str, x: list[int], points: Points) -> Curves:
    lines = [Curve("measured gap", [at.gap.mean for at in points], "measured")]
    for name in reversed(HEADLINE):
        found = [at.bounds[name] for at in points]
        lines.append(Curve(f"{name} ({found[0].kind})", [b.gap for b in found], _TONES[name]))
        if any(floors := [each.noise_floor for each in found]):
            lines.append(Curve(f"{name} noise floor", floors, _TONES[name], dashed=True))
    return Curves("The gap and its bounds (not guarantees)", axis, x, lines, axis == "n")


def _epochs(findings: Findings) -> Iterator[Block]:
    if len(points := findings.by_epoch) > 1:
        yield from curves("epoch", [at.epoch for at in points], points)
        yield Note("All other figures are for the last epoch.")


def _epoch_chart(findings: Findings) -> Curves | str:
    if len(points := findings.by_epoch) > 1:
        return _gap_curves("epoch", [at.epoch for at in points], points)
    return (
        "This run has no checkpoints to plot. Measure a network with checkpoints= (--checkpoints)."
    )


# Memorization


def _memorization(findings: Findings, rows: pd.DataFrame) -> Iterator[Block]:
    figures = findings.memorization
    drawn = [_memorization_chart(rows)] if (rows["memorization"] > 0).any() else []
    drawn += [each for each in [_class_chart(findings)] if isinstance(each, Bars)]
    meaning = (
        "A row's memorization is its mean loss when held out, minus its mean loss when trained "
        "on. Near 1, the learner gets the row right only if it has seen it."
    )
    undrawn = f"Rows with a memorization of 0 or less: {(rows['memorization'] <= 0).sum():,}."
    yield PageOnly([meaning, Beside(drawn), Note(undrawn)])
    test = "" if findings.coins == "all" else " and significant"
    yield Note(
        f"{figures.scored:,} of {findings.rows:,} rows were scored ({figures.scored_share:.1%}). "
        f"{figures.flagged:,} flagged as memorized (memorization ≥ {figures.threshold:g}{test}); "
        f"{figures.suspect:,} suspect labels (held-out loss ≥ 0.8)."
    )


def _memorization_chart(rows: pd.DataFrame) -> Bars:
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


def _class_chart(findings: Findings) -> Bars | str:
    scored = [(c.memorization, c) for c in findings.classes if c.memorization is not None]
    if not scored:
        return "Regression has no classes to plot. Try plot('memorization')."
    shown = sorted(scored, key=lambda each: -each[0])[:_BRIEF_CLASSES]
    which = f": the top {len(shown)} of {len(scored):,}" if len(shown) < len(scored) else ""
    bars = [Bar(cell(each.label), value, number(value)) for value, each in shown]
    return Bars(f"Mean memorization by class{which}", "mean memorization", bars)


# Bounds

HEADLINE_HEADINGS = [text for name in reversed(HEADLINE) for text in (name, "noise floor")]


def headline_cells(at: Findings | EpochFigures) -> list[str]:
    found = (at.bounds[name] for name in reversed(HEADLINE))
    return [text for each in found for text in (bound(each.gap), number(each.noise_floor))]


def bounds(findings: Findings, *, all_bounds: bool) -> Iterator[Block]:
    yield _gap_chart(findings)
    yield bounds_note([findings])
    if all_bounds or findings.flips > 0 or findings.exact is not None:
        yield from (Heading("Every bound"), *_every_bound(findings))
    else:
        rest = Folded("Every bound, and those that do not apply", list(_every_bound(findings)))
        yield PageOnly([rest])


def bound_bar(name: str, each: Bound) -> Bar:
    floor = f", noise floor {number(each.noise_floor)}" if each.noise_floor else ""
    return Bar(name, each.gap, bound(each.gap) + floor, "estimate", part=each.noise_floor)


def bounds_legend(runs: Sequence[Findings]) -> list[tuple[Tone, str]]:
    what = "exact bound" if _all_exact(runs) else "estimate of a bound"
    legend: list[tuple[Tone, str]] = [("estimate", f"{what}, not a guarantee")]
    if any(run.bounds[name].noise_floor for run in runs for name in HEADLINE):
        legend.append(("faint", "its noise floor"))
    return legend


def bounds_note(runs: Sequence[Findings]) -> Note:
    kind = (
        "These bound the gap averaged over all splits, and are exact for these supersamples and "
        "seeds. They have no confidence level: they are not guarantees."
        if _all_exact(runs)
        else "These are estimates of bounds on the expected gap, with no confidence level: not "
        "guarantees. The noise floor is what coins with no effect would give."
    )
    vacuous = any(run.bounds[name].gap >= 1 for run in runs for name in HEADLINE)
    return Note(
        f"fcmi is the bound of Harutyunyan et al. (2021), and difference_psi a tighter one. {kind}"
        + " A bound of 1 or more is vacuous: no gap can exceed 1." * vacuous
    )


def _all_exact(runs: Sequence[Findings]) -> bool:
    return all(run.bounds["fcmi"].kind == "exact" for run in runs)


def _gap_chart(findings: Findings) -> Bars:
    measured = Bar("measured gap", findings.gap.mean, spread(findings.gap, findings.supersamples))
    stated = [name for name, each in findings.bounds.items() if each.kind == "stated"]
    bars = [bound_bar(name, findings.bounds[name]) for name in (*reversed(HEADLINE), *stated)]
    return Bars("The gap and its bounds", "gap", [measured, *bars], bounds_legend([findings]))


def _every_bound(findings: Findings) -> Iterator[Block]:
    yield Table(
        ("bound", "gap ≤", "noise floor", "<kind", "<information in", "<source"),
        [
            (
                name,
                bound_with_error(each, findings.supersamples),
                number(each.noise_floor),
                each.kind,
                each.information,
                each.source,
            )
            for name, each in findings.bounds.items()
        ],
        brief_columns=5,
    )
    errors = " s.e. is the standard error from sampling the flips." if findings.flips else ""
    yield Note(f"None of these has a confidence level: they are not guarantees.{errors}")
    yield from _squared(findings)
    if findings.stability:
        places = ("β, on that row", "β₁, on a fresh row", "β₂, on another training row")
        lines = [
            (place, number(each["value"]), number(each["standard_error"]))
            for place, each in zip(places, findings.stability.values(), strict=True)
        ]
        yield Heading("Stability")
        yield "The change of a prediction when one training row is replaced."
        yield Table(("constant", "value", "s.e."), lines)
    if findings.exact:
        by_m = findings.exact["by_m"]
        yield Heading("The square-root bound for each m")
        yield Table(
            list(by_m[0]), [(str(m), *map(bound, rest)) for m, *rest in map(dict.values, by_m)]
        )
        yield Note("m is the number of pairs taken together. Here fcmi is in the raw predictions.")
    by_reason: dict[str, list[str]] = {}
    for name, reason in findings.not_applicable.items():
        by_reason.setdefault(reason, []).append(name)
    yield Heading("Bounds that do not apply")
    yield Items([f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()])


def _squared(findings: Findings) -> Iterator[Block]:
    if not findings.squared_gap_bounds:
        return
    yield Heading("Bounds on the squared gap")
    yield Table(
        ("bound", "E gap² ≤", "s.e.", "P(|gap| ≥ 0.5) ≤", "<kind", "<source"),
        [
            (
                name,
                bound(each.squared_gap),
                number(each.standard_error),
                bound(min(1, each.tails[-1]["probability"])),
                each.kind,
                each.source,
            )
            for name, each in findings.squared_gap_bounds.items()
        ],
        brief_columns=5,
    )
    yield Note("Here the gap is risk minus training loss. The tail is Markov's inequality.")


def _method(findings: Findings) -> Iterator[Block]:
    usual = "median" if findings.task == "regression" else "majority class"
    baseline = (
        f"Always predicting the {usual} would give a loss of {number(findings.loss.baseline)}."
    )
    yield PageOnly([METHOD, baseline])
    subject = "A guarantee" if findings.heldout_guarantee.risk is None else "The guarantee"
    yield from assumptions(findings.heldout_guarantee.assumptions, subject)
    yield PageOnly([Note(ONE_AT_A_TIME)])
    if findings.notes:
        yield from (Heading("About the data"), Items(findings.notes))
