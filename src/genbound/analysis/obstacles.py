"""Why a run cannot yield a term of the catalogue."""

from genbound.bounds.catalogue import TERMS
from genbound.runs.folder import RunFolder

_NEEDS = {
    "splits": "Needs a finished block of splits.",
    "flips": "Needs flips (--flips or flips=) or an exact run (--exact or exact=True).",
    "exact": "Needs an exact run (--exact or exact=True).",
    "vc_dimension": "Needs the learner's VC dimension (--vc-dimension or vc_dimension=).",
    "closed_form": "Needs information about the rows themselves, which no run can estimate. "
    "Work it out, and call genbound.bounds.subgaussian_gap_bound.",
}


def vc_obstacle(run: RunFolder) -> str | None:
    if run.classes is None or len(run.classes) != 2:
        return "The VC dimension is for two classes."
    if "groups" in run.data:
        return "The theorem counts predictions on 2n rows, and groups have more."
    if run.draw_labels:
        return "Labels drawn at random do not come from a class of that VC dimension."
    return None


def obstacles(run: RunFolder, *, has_flips: bool, has_hypothesis: bool) -> dict[str, str]:
    """For each term, the reason to give if it turns out to be missing."""
    has = {"flips": has_flips or run.settings.exact, "exact": run.settings.exact}
    reasons = {term: _NEEDS[needs] for term, (_, needs) in TERMS.items()}
    for term, (_, needs) in TERMS.items():
        if term.startswith("weights") and has[needs]:
            reasons[term] = (
                "Two trainings have the same hypothesis() and different predictions."
                if has_hypothesis
                else "The model has no hypothesis() to compare."
            )
        elif term.startswith("law") and has[needs]:
            reasons[term] = (
                "Needs the law of the prediction that is scored: draw the labels from the class "
                "probabilities (--draw-labels or draw_labels=True)."
            )
    if run.classes is not None:
        reasons["stability"] = "Needs real predictions and a Lipschitz loss, and these are labels."
    elif "groups" in run.data:
        reasons["stability"] = "Needs one prediction for each side of a pair, not a group's."
    elif has["flips"]:
        reasons["stability"] = "Needs the loss's Lipschitz constant (--lipschitz or lipschitz=)."
    reasons["vc"] = vc_obstacle(run) or reasons["vc"]
    return reasons
