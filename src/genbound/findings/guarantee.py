"""What can be promised about the risk of a run's models?

A model's risk is its expected loss on new rows. The guarantee is an upper limit on the risk, which
fails with probability at most δ (`delta`). It is withheld, that is, not stated, if a warning casts
doubt on its assumptions.
"""

from dataclasses import dataclass

import numpy as np

from genbound.bounds import mean_clopper_pearson, mean_risk_guarantee
from genbound.cautions import withholding
from genbound.data import mnist
from genbound.display.text import confidence, number, rounded_up
from genbound.evidence import Trainings
from genbound.evidence.loss import Loss
from genbound.findings.forward import NO_GUARANTEE, is_in_time
from genbound.findings.levels import Finding, Level
from genbound.findings.losses import LossQuestion, LossRecord
from genbound.findings.question import PAIRS, SCALE, Question, Record, Results
from genbound.findings.scope import ScopeRecord
from genbound.runs.evidence import RunEvidence


@dataclass(frozen=True)
class Guarantee:
    """A limit on the mean risk of a run's models.

    Attributes:
        risk: the limit, or None if it is withheld or does not apply.
        delta: the chance that it fails.
        statement: the limit in a sentence, or why it is withheld and what to do.
        assumptions: what the limit rests on.
        doubts: the names of the warnings that withhold it.
        kind: "guarantee", or "estimate" if the learner is a built-in network whose training
            settings were tuned on these very rows.
    """

    risk: float | None
    delta: float
    statement: str
    assumptions: list[str]
    doubts: list[str]
    kind: str = "guarantee"


@dataclass(frozen=True)
class GuaranteeRecord(Record):
    """The guarantee that the held-out losses give."""

    heldout_guarantee: Guarantee


def not_applicable(results: Results, reason: str, delta: float) -> GuaranteeRecord:
    """Note in `results` why no guarantee applies, and return the record that says so."""
    results.skipped["guarantee"] = reason
    return GuaranteeRecord(Guarantee(None, delta, reason, [], []))


class GuaranteeQuestion(Question[Trainings]):
    """States the guarantee or withholds it. It comes last, as any warning may bear on it."""

    topic, needs = "guarantee", (PAIRS,)
    evidence: RunEvidence

    def finish(self, results: Results) -> GuaranteeRecord:
        """Return the guarantee, or the reason why there is none.

        This also settles which of the warnings in `results` cast doubt on a guarantee.
        """
        scope = results[ScopeRecord]
        results.warnings = withholding.judged(
            results.warnings,
            heldout_loss=results[LossRecord].heldout_in_unit_range,
            units=scope.groups or scope.rows,
            independent_rows=self.options.independent_rows,
        )
        # Rows in time (--time) are not independent, so no guarantee applies.
        if is_in_time(self.evidence):
            return not_applicable(results, NO_GUARANTEE, self.options.delta)
        if not self.evidence.has_scale:
            return not_applicable(results, SCALE.reason, self.options.delta)
        kind = "estimate" if self.evidence.manifest.developed_on_rows == "yes" else "guarantee"
        doubts = withholding.doubt_names(results.warnings)
        if doubts:
            risk, statement = None, withholding.withheld_statement("guarantee", results.warnings)
        else:
            risk = self._risk(results)
            statement = self._statement(results, risk, kind)
        assumptions = self._assumptions(scope.unit)
        guarantee = Guarantee(risk, self.options.delta, statement, assumptions, doubts, kind)
        return GuaranteeRecord(guarantee)

    def _risk(self, results: Results) -> float:
        """Return the upper limit on the models' mean risk.

        A time limit, or a loss's scale that was chosen from the labels, depends on the rows. Each
        such choice is paid for by using only a share of δ.
        """
        evidence, n = self.evidence, self.evidence.spec.n
        delta = self.options.delta * evidence.delta_share * evidence.loss.delta_share
        heldout = results[LossQuestion].scaled.heldout_by_training()
        if evidence.loss == Loss("zero_one") and evidence.groups is None:
            return float(mean_clopper_pearson(np.rint(heldout * n), n=n, delta=delta))
        return float(mean_risk_guarantee(heldout.mean(), n=n, delta=delta))

    def _statement(self, results: Results, risk: float, kind: str) -> str:
        """Return the guarantee in words. `kind` is "guarantee" or "estimate".

        `by_row` is set only if there are groups. It has the losses with rows weighing equally.
        """
        scope, by_row, delta = results[ScopeRecord], results[LossRecord].by_row, self.options.delta
        claim = (
            f"the mean risk of this run's models, each trained on {scope.n:,} {scope.unit}, is at "
            f"most {rounded_up(risk)}{', which is vacuous' if risk >= 1 else ''}."
        )
        statement = f"With probability {confidence(delta)}, {claim}"
        if kind == "estimate":
            statement = f"By the formula for δ = {delta:g}, {claim} {mnist.ESTIMATE}"
        statement = f"{statement} {results[LossRecord].scaling()}".rstrip()
        if by_row:
            statement += (
                " That is for a new group: groups weigh equally, whatever their size. With rows "
                f"weighing equally the held-out loss is {number(by_row.heldout_loss.mean)}, which "
                "has no guarantee."
            )
        return statement + withholding.independence_remark(
            independent_rows=self.options.independent_rows,
            rows_checked=self.evidence.manifest.rows_checked,
        )

    def _assumptions(self, unit: str) -> list[str]:
        """Return the clauses that say what the guarantee assumes. `unit` is "rows" or "groups"."""
        manifest = self.evidence.manifest
        about_trainings = (
            "each training starts afresh (state that builds up during the run is looked for, but "
            "state left from before it cannot be seen)"
        )
        if manifest.learner is None:
            about_trainings = (
                "each training, run elsewhere, used only the rows that the plan gave it"
            )
        assumptions = [
            f"the {unit} are independent draws from one population",
            "the learner, the loss and the features were chosen without looking at them",
            about_trainings,
            "each row is predicted on its own",
        ]
        if self.evidence.own_units:
            assumptions.append("the loss's scale was chosen without looking at them")
        if self.evidence.timed:
            assumptions.append("the time limit chose only n and where to stop, as δ allows for")
        # The learner was tuned on MNIST, and these rows look as if they could be from it.
        if manifest.developed_on_rows == "perhaps":
            assumptions.append(mnist.NOT_MNIST)
        return assumptions


def finding(results: Results) -> Finding:
    """Judge the guarantee: is there one, and does it promise more than a constant guess?"""
    guarantee = results[GuaranteeRecord].heldout_guarantee
    level: Level = "none"
    step: str | None = "For the one model that you ship, use genbound certify."
    if guarantee.risk is None:
        level, step = "serious", f"Mend what the warnings name: {', '.join(guarantee.doubts)}."
    elif guarantee.kind == "estimate":
        level, step = "unknown", "For a guarantee, use a recipe that was chosen on other rows."
    elif results.evidence.own_units:  # No constant guess has such a loss, and certify takes none.
        step = None
        if guarantee.risk >= 1:
            level, step = "notable", "Add rows, or choose a scale that clips fewer losses."
    elif guarantee.risk >= results[LossRecord].loss.baseline:
        level = "notable"
        step = "Add rows or lower the loss, to promise more than a constant guess."
    return Finding("guarantee", level, guarantee.statement, guarantee.risk, None, step)
