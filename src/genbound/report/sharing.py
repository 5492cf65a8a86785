"""The form of a result for sharing, which must show nothing of any single row.

The user may hand this form to people who have no right to see the data. A figure that rests on
fewer than ten rows (`FEWEST`) is nearly those rows' own, and so is left out too.
"""

from dataclasses import replace
from typing import Any

from genbound.certificates.records import Certification
from genbound.evidence import Evidence
from genbound.findings.classes import ClassRecord, classes_of
from genbound.findings.exposure import ExposureRecord
from genbound.findings.labels import LabelRecord
from genbound.findings.metrics import MetricRecord
from genbound.findings.question import Results
from genbound.findings.scope import ScopeRecord
from genbound.findings.slices import SliceRecord
from genbound.findings.summary import findings_of
from genbound.stats.calibration import CalibrationBin
from genbound.stats.metrics import RATES, Metric
from genbound.stats.roc import Audit, Roc
from genbound.stats.small_cells import FEWEST, rows_of_rare_classes

# Stands at the top of every report for sharing.
NOTICE = "This report is for sharing, and shows no row, ID or thumbnail. rows.html has those."
# The metrics that may rest on the few rows of a rare class.
_METRICS_BY_CLASS = ("roc_auc", "average_precision", "balanced_accuracy", *RATES)
# The keys in the JSON whose values are hidden if they are from 1 to 9.
_COUNTS_OF_ROWS = frozenset({"both", "exposed", "flagged", "suspect"})
# The keys in the JSON that list row numbers, and so are always hidden.
_LISTS_OF_ROWS = frozenset({"only_first", "only_second"})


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
    """Return a run's figures without any that tell of a single row, or of a few.

    The classes and subgroups are replaced by those that are large enough to show. The table of rows
    keeps only the two columns that a histogram needs. `full_levels` records how serious each
    finding was before, so that hiding a figure cannot make it look better.
    """
    classes, slices = classes_of(results).shareable_classes, results[SliceRecord].shareable_slices
    notes, has_rare_class = [NOTICE], bool(rows_of_rare_classes(results.evidence).any())
    all_parts = len(classes_of(results).classes) + len(results[SliceRecord].slices)
    if len(classes) + len(slices) < all_parts:
        kinds = "subgroups" if results.evidence.own_units else "classes and subgroups"
        notes.append(
            f"Small {kinds} are left out too, and any that would give theirs away. "
            "Each is compared with the others that are shown."
        )
    if has_rare_class and slices:
        notes.append("The subgroups' figures leave out the rows of rare classes.")
    audit = results[ExposureRecord].audit
    shared = results.with_records(
        SliceRecord(slices, slices),
        ExposureRecord(
            replace(audit, roc=_coarse_curve(audit, results.evidence)),
            may_expose=results[ExposureRecord].may_expose,
        ),
    )
    if LabelRecord in results:
        # These are the shown classes whose labels the models were too poor to judge.
        unjudged = [each.label for each in classes if not each.labels_judged]
        shared = shared.with_records(
            ClassRecord(classes, classes),
            replace(results[LabelRecord], unjudged=unjudged),
            _metrics(results, has_rare_class=has_rare_class, names_class=bool(classes)),
        )
    if ScopeRecord in results:
        scope = results[ScopeRecord]
        shared = shared.with_records(replace(scope, notes=[*notes, *scope.learner_notes]))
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
        if 0 < (record[key] or 0) < FEWEST:
            shared[key] = None
    return shared | dict.fromkeys(record.keys() & _LISTS_OF_ROWS)


def _metrics(results: Results, *, has_rare_class: bool, names_class: bool) -> MetricRecord:
    """Return the metrics without those that rest on a rare class, or on a small bin.

    `names_class` says whether the report may name the positive class.
    """
    record = results[MetricRecord]
    metrics, calibration = record.metrics, record.calibration
    if has_rare_class:
        hidden = Metric(None, None, None, "It is left out here, since it rests on a rare class.")
        metrics = metrics | {name: hidden for name in _METRICS_BY_CLASS if name in metrics}
        if calibration:  # A bin's rate would show where the rare class's few rows lie.
            calibration = replace(calibration, train=[], heldout=[], reason=hidden.reason)
    if calibration:
        train = _large_bins(calibration.train, results.evidence)
        heldout = _large_bins(calibration.heldout, results.evidence)
        calibration = replace(calibration, train=train, heldout=heldout)
        if record.positive is not None and not names_class:
            calibration = replace(calibration, of="the probability of one class")
    positive = record.positive if names_class else None
    return replace(record, positive=positive, metrics=metrics, calibration=calibration)


def _large_bins(bins: list[CalibrationBin], evidence: Evidence) -> list[CalibrationBin]:
    """Return the calibration bins that hold at least ten rows, or groups, and so may be shared.

    An audited model puts each row in exactly one bin. A reader could then subtract the shown bins
    from the total, and learn the labels of the remaining rows. If those may be few, the smallest of
    the shown bins is left out too.
    """
    kept = [each for each in bins if each.units >= FEWEST]
    left_out = [each.units for each in bins if each.units < FEWEST]
    # The same few groups may fill several bins.
    may_be_few = evidence.groups is not None or sum(left_out) < FEWEST
    if evidence.members is not None and kept and left_out and may_be_few:
        kept.remove(min(kept, key=lambda each: each.units))
    return kept


def _coarse_curve(audit: Audit, evidence: Evidence) -> Roc:
    """Return points of the attack's curve that are at least ten rows, or groups, apart.

    A finer curve would show how the attack fared on single rows.

    `fpr` is the share of non-members that the attack accuses, and `tpr` the share of members, or
    training rows. Together they give the number of rows accused at each point. A point is also
    dropped if it leaves from 1 to 9 rows unaccused.
    """
    units = float(audit.rows)
    if evidence.groups is not None:
        units *= (evidence.groups.max() + 1) / len(evidence.groups)
    # Where the splits are drawn, every row is audited both as a member and as a non-member.
    members = 0.5 if evidence.members is None else float(evidence.members.mean())
    kept, last = Roc(), 0.0
    for fpr, tpr in zip(audit.roc.fpr, audit.roc.tpr, strict=True):
        rows = ((1 - members) * fpr + members * tpr) * units
        if rows - last >= FEWEST and not 0 < units - rows < FEWEST:
            kept.fpr.append(fpr)
            kept.tpr.append(tpr)
            last = rows
    return kept
