"""What can be promised about the audited model's risk, from its test rows?"""

import math

from genbound.bounds import clopper_pearson, kl_inverse
from genbound.cautions import withholding
from genbound.display.text import confidence, rounded_up
from genbound.evidence import Trainings
from genbound.evidence.loss import Loss
from genbound.findings import guarantee as of_a_run
from genbound.findings.audit.scope import AuditScope
from genbound.findings.audit.tables import TableRecord
from genbound.findings.guarantee import Guarantee, GuaranteeRecord
from genbound.findings.levels import Finding
from genbound.findings.losses import LossRecord
from genbound.findings.question import SCALE, Question, Results
from genbound.runs.audit_evidence import AuditEvidence

_NO_TEST = "There is no guarantee without test rows. The held-out figures are estimates."


class ModelGuaranteeQuestion(Question[Trainings]):
    """States the guarantee or withholds it, once all warnings are known."""

    topic = "guarantee"
    evidence: AuditEvidence

    def finish(self, results: Results) -> GuaranteeRecord:
        """Return the upper limit on the model's risk, or the reason why there is none.

        `judged` first settles which warnings cast doubt on a guarantee. Any such doubt withholds
        it. Without test rows there is none either.
        """
        scope, delta = results[AuditScope], self.options.delta
        results.warnings = withholding.judged(
            results.warnings,
            heldout_loss=results[LossRecord].heldout_in_unit_range,
            units=scope.groups or scope.rows,
            independent_rows=self.options.independent_rows,
        )
        if not self.evidence.has_scale:
            return of_a_run.not_applicable(results, SCALE.reason, delta)
        doubts, risk, statement = withholding.doubt_names(results.warnings), None, _NO_TEST
        if doubts:
            statement = withholding.withheld_statement("guarantee", results.warnings)
        elif self.evidence.has_test:
            risk, statement = self._state(results)
        assumptions = [
            f"the test {scope.unit} are independent draws from one population",
            "no test row was used to fit, tune, stop or choose the model",
            "the loss was chosen without looking at them",
            "each row is predicted on its own",
        ]
        return GuaranteeRecord(Guarantee(risk, delta, statement, assumptions, doubts))

    def _state(self, results: Results) -> tuple[float, str]:
        """Return the limit and its sentence. A loss's scale saw the training rows alone.

        The limit rests on the test rows' losses. Errors on single rows are a binomial count, which
        has Clopper and Pearson's exact limit. Any other loss gets a limit for means of values in
        [0, 1].
        """
        units, delta = self.evidence.scaled(self.evidence.model).by_unit(), self.options.delta
        losses = units.losses[~units.trained]
        n, unit = len(losses), results[AuditScope].unit
        if self.evidence.loss == Loss("zero_one") and self.evidence.groups is None:
            risk = float(clopper_pearson(round(losses.sum()), n=n, delta=delta))
        else:  # This is Hoeffding's inequality, in its kl form.
            risk = float(kl_inverse(min(losses.mean(), 1), -math.log(delta) / n))
        statement = (
            f"If no test row was used to fit, tune or stop the model, then with probability "
            f"{confidence(delta)} its risk is at most {rounded_up(risk)}"
            f"{', which is vacuous' if risk >= 1 else ''}. That rests on {n:,} test {unit}."
        )
        statement = f"{statement} {results[LossRecord].scaling()}".rstrip()
        if results[TableRecord].differ:
            statement += " It is for rows like those, which differ from the training rows."
        if self.evidence.groups is not None:
            statement += " Risk is for a new group: groups weigh equally, whatever their size."
        independent = self.options.independent_rows
        remark = withholding.independence_remark(independent_rows=independent, rows_checked=True)
        return risk, statement + remark


def finding(results: Results) -> Finding:
    """Judge the guarantee as a run's is judged. Without a test table the question stays open."""
    guarantee = results[GuaranteeRecord].heldout_guarantee
    if guarantee.risk is None and not guarantee.doubts:
        step = "Give rows that the model never saw, with --test."
        return Finding("guarantee", "unknown", guarantee.statement, next_step=step)
    judged = of_a_run.finding(results)
    if judged.level == "none":
        return Finding("guarantee", "none", judged.statement, judged.value)
    return judged
