"""How well do the models do on later rows, and is that worse than random splits suggest?

Only a run with `--time` asks this. Each of its forward splits trains on all rows before a period,
and holds that period out.

`results.is_shared` is True in the form for sharing: the copy of the report for other people, which
must not reveal any single row of the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from genbound.cautions.withholding import false_loss_names
from genbound.display import blocks as b
from genbound.display.text import METRIC_NAMES, figure, number, with_interval
from genbound.evidence import Evidence, Trainings
from genbound.findings.levels import Finding, Level, Limits, worst
from genbound.findings.losses import LossRecord
from genbound.findings.metrics import MetricRecord
from genbound.findings.positive import positive_class
from genbound.findings.question import Need, Question, Record, Results
from genbound.findings.scope import ScopeRecord
from genbound.runs.evidence import RunEvidence
from genbound.splits.forward import Period
from genbound.stats.influence import RowParts
from genbound.stats.intervals import LEVEL, Spread, Z, gap_between
from genbound.stats.metrics import MetricTally
from genbound.stats.sides import HELD_OUT, LossTally
from genbound.stats.small_cells import FEWEST, units_by_class

# What a run with `--time` says in place of a guarantee.
NO_GUARANTEE = (
    "A guarantee needs independent rows, and rows in time (--time) are not independent. The loss "
    "on later rows is an estimate."
)
# The finding's text while some period has no trained model.
_UNFINISHED = (
    "The loss on later rows is not known, since some forward trainings are missing. They come "
    "last: repeat the command that made the run to finish them."
)
# The excess is the loss on later rows minus the held-out loss of the random splits. Above these
# values it is notable, and serious.
_EXCESS = Limits(0, 0.05)


@dataclass(frozen=True)
class PeriodFigures:
    """The figures of one period, under a model that trained on all the rows before it.

    Attributes:
        start, end: the times of the period's first and last rows. None in the form for sharing.
        groups: how many groups have rows in the period, or None if the run has no groups.
        groups_seen: how many of those groups have earlier rows too, which trained the model.
        metrics: the period's held-out metrics, without those that its rows cannot give.
    """

    start: str | None
    end: str | None
    train_rows: int
    rows: int
    groups: int | None
    groups_seen: int | None
    train_loss: Spread
    heldout_loss: Spread
    metrics: dict[str, Spread]


@dataclass(frozen=True)
class Forward:
    """The figures on later rows. All of them are estimates.

    Attributes:
        column: the name of the column of times, or None if the times were given as values.
        heldout_loss: the mean of the periods' losses. Its interval allows for the sampling of rows
            within these periods, and says nothing of periods to come.
        range: the lowest and the highest of the periods' losses.
        excess: `heldout_loss` minus the held-out loss of the random splits.
        metrics: the mean over the periods, of each metric that all of them have.
    """

    column: str | None
    heldout_loss: Spread
    range: list[float]
    excess: Spread
    metrics: dict[str, float]
    periods: list[PeriodFigures]


@dataclass(frozen=True)
class ForwardRecord(Record):
    """The figures on later rows, which are None until every forward training has finished.

    Attributes:
        has_rare_class: whether some class has only a few rows, or groups, among the later rows.
    """

    INTERNAL = ("has_rare_class",)
    forward: Forward | None
    has_rare_class: bool = False


def is_in_time(evidence: Evidence) -> bool:
    """Return whether the evidence is that of a run with `--time`."""
    return isinstance(evidence, RunEvidence) and evidence.manifest.timeline is not None


class ForwardQuestion(Question[Trainings]):
    """Scores each period, and sets the periods' mean against the random splits."""

    topic, needs = "time", (Need(is_in_time, reason=""),)
    evidence: RunEvidence

    def finish(self, results: Results) -> ForwardRecord:
        """Return each period's figures and their mean, if every period's training is stored.

        `later` pools the periods' held-out rows, for the standard error of that mean. The excess is
        the mean minus the held-out loss of the random splits.
        """
        evidence, timeline = self.evidence, self.evidence.manifest.timeline
        assert timeline is not None
        if not evidence.has_forward_trainings:
            return ForwardRecord(None)
        periods, later = [], _LaterRows(len(evidence.ids))
        for period in timeline.periods:
            training = evidence.forward_training(period)
            periods.append(self._figures(period, training))
            later.add(training)
        losses = [each.heldout_loss.mean for each in periods]
        mean = later.tally(own_units=evidence.own_units).spread(losses, HELD_OUT)
        metrics = {
            name: float(np.mean([each.metrics[name].mean for each in periods]))
            for name in periods[0].metrics
            if all(name in each.metrics for each in periods)
        }
        extremes, excess = [float(np.min(losses)), float(np.max(losses))], _excess(mean, results)
        forward = Forward(timeline.column, mean, extremes, excess, metrics, periods)
        if not evidence.classes or evidence.labels is None:
            return ForwardRecord(forward)
        sizes = units_by_class(evidence.labels, evidence.groups, among=later.is_later)
        return ForwardRecord(forward, has_rare_class=any(0 < size < FEWEST for size in sizes))

    def _figures(self, period: Period, training: Trainings) -> PeriodFigures:
        """Return the figures of a period, from the one training that held it out."""
        evidence, trained = self.evidence, training.trained[0]
        groups = groups_seen = None
        if evidence.groups is not None:
            tested = np.unique(training.units[~trained])
            groups, groups_seen = len(tested), int(np.isin(tested, training.units[trained]).sum())
            # The tallies expect a unit to lie on one side, and a group may lie on both.
            training = replace(training, units=2 * training.units + trained)
        positive = positive_class(evidence.classes, evidence.labels, self.options.positive)
        metric_tally = MetricTally(evidence, RowParts.whole(len(evidence.ids)), positive)
        metric_tally.add(training)
        loss_tally = LossTally()
        loss_tally.add_units(training)
        losses, metrics = loss_tally.losses(), metric_tally.metrics()
        return PeriodFigures(
            start=period.start,
            end=period.end,
            train_rows=period.train_rows,
            rows=period.rows,
            groups=groups,
            groups_seen=groups_seen,
            train_loss=losses.train_loss,
            heldout_loss=losses.heldout_loss,
            metrics={name: each.heldout for name, each in metrics.items() if each.heldout},
        )


