"""Can an attack tell which rows trained the audited model, and which rows does it pick out?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from genbound.cautions.withholding import doubt_names
from genbound.display import blocks as b
from genbound.display.rows import Thumbnails, has_ids, most_exposed, row_table
from genbound.display.text import count, number
from genbound.evidence import Trainings
from genbound.findings import exposure, leakage
from genbound.findings.audit.references import ReferenceRecord
from genbound.findings.audit.tables import TableRecord
from genbound.findings.exposure import ExposureQuestion, ExposureRecord
from genbound.findings.levels import Finding, worst
from genbound.findings.question import AnalysisOptions, Results
from genbound.runs.audit_evidence import AuditEvidence
from genbound.stats.arrays import Floats, Mask
from genbound.stats.attack import LEVELS, Guesses, to_levels
from genbound.stats.epsilon import PRIVACY_DELTA, epsilon_lower_bound, pair_at_random
from genbound.stats.influence import RowParts
from genbound.stats.intervals import interval
from genbound.stats.model_attack import ModelAttack, ModelScores
from genbound.stats.roc import Audit, RocTally

_RATE = 0.01  # of false positives, at which rows are picked out
_LISTED = 20
_MEND_REFERENCES = "Name the learner that made the model, and give test rows split off at random."


@dataclass(frozen=True)
class ModelAudit(Audit):
    """The attack's figures for one given model.

    Attributes:
        of: "model" if the AUC and the shares found are the model's own; or "references" if they
            are estimates, and then `why_references` gives the reason.
        exposed: how many training rows the attack picks out while it accuses 1% of other rows.
            It is 0 unless they are clearly more than chance would pick.
        epsilon: a lower bound on the learner's ε, or None.
        epsilon_statement: that bound in a sentence, or the reason why there is none.
    """

    of: str = "model"
    why_references: str | None = None
    epsilon: float | None = None
    epsilon_statement: str = ""


class ModelExposureQuestion(ExposureQuestion):
    """Attacks the model if its test rows can stand for non-members, or else the references."""

    evidence: AuditEvidence
    _attack: ModelAttack

    def __init__(self, evidence: AuditEvidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._attack = ModelAttack(evidence)
        self._own_guesses: Guesses | None = None  # set if the figures are the model's own

    def add(self, trainings: Trainings) -> None:
        """Do nothing, since the attack learns from the references, in `finish`."""

    def guesses(self) -> Iterator[Guesses]:
        """Yield the guesses that the figures rest on: at the model, or at the references."""
        if self._own_guesses:
            yield self._own_guesses
        else:
            for trainings in self.evidence.references:
                yield from self._attack.guess(self._comparable(trainings))

    def _comparable(self, trainings: Trainings) -> Trainings:
        """Drop a batch's scores unless the model and the references have the same kind."""
        return trainings if self.evidence.comparable_scores else replace(trainings, scores=None)

    def finish(self, results: Results) -> ExposureRecord:
        model, rows = self._comparable(self.evidence.model), len(self.evidence.ids)
        for trainings in self.evidence.references:
            self._attack.learn(self._comparable(trainings))
        next(self.guesses())  # This fits the attack's weights on the references.
        obstacle = self._why_not_the_model(results)
        scores = self._attack.score_model(model, adapt=obstacle is None)
        levels = to_levels(scores.combined)
        if obstacle is None:
            self._own_guesses = Guesses(model.rows, model.units, model.trained, levels[None])

        roc, others = RocTally(RowParts.whole(rows)), np.zeros(LEVELS)
        for guesses in self.guesses():
            roc.add(guesses)
            others += np.bincount(guesses.levels[~guesses.members], minlength=LEVELS)
        # The share of non-members that the attack accuses, with each row's score as its threshold.
        false_positives = (others[::-1].cumsum()[::-1] / others.sum())[levels]
        self.exposure, self.exposed = np.full(rows, np.nan), np.zeros(rows, dtype=bool)
        self.exposure[model.rows] = np.where(model.trained[0], 1 - false_positives, np.nan)
        audit = roc.audit(self.blank_audit(), self.exposure, self.exposed)
        picked = model.trained[0] & (false_positives <= _RATE)
        if self._is_beyond_chance(picked, audit, results):
            self.exposed[model.rows] = picked
        attack_score = np.full(rows, np.nan)
        attack_score[model.rows] = scores.combined
        results.rows = results.rows.assign(
            attack_score=attack_score, exposure=self.exposure, exposed=self.exposed
        )
        epsilon, statement = self._epsilon(scores, obstacle, results)
        audit = replace(audit, notes=self._notes(), exposed=int(self.exposed.sum()))
        audit = replace(audit, threshold=1 - _RATE, rows=self.evidence.manifest.train_rows)
        return ExposureRecord(
            ModelAudit(
                **vars(audit),
                of="references" if obstacle else "model",
                why_references=obstacle,
                epsilon=epsilon,
                epsilon_statement=statement,
            )
        )

    def _why_not_the_model(self, results: Results) -> str | None:
        """Return why the test rows cannot stand for rows that the model never saw, if so."""
        if not self.evidence.has_test:
            return "there are no test rows to use"
        if results[ReferenceRecord].references.model_is_better:
            return "the model may have trained on the test rows"
        if results[TableRecord].differ:
            return "the two tables differ, which an attack would take for a leak"
        return None

    def _is_beyond_chance(self, picked: Mask, audit: Audit, results: Results) -> bool:
        """Return whether the attack picks out clearly more training rows than it would others."""
        ends = audit.tpr_interval[str(_RATE)]
        if ends is None:
            return False
        if not self._own_guesses:
            # The references' threshold says nothing of a model that was trained otherwise.
            if self.evidence.has_test or not results[ReferenceRecord].references.resemble:
                return False
            share, units = picked.mean(), len(np.unique(self.evidence.model.units))
            ends = interval(share, math.sqrt(share * (1 - share) / units), units)
        return ends[0] > leakage.FOUND[str(_RATE)].notable

    def _epsilon(
        self, scores: ModelScores, obstacle: str | None, results: Results
    ) -> tuple[float | None, str]:
        """Return the lower bound on ε and its sentence, or None and the reason."""
        if obstacle:
            return None, f"There is no bound on ε, since {obstacle}."
        if doubts := doubt_names(results.warnings):
            return None, f"The bound on ε is withheld ({', '.join(doubts)})."
        evidence, model = self.evidence, self.evidence.model
        units = model.by_unit()
        has_groups, members = evidence.groups is not None, units.trained[0]
        kinds = evidence.labels if evidence.classes and not has_groups else np.zeros(len(members))
        generator = np.random.default_rng([evidence.spec.seed, 2])
        inside, outside = pair_at_random(members, kinds, generator)
        leads: list[Floats] = []
        for attack in (scores.lira, scores.rmia):
            by_unit = replace(model, losses=attack[None].astype(float)).by_unit().losses[0]
            leads.append(by_unit[inside] - by_unit[outside])
        epsilon = epsilon_lower_bound(leads, generator)
        unit = "group" if has_groups else "row"
        claim = "the attack rules out no ε of differential privacy. That is no proof of privacy"
        if epsilon:
            claim = (
                "with 95% confidence the learner is not differentially private at any ε below "
                f"{math.floor(100 * epsilon) / 100:.2f}, for δ = {PRIVACY_DELTA:.5f} and the "
                f"change of one {unit}"
            )
        return epsilon, f"If the {unit}s were split at random, then {claim}."


