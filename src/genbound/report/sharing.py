"""Findings for a page that must show nothing of any single row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import TypeVar

from genbound.analysis.audit import Audit, Roc
from genbound.analysis.rows import ClassFigures
from genbound.analysis.slices import Slice
from genbound.analysis.summarize import Findings
from genbound.certificates.records import Certification
from genbound.errors import Caution

NOTICE = "This page was written for sharing. It shows no row, ID or thumbnail."
FEWEST_ROWS = 10  # rows behind any figure: those of fewer are nearly the rows' own
Part = TypeVar("Part", ClassFigures, Slice)

# Only these are known to quote nothing from a row. A new warning is withheld until it is listed.
_QUOTE_NO_ROW = frozenset({
    "carried_state", "contradicts_heldout", "repeat_differs", "same_model",
    "missed_target", "noise_unchecked", "time_limited",
    "damaged_files", "drawn_labels", "fitted_part", "id_column", "many_classes", "mixed_versions",
    "mostly_noise_floor", "much_clipped", "no_better_than_baseline", "no_flip_changed",
    "not_published_set", "not_repeatable", "one_class_training", "possible_groups",
    "predictions_not_rowwise", "pretrained", "shared_learner", "small_sample",
    "target_in_features", "time_order", "too_few_splits", "tuned_on_these_rows", "unfinished",
    "vc_contradicted", "warm_start", "ignores_rows", "line_order", "near_copies",
})  # fmt: skip
_GIST = {
    "duplicate_rows": "Some rows recur. Copies straddle the split and hide the gap. ",
    "learner_warning": "The learner gave a warning while it trained. ",
    "mixed_column": "A column mixes numbers and text. ",
    "similar_labels": "Some labels differ only in how they are written. ",
    "task_guessed": "Whether this is classification or regression was guessed. ",
}
_WITHHELD = "The details are left out, as they may quote a row."


def warnings(cautions: list[Caution]) -> list[Caution]:
    return [
        each
        if each.name in _QUOTE_NO_ROW
        else replace(each, message=_GIST.get(each.name, "") + _WITHHELD)
        for each in cautions
    ]


def shareable_certificate(record: Certification) -> Certification:
    """Return the certificate without anything that tells of a single row."""
    notes, one = [NOTICE], record.one_model
    if one and any(0 < each.n < FEWEST_ROWS for each in one.classes):
        # A small class's figures are nearly its rows' own, and the others' would give them away.
        one = replace(one, classes=[], classes_statement=None)
        notes.append("The classes are left out, since one has few rows.")
    elif one:
        one = replace(one, classes=[each for each in one.classes if each.n])
    return replace(record, notes=notes, warnings=warnings(record.warnings), one_model=one)


def without_rows(findings: Findings) -> Findings:
    classes = _large(findings.classes, [each.rows >= FEWEST_ROWS for each in findings.classes])
    columns = groupby(findings.slices, lambda each: each.column)
    slices = [each for _, column in columns for each in _column(list(column))]
    notes = [NOTICE]
    if len(classes) + len(slices) < len(findings.classes) + len(findings.slices):
        notes.append(
            "Small classes and subgroups are left out too, and any that would give theirs away."
        )
    calibration = findings.calibration
    if calibration:
        train, heldout = (
            [each for each in bins if each.share * findings.n >= FEWEST_ROWS]
            for bins in (calibration.train, calibration.heldout)
        )
        hidden = len(findings.classes) == 2 and not classes  # `of` names one of them
        of = "the probability of one class" if hidden else calibration.of
        calibration = replace(calibration, of=of, train=train, heldout=heldout)
    return replace(
        findings,
        classes=classes,
        positive=findings.positive if classes else None,
        slices=slices,
        calibration=calibration,
        audit=replace(findings.audit, roc=_coarse(findings.audit)),
        notes=notes,
        warnings=warnings(findings.warnings),
    )


def _large(parts: Sequence[Part], enough: list[bool]) -> list[Part]:
    """Where few rows are left out, the next smallest part goes too: the whole minus all the other
    parts would give their figures."""
    kept = list(compress(parts, enough))
    if kept and 0 < sum(p.rows for p in parts) - sum(p.rows for p in kept) < FEWEST_ROWS:
        kept.remove(min(kept, key=lambda each: each.rows))
    return kept


def _column(slices: list[Slice]) -> list[Slice]:
    """The edges of a number's ranges are the values of single rows."""
    ranges = [each for each in slices if each.value.startswith(("≤ ", "> "))]
    names = {
        each.value: f"range {place} of {len(ranges)}" + " (lowest)" * (place == 1)
        for place, each in enumerate(ranges, 1)
    }
    kept = _large(slices, [each.reason is None for each in slices])
    return [replace(each, value=names.get(each.value, each.value)) for each in kept]


def _coarse(audit: Audit) -> Roc:
    """Only the points between which the guesses on ten rows, or more, change."""
    kept, last = Roc(), 0.0
    for fpr, tpr in zip(audit.roc.fpr, audit.roc.tpr, strict=True):
        rows = (fpr + tpr) / 2 * audit.rows
        if rows - last >= FEWEST_ROWS and not 0 < audit.rows - rows < FEWEST_ROWS:
            kept.fpr.append(fpr)
            kept.tpr.append(tpr)
            last = rows
    return kept