class _LaterRows:
    """Pools the held-out rows of all periods, to give the standard error of the periods' mean.

    A group that has rows in several periods counts as a single unit.
    """

    def __init__(self, rows: int) -> None:
        self.is_later = np.zeros(rows, bool)
        self._weights, self._weighted_losses = np.zeros((2, rows))  # by unit

    def add(self, training: Trainings) -> None:
        """Add a period. All periods weigh the same, and so do the units within a period."""
        held_out = ~training.trained[0]
        self.is_later[training.rows[held_out]] = True
        units = training.units[held_out]
        sizes = np.bincount(units)
        weights = 1 / (sizes[units] * np.count_nonzero(sizes))
        np.add.at(self._weights, units, weights)
        np.add.at(self._weighted_losses, units, weights * training.losses[0, held_out])

    def tally(self, *, own_units: bool) -> LossTally:
        """Return a tally of the pooled rows, which knows that standard error."""
        present = self._weights > 0
        weights = self._weights[present]
        losses = (self._weighted_losses[present] / weights)[None]
        tally = LossTally()
        tally.add(losses, np.zeros(losses.shape, bool), weights=weights, own_units=own_units)
        return tally


def _excess(later: Spread, results: Results) -> Spread:
    """Return a loss on later rows minus the held-out loss of the random splits.

    The two share rows, and so tend to move together. The interval therefore errs on the wide side.
    """
    random = results[LossRecord].heldout_loss
    return gap_between(random, later, np.array([later.mean - random.mean]))


