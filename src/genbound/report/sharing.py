"""Findings for a page that must show nothing of any single row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import Any, TypeVar

from genbound.analysis.audit import Roc
from genbound.analysis.metrics import Calibration, Metric
from genbound.analysis.rows import ClassFigures
from genbound.analysis.slices import Slice
from genbound.analysis.small_cells import FEWEST
from genbound.analysis.summarize import Findings
from genbound.certificates.records import Certification
from genbound.data.checks.columns import is_named_as_id
from genbound.report.findings import findings_of

NOTICE = "This report is for sharing, and shows no row, ID or thumbnail. rows.html has those."
_METRICS_BY_CLASS = ("roc_auc", "average_precision", "balanced_accuracy")
_COUNTS_OF_ROWS = frozenset({"both", "exposed", "flagged", "suspect"})
_LISTS_OF_ROWS = frozenset({"only_first", "only_second"})
Part = TypeVar("Part", ClassFigures, Slice)


def shareable_certificate(record: Certification) -> Certification:
    """Return the certificate without anything that tells of a single row."""
    notes, one = [NOTICE], record.one_model
    if one and any(0 < each.n < FEWEST for each in one.classes):
        # A small class's figures are nearly its rows' own, and the others' would give them away.
        one = replace(one, classes=[], classes_statement=None)
        notes.append("The classes are left out, since one has few rows.")
    elif one:
        one = replace(one, classes=[each for each in one.classes if each.n])
    warnings = [each.shareable() for each in record.warnings]
    return replace(record, notes=notes, warnings=warnings, one_model=one)


def shareable_findings(findings: Findings) -> Findings:
    """Return a run's figures without any that tell of a single row, or of a few."""
    sizes = [each.groups or each.rows for each in findings.classes]
    classes = _large(findings.classes, sizes, [size >= FEWEST for size in sizes])
    columns = groupby(findings.shareable_slices, lambda each: each.column)
    slices = [
        each
        for name, column in columns
        if not is_named_as_id(name)  # Each of its subgroups would be one person.
        for each in _column(list(column))
    ]
    notes, metrics = [NOTICE], findings.metrics
    if len(classes) + len(slices) < len(findings.classes) + len(findings.slices):
        notes.append(
            "Small classes and subgroups are left out too, and any that would give theirs away."
        )
    if any(size < FEWEST for size in sizes):
        hidden = Metric(None, None, None, "It is left out here, since it rests on a rare class.")
        metrics = metrics | dict.fromkeys(_METRICS_BY_CLASS, hidden)
        if slices:
            notes.append("The subgroups' figures leave out the rows of rare classes.")
    return replace(
        findings,
        classes=classes,
        slices=slices,
        metrics=metrics,
        calibration=_large_bins(findings, names_class=bool(classes)),
        positive=findings.positive if classes else None,
        audit=replace(findings.audit, roc=_coarse(findings)),
        notes=notes,
        warnings=[each.shareable() for each in findings.warnings],
        full_levels={each.topic: each.level for each in findings_of(findings)},
    )


def shareable_json(record: Any) -> Any:
    """Return shareable figures as JSON values, with null for row numbers and for small counts."""
    if isinstance(record, list):
        return [shareable_json(each) for each in record]
    if not isinstance(record, dict):
        return record
    shared = {key: shareable_json(value) for key, value in record.items()}
    for key in record.keys() & _COUNTS_OF_ROWS:
        if 0 < record[key] < FEWEST:
            shared[key] = None
    return shared | dict.fromkeys(record.keys() & _LISTS_OF_ROWS)


def _large_bins(findings: Findings, *, names_class: bool) -> Calibration | None:
    """Return the calibration without the bins that hold few rows."""
    calibration = findings.calibration
    if calibration is None:
        return None
    train, heldout = (
        [each for each in bins if each.share * findings.n >= FEWEST]
        for bins in (calibration.train, calibration.heldout)
    )
    if len(findings.classes) == 2 and not names_class:
        calibration = replace(calibration, of="the probability of one class")
    return replace(calibration, train=train, heldout=heldout)


def _large(parts: Sequence[Part], sizes: list[int], enough: list[bool]) -> list[Part]:
    """Return the parts that are large enough to show.

    If only a few rows are left out, the next smallest part goes too. Otherwise the whole, minus
    the parts that are shown, would give the figures of those few.
    """
    kept = list(compress(parts, enough))
    if kept and 0 < sum(sizes) - sum(compress(sizes, enough)) < FEWEST:
        kept.remove(min(kept, key=lambda each: each.rows))
    return kept


def _column(slices: list[Slice]) -> list[Slice]:
    """The edges of a number's ranges are the values of single rows."""
    ranges = [each for each in slices if each.value.startswith(("≤ ", "> "))]
    names = {
        each.value: f"range {place} of {len(ranges)}" + " (lowest)" * (place == 1)
        for place, each in enumerate(ranges, 1)
    }
    sizes = [each.groups or each.rows for each in slices]
    kept = _large(slices, sizes, [each.reason is None for each in slices])
    return [replace(each, value=names.get(each.value, each.value)) for each in kept]


def _coarse(findings: Findings) -> Roc:
    """Return points of the attack's curve that are at least ten rows, or groups, apart."""
    audit = findings.audit
    units = audit.rows * (findings.groups or findings.rows) / findings.rows
    kept, last = Roc(), 0.0
    for fpr, tpr in zip(audit.roc.fpr, audit.roc.tpr, strict=True):
        rows = (fpr + tpr) / 2 * units
        if rows - last >= FEWEST and not 0 < units - rows < FEWEST:
            kept.fpr.append(fpr)
            kept.tpr.append(tpr)
            last = rows
    return kept
