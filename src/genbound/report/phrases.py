"""The sentences that the terminal and the page both use."""

from genbound.analysis.records import Findings
from genbound.report.text import number

ESTIMATE = (
    "These are estimates of bounds on the expected gap, with no confidence level: not guarantees. "
    "The noise floor is what coins with no effect would give."
)
EXACT = (
    "These bound the gap averaged over all splits, and are exact for these supersamples and "
    "seeds. They have no confidence level: they are not guarantees."
)
RISK = "Risk is the loss to expect on new rows from the same population."
HEADLINE_NAMES = "fcmi is the bound of Harutyunyan et al. (2021), and difference_psi a tighter one."
ONE_AT_A_TIME = (
    "Each guarantee holds on its own. To pick the best of k runs, divide delta by k (--delta)."
)


def title(findings: Findings) -> str:
    return findings.learner + (f" on {findings.data}" if findings.data else "")


def unit(findings: Findings) -> str:
    return "groups" if findings.groups else "rows"


def scope(findings: Findings) -> str:
    total = findings.groups or findings.rows
    share = "half" if findings.n == total // 2 else "out"
    splits = f"all {findings.splits:,}" if findings.coins == "all" else findings.splits
    plural = "s" * (findings.supersamples > 1)
    return (
        f"Every figure is for training on n = {findings.n:,} {unit(findings)}, {share} of the "
        f"{total:,}, over {findings.supersamples} supersample{plural} × {splits} splits"
        + (f", and {findings.flips} flips each" if findings.flips else "")
        + (", with independent coins" if findings.coins == "independent" else "")
        + ("; ± is the spread over supersamples." if plural else ".")
    )


def loss(findings: Findings) -> str:
    figures = findings.loss
    sentence = f"Loss: {figures.formula}"
    if figures.scale is not None:
        origin = "chosen from the labels" if figures.scale_from_data else "yours"
        sentence += (
            f". The scale is {origin}; {figures.clipped_share:.1%} of all losses were clipped, "
            f"and {figures.heldout_clipped_share:.1%} of the held-out ones"
        )
    return sentence + (
        ". Each group counts equally; within a class, each row does." if findings.groups else "."
    )


def assuming(assumptions: list[str]) -> str:
    return f"It assumes that {'; '.join(assumptions)}."


def bounds_note(findings: Findings) -> str:
    return EXACT if findings.bounds["fcmi"].kind == "exact" else ESTIMATE


def bound_kind(findings: Findings) -> str:
    what = "exact bound" if findings.bounds["fcmi"].kind == "exact" else "estimate of a bound"
    return f"{what}, not a guarantee"


def guarantee_mark(risk: float | None, *, doubted: bool) -> str:
    if risk is None:
        return "none"
    return ", ".join(["vacuous"] * (risk >= 1) + ["in doubt"] * doubted)


def stability(findings: Findings) -> list[tuple[str, str, str]]:
    places = ("β, on that row", "β₁, on a fresh row", "β₂, on another training row")
    return [
        (place, number(each["value"]), number(each["standard_error"]))
        for place, each in zip(places, (findings.stability or {}).values(), strict=True)
    ]


def not_applicable(findings: Findings) -> list[tuple[str, str]]:
    """The names of the bounds that share a reason, and the reason."""
    reasons = findings.not_applicable
    return [
        (", ".join(name for name, why in reasons.items() if why == reason), reason)
        for reason in dict.fromkeys(reasons.values())
    ]


def rows(findings: Findings) -> str:
    figures = findings.memorization
    test = "" if findings.coins == "all" else " and significant"
    return (
        f"{figures.scored:,} of {findings.rows:,} rows were scored ({figures.scored_share:.1%}). "
        f"{figures.flagged:,} flagged as memorized (memorization ≥ {figures.threshold:g}{test}); "
        f"{figures.suspect:,} suspect labels (held-out loss ≥ 0.8)."
    )
