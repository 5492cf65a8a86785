"""The sentences that the terminal and the page both use."""

from genbound.analysis.records import Findings

ESTIMATE = (
    "These are estimates of bounds on the expected gap, with no confidence level: not guarantees. "
    "The noise floor is what coins with no effect would give."
)
EXACT = (
    "These bound the gap averaged over all splits, and are exact for these supersamples and "
    "seeds. They have no confidence level: they are not guarantees."
)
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
        f"{total:,}. {findings.supersamples} supersample{plural} × {splits} splits"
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


def rows(findings: Findings) -> str:
    figures = findings.memorization
    test = "" if findings.coins == "all" else " and significant"
    return (
        f"{figures.scored:,} of {findings.rows:,} rows were scored ({figures.scored_share:.1%}). "
        f"{figures.flagged:,} flagged as memorized (memorization ≥ {figures.threshold:g}{test}); "
        f"{figures.suspect:,} suspect labels (held-out loss ≥ 0.8)."
    )
