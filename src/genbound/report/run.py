"""A run's report. Each section is one function of the findings, listed in `run_page`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np
import pandas as pd

from genbound.analysis.intervals import Spread
from genbound.analysis.metrics import Metric
from genbound.analysis.rows import ClassFigures
from genbound.analysis.slices import Slice
from genbound.analysis.small_cells import FEWEST
from genbound.analysis.summarize import Findings
from genbound.cautions import about_run
from genbound.data.wording import counted
from genbound.errors import GenboundError
from genbound.report import bounds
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
from genbound.report.findings import findings_of, model_card, topics_left_out
from genbound.report.rows import SHOWN, Thumbnails, listed, wrong_labels
from genbound.report.text import (
    GROUP_RISK,
    INTERVALS,
    METRIC_NAMES,
    RISK,
    cell,
    count,
    figure,
    guarantee_mark,
    number,
    percent,
    reasons,
    with_interval,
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
_COMPARED = {"heldout_loss": "held-out loss", "gap": "gap", "audit": "attack's AUC"}
_ARROWS = {"higher": "↑ ", "lower": "↓ "}
_Reasons = list[tuple[str, str | None]]  # a figure's name, and why it is incomplete


def run_page(
    findings: Findings,
    rows: pd.DataFrame,
    *,
    thumbnails: Thumbnails,
    parameters: str = "",
    reproduction: Sequence[Block] = (),
    all_bounds: bool = False,
) -> Page:
    show_rows = not findings.is_shared
    parameters = parameters if show_rows else ""  # They may list classes, categories or names.
    rows = rows if show_rows else rows[["memorization", "flagged"]]
    labels = (
        list(wrong_labels(rows, thumbnails, findings.label_quality.reason)) if show_rows else []
    )
    asked_for_rows = any(name.startswith(SHOWN) for name in rows)
    sections: dict[str, Iterable[Block]] = {
        "Training against held-out": _fit(findings),
        "Over the epochs": _epochs(findings),
        "Privacy audit": [PageOnly(list(_audit(findings)))] * (findings.audit.auc is not None),
        "Classes": [PageOnly(list(_classes(findings)))] * bool(findings.classes),
        "Subgroups": _subgroups(findings),
        "Labels to check": labels if asked_for_rows or not labels else [PageOnly(labels)],
        "Memorized and exposed rows": [
            PageOnly(
                [*_memorization(findings, rows), *(listed(rows, thumbnails) if show_rows else ())]
            )
        ],
        "Bounds on the gap": bounds.section(findings, all_bounds=all_bounds),
        "For a model card": [PageOnly([model_card(findings, parameters)])],
        "Method": [PageOnly(list(_method(findings, parameters)))],
        "To reproduce this": reproduction,
    }
    assumed = f"A guarantee assumes that {'; '.join(findings.heldout_guarantee.assumptions)}."
    return Page(
        kind="run",
        title=title(findings),
        scope=" ".join([scope(findings), INTERVALS, *([] if show_rows else findings.notes)]),
        alerts=alerts(findings),
        answers=list(_answers(findings)),
        terms=f"{GROUP_RISK if findings.groups else RISK} {loss(findings)} {assumed}",
        warnings=findings.warnings,
        sections=[Section(name, list(blocks)) for name, blocks in sections.items()],
        mark=CARRIED * findings.carried_state,
    )


def chart(kind: str, findings: Findings, rows: pd.DataFrame) -> Bars | Curves:
    """One of the report's charts, for `Summary.plot`."""
    # Each gives its chart, or the reason why there is none.
    kinds: dict[str, Callable[[], Bars | Curves | str]] = {
        "gap": lambda: bounds.gap_chart(findings),
        "metrics": lambda: _metric_chart(findings),
        "calibration": lambda: _calibration_chart(findings),
        "roc": lambda: _roc_chart(findings),
        "slices": lambda: _slice_chart(findings),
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
        + "."
    )


