"""The report on several runs: a sweep over n, or any runs side by side.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.

A run's marks are short warnings, such as "unfinished", that follow its name.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from genbound.cautions import Caution
from genbound.cautions.withholding import false_loss_names
from genbound.data.wording import counted
from genbound.display import blocks as b
from genbound.display import text
from genbound.display.rows import Thumbnails, has_ids, row_table
from genbound.display.text import count, figure, number, with_interval
from genbound.findings import forward
from genbound.findings.bounds import curves
from genbound.findings.bounds import section as bounds
from genbound.findings.bounds.records import BoundRecord
from genbound.findings.comparison import ComparedRuns, NamedRun, PairedDifference
from genbound.findings.guarantee import Guarantee, GuaranteeRecord
from genbound.findings.losses import LossRecord
from genbound.findings.memorization import MemorizationRecord
from genbound.findings.scope import ScopeRecord
from genbound.findings.state import carries_state
from genbound.report.run import CARRIED, METHOD, ONE_AT_A_TIME, alerts, bounds_section, marks
from genbound.report.sharing import NOTICE

_LISTED_ROWS = 8  # in a table of the rows that only one of two runs memorizes


def comparison_page(
    comparison: ComparedRuns,
    *,
    thumbnails: Mapping[str, Thumbnails],
    reproduction: Sequence[b.Block] = (),
    all_bounds: bool = False,
) -> b.Page:
    """Return the report. `thumbnails` is keyed by run name. See `run_page` for the rest.

    A sweep is a set of runs that differ only in n. It gets curves over n. Other runs get a verdict
    on which has the lower loss, and their differences two by two. The answers are the sentences
    that open the page.
    """
    is_sweep = comparison.is_sweep and len(comparison.runs) > 1
    plain_runs = comparison.runs
    if is_sweep:
        plain_runs = sorted(plain_runs, key=lambda run: run.n)
    # A run's marks follow its name, wherever that stands beside a figure.
    marked = {run.name: replace(run, name=run.name + marks(run.results)) for run in plain_runs}
    runs = list(marked.values())
    with_bounds = [run for run in runs if BoundRecord in run.results]  # An audit has none.
    answers = _ranges(runs, is_sweep=is_sweep)
    sections: dict[str, Iterable[b.Block]] = {"The runs": _overview(runs, charts=not is_sweep)}
    if is_sweep:
        sections["Over n"] = _curves(runs)
    else:
        answers.insert(0, _verdict(comparison, marked))
        sections["Paired differences"] = _differences(comparison, marked, thumbnails)
        sections["Bounds on the gap"] = _bounds(with_bounds) if with_bounds else ()
    answers[:0] = forward.comparison_answers({run.name: run.results for run in runs})
    if all_bounds:
        for run in with_bounds:
            sections[f"The bounds of {run.name}"] = bounds_section(run.results, all_bounds=True)
    sections |= {"Method and assumptions": [_method(runs)], "To reproduce this": reproduction}
    first, scope = runs[0].results, "Each run's figures are for training on its n rows."
    has_state = any(carries_state(run.results) for run in runs)
    return b.Page(
        kind="sweep" if is_sweep else "comparison",
        title=first[ScopeRecord].title if is_sweep else f"{counted(len(runs), 'run')} compared",
        scope=f"{scope} {text.INTERVALS} {NOTICE if first.is_shared else ''}".rstrip(),
        alerts=[alert for run in plain_runs for alert in alerts(run.results, run.name)],
        answers=answers,
        terms="The gap is the held-out loss minus the training loss.",
        warnings=_warnings(plain_runs),
        sections=[b.Section(name, list(blocks)) for name, blocks in sections.items()],
        mark=CARRIED if is_sweep and has_state else "",
    )


def _method(runs: list[NamedRun]) -> b.Block:
    """Return the section on the method, each run's settings, and what the guarantees assume."""
    settings, assumed = [], []
    for run in runs:
        scope, losses = run.results[ScopeRecord], run.results[LossRecord]
        trainings = forward.scope_sentence(run.results)
        settings.append(f"{run.name}: {scope.title}. {trainings} {losses.definition()}")
        assumed += run.results[GuaranteeRecord].heldout_guarantee.assumptions
    folded = b.Folded("The settings of each run", [b.Items(settings)])
    blocks: list[b.Block] = [] if all(run.evidence.references for run in runs) else [METHOD]
    blocks.append(folded)
    if assumed:
        blocks += text.assumptions(list(dict.fromkeys(assumed)), "Each guarantee")
    return b.PageOnly(blocks)


