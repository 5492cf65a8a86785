"""The form of a result for sharing, which must show nothing of any single row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import Any, TypeVar

from genbound.certificates.records import Certification
from genbound.data.checks.columns import is_named_as_id
from genbound.findings.classes import ClassFigures, ClassRecord
from genbound.findings.exposure import ExposureRecord
from genbound.findings.labels import LabelRecord
from genbound.findings.metrics import MetricRecord
from genbound.findings.question import Results
from genbound.findings.scope import ScopeRecord
from genbound.findings.slices import SliceRecord
from genbound.findings.summary import findings_of
from genbound.stats.metrics import Metric
from genbound.stats.roc import Audit, Roc
from genbound.stats.slices import Slice
from genbound.stats.small_cells import FEWEST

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


def shareable_results(results: Results) -> Results:
    """Return a run's figures without any that tell of a single row, or of a few."""
    scope, all_classes = results[ScopeRecord], results[ClassRecord].classes
    sizes = [each.groups or each.rows for each in all_classes]
    classes = _large(all_classes, sizes, [size >= FEWEST for size in sizes])
    slices = []
    for name, column in groupby(results[SliceRecord].shareable_slices, lambda each: each.column):
        if not is_named_as_id(name):  # Each subgroup of an ID would be one person.
            slices += _large_slices(list(column))
    notes, has_rare_class = [NOTICE], any(size < FEWEST for size in sizes)
    if len(classes) + len(slices) < len(all_classes) + len(results[SliceRecord].slices):
        notes.append(
            "Small classes and subgroups are left out too, and any that would give theirs away."
        )
    if has_rare_class and slices:
        notes.append("The subgroups' figures leave out the rows of rare classes.")
    unjudged = [each.label for each in classes if not each.labels_judged]
    audit = results[ExposureRecord].audit
    shared = results.with_records(
        replace(scope, notes=notes),
        ClassRecord(classes),
        SliceRecord(slices, slices),
        replace(results[LabelRecord], unjudged=unjudged),
        _metrics(results, has_rare_class=has_rare_class, names_class=bool(classes)),
        ExposureRecord(replace(audit, roc=_coarse_curve(audit, scope))),
    )
    return replace(
        shared,
        rows=results.rows[["memorization", "flagged"]].reset_index(drop=True),  # for a histogram
        warnings=[each.shareable() for each in results.warnings],
        full_levels={each.topic: each.level for each in findings_of(results)},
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


def _metrics(results: Results, *, has_rare_class: bool, names_class: bool) -> MetricRecord:
    """Return the metrics without those that rest on a rare class, or on a small bin."""
    record, n = results[MetricRecord], results[ScopeRecord].n
    metrics, calibration = record.metrics, record.calibration
    if has_rare_class:
        hidden = Metric(None, None, None, "It is left out here, since it rests on a rare class.")
        metrics = metrics | dict.fromkeys(_METRICS_BY_CLASS, hidden)
    if calibration:
        train = [each for each in calibration.train if each.share * n >= FEWEST]
        heldout = [each for each in calibration.heldout if each.share * n >= FEWEST]
        calibration = replace(calibration, train=train, heldout=heldout)
        if record.positive is not None and not names_class:
            calibration = replace(calibration, of="the probability of one class")
    return MetricRecord(record.positive if names_class else None, metrics, calibration)


def _large(parts: Sequence[Part], sizes: list[int], enough: list[bool]) -> list[Part]:
    """Return the parts that are large enough to show.

    If only a few rows are left out, the next smallest part goes too. Otherwise the whole, minus
    the parts that are shown, would give the figures of those few.
    """
    kept = list(compress(parts, enough))
    if kept and 0 < sum(sizes) - sum(compress(sizes, enough)) < FEWEST:
        kept.remove(min(kept, key=lambda each: each.rows))
    return kept


def _large_slices(slices: list[Slice]) -> list[Slice]:
    """Return a column's large slices. Ranges get numbers, since their edges are rows' values."""
    ranges = [each.value for each in slices if each.value.startswith(("≤ ", "> "))]
    names = {value: f"range {place} of {len(ranges)}" for place, value in enumerate(ranges, 1)}
    if ranges:
        names[ranges[0]] += " (lowest)"
    sizes = [each.groups or each.rows for each in slices]
    kept = _large(slices, sizes, [each.reason is None for each in slices])
    return [replace(each, value=names.get(each.value, each.value)) for each in kept]


def _coarse_curve(audit: Audit, scope: ScopeRecord) -> Roc:
    """Return points of the attack's curve that are at least ten rows, or groups, apart."""
    units = audit.rows * (scope.groups or scope.rows) / scope.rows
    kept, last = Roc(), 0.0
    for fpr, tpr in zip(audit.roc.fpr, audit.roc.tpr, strict=True):
        rows = (fpr + tpr) / 2 * units
        if rows - last >= FEWEST and not 0 < units - rows < FEWEST:
            kept.fpr.append(fpr)
            kept.tpr.append(tpr)
            last = rows
    return kept
