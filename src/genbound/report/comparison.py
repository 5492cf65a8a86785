"""The report on several runs: a sweep over n, or any runs side by side."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from genbound.analysis.comparison import Analysed, Comparison, PairedDifference
from genbound.analysis.guarantee import Guarantee, confidence
from genbound.analysis.withholding import false_loss_names
from genbound.bounds.catalogue import HEADLINE
from genbound.cautions import Caution
from genbound.data.wording import counted
from genbound.report import bounds, sharing
from genbound.report import run as single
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
)
from genbound.report.rows import Thumbnails, has_ids, row_table
from genbound.report.text import (
    INTERVALS,
    assumptions,
    bound,
    count,
    figure,
    number,
    reasons,
    with_interval,
)

_ROWS = 8


def comparison_page(
    comparison: Comparison,
    *,
    thumbnails: Mapping[str, Thumbnails],
    reproduction: Sequence[Block] = (),
    all_bounds: bool = False,
) -> Page:
    runs, sweep = comparison.runs, comparison.is_sweep
    show_rows = not runs[0].findings.is_shared
    # A run's marks follow its name, wherever that stands beside a figure.
    named = {run.name: replace(run, name=run.name + single.marks(run.findings)) for run in runs}
    if sweep:
        runs = sorted(runs, key=lambda run: run.findings.n)
    alerts = [alert for run in runs for alert in single.alerts(run.findings, run.name)]
    warnings, runs = _warnings(runs), [named[run.name] for run in runs]
    sweep = sweep and len(runs) > 1
    sections = {
        "The runs": _overview(runs, charts=not sweep),
        "Over n": _curves(runs) if sweep else (),
        "Paired differences": () if sweep else _pairs(comparison, named, thumbnails, show_rows),
        "Bounds on the gap": () if sweep else _bounds(runs),
        **{
            f"The bounds of {run.name}": bounds.section(run.findings, all_bounds=True)
            for run in runs
            if all_bounds
        },
        "Method and assumptions": [_method(runs)],
        "To reproduce this": reproduction,
    }
    return Page(
        kind="sweep" if sweep else "comparison",
        title=single.title(runs[0].findings) if sweep else f"{counted(len(runs), 'run')} compared",
        scope=f"Each run's figures are for training on its n rows. {INTERVALS}"
        + ("" if show_rows else f" {sharing.NOTICE}"),
        alerts=alerts,
        answers=[*([] if sweep else [_verdict(comparison, named)]), *_ranges(runs, sweep)],
        terms="The gap is the held-out loss minus the training loss.",
        warnings=warnings,
        sections=[Section(name, list(blocks)) for name, blocks in sections.items()],
        mark=single.CARRIED * (sweep and any(run.findings.carried_state for run in runs)),
    )


def _method(runs: list[Analysed]) -> Block:
    settings = [
        f"{run.name}: {single.title(found)}. {single.scope(found)} {single.loss(found)}"
        for run in runs
        for found in [run.findings]
    ]
    assumed = (each for run in runs for each in run.findings.heldout_guarantee.assumptions)
    return PageOnly(
        [
            single.METHOD,
            Folded("The settings of each run", [Items(settings)]),
            *assumptions(list(dict.fromkeys(assumed)), "Each guarantee"),
        ]
    )


def _verdict(comparison: Comparison, runs: Mapping[str, Analysed]) -> Answer:
    pairs = comparison.paired
    if not pairs:
        why = " ".join(dict.fromkeys(each["reason"] for each in comparison.unpaired))
        return Answer("Verdict", f"It takes two runs on the same splits. {why}".strip(), "none")
    beats: dict[str, list[str]] = {}
    for pair in pairs:
        better, worse = (pair.second, pair.first)[:: 1 if pair.verdict == "lower" else -1]
        if pair.verdict != "cannot_tell":
            beats.setdefault(better, []).append(worse)
    said = [
        f"{name} has a lower held-out loss than {' and '.join(others)}, beyond chance."
        for name, others in sorted(beats.items(), key=lambda each: -len(each[1]))
    ]
    if not beats:
        said = ["These rows cannot tell which run has the lower held-out loss."]
    elif undecided := sum(pair.verdict == "cannot_tell" for pair in pairs):
        said.append(f"For {counted(undecided, 'other pair')}, these rows cannot tell.")
    if len(pairs) == 1:
        (pair,) = pairs
        said.append(f"{pair.second} minus {pair.first} is {figure(pair.heldout_loss)}.")
    else:
        said.append(f"This allows for comparing {len(pairs)} pairs.")
    compared = [runs[name].findings for pair in pairs for name in (pair.first, pair.second)]
    if any(false_loss_names(each.warnings) for each in compared):
        said.append("A run whose held-out losses are too good gets no verdict: see the warnings.")
    carried = any(each.carried_state for each in compared)
    return Answer("Verdict", " ".join(said), single.CARRIED * (carried and len(pairs) == 1))


def _ranges(runs: list[Analysed], sweep: bool) -> list[Answer]:
    def span(what: str, values: Sequence[Any], show: Callable[[Any], str] = number) -> str:
        known = [(value, run) for value, run in zip(values, runs, strict=True) if value is not None]
        ordered = known if sweep else sorted(known, key=lambda each: each[0])
        ends = [(show(value), run) for value, run in ordered]
        if not ends:
            return f"{what} is known for no run. {runs[0].findings.audit.reason}"
        if len({text for text, _ in ends}) == 1:
            where = "every run" if len(ends) == len(runs) else ", ".join(r.name for _, r in ends)
            return f"{what} is {ends[0][0]} in {where}."
        first, last = (
            f"{text} at n = {run.findings.n:,}" if sweep else f"{text} ({run.name})"
            for text, run in (ends[0], ends[-1])
        )
        return f"{what} " + (
            f"is {first}, and {last}." if sweep else f"ranges from {first} to {last}."
        )

    found = [run.findings for run in runs]
    # A run's loss and labels are its own: the figures of unlike runs are not a ranking.
    unlike = (
        len({(run.findings.loss.formula, run.evidence.manifest.data.labels) for run in runs}) > 1
    )
    mark = "unlike data or losses" if unlike else ""
    as_count = partial(count, shared=found[0].is_shared)
    flagged = [each.memorization.flagged for each in found]
    return [
        Answer("Held-out loss", span("The loss", [f.heldout_loss.mean for f in found]), mark),
        Answer("Gap", span("The gap", [each.gap.mean for each in found])),
        Answer("Leakage", span("The attack's AUC", [each.audit.auc for each in found])),
        Answer("Memorization", span("The number of rows flagged as memorized", flagged, as_count)),
    ]


def _warnings(runs: list[Analysed]) -> list[Caution]:
    """A warning that several runs share is shown once."""
    names: dict[Caution, list[str]] = {}
    for run in runs:
        for caution in dict.fromkeys(run.findings.warnings):
            names.setdefault(caution, []).append(run.name)
    return [each.reworded(f"{', '.join(where)}: {each.message}") for each, where in names.items()]


def _curves(runs: list[Analysed]) -> list[Block]:
    found = [run.findings for run in runs]
    return [*bounds.curves("n", [each.n for each in found], found), bounds.note(found)]


def _bounds(runs: list[Analysed]) -> list[Block]:
    found = [run.findings for run in runs]
    bars = [
        bounds.bar(f"{run.name}: {bounds.in_words(name)}", run.findings.bounds[name])
        for name in reversed(HEADLINE)
        for run in runs
    ]
    chart = Bars("The bounds of each run", "gap", bars, bounds.legend(found))
    return [chart, bounds.note(found)]


def _guarantee(guarantee: Guarantee) -> str:
    if guarantee.risk is None:
        return "withheld"
    sureness = "estimate" if guarantee.kind == "estimate" else confidence(guarantee.delta)
    return f"{bound(guarantee.risk)} ({sureness})"


def _against_leakage(runs: list[Analysed]) -> Iterator[Block]:
    """A point for each run, with its two intervals as a cross."""
    marks, names = list[Curve](), list[str]()
    for run in runs:
        loss, audit = run.findings.heldout_loss, run.findings.audit
        if audit.auc is not None and audit.interval and loss.interval:
            names.append(f"{len(names) + 1} is {run.name}")
            marks += [
                Curve("", loss.interval, "faint", dashed=True, x=[audit.auc] * 2),
                Curve("", [loss.mean] * 2, "faint", dashed=True, x=audit.interval),
                Curve("", [loss.mean], "measured", x=[audit.auc], tag=str(len(names))),
            ]
    if len(names) > 1:
        lowest = min(0.5, *(x for mark in marks for x in mark.x))
        ticks = [tenth / 10 for tenth in range(math.floor(10 * lowest), 11)]
        yield Curves("Held-out loss against leakage", "the attack's AUC", ticks, marks)
        yield Note(f"{', '.join(names)}. Lower and further left is better; guessing gives 0.5.")


def _overview(runs: list[Analysed], *, charts: bool) -> Iterator[Block]:
    def bars(title: str, values: Iterable[tuple[float | None, list[float] | None]]) -> Bars:
        shown = [
            Bar(run.name, mean, number(mean), interval=interval)
            for run, (mean, interval) in zip(runs, values, strict=True)
            if mean is not None
        ]
        return Bars(title, "", shown)

    found = [run.findings for run in runs]
    drawn = [
        bars("Held-out loss", ((f.heldout_loss.mean, f.heldout_loss.interval) for f in found)),
        bars("Gap", ((f.gap.mean, f.gap.interval) for f in found)),
        bars("The attack's AUC (guessing: 0.5)", ((f.audit.auc, f.audit.interval) for f in found)),
    ]
    if charts:
        yield PageOnly([*_against_leakage(runs), Beside([each for each in drawn if each.bars])])
    headings = ("run", "n", "held-out loss", "gap", "guaranteed risk ≤", "attack's AUC", "flagged")
    lines = [
        (
            run.name,
            f"{each.n:,}",
            figure(each.heldout_loss),
            figure(each.gap),
            _guarantee(each.heldout_guarantee),
            with_interval(each.audit.auc, each.audit.interval),
            count(each.memorization.flagged, shared=each.is_shared),
        )
        for run, each in zip(runs, found, strict=True)
    ]
    yield Table(headings, lines, brief_columns=5)
    for run in runs:
        if by_row := run.findings.by_row:
            yield (
                f"In {run.name}, groups weigh equally, and risk is for a new group. By row, its "
                f"held-out loss is {figure(by_row.heldout_loss)}."
            )
    unaudited = reasons(
        (r.name, r.findings.audit.reason) for r in runs if r.findings.audit.auc is None
    )
    yield from (Note(f"No attack on {sentence}") for sentence in unaudited)
    yield Note(f"{single.ONE_AT_A_TIME} An attack shows a leak, never privacy.")


def _pairs(
    comparison: Comparison,
    runs: Mapping[str, Analysed],
    thumbnails: Mapping[str, Thumbnails],
    show_rows: bool,
) -> Iterator[Block]:
    for pair in comparison.paired:
        first, second = runs[pair.first], runs[pair.second]
        a, b, leakage = first.findings, second.findings, pair.leakage
        lines = [
            (name, number(one), number(other), with_interval(change.mean, change.interval))
            for name, one, other, change in (
                ("held-out loss", a.heldout_loss.mean, b.heldout_loss.mean, pair.heldout_loss),
                ("training loss", a.train_loss.mean, b.train_loss.mean, pair.train_loss),
                ("gap", a.gap.mean, b.gap.mean, pair.gap),
                ("attack's AUC", a.audit.auc, b.audit.auc, leakage),
            )
        ]
        yield Heading(f"{second.name} minus {first.name}, on the same splits")
        yield Table(("", f" {first.name}", f" {second.name}", "difference"), lines)  # no leading <
        if leakage.reason:
            yield Note(leakage.reason)
        both, only_first, only_second = (
            count(rows, shared=not show_rows)
            for rows in (pair.both, len(pair.only_first), len(pair.only_second))
        )
        yield (
            f"Rows flagged as memorized: {both} by both, {only_first} only by {pair.first}, and "
            f"{only_second} only by {pair.second}."
        )
        if show_rows:
            pictures = {**thumbnails[pair.first], **thumbnails[pair.second]}
            yield from _only(pair, first, second, pictures, fold=len(comparison.paired) > 1)
    if comparison.unpaired:
        yield Heading("Runs that cannot be paired")
        yield Items([f"{u['first']} and {u['second']}: {u['reason']}" for u in comparison.unpaired])


def _only(
    pair: PairedDifference, first: Analysed, second: Analysed, pictures: Thumbnails, *, fold: bool
) -> Iterator[Block]:
    for run, other, only in ((first, second, pair.only_first), (second, first, pair.only_second)):
        if shown := only[:_ROWS]:
            columns = {
                place: [number(value) for value in each.rows["memorization"].iloc[shown]]
                for place, each in (("memorization", run), ("in the other run", other))
            }
            table = row_table(run.rows.iloc[shown], columns, pictures, ids=has_ids(run.rows))
            some = ", the clearest first" * (len(only) > 1)
            title = f"Rows that only {run.name} memorizes{some}"
            yield PageOnly([Folded(title, [table])] if fold else [Heading(title), table])
