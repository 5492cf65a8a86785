"""Findings for a page that must show nothing of any single row."""

from dataclasses import replace

from genbound.analysis.summarize import Findings
from genbound.errors import Caution

NOTICE = "This page was written for sharing. It shows no row, ID or thumbnail."
_SMALLEST_CLASS = 10  # the figures of a smaller one are nearly those of its rows

# Only these are known to quote nothing from a row. A new warning is withheld until it is listed.
_QUOTE_NO_ROW = frozenset({
    "carried_state", "contradicts_heldout", "repeat_differs",
    "damaged_files", "drawn_labels", "fitted_part", "id_column", "many_classes", "mixed_versions",
    "mostly_noise_floor", "much_clipped", "no_better_than_baseline", "no_flip_changed",
    "not_published_set", "not_repeatable", "one_class_training", "possible_groups",
    "predictions_not_rowwise", "pretrained", "shared_learner", "small_sample",
    "target_in_features", "time_order", "too_few_splits", "unfinished", "vc_contradicted",
    "warm_start",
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


def without_rows(findings: Findings) -> Findings:
    classes = [each for each in findings.classes if each.rows >= _SMALLEST_CLASS]
    notes = [NOTICE]
    if len(classes) < len(findings.classes):
        notes.append(f"Classes of fewer than {_SMALLEST_CLASS} rows are left out too.")
    return replace(findings, classes=classes, notes=notes, warnings=warnings(findings.warnings))
