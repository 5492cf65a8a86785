"""The report on an audit of one given model."""

from collections.abc import Iterable, Iterator, Sequence

from genbound.cautions.withholding import false_loss_names
from genbound.display import blocks as b
from genbound.display.rows import Thumbnails
from genbound.display.text import GROUP_RISK, INTERVALS, RISK, figure, with_interval
from genbound.findings import classes, labels, metrics, slices
from genbound.findings.audit import leakage, references
from genbound.findings.audit.scope import AuditScope
from genbound.findings.guarantee import GuaranteeRecord
from genbound.findings.losses import LossRecord
from genbound.findings.question import Results
from genbound.findings.summary import findings_of
from genbound.report.run import alerts, answers, page_only

_TOO_GOOD = "The model may have trained on its test rows, which would make its figures too good."
_UNLIKE_MARK = "references unlike the model"
_METHOD = (
    "The model is only asked to predict, and is never refitted. Its training rows and its test "
    "rows give its losses and metrics, and the test rows alone give the guarantee. The references "
    "train on random subsets of both tables, of about the size of the model's training table, and "
    "are never told which rows are in it. Rows are numbered from 0: the training rows, and then "
    "the test rows."
)


def audit_page(
    results: Results,
    *,
    description: str,
    thumbnails: Thumbnails,
    parameters: str = "",
    reproduction: Sequence[b.Block] = (),
) -> b.Page:
    """Return an audit's report. `description` names the model, and the rest is as in `run_page`.

    The references are models that genbound trained like the audited one, for comparison. Without
    test rows, the held-out figures are theirs. `results.is_shared` marks the copy for other people.
    """
    scope, guarantee = results[AuditScope], results[GuaranteeRecord].heldout_guarantee
    opening = [
        scope.sentence(),
        INTERVALS,
        *(scope.notes if results.is_shared else scope.learner_notes),
    ]
    fit = "Training against test" if scope.test_rows else "Training against held-out (estimates)"
    sections: dict[str, Iterable[b.Block]] = {
        fit: metrics.section(results),
        "Privacy audit": page_only(leakage.section(results)),
        "Exposed rows": page_only(leakage.exposed_rows(results, thumbnails)),
        "Classes": page_only(classes.section(results)),
        "Subgroups": slices.section(results),
        "Labels to check": labels.section(results, thumbnails),
        "The references": page_only(references.section(results)),
        "For a model card": page_only([_model_card(results, description)]),
        "Method": page_only(_method(results, parameters)),
        "To reproduce this": reproduction,
    }
    terms = [GROUP_RISK if scope.groups else RISK, results[LossRecord].definition()]
    if guarantee.risk is not None:
        terms.append(f"The guarantee assumes that {'; '.join(guarantee.assumptions)}.")
    return b.Page(
        kind="audit",
        title=scope.title,
        scope=" ".join(opening),
        alerts=[*_faults(results), *alerts(results, "This audit")],
        answers=list(answers(results)),
        terms=" ".join(terms),
        warnings=results.warnings,
        sections=[b.Section(name, list(blocks)) for name, blocks in sections.items()],
        mark=_UNLIKE_MARK if _is_of_another_learner(results) else "",
    )


def _is_of_another_learner(results: Results) -> bool:
    """Return whether the held-out figures are those of references that act unlike the model."""
    resemble = results[references.ReferenceRecord].references.resemble
    return not (results[AuditScope].test_rows or resemble)


def _faults(results: Results) -> Iterator[str]:
    """Yield any reason why the held-out figures are not the model's own on new rows."""
    figures = results[references.ReferenceRecord].references
    if figures.model_is_better:
        yield _TOO_GOOD
    elif false_loss_names(results.warnings):
        yield "The held-out figures may be too good: see the warnings."
    elif _is_of_another_learner(results):
        yield "The references do not resemble the model, so the held-out figures are not its own."


def _model_card(results: Results, description: str) -> str:
    """Return one paragraph on the model, which stays true when it is read alone.

    Without test rows, the held-out loss is estimated from reference models that were trained like
    this one. If they act unlike it, that loss is reported as unknown.
    """
    scope, losses = results[AuditScope], results[LossRecord]
    statements = {finding.topic: finding.statement for finding in findings_of(results)}
    source = f" of {scope.data}" if scope.data else ""
    train = with_interval(losses.train_loss.mean, None, results.loss_format)
    heldout = figure(losses.heldout_loss, results.loss_format)
    if scope.test_rows:
        heldout = f"{heldout} on {scope.test_rows:,} test rows"
    else:
        heldout = f"is estimated at {heldout} on new rows, by retraining"
    if _is_of_another_learner(results):
        heldout = "is not known on new rows"
    sentences = [
        f"This model, {description}, was audited with genbound on its {scope.train_rows:,} "
        f"training rows{source}.",
        f"Its {results.loss_name} is {train} in training, and {heldout}.",
        *_faults(results),
    ]
    if results.loss_name == "loss":
        sentences.append(f"The loss is {losses.loss.formula}.")
    sentences += [INTERVALS, statements.get("shift", ""), statements.get("subgroups", "")]
    sentences += [statements["leakage"], "An attack shows a leak, never privacy."]
    guarantee = results[GuaranteeRecord].heldout_guarantee
    return " ".join(filter(None, [*sentences, guarantee.statement]))


def _method(results: Results, parameters: str) -> Iterator[b.Block]:
    yield _METHOD
    if parameters and not results.is_shared:  # They may list classes, categories or names.
        yield from (b.Heading("The references' learner"), parameters)
    if results[AuditScope].notes and not results.is_shared:
        yield from (b.Heading("About the data"), b.Items(results[AuditScope].notes))
