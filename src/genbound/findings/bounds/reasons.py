"""Why a bound does not apply to a run, and what would make it apply.

A term is an amount of information about the coins, from which a bound is computed. A flip is a
training that is repeated with one coin changed. An exact run trains on every possible split.
"""

from genbound.bounds.catalogue import TERMS
from genbound.runs.evidence import RunEvidence

# Why there is no gradient bound. SGLD is gradient descent with added noise.
NO_SGLD = "Needs the gradients that a TorchLearner whose optimizer is SGLD stores."
# What to tell the user, for each thing that the catalogue says a term needs.
_NEEDS = {
    "splits": "Needs a finished block of splits.",
    "sampled": "An exact run has no sampling noise for pooling to remove.",
    "flips": "Needs flips (--flips or flips=) or an exact run (--exact or exact=True).",
    "exact": "Needs an exact run (--exact or exact=True).",
    "sgld": NO_SGLD,
    "vc_dimension": "Needs the learner's VC dimension (--vc-dimension or vc_dimension=).",
    "closed_form": "Needs information about the rows themselves, which no run can estimate. "
    "Work it out, and call genbound.bounds.subgaussian_gap_bound.",
}


def against_vc(evidence: RunEvidence) -> str | None:
    """Return why a VC dimension would give no bound for this run, or None if it would."""
    if evidence.classes is None or len(evidence.classes) != 2:
        return "The VC dimension is for two classes."
    if evidence.groups is not None:
        return "The theorem counts predictions on 2n rows, and groups have more."
    if evidence.loss_of_scores:
        return "The VC dimension limits the labels, and this loss reads the probabilities."
    if evidence.spec.draw_labels:
        return "Labels drawn at random do not come from a class of that VC dimension."
    return None


def for_missing_terms(
    evidence: RunEvidence, *, has_flips: bool, has_hypothesis: bool, has_lipschitz: bool
) -> dict[str, str]:
    """Return, for each term, the reason to give if it turns out to be missing.

    The default reason names the kind of run that the term needs. If the run is of that kind, a
    closer reason replaces it. The "weights" terms need the model's `hypothesis()`, which identifies
    what it has learned. The "law" terms need labels that are drawn from the class probabilities.
    """
    has = {"flips": has_flips or evidence.spec.exact, "exact": evidence.spec.exact}
    reasons = {term: _NEEDS[needs] for term, (_, needs) in TERMS.items()}
    for term, (_, needs) in TERMS.items():
        if term.startswith("weights") and has[needs]:
            reasons[term] = (
                "Two trainings have the same hypothesis() and different predictions."
                if has_hypothesis
                else "The model has no hypothesis() to compare."
            )
        elif term.startswith("law") and evidence.loss_of_scores:
            reasons[term] = "Needs a loss of drawn labels, and this one reads the probabilities."
        elif term.startswith("law") and has[needs]:
            reasons[term] = (
                "Needs the law of the prediction that is scored: draw the labels from the class "
                "probabilities (--draw-labels or draw_labels=True)."
            )
    if evidence.classes and not evidence.loss_of_scores:
        reasons["stability"] = (
            "Needs real predictions and a Lipschitz loss, and these are labels. A loss of the "
            "probabilities has them, such as --loss brier or loss='brier'."
        )
    elif evidence.groups is not None:
        reasons["stability"] = "Needs one prediction for each side of a pair, not a group's."
    elif has["flips"] and evidence.classes and has_lipschitz:
        reasons["stability"] = (
            "Needs every class's probability (--keep-scores or keep_scores=True)."
        )
    elif has["flips"]:
        reasons["stability"] = "Needs the loss's Lipschitz constant (--lipschitz or lipschitz=)."
    reasons["gradients"] = evidence.no_gradients or NO_SGLD
    reasons["vc"] = against_vc(evidence) or reasons["vc"]
    if evidence.own_units:
        needing = [term for term in TERMS if term.startswith(("law", "vc", "stability"))]
        reasons |= dict.fromkeys(needing, "Needs a model that predicts, and this gives a loss.")
    return reasons
