"""What does the attack show of the learner's ε, in the sense of differential privacy?"""

import math
from dataclasses import replace

import numpy as np

from genbound.cautions import Caution
from genbound.cautions.withholding import doubt_names
from genbound.runs.audit_evidence import AuditEvidence
from genbound.stats.epsilon import PRIVACY_DELTA, epsilon_lower_bound, pair_at_random
from genbound.stats.model_attack import ModelScores


def bound_on_epsilon(
    evidence: AuditEvidence, scores: ModelScores, obstacle: str | None, warnings: list[Caution]
) -> tuple[float | None, str]:
    """Return the lower bound on ε and its sentence, or None and the reason.

    `obstacle` says why the test rows cannot stand for rows that the model never saw, if so.

    Each training row, or group, is paired with a test row, of the same class where that applies.
    Its lead is how much higher an attack, LiRA or RMIA, scores it than its partner. Many positive
    leads rule out a small ε. A warning that withholds the guarantee withholds this bound too.
    """
    if obstacle:
        return None, f"There is no bound on ε, since {obstacle}."
    if doubts := doubt_names(warnings):
        return None, f"The bound on ε is withheld ({', '.join(doubts)})."
    has_groups, members = evidence.groups is not None, evidence.model.by_unit().trained[0]
    kinds = np.zeros(len(members))
    if evidence.classes and evidence.labels is not None and not has_groups:
        kinds = evidence.labels
    generator = np.random.default_rng([evidence.spec.seed, 2])
    inside, outside = pair_at_random(members, kinds, generator)
    leads = []
    for attack in (scores.lira, scores.rmia):
        # A group's score is the mean of its rows', just as its loss is.
        by_unit = replace(evidence.model, losses=attack[None].astype(float)).by_unit().losses[0]
        leads.append(by_unit[inside] - by_unit[outside])
    epsilon, unit = epsilon_lower_bound(leads, generator), "group" if has_groups else "row"
    claim = "the attack rules out no ε of differential privacy. That is no proof of privacy"
    if epsilon:
        claim = (
            "with 95% confidence the learner is not differentially private at any ε below "
            f"{math.floor(100 * epsilon) / 100:.2f}, for δ = {PRIVACY_DELTA:.5f} and the change "
            f"of one {unit}"
        )
    return epsilon, f"If the {unit}s were split at random, then {claim}."