def as_shown(results: Results) -> Results:
    """Return the results as a page or the JSON may show them.

    The form for sharing loses the periods' edges, which are the times of single rows. It also
    loses small counts of groups, and the metrics that may rest on a few rows of a class.
    """
    if not results.is_shared or ForwardRecord not in results:
        return results
    record = results[ForwardRecord]
    if record.forward is None:
        return results
    periods = []
    for period in record.forward.periods:
        seen = period.groups_seen
        if seen is not None and period.groups is not None:
            is_few = 0 < seen < FEWEST or 0 < period.groups - seen < FEWEST
            seen = None if is_few else seen
        periods.append(replace(period, start=None, end=None, groups_seen=seen, metrics={}))
    metrics = {} if record.has_rare_class else record.forward.metrics
    forward = replace(record.forward, periods=periods, metrics=metrics)
    return results.with_records(replace(record, forward=forward))


def figures_of(results: Results) -> Forward | None:
    """Return the figures on later rows as they may be shown, or None if the run has none."""
    return as_shown(results)[ForwardRecord].forward if ForwardRecord in results else None


def finding(results: Results) -> Finding:
    """Judge whether the loss on later rows is clearly above that of the random splits.

    The excess of later rows over the random splits is judged at the lower end of its interval: for
    the mean of the periods, and for each period alone. The worst of these sets the level.
    """
    forward = figures_of(results)
    if forward is None:
        return Finding("time", "unknown", _UNFINISHED)
    later, random = forward.heldout_loss, results[LossRecord].heldout_loss
    if math.isnan(forward.excess.mean):
        statement = "Some losses are infinite, so later rows cannot be compared with random splits."
        return Finding("time", "unknown", statement)
    level_of_mean = _EXCESS.level(_least_excess(later, results, tests=1))
    least_excesses = [
        _least_excess(each.heldout_loss, results, tests=len(forward.periods))
        for each in forward.periods
    ]
    level = worst([level_of_mean, _EXCESS.level(max(least_excesses))])
    sentences = [
        f"On later rows, the {results.loss_name} is {figure(later)}. That is an estimate, "
        f"{_basis(forward)}.",
        f"Random splits, which mix past and future, give {figure(random)}.",
    ]
    if level_of_mean != "none":
        sentences.append(f"Later rows do worse, by {figure(forward.excess)}.")
    if level != level_of_mean:
        place = int(np.argmax(least_excesses))
        loss = figure(forward.periods[place].heldout_loss)
        sentences.append(f"Period {place + 1} stands out, at {loss}.")
    next_step: str | None = (
        "Plan with the loss on later rows, find out what changed over time, and retrain often."
    )
    if level == "none":
        level, remark = _without_excess(results)
        sentences.append(remark)
        next_step = None
    if any(each.groups_seen != 0 for each in forward.periods if each.groups):
        sentences.append(
            "Some later rows are from groups that the model had seen, whereas the random splits "
            "test only on new groups."
        )
    return Finding("time", level, " ".join(sentences), later.mean, later.interval, next_step)


def _least_excess(later: Spread, results: Results, *, tests: int) -> float:
    """Return the least by which a loss on later rows exceeds that of the random splits.

    This is the lower end of an interval, which is widened for the number of `tests`. It is given
    as a share of the evidence's `loss_unit`.
    """
    excess = _excess(later, results)
    margin, _ = excess.margins()
    widened = 0 if math.isnan(margin) else margin * float(ndtri(1 - LEVEL / 2 / tests)) / Z
    return (excess.mean - widened) / results.evidence.loss_unit


def _basis(forward: Forward) -> str:
    """Return the end of a sentence, which says what periods the loss on later rows comes from."""
    if len(forward.periods) == 1:
        return "from a single period"
    low, high = map(number, forward.range)
    return f"the mean of {len(forward.periods)} periods that range from {low} to {high}"


def _without_excess(results: Results) -> tuple[Level, str]:
    """Return the level and a sentence, for a run whose later rows show no clear excess."""
    scope = results[ScopeRecord]
    if causes := false_loss_names(results.warnings):
        return "unknown", f"Both figures may be too good: see {causes[0]}."
    if scope.n < (scope.groups or scope.rows) // 2:
        return "unknown", (
            f"They train on only {scope.n:,} {scope.unit}, which could hide that later rows do "
            "worse. Leave out --n to compare the two."
        )
    return "none", "The loss on later rows is not clearly higher."


