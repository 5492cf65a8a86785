"""Are the test rows like the training rows, and apart from them?"""

from dataclasses import dataclass

from genbound.data.checks.shift import Shift
from genbound.data.wording import listing
from genbound.display.text import count, with_interval
from genbound.evidence import Trainings
from genbound.findings.levels import Finding
from genbound.findings.question import Question, Record, Results
from genbound.runs.audit_evidence import AuditEvidence


@dataclass(frozen=True)
class TableRecord(Record):
    """How the two tables compare.

    Attributes:
        shift: whether they differ, or None if no test row was used.
        rows_in_both: how many test rows are training rows too, beyond what chance explains.
    """

    shift: Shift | None
    rows_in_both: int

    @property
    def differ(self) -> bool:
        """Whether a classifier can tell the two tables apart."""
        return self.shift is not None and self.shift.verdict == "differ"

    @property
    def may_differ(self) -> bool:
        """Whether the rows are too few to tell if the tables differ."""
        return self.shift is not None and self.shift.verdict == "cannot_tell"


class TableQuestion(Question[Trainings]):
    """Reads the comparison of the tables, which was made while their features were at hand."""

    topic = "shift"
    evidence: AuditEvidence

    def finish(self, results: Results) -> TableRecord:
        return TableRecord(self.evidence.manifest.shift, self.evidence.manifest.rows_in_both)


def finding(results: Results) -> Finding | str:
    """Judge the test table, or say that there is none.

    `shift` is the result of training a classifier to tell test rows from training rows. If it can,
    the tables differ. Rows that are in both tables are worse, since the test table is then not
    used.
    """
    shift, in_both = results[TableRecord].shift, results[TableRecord].rows_in_both
    if in_both:
        statement = (
            f"The test table was not used. Test rows that are in the training table too, or "
            f"whose group is: {count(in_both, shared=results.is_shared)}."
        )
        return Finding("shift", "serious", statement, next_step="Give test rows that are new.")
    if shift is None:
        return "There is no test table to compare with the training table."
    if shift.auc is None:
        return Finding("shift", "unknown", f"The two tables could not be compared. {shift.reason}")
    evidence = (
        f"A classifier that tries to tell them apart has an AUC of "
        f"{with_interval(shift.auc, shift.interval)}, where guessing gives 0.5."
    )
    if shift.verdict == "alike":
        statement = f"No difference was found between the training and the test rows. {evidence}"
        return Finding("shift", "none", statement, shift.auc, shift.interval)
    if shift.verdict == "cannot_tell":
        statement = f"The rows are too few to tell whether the two tables differ. {evidence}"
        return Finding("shift", "unknown", statement, shift.auc, shift.interval, "Add test rows.")
    where = f", most in {listing(shift.columns)}" if shift.columns else ""
    statement = (
        f"The test rows differ from the training rows{where}. {evidence} The test figures are for "
        "rows like the test rows."
    )
    step = "To measure this model's own leakage, give test rows that were split off at random."
    return Finding("shift", "notable", statement, shift.auc, shift.interval, step)