def alerts(findings: Findings, name: str = "This run") -> list[str]:
    timed = any(isinstance(caution, about_run.TimeLimited) for caution in findings.warnings)
    unfinished = (
        f"{name} {'ended at its time limit' if timed else 'is unfinished'}. Its figures rest on "
        f"the {findings.trainings:,} trainings so far, "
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


def _answers(findings: Findings) -> Iterator[Answer]:
    guarantee = findings.heldout_guarantee
    for each in findings_of(findings):
        mark: str = "" if each.level == "none" else each.level
        if each.topic == "guarantee":
            mark = guarantee_mark(guarantee.risk, guarantee.kind) or mark
        yield Answer(each.topic.title(), each.statement, mark, each.next_step)
    for topic, reason in topics_left_out(findings).items():
        yield Answer(topic.title(), reason, "does not apply")


# Training against held-out


def _fit(findings: Findings) -> Iterator[Block]:
    calibration = _calibration_chart(findings)
    charts = [each for each in (_metric_chart(findings), calibration) if not isinstance(each, str)]
    yield PageOnly([Beside(charts)])
    by_row = findings.by_row
    lines = [
        _sides(
            "loss by group" if by_row else "loss",
            findings.train_loss,
            findings.heldout_loss,
            findings.gap,
        ),
        *(
            [_sides("loss by row", by_row.train_loss, by_row.heldout_loss, by_row.gap)]
            if by_row
            else []
        ),
        *(
            _sides(METRIC_NAMES[name], each.train, each.heldout, each.gap, _form(findings, name))
            for name, each in findings.metrics.items()
            if each.heldout
        ),
    ]
    yield Table(("", "training", "held-out", "gap"), lines)
    if findings.positive is not None:
        yield Note(f"The positive class is {cell(findings.positive)} (--positive).")
    lacking, open_ended = _metric_reasons(findings.metrics)
    lacking += [("calibration", findings.calibration.reason)] if findings.calibration else []
    yield from (Note(f"No {sentence}") for sentence in reasons(lacking))
    yield from map(Note, reasons(open_ended, ":"))
    regression = findings.task == "regression"
    note = (
        f"Always predicting the {'median' if regression else 'majority class'} would give a loss "
        f"of {number(findings.loss.baseline)}. A gap is held-out minus training, so overfitting "
        "makes it negative where more is better."
    ) + " MAE and RMSE are in the label's own units." * regression
    yield PageOnly([Note(note), *_calibration_table(findings)])


def _metric_reasons(metrics: dict[str, Metric]) -> tuple[_Reasons, _Reasons]:
    """Return why metrics have no figures, and why others have an interval that lacks an end."""
    lacking: _Reasons = []
    open_ended: _Reasons = []
    for name, metric in metrics.items():
        kind = lacking if metric.heldout is None else open_ended
        kind.append((METRIC_NAMES[name], metric.reason))
    return lacking, open_ended


def _sides(
    name: str, train: Spread | None, heldout: Spread | None, gap: Spread | None, form: str = ""
) -> tuple[str, ...]:
    """A third interval would not fit 80 columns. The charts and the JSON have it."""
    mean = with_interval(train.mean if train else None, None, form)
    return name, mean, figure(heldout, form), figure(gap, form)


def _form(findings: Findings, metric: str) -> str:
    """Four digits of a figure in the label's units, which may be millions or millionths."""
    heldout = findings.metrics[metric].heldout
    if metric not in ("mae", "rmse") or not heldout or not heldout.mean:
        return ""
    power = math.floor(math.log10(heldout.mean))
    return f"z.{max(0, 3 - power)}f" if -4 < power < 9 else "z.3g"


def _metric_chart(findings: Findings) -> Bars:
    """Only what shares a scale: the label's units, or 0 to 1."""
    pairs = [
        (METRIC_NAMES[name], each.train, each.heldout, _form(findings, name))
        for name, each in findings.metrics.items()
        if name not in ("log_loss", "r2")
    ]
    if findings.task != "regression":
        pairs.insert(0, ("loss", findings.train_loss, findings.heldout_loss, ""))
    legend: list[tuple[Tone, str]] = [("faint", "training"), ("measured", "held-out")]
    bars = [
        _metric_bar(label, each, form, tone)
        for name, *sides, form in pairs
        for label, each, (tone, _) in zip((name, ""), sides, legend, strict=True)
        if isinstance(each, Spread)
    ]
    return Bars("Training and held-out, with 95% intervals", "", bars, legend)


def _metric_bar(label: str, value: Spread, form: str, tone: Tone) -> Bar:
    """Return a figure's bar. An interval that lacks an end cannot be drawn, so it is written."""
    if np.isinf(value.interval or []).any():
        return Bar(label, value.mean, figure(value, form), tone)
    text = with_interval(value.mean, None, form)
    return Bar(label, value.mean, text, tone, interval=value.interval)


def _calibration_chart(findings: Findings) -> Curves | str:
    found = findings.calibration
    if found is None or found.reason:
        return str(found.reason) if found else "Regression has no probabilities to calibrate."
    sides: list[tuple[str, Tone]] = [("training", "faint"), ("held-out", "measured")]
    lines = [Curve("calibrated", [0, 1], "estimate", dashed=True, x=[0, 1])]
    for (side, tone), bins in zip(sides, (found.train, found.heldout), strict=True):
        # A bin that a training seldom fills is all noise.
        if shown := [each for each in bins if each.share * findings.n >= 1]:
            x = [each.predicted for each in shown]
            lines.append(Curve(side, [each.observed for each in shown], tone, x=x))
    ticks = [0, 0.25, 0.5, 0.75, 1]
    return Curves(f"Calibration of {found.of}", "predicted", ticks, lines, upward="came true")


def _calibration_table(findings: Findings) -> Iterator[Block]:
    if (found := findings.calibration) and found.heldout:
        lines = [
            (side, f"{each.predicted:.1%}", f"{each.observed:.1%}", f"{each.share:.1%}")
            for side, bins in (("held-out", found.heldout), ("training", found.train))
            for each in bins
        ]
        table = Table(("rows", "predicted", "came true", "share of predictions"), lines)
        yield Folded("The figures of the calibration curve", [table])


def _epochs(findings: Findings) -> Iterator[Block]:
    if len(points := findings.by_epoch) > 1:
        yield from bounds.curves("epoch", [at.epoch for at in points], points)
        yield Note("All other figures are for the last epoch.")


def _epoch_chart(findings: Findings) -> Curves | str:
    if len(points := findings.by_epoch) > 1:
        return bounds.gap_curves("epoch", [at.epoch for at in points], points)
    return (
        "This run has no checkpoints to plot. Measure a network with checkpoints= (--checkpoints)."
    )


# Privacy audit


def _audit(findings: Findings) -> Iterator[Block]:
    audit = findings.audit
    method = (
        f"The attack ({audit.attack}) sees a model's {audit.signal} on a labelled row, and guesses "
        "whether the row trained it. A row's exposure is the attack's AUC on that row alone. It is "
        f"exposed if that is {audit.threshold:g} or more"
        + ("." if findings.coins == "all" else ", and beyond chance.")
    )
    drawn: list[Block] = []
    if isinstance(curve := _roc_chart(findings), Curves):
        attack = curve.curves[-1]
        lines = [(percent(x), percent(y)) for x, y in zip(attack.x, attack.values, strict=True)]
        table = Table((curve.axis, curve.upward), lines, left=0)
        drawn = [curve, Folded("The figures of this curve", [table])]
    figures = {
        "attack's AUC": with_interval(audit.auc, audit.interval),
        **{
            f"found at {percent(float(rate))} false positives": with_interval(
                share, audit.tpr_interval[rate], ".1%"
            )
            for rate, share in audit.tpr.items()
        },
        "exposed rows": f"{count(audit.exposed, shared=findings.is_shared)} of {audit.rows:,}",
    }
    yield from (method, Table(("", ""), list(figures.items())), *drawn)
    yield Note(" ".join(filter(None, [*audit.notes, audit.reason])))


def _roc_chart(findings: Findings) -> Curves | str:
    audit = findings.audit
    if audit.auc is None:
        return str(audit.reason)
    # The curve pools all trainings, but a rate below one row's share says little.
    points = zip(audit.roc.fpr, audit.roc.tpr, strict=True)
    shown = [point for point in points if min(point) >= max(1 / audit.rows, 1e-4)]
    if len(shown) < 2:
        return "The attack gives too few different answers for a curve. See summary.audit."
    ticks = [10.0**power for power in range(math.floor(math.log10(min(shown[0]))), 1)]
    fpr, tpr = zip(*shown, strict=True)
    lines = [
        Curve("guessing", ticks, "estimate", dashed=True),
        Curve(f"the attack's AUC: {audit.auc:.3f}", tpr, "flagged", x=fpr),
    ]
    axes = ("false positives", "training rows found")
    return Curves("The attack's ROC curve", axes[0], ticks, lines, True, axes[1])


# Classes and subgroups


def _classes(findings: Findings) -> Iterator[Block]:
    def badness(each: ClassFigures) -> float:
        return each.heldout_loss.mean if each.heldout_loss else -1

    many = len(classes := findings.classes) > _BRIEF_CLASSES
    lines = [
        _class_line(each, shared=findings.is_shared)
        for each in (sorted(classes, key=badness, reverse=True)[:_CLASSES] if many else classes)
    ]
    headings = ("class", "rows", "training loss", "held-out loss", "gap", "flagged", "suspect")
    yield Table(headings, lines)
    if many:
        yield Note(f"These have the highest held-out loss of {len(classes):,} classes.")
    if any(_arrow(each, "heldout_loss") for each in classes):
        yield Note("↑ and ↓ mark a loss that differs beyond chance from the other classes'.")


def _class_line(each: ClassFigures, *, shared: bool) -> tuple[str, ...]:
    label, train, heldout, gap = _sides(
        cell(each.label), each.train_loss, each.heldout_loss, each.gap
    )
    heldout = _arrow(each, "heldout_loss") + heldout
    flagged, suspect = (count(rows, shared=shared) for rows in (each.flagged, each.suspect))
    return label, f"{each.rows:,}", train, heldout, gap, flagged, suspect


def _subgroups(findings: Findings) -> Iterator[Block]:
    if isinstance(drawn := _slice_chart(findings), Bars):
        yield PageOnly([drawn])
    for column, members in groupby(findings.slices, lambda each: each.column):
        slices = list(members)
        yield Heading(f"By {column}")
        headings = ("", "rows", "held-out loss", "gap", "attack's AUC", "exposed rows")
        lines = [_slice_line(each, shared=findings.is_shared) for each in slices]
        yield Table(headings, lines, brief_columns=5)
        lacking = reasons((each.value, each.reason) for each in slices)
        yield from (Note(f"No figures for {sentence}") for sentence in lacking)
        if measured := [each for each in slices if each.heldout_loss]:
            details = list(_slice_details(findings, measured))
            yield PageOnly([Folded(f"Metrics and differences by {column}", details)])
    if any(each.differences for each in findings.slices):
        differ = sum(any(_arrow(s, name) for name in _COMPARED) for s in findings.slices)
        yield Note(
            f"{counted(differ, 'subgroup')} {'differs' if differ == 1 else 'differ'} beyond chance "
            "from the rest of the column: ↑ marks a higher figure, and ↓ a lower one. The test "
            "allows for the number of comparisons."
            if differ
            else "No subgroup differs beyond chance from the rest of its column."
        )


def _arrow(each: Slice | ClassFigures, name: str) -> str:
    return _ARROWS.get(each.differences[name].verdict, "") if name in each.differences else ""


def _slice_line(each: Slice, *, shared: bool) -> tuple[str, ...]:
    audit = each.audit if each.audit and each.audit.auc is not None else None
    return (
        each.value,
        f"{each.rows:,}",
        _arrow(each, "heldout_loss") + figure(each.heldout_loss),
        _arrow(each, "gap") + figure(each.gap),
        _arrow(each, "audit") + number(audit.auc if audit else None),
        count(audit.exposed, shared=shared) if audit else "–",
    )


def _slice_details(findings: Findings, slices: list[Slice]) -> Iterator[Block]:
    names = [name for name, each in findings.metrics.items() if each.heldout]
    lines = [
        (
            each.value,
            figure(each.train_loss),
            *(figure(each.metrics[name].heldout, _form(findings, name)) for name in names),
        )
        for each in slices
    ]
    yield Table(("", "training loss", *(f"held-out {METRIC_NAMES[n]}" for n in names)), lines)
    for each in slices:
        lacking, open_ended = _metric_reasons({name: each.metrics[name] for name in names})
        yield from (Note(f"For {each.value}, no {sentence}") for sentence in reasons(lacking))
        yield from (Note(f"For {each.value}, {sentence}") for sentence in reasons(open_ended, ":"))
    differences = [
        (each.value, _COMPARED[name], with_interval(d.mean, d.interval), number(d.p_value))
        for each in slices
        for name, d in each.differences.items()
    ]
    if differences:
        yield Table(("", "figure", "minus the rest's", "p, by Holm"), differences, left=2)


def _slice_chart(findings: Findings) -> Bars | str:
    def bar(name: str, loss: Spread, tone: Tone) -> Bar:
        return Bar(name, loss.mean, figure(loss), tone, interval=loss.interval)

    bars = [
        bar(
            f"{each.column}: {each.value}",
            each.heldout_loss,
            "flagged" if _arrow(each, "heldout_loss") == _ARROWS["higher"] else "measured",
        )
        for each in findings.slices
        if each.heldout_loss
    ]
    if not bars:
        return "No subgroup has figures to plot. Give columns as summary(slices=...) or --slice."
    worse: list[tuple[Tone, str]] = [("flagged", "higher than the rest, beyond chance")]
    legend = worse * any(each.tone == "flagged" for each in bars)
    return Bars("Held-out loss by subgroup", "held-out loss", bars, legend)


# Memorization


def _memorization(findings: Findings, rows: pd.DataFrame) -> list[Block]:
    shared = findings.is_shared
    drawn = [_memorization_chart(rows, shared=shared)] if (rows["memorization"] > 0).any() else []
    drawn += [each for each in [_class_chart(findings)] if isinstance(each, Bars)]
    meaning = (
        "A row's memorization is its mean loss when held out, minus its mean loss when trained "
        "on. Near 1, the learner gets the row right only if it has seen it."
    )
    note = (
        f"Flagged as memorized: {count(findings.memorization.flagged, shared=shared)} of the "
        f"{findings.memorization.scored:,} rows scored "
        f"({findings.memorization.scored_share:.1%} of all). "
        f"A row is flagged if its memorization is {findings.memorization.threshold:g} or more"
        f"{'' if findings.coins == 'all' else ', and beyond chance'}. Rows with a memorization of "
        f"0 or less: {count((rows['memorization'] <= 0).sum(), shared=shared)}."
    )
    return [meaning, Beside(drawn), Note(note)]


def _memorization_chart(rows: pd.DataFrame, *, shared: bool = False) -> Bars:
    """Most rows lie at 0 and would dwarf the others, so only those above it are counted."""

    def length(rows: int) -> float:
        """Return a bar's length, which must not show a count that its text hides."""
        return FEWEST / 2 if shared and 0 < rows < FEWEST else rows

    above = rows[rows["memorization"] > 0]
    values, flagged = above["memorization"].to_numpy(), above["flagged"].to_numpy()
    top = next(end for end in (0.1, 0.2, 0.5, np.inf) if values.max(initial=0) <= end)
    edges = np.linspace(0, min(top, 1), _BINS + 1).round(2)
    values = values.round(12)  # so that 0.3 lies in one bin however it was summed
    counts, marked = (np.histogram(each, edges)[0].tolist() for each in (values, values[flagged]))
    bars = [
        Bar(
            f"{low:g} to {high:g}",
            length(rows),
            count(rows, shared=shared),
            "faint",
            part=length(part),
        )
        for (low, high), rows, part in zip(pairwise(edges), counts, marked, strict=True)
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


def _method(findings: Findings, parameters: str) -> Iterator[Block]:
    yield from (METHOD, Note(ONE_AT_A_TIME))
    if parameters:
        yield from (Heading("The learner"), parameters)
    if findings.notes and not findings.is_shared:
        yield from (Heading("About the data"), Items(findings.notes))