def model_audit(results: Results) -> ModelAudit:
    """Return the attack's figures, from the results of an audit."""
    audit = results[ExposureRecord].audit
    assert isinstance(audit, ModelAudit)
    return audit


def finding(results: Results) -> Finding:
    """Judge the leakage as a run's is judged, and say whose figures they are."""
    audit, judged = model_audit(results), leakage.finding(results)
    references = results[ReferenceRecord].references
    if audit.why_references and not references.fit_alike:
        statement = (
            f"The model itself cannot be attacked, since {audit.why_references}. The references "
            "fit their rows otherwise than it does, so their leakage is no estimate of its own."
        )
        return Finding("leakage", "unknown", statement, next_step=_MEND_REFERENCES)
    sentences, level, step = [judged.statement], judged.level, judged.next_step
    if audit.why_references:
        sentences.insert(
            0, f"These are estimates from the references, since {audit.why_references}."
        )
        if audit.exposed:
            level = worst([level, leakage.FOUND[str(_RATE)].level(audit.exposed / audit.rows)])
    elif audit.epsilon:
        sentences.append(audit.epsilon_statement)
    if level == "none" and not references.resemble:
        level, step = "unknown", _MEND_REFERENCES
        sentences.append("The references do not resemble the model, so a leak may be missed.")
    return replace(judged, level=level, statement=" ".join(sentences), next_step=step)


def section(results: Results) -> Iterator[b.Block]:
    """Yield the attack's method and figures, and the bound on ε."""
    audit = model_audit(results)
    text = (
        f"The attack ({audit.attack}) sees the model's {audit.signal} on a labelled row, and "
        "guesses whether the row trained it, by how the references act on it. A training row "
        "is exposed if the attack picks it out while accusing only 1% of other rows. Chance would "
        "pick out 1% too, so rows are marked only if the attack picks out clearly more."
    )
    if audit.why_references:
        text += f" The AUC and the curve are the references', since {audit.why_references}."
    yield text
    yield from exposure.figures(results)
    yield audit.epsilon_statement


def exposed_rows(results: Results, thumbnails: Thumbnails) -> Iterator[b.Block]:
    """Yield the training rows that the attack is surest of, unless the page is for sharing."""
    if results.is_shared or not model_audit(results).exposed:
        return
    ranked = results.rows.assign(exposure=results.rows["attack_score"])
    shown = most_exposed(ranked, _LISTED)
    columns = {
        "attack's score": [number(score) for score in shown["attack_score"]],
        "label quality": [number(quality) for quality in shown["label_quality"]],
    }
    yield row_table(shown, columns, thumbnails, ids=has_ids(results.rows))
    total = count(model_audit(results).exposed, shared=False)
    yield b.Note(f"The attack is surest of these, of {total} exposed rows. rows.csv has them all.")
