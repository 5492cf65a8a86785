"""The report on several runs: a sweep over n, or any runs side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from genbound.analysis.comparison import Analysed, Comparison, PairedDifference
from genbound.analysis.guarantee import Guarantee, confidence
from genbound.analysis.intervals import Spread
from genbound.analysis.summarize import Findings
from genbound.bounds.catalogue import HEADLINE
from genbound.data.wording import counted
from genbound.errors import Caution
from genbound.report import run as single
from genbound.report import sharing
from genbound.report.blocks import (
    Answer,
    Bar,
    Bars,
    Beside,
    Block,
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
from genbound.report.text import assumptions, bound, number, spread

_ROWS = 8


def comparison_page(
    comparison: Comparison,
    *,
    thumbnails: Mapping[str, Thumbnails],
    reproduction: Sequence[Block] = (),
    show_rows: bool = True,
    all_bounds: bool = False,
) -> Page:
    runs, sweep = comparison.runs, comparison.is_sweep
    if not show_rows:
        runs = [replace(run, findings=sharing.without_rows(run.findings)) for run in runs]
    # A run's marks follow its name, wherever that stands beside a figure.
    named = {run.name: replace(run, name=run.name + single.marks(run.findings)) for run in runs}
    if sweep:
        runs = sorted(runs, key=lambda run: run.findings.n)
    alerts = [alert for run in runs for alert in single.alerts(run.findings, run.name)]
    warnings, runs = _warnings(runs), [named[run.name] for run in runs]
    sweep = sweep and len(runs) > 1
    grouped = [run.name for run in runs if run.findings.groups]
    weights = f" In {', '.join(grouped)}, groups weigh equally, and risk is for a new group."
    sections = {
        "The runs": [
            *([] if sweep else [_bars(runs)]),
            _overview(runs),
            Note(single.ONE_AT_A_TIME),
        ],
        "Over n": _curves(runs) if sweep else (),
        "Paired differences": () if sweep else _pairs(comparison, named, thumbnails, show_rows),
        "Bounds on the gap": () if sweep else _bounds(runs),
        **{
            f"The bounds of {run.name}": single.bounds(run.findings, all_bounds=True)
            for run in runs
            if all_bounds
        },
        "Method and assumptions": [_method(runs)],
        "To reproduce this": reproduction,
    }
    return Page(
        kind="sweep" if sweep else "comparison",
        title=single.title(runs[0].findings) if sweep else f"{counted(len(runs), 'run')} compared",
        scope="Each run's figures are for training on its n rows. ± is the spread over "
        "supersamples." + ("" if show_rows else f" {sharing.NOTICE}"),
        alerts=alerts,
        answers=_answers(runs, sweep),
        terms="The gap is the held-out loss minus the training loss." + weights * bool(grouped),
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


def _answers(runs: list[Analysed], sweep: bool) -> list[Answer]:
    def span(what: str, values: list[float], form: str = "") -> str:
        places = sorted(range(len(runs)), key=lambda i: i if sweep else values[i])
        ends = [(format(values[i], form) if form else number(values[i]), runs[i]) for i in places]
        if len({text for text, _ in ends}) == 1:
            return f"{what} is {ends[0][0]} in every run."
        first, last = (
            f"{text} at n = {run.findings.n:,}" if sweep else f"{text} ({run.name})"
            for text, run in (ends[0], ends[-1])
        )
        return f"{what} " + (
            f"is {first}, and {last}." if sweep else f"ranges from {first} to {last}."
        )

    found = [run.findings for run in runs]
    # A run's loss and labels are its own: the figures of unlike runs are not a ranking.
    unlike = len({(run.findings.loss.formula, _labels(run)) for run in runs}) > 1
    mark = "unlike data or losses" if unlike else ""
    flagged: list[float] = [each.memorization.flagged for each in found]
    return [
        Answer("Held-out loss", span("The loss", [f.heldout_loss.mean for f in found]), mark),
        Answer("Gap", span("The gap", [each.gap.mean for each in found])),
        Answer("Memorization", span("The number of rows flagged as memorized", flagged, ",")),
    ]


def _labels(run: Analysed) -> str:
    return run.evidence.manifest.data.labels


def _warnings(runs: list[Analysed]) -> list[Caution]:
    """A warning that several runs share is shown once."""
    names: dict[Caution, list[str]] = {}
    for run in runs:
        for caution in dict.fromkeys(run.findings.warnings):
            names.setdefault(caution, []).append(run.name)
    return [replace(c, message=f"{', '.join(where)}: {c.message}") for c, where in names.items()]


def _curves(runs: list[Analysed]) -> list[Block]:
    found = [run.findings for run in runs]
    return [*single.curves("n", [each.n for each in found], found), single.bounds_note(found)]


def _bounds(runs: list[Analysed]) -> list[Block]:
    found = [run.findings for run in runs]
    bars = [
        single.bound_bar(f"{run.name}: {name}", run.findings.bounds[name])
        for name in reversed(HEADLINE)
        for run in runs
    ]
    chart = Bars("The bounds of each run", "gap", bars, single.bounds_legend(found))
    return [chart, single.bounds_note(found)]


def _bars(runs: list[Analysed]) -> Block:
    def measured(title: str, values: list[Spread]) -> Bars:
        bars = [
            Bar(run.name, value.mean, spread(value, run.findings.supersamples))
            for run, value in zip(runs, values, strict=True)
        ]
        return Bars(title, "loss", bars)

    heldout = measured("Held-out loss", [run.findings.heldout_loss for run in runs])
    return PageOnly([Beside([heldout, measured("Measured gap", [r.findings.gap for r in runs])])])


def _by_row(findings: Findings) -> str:
    return f", by row {number(findings.by_row.heldout_loss.mean)}" if findings.by_row else ""


def _guarantee(guarantee: Guarantee) -> str:
    if guarantee.risk is None:
        return "none"
    doubt = ", in doubt" if guarantee.doubts else ""
    return f"{bound(guarantee.risk)} ({confidence(guarantee.delta)}{doubt})"


def _overview(runs: list[Analysed]) -> Table:
    return Table(
        ("run", "n", "training loss", "held-out loss", "gap", "flagged", "guaranteed risk ≤"),
        [
            (
                run.name,
                f"{run.findings.n:,}",
                number(run.findings.train_loss.mean),
                number(run.findings.heldout_loss.mean) + _by_row(run.findings),
                spread(run.findings.gap, run.findings.supersamples),
                f"{run.findings.memorization.flagged:,}",
                _guarantee(run.findings.heldout_guarantee),
            )
            for run in runs
        ],
    )


def _pairs(
    comparison: Comparison,
    runs: Mapping[str, Analysed],
    thumbnails: Mapping[str, Thumbnails],
    show_rows: bool,
) -> Iterator[Block]:
    for pair in comparison.paired:
        first, second = runs[pair.first], runs[pair.second]
        values = (pair.train_loss, pair.heldout_loss, pair.gap)
        yield Heading(f"{second.name} minus {first.name}, on the same splits")
        line = [spread(value, first.findings.supersamples) for value in values]
        yield Table(("training loss", "held-out loss", "gap"), [line], left=3)
        yield (
            f"Rows flagged as memorized: {pair.both:,} by both, {len(pair.only_first):,} only by "
            f"{pair.first}, and {len(pair.only_second):,} only by {pair.second}."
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
            some = f": the clearest {len(shown)}" if len(shown) < len(only) else ""
            title = f"Rows that only {run.name} memorizes{some}"
            yield from (Folded(title, [table]),) if fold else (Heading(title), table)