def _verdict(comparison: ComparedRuns, runs: Mapping[str, NamedRun]) -> b.Answer:
    """Say which runs have a significantly lower held-out loss than which other runs.

    A pair is two runs on the same splits. Its verdict says whether the second run's loss is "lower"
    or "higher" than the first's.
    """
    pairs = comparison.paired
    if not pairs:
        why = " ".join(dict.fromkeys(each["reason"] for each in comparison.unpaired))
        return b.Answer("Verdict", f"It takes two runs on the same splits. {why}".strip(), "none")
    infinite = [name for name, run in runs.items() if math.isnan(run.results[LossRecord].gap.mean)]
    pairs = [pair for pair in pairs if pair.first not in infinite and pair.second not in infinite]
    no_mean = (
        f"Some losses are infinite in {' and '.join(infinite)}, so there is no mean to compare."
    )
    if not pairs:
        return b.Answer("Verdict", no_mean, "none")
    beats: dict[str, list[str]] = {}
    for pair in pairs:
        if pair.verdict == "lower":
            beats.setdefault(pair.second, []).append(pair.first)
        elif pair.verdict == "higher":
            beats.setdefault(pair.first, []).append(pair.second)
    sentences = [
        f"{name} has a lower held-out loss than {' and '.join(others)}, beyond chance."
        for name, others in sorted(beats.items(), key=lambda item: -len(item[1]))
    ]
    undecided = sum(pair.verdict == "cannot_tell" for pair in pairs)
    if not beats:
        sentences.append("These rows cannot tell which run has the lower held-out loss.")
    elif undecided:
        sentences.append(f"For {counted(undecided, 'other pair')}, these rows cannot tell.")
    if infinite:
        sentences.append(no_mean)
    if len(pairs) == 1:
        (pair,) = pairs
        difference = figure(pair.heldout_loss, runs[pair.first].results.loss_format)
        sentences.append(f"{pair.second} minus {pair.first} is {difference}.")
    else:
        sentences.append(f"This allows for comparing {len(pairs)} pairs.")
    compared = [runs[name].results for pair in pairs for name in (pair.first, pair.second)]
    if any(false_loss_names(each.warnings) for each in compared):
        sentences.append(
            "A run whose held-out losses are too good gets no verdict: see the warnings."
        )
    is_spoilt = len(pairs) == 1 and any(carries_state(each) for each in compared)
    return b.Answer("Verdict", " ".join(sentences), CARRIED if is_spoilt else "")


