"""The report on one run: the findings, and then each question's section.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.

A learner carries state if one training influences the next, so that a model has in effect seen its
held-out rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from genbound.cautions import about_run
from genbound.cautions.withholding import false_loss_names
from genbound.display import blocks as b
from genbound.display.rows import Thumbnails
from genbound.display.text import (
    GROUP_RISK,
    INTERVALS,
    RISK,
    figure,
    guarantee_mark,
    with_interval,
)
from genbound.errors import GenboundError
from genbound.findings import classes, exposure, forward, labels, memorization, metrics, slices
from genbound.findings.audit.exposure import ModelExposureRecord
from genbound.findings.audit.references import ReferenceRecord
from genbound.findings.audit.scope import AuditScope
from genbound.findings.bounds import curves
from genbound.findings.bounds import section as bounds
from genbound.findings.guarantee import GuaranteeRecord
from genbound.findings.losses import LossRecord, as_scaled
from genbound.findings.question import Results
from genbound.findings.scope import ScopeRecord
from genbound.findings.state import carries_state
from genbound.findings.summary import findings_of, topics_left_out

# The paragraph that explains how a run works, in the report's section "Method".
METHOD = (
    "genbound draws a supersample of 2n rows and puts them into n pairs. In each split, a coin "
    "for each pair picks the row that trains, and the other is held out. The learner is trained "
    "afresh on every split. The gap is the held-out loss minus the training loss, and the risk "
    "is the loss on the whole population. The more the predictions reveal about the coins, the "
    "larger the gap can be: the bounds rest on that information."
)
# A note for readers who pick the best of several runs. Each guarantee may fail with probability
# delta, so the chance that one of k fails is up to k times delta.
ONE_AT_A_TIME = (
    "Each guarantee holds on its own. To pick the best of k runs, divide delta by k (--delta)."
)
CARRIED = "too good: carried state"  # the mark beside a run whose learner carries state
# The model card's sentence for a run whose held-out losses cannot be trusted.
_TOO_GOOD = "Its held-out rows were not new to the learner, so every figure here is too good."
# For each kind of plot, a function that returns the chart, or the reason why there is none.
_CHARTS: dict[str, Callable[[Results], b.Bars | b.Curves | str]] = {
    "gap": bounds.chart,
    "metrics": metrics.chart,
    "calibration": metrics.calibration_chart,
    "roc": exposure.chart,
    "slices": slices.chart,
    "memorization": memorization.chart,
    "classes": classes.chart,
    "epochs": curves.epoch_chart,
}


def run_page(
    results: Results,
    *,
    thumbnails: Thumbnails,
    parameters: str = "",
    reproduction: Sequence[b.Block] = (),
    all_bounds: bool = False,
) -> b.Page:
    """Return a run's report.

    Args:
        results: the figures, in full or in the form for sharing.
        thumbnails: pictures of the rows that may be listed.
        parameters: the learner's parameters, for people to read.
        reproduction: the blocks that say how to repeat the run.
        all_bounds: whether the terminal lists every bound too.
    """
    scope, guarantee = results[ScopeRecord], results[GuaranteeRecord].heldout_guarantee
    opening = [forward.scope_sentence(results), INTERVALS]
    if results.is_shared:
        parameters = ""  # They may list classes, categories or names.
    opening += scope.notes if results.is_shared else scope.learner_notes
    has_bounds = "bounds" not in results.skipped
    memorized = memorization.section(results, thumbnails, classes.chart(results))
    sections: dict[str, Iterable[b.Block]] = {
        "Later rows": forward.section(results),
        "Training against held-out": metrics.section(results),
        "Over the epochs": curves.epoch_section(results) if has_bounds else (),
        "Privacy audit": page_only(exposure.section(results)),
        "Classes": page_only(classes.section(results)),
        "Subgroups": slices.section(results),
        "Labels to check": labels.section(results, thumbnails),
        "Memorized and exposed rows": page_only(memorized),
        "Bounds on the gap": bounds_section(results, all_bounds=all_bounds) if has_bounds else (),
        "For a model card": page_only([_model_card(results, parameters)]),
        "Method": page_only(_method(results, parameters)),
        "To reproduce this": reproduction,
    }
    risk = GROUP_RISK if scope.groups else RISK
    assumed = f"A guarantee assumes that {'; '.join(guarantee.assumptions)}."
    if not guarantee.assumptions:
        assumed = ""
    return b.Page(
        kind="run",
        title=scope.title,
        scope=" ".join(opening),
        alerts=list(alerts(results)),
        answers=list(answers(results)),
        terms=f"{risk} {results[LossRecord].definition()} {assumed}".rstrip(),
        warnings=results.warnings,
        sections=[b.Section(name, list(blocks)) for name, blocks in sections.items()],
        mark=CARRIED if carries_state(results) else "",
    )


def bounds_section(results: Results, *, all_bounds: bool) -> Iterator[b.Block]:
    """Yield the section on the bounds, which first names their loss if that is a scaled one."""
    if scaling := results[LossRecord].scaling():
        yield b.Note(f"This section is not in the loss's own units. {scaling}")
    yield from bounds.section(as_scaled(results), all_bounds=all_bounds)


def chart(kind: str, results: Results) -> b.Bars | b.Curves:
    """Return one of the report's charts, for `Summary.plot`."""
    if not isinstance(kind, str) or kind not in _CHARTS:
        names = ", ".join(map(repr, _CHARTS))
        raise GenboundError(f"kind is {kind!r}. Use one of {names}, and give axes as ax=.")
    if kind in ("gap", "epochs") and "bounds" in results.skipped:
        reason = "An audit has no bounds on the gap to plot."
        if not results.evidence.references:
            reason = results.skipped["bounds"]
        raise GenboundError(f"{reason} Try plot('metrics').")
    drawn = _CHARTS[kind](as_scaled(results) if kind == "gap" else results)
    if isinstance(drawn, str):
        raise GenboundError(drawn)
    return drawn