def scope_sentence(results: Results) -> str:
    """Say what trainings a run's figures come from, with or without `--time`."""
    scope = results[ScopeRecord]
    if ForwardRecord not in results:
        return scope.sentence()
    return (
        "The figures on later rows come from forward splits, which train on the past and test on "
        f"the period after it. All other figures mix past and future: they come from "
        f"{scope.trainings:,} trainings on n = {scope.n:,} {scope.unit} that were drawn at random."
    )


def model_card_opening(results: Results) -> str:
    """Return the sentences with which the model card of a run with `--time` opens, or nothing."""
    if ForwardRecord not in results:
        return ""
    return f"{finding(results).statement} The figures that follow come from random splits."


def section(results: Results) -> Iterator[b.Block]:
    """Yield the blocks that show each period's loss, and the metrics on later rows."""
    forward = figures_of(results)
    if forward is None:
        return
    if not math.isnan(forward.excess.mean):
        yield b.PageOnly([_chart(forward, results)])
    yield _period_table(forward)
    if forward.metrics:
        yield _metric_table(forward, results)
    if forward.periods[0].groups:
        yield b.Note(_seen_groups(forward))
    ordering = "The rows are ordered by the times that were given."
    if forward.column is not None:
        ordering = f"The column {forward.column!r} orders the rows, and is not a feature."
    yield b.Note(
        f"{ordering} Each period is tested on one model, which trained on all the rows before it. "
        "These figures are estimates: a period to come may differ from all of them."
    )


def _chart(forward: Forward, results: Results) -> b.Bars:
    """Chart each period's loss, below the held-out loss of the random splits."""

    def bar(label: str, loss: Spread, tone: b.Tone) -> b.Bar:
        return b.Bar(label, loss.mean, number(loss.mean), tone, interval=loss.interval)

    bars = [bar("random splits", results[LossRecord].heldout_loss, "faint")]
    for place, period in enumerate(forward.periods, start=1):
        bars.append(bar(f"period {place}", period.heldout_loss, "measured"))
    return b.Bars(f"The held-out {results.loss_name}, with 95% intervals", "", bars)


def _period_table(forward: Forward) -> b.Table:
    """Return a table of each period's numbers of rows and its loss, and then the mean loss."""
    lines = []
    for place, period in enumerate(forward.periods, start=1):
        name = str(place) if period.start is None else f"{place}: from {period.start}"
        sizes = f"{period.train_rows:,}", f"{period.rows:,}"
        lines.append((name, *sizes, figure(period.heldout_loss)))
    lines.append(("mean", "", "", figure(forward.heldout_loss)))
    return b.Table(("period", "trained on", "tested on", "loss"), lines)


def _metric_table(forward: Forward, results: Results) -> b.Table:
    """Return each metric's mean over the periods, beside its value on the random splits."""
    record, lines = results[MetricRecord], []
    for name, mean in forward.metrics.items():
        form, random = record.format_of(name), record.metrics[name].heldout
        lines.append((METRIC_NAMES[name], with_interval(mean, None, form), figure(random, form)))
    return b.Table(("", "later rows", "random splits"), lines)


def _seen_groups(forward: Forward) -> str:
    """Say, for each period, how many of its groups had rows that trained the model."""
    shares = [
        f"{'some' if each.groups_seen is None else format(each.groups_seen, ',')} of "
        f"{each.groups:,} in period {place}"
        for place, each in enumerate(forward.periods, start=1)
    ]
    return f"Tested groups that had been seen earlier: {'; '.join(shares)}."


def comparison_answers(runs: dict[str, Results]) -> list[b.Answer]:
    """Return the answer that leads a comparison of these named runs, if any has `--time`."""
    in_time = {name: figures_of(each) for name, each in runs.items() if ForwardRecord in each}
    if not in_time:
        return []
    losses = [
        f"{figure(forward.heldout_loss) if forward else 'not yet known'} in {name}"
        for name, forward in in_time.items()
    ]
    sentence = (
        f"The estimated loss on later rows is {'; '.join(losses)}. All other figures here, and "
        "any verdict, come from random splits, which mix past and future."
    )
    return [b.Answer("Time", sentence)]