def _ranges(runs: list[NamedRun], *, is_sweep: bool) -> list[b.Answer]:
    """Return a sentence for each main figure, on how far it varies between the runs.

    For a sweep, the sentence gives the figure at the smallest and the largest n. Otherwise it gives
    the lowest and the highest value.
    """

    def span(subject: str, values: Sequence[Any], show: Callable[[Any], str] = number) -> str:
        """Return a sentence on how a figure varies. `values` has it for each run, or None."""
        known = [
            (value, run)
            for value, run in zip(values, runs, strict=True)
            if value is not None and not math.isnan(value)
        ]
        if not known:
            return f"{subject} is known for no run. {runs[0].audit.reason or ''}".rstrip()
        if not is_sweep:
            known.sort(key=lambda pair: pair[0])
        (first, first_run), (last, last_run) = known[0], known[-1]
        if len({show(value) for value, _ in known}) == 1:
            names = ", ".join(run.name for _, run in known)
            where = "every run" if len(known) == len(runs) else names
            return f"{subject} is {show(first)} in {where}."
        if is_sweep:
            start, end = first_run.n, last_run.n
            return f"{subject} is {show(first)} at n = {start:,}, and {show(last)} at n = {end:,}."
        lowest, highest = f"{show(first)} ({first_run.name})", f"{show(last)} ({last_run.name})"
        return f"{subject} ranges from {lowest} to {highest}."

    # A run's loss and labels are its own: the figures of unlike runs are not a ranking.
    tasks = {_task(run) for run in runs}
    mark = "unlike data or losses" if len(tasks) > 1 else ""
    losses = [run.results[LossRecord] for run in runs]
    flagged = [_flagged(run) for run in runs]
    as_count = partial(count, shared=runs[0].results.is_shared)
    memorized = span("The number of rows flagged as memorized", flagged, as_count)
    as_loss = partial(with_interval, interval=None, form=runs[0].results.loss_format)
    heldout = span("The loss", [each.heldout_loss.mean for each in losses], as_loss)
    answers = [
        b.Answer("Held-out loss", heldout, mark),
        b.Answer("Gap", span("The gap", [each.gap.mean for each in losses], as_loss)),
        b.Answer("Leakage", span("The attack's AUC", [run.audit.auc for run in runs])),
    ]
    if any(each is not None for each in flagged):
        answers.append(b.Answer("Memorization", memorized))
    return answers


def _task(run: NamedRun) -> tuple[str, ...]:
    """Return what two runs must share for their losses to be in the same units."""
    manifest = run.evidence.manifest
    space = "" if manifest.has_labels else str(manifest.loss_function)
    return run.results[LossRecord].loss.formula, manifest.data.labels, space


def _flagged(run: NamedRun) -> int | None:
    """Return how many rows a run memorizes. An audit's count is not the model's, so is None."""
    if run.evidence.references:
        return None
    return run.results[MemorizationRecord].memorization.flagged


def _warnings(runs: list[NamedRun]) -> list[Caution]:
    """Return each warning once, after the names of the runs that have it."""
    names: dict[Caution, list[str]] = {}
    for run in runs:
        for caution in dict.fromkeys(run.results.warnings):
            names.setdefault(caution, []).append(run.name)
    return [each.reworded(f"{', '.join(where)}: {each.message}") for each, where in names.items()]


def _curves(runs: list[NamedRun]) -> list[b.Block]:
    """Return a sweep's charts of the gap, its bounds and the losses, against n.

    A loss without a scale has no bounds, and gets a chart of the losses alone.
    """
    if BoundRecord not in runs[0].results:
        return _loss_curves(runs)
    series = curves.over_sizes([run.results for run in runs])
    notes = bounds.notes([run.results[BoundRecord] for run in runs])
    return [*series.blocks(), *notes, *_scaling_note(runs)]


def _loss_curves(runs: list[NamedRun]) -> list[b.Block]:
    """Return a chart of the two losses against n, or nothing if some loss is infinite."""
    losses = [run.results[LossRecord] for run in runs]
    if any(math.isnan(each.gap.mean) for each in losses):
        return []
    return [curves.loss_chart("n", [run.n for run in runs], losses)]


def _scaling_note(runs: list[NamedRun]) -> list[b.Block]:
    """Return a note if the bounds and guarantees of some runs are for a scaled loss."""
    evidence = [run.evidence for run in runs if run.evidence.own_units and run.evidence.has_scale]
    formulas = " or ".join(dict.fromkeys(each.loss.scaled_formula for each in evidence))
    if not formulas:
        return []
    return [b.Note(f"A guarantee, a bound and the curves beside it are for the loss {formulas}.")]