def alerts(results: Results, name: str = "This run") -> Iterator[str]:
    """Yield what a reader must know before any figure of the run."""
    if carries_state(results):
        yield (
            f"{name} cannot be trusted: its learner carries state between trainings, so it has "
            "seen its held-out rows. Every figure is too good."
        )
    if not results[ScopeRecord].finished:
        timed = any(isinstance(caution, about_run.TimeLimited) for caution in results.warnings)
        yield (
            f"{name} {'ended at its time limit' if timed else 'is unfinished'}. Its figures rest "
            f"on the {results[ScopeRecord].trainings:,} trainings so far, and may change. Repeat "
            "the command that made it to go on."
        )


def marks(results: Results) -> str:
    """Return short warnings such as " (unfinished)", to follow a run's name or a plot's title."""
    faults = [CARRIED] if carries_state(results) else []
    if not results[ScopeRecord].finished:
        faults.append("unfinished")
    if AuditScope in results and not results[AuditScope].test_rows:
        faults.append("held-out figures and attack estimated")
    elif ModelExposureRecord in results and results[ModelExposureRecord].audit.why_references:
        faults.append("attack estimated")
    if ReferenceRecord in results and results[ReferenceRecord].references.model_is_better:
        faults.append("may have seen its test rows")
    return f" ({'; '.join(faults)})" if faults else ""


def page_only(blocks: Iterable[b.Block]) -> list[b.Block]:
    """Wrap blocks so that the HTML page shows them and the terminal does not.

    Without blocks the list is empty, so that the report leaves the section out.
    """
    content = list(blocks)
    return [b.PageOnly(content)] if content else []


def answers(results: Results) -> Iterator[b.Answer]:
    """Yield the findings as the report opens with them, and then the topics that do not apply.

    Each answer has a mark beside it: the finding's level, or for the guarantee, a word on its
    state, such as that it is withheld.
    """
    guarantee = results[GuaranteeRecord].heldout_guarantee
    # The loss on later rows leads at any level, since the other answers mix past and future.
    for finding in sorted(findings_of(results), key=lambda each: each.topic != "time"):
        mark: str = "" if finding.level == "none" else finding.level
        if finding.topic == "guarantee" and (guarantee.risk is not None or guarantee.doubts):
            mark = guarantee_mark(guarantee.risk, guarantee.kind) or mark
        yield b.Answer(finding.topic.title(), finding.statement, mark, finding.next_step)
    # Only a reader who asks for these needs the reason, which the JSON has.
    unlisted = ("bounds", "labels", "metrics")
    for topic, reason in topics_left_out(results).items():
        if topic not in unlisted:
            yield b.Answer(topic.title(), reason, "does not apply")


def _model_card(results: Results, parameters: str) -> str:
    """Return one paragraph on the learner, which stays true when it is read alone."""
    scope, losses = results[ScopeRecord], results[LossRecord]
    guarantee = results[GuaranteeRecord].heldout_guarantee
    statements = {finding.topic: finding.statement for finding in findings_of(results)}
    part = "" if scope.finished else ", a part of the plan"
    source = f" of {scope.data}" if scope.data else ""
    sentences = [
        forward.model_card_opening(results),
        f"{parameters or scope.learner} was trained {scope.trainings:,} times with genbound{part}, "
        f"each time on {scope.n:,} {scope.unit}{source}, and tested on as many others.",
    ]
    # Some warning shows that the held-out losses are too good.
    if false_loss_names(results.warnings):
        sentences.append(_TOO_GOOD)
    form = results.loss_format
    sentences.append(
        f"Its held-out {results.loss_name} was {figure(losses.heldout_loss, form)}, against "
        f"{with_interval(losses.train_loss.mean, None, form)} in training."
    )
    if results.loss_name == "loss":
        sentences.append(f"The loss is {losses.loss.formula}.")
    sentences += [*scope.learner_notes, INTERVALS, statements.get("subgroups", "")]
    if results[exposure.ExposureRecord].audit.auc is not None:
        sentences.append(f"{statements['leakage']} An attack shows a leak, never privacy.")
    sentences.append(f"As to a guarantee: {guarantee.statement}")
    if guarantee.risk is not None:
        sentences.append(f"It assumes that {'; '.join(guarantee.assumptions)}.")
    sentences.append("These figures describe the learner, not one model trained on all the rows.")
    return " ".join(filter(None, sentences))


def _method(results: Results, parameters: str) -> Iterator[b.Block]:
    """Yield the section "Method": how a run works, the learner's parameters, and notes on the data.

    In the report for other people, the notes stand in the opening instead.
    """
    yield from (METHOD, b.Note(ONE_AT_A_TIME))
    if parameters:
        yield from (b.Heading("The learner"), parameters)
    if results[ScopeRecord].notes and not results.is_shared:
        yield from (b.Heading("About the data"), b.Items(results[ScopeRecord].notes))