def _bounds(runs: list[NamedRun]) -> list[b.Block]:
    """Return a chart of every run's headline bounds, and a note on what they are."""
    records = [run.results[BoundRecord] for run in runs]
    bars = [
        bounds.bar(run.results[BoundRecord], name, prefix=f"{run.name}: ")
        for run in runs
        for name in bounds.headline(run.results[BoundRecord])
    ]
    chart = b.Bars("The bounds of each run", "gap", bars, bounds.legend(records))
    return [chart, *bounds.notes(records), *_scaling_note(runs)]


def _overview(runs: list[NamedRun], *, charts: bool) -> Iterator[b.Block]:
    """Yield a table with a line for each run, after charts of the same figures.

    The attack guesses which rows trained a model, and "flagged" counts the memorized rows. A run
    has losses `by_row` only if it has groups, since its main figures weigh the groups equally.
    """
    if charts:
        yield b.PageOnly([*_against_leakage(runs), b.Beside(_bar_charts(runs))])
    headings = ("run", "n", "held-out loss", "gap", "guaranteed risk ≤", "attack's AUC", "flagged")
    yield b.Table(headings, [_overview_line(run) for run in runs], brief_columns=5)
    for run in runs:
        if by_row := run.results[LossRecord].by_row:
            yield (
                f"In {run.name}, groups weigh equally, and risk is for a new group. By row, its "
                f"held-out loss is {figure(by_row.heldout_loss)}."
            )
    unaudited = [(run.name, run.audit.reason) for run in runs if run.audit.auc is None]
    yield from (b.Note(f"No attack on {sentence}") for sentence in text.reasons(unaudited))
    yield from _scaling_note(runs)
    yield b.Note(f"{ONE_AT_A_TIME} An attack shows a leak, never privacy.")


def _overview_line(run: NamedRun) -> tuple[str, ...]:
    """Return a run's line in the table of all runs."""
    results, losses = run.results, run.results[LossRecord]
    return (
        run.name,
        f"{run.n:,}",
        figure(losses.heldout_loss, results.loss_format),
        figure(losses.gap, results.loss_format),
        _guarantee(results[GuaranteeRecord].heldout_guarantee),
        with_interval(run.audit.auc, run.audit.interval),
        count(_flagged(run), shared=results.is_shared),
    )


def _guarantee(guarantee: Guarantee) -> str:
    """Return a table's cell for a guarantee: its limit and confidence, or why it has none."""
    if guarantee.risk is None:
        return "withheld" if guarantee.doubts else "does not apply"
    sureness = "estimate" if guarantee.kind == "estimate" else text.confidence(guarantee.delta)
    return f"{text.bound(guarantee.risk)} ({sureness})"


def _bar_charts(runs: list[NamedRun]) -> list[b.Bars]:
    """Return charts of the held-out loss, the gap and the attack's AUC, with a bar for each run."""
    heldout, gaps, attacks = [], [], []
    for run in runs:
        losses = run.results[LossRecord]
        loss, gap, audit = losses.heldout_loss, losses.gap, run.audit
        if not math.isnan(gap.mean):  # as it is if some loss is infinite
            heldout.append(b.Bar(run.name, loss.mean, number(loss.mean), interval=loss.interval))
            gaps.append(b.Bar(run.name, gap.mean, number(gap.mean), interval=gap.interval))
        if audit.auc is not None:
            attacks.append(b.Bar(run.name, audit.auc, number(audit.auc), interval=audit.interval))
    charts = {"Held-out loss": heldout, "Gap": gaps, "The attack's AUC (guessing: 0.5)": attacks}
    return [b.Bars(title, "", bars) for title, bars in charts.items() if bars]


def _against_leakage(runs: list[NamedRun]) -> Iterator[b.Block]:
    """Yield a chart of held-out loss against the attack's AUC, with a point for each run.

    A dashed cross through each point shows its two intervals.

    The attack guesses which rows trained a model, so a higher AUC means more leakage.
    """
    crosses, names = list[b.Curve](), list[str]()
    for run in runs:
        loss, audit = run.results[LossRecord].heldout_loss, run.audit
        if audit.auc is not None and audit.interval and loss.interval:
            names.append(f"{len(names) + 1} is {run.name}")
            crosses += [
                b.Curve("", loss.interval, "faint", dashed=True, x=[audit.auc] * 2),
                b.Curve("", [loss.mean] * 2, "faint", dashed=True, x=audit.interval),
                b.Curve("", [loss.mean], "measured", x=[audit.auc], tag=str(len(names))),
            ]
    if len(names) > 1:
        lowest = min(0.5, *(x for curve in crosses for x in curve.x))
        ticks = [tenth / 10 for tenth in range(math.floor(10 * lowest), 11)]
        yield b.Curves("Held-out loss against leakage", "the attack's AUC", ticks, crosses)
        yield b.Note(f"{', '.join(names)}. Lower and further left is better; guessing gives 0.5.")


def _differences(
    comparison: ComparedRuns, runs: Mapping[str, NamedRun], thumbnails: Mapping[str, Thumbnails]
) -> Iterator[b.Block]:
    """Yield the differences of each two runs that share their splits, and list the others."""
    for pair in comparison.paired:
        first, second = runs[pair.first], runs[pair.second]
        one, other = first.results[LossRecord], second.results[LossRecord]
        figures = (
            ("held-out loss", one.heldout_loss.mean, other.heldout_loss.mean, pair.heldout_loss),
            ("training loss", one.train_loss.mean, other.train_loss.mean, pair.train_loss),
            ("gap", one.gap.mean, other.gap.mean, pair.gap),
            ("attack's AUC", first.audit.auc, second.audit.auc, pair.leakage),
        )
        form, lines = second.results.loss_format, []
        for name, of_first, of_second, change in figures:
            means = (with_interval(mean, None, form) for mean in (of_first, of_second))
            lines.append((name, *means, with_interval(change.mean, change.interval, form)))
        yield b.Heading(f"{second.name} minus {first.name}, on the same splits")
        # The spaces keep a name that starts with < from marking its column as text.
        yield b.Table(("", f" {first.name}", f" {second.name}", "difference"), lines)
        if pair.leakage.reason:
            yield b.Note(pair.leakage.reason)
        # Only an audit has references, and its count of memorized rows is not the model's own.
        if first.evidence.references:
            continue
        rows = partial(count, shared=first.results.is_shared)
        yield (
            f"Rows flagged as memorized: {rows(pair.both)} by both, {rows(len(pair.only_first))} "
            f"only by {pair.first}, and {rows(len(pair.only_second))} only by {pair.second}."
        )
        if not first.results.is_shared:
            pictures = {**thumbnails[pair.first], **thumbnails[pair.second]}
            fold = len(comparison.paired) > 1
            yield from _memorized_by_one(pair, first, second, pictures, fold=fold)
    if comparison.unpaired:
        template = "{first} and {second}: {reason}"
        yield b.Heading("Runs that cannot be paired")
        yield b.Items([template.format(**each) for each in comparison.unpaired])


def _memorized_by_one(
    pair: PairedDifference, first: NamedRun, second: NamedRun, pictures: Thumbnails, *, fold: bool
) -> Iterator[b.Block]:
    """Yield, for each run of a pair, a table of the rows that only it memorizes.

    With `fold`, each table is collapsed until it is clicked.
    """
    for run, other, only in ((first, second, pair.only_first), (second, first, pair.only_second)):
        if not only:
            continue
        rows, other_rows = (each.results.rows.iloc[only[:_LISTED_ROWS]] for each in (run, other))
        columns = {
            "memorization": [number(value) for value in rows["memorization"]],
            "in the other run": [number(value) for value in other_rows["memorization"]],
        }
        table = row_table(rows, columns, pictures, ids=has_ids(run.results.rows))
        title = f"Rows that only {run.name} memorizes"
        if len(only) > 1:
            title += ", the clearest first"
        yield b.PageOnly([b.Folded(title, [table])] if fold else [b.Heading(title), table])
