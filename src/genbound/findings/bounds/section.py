"""The part of a report about the bounds on the gap, for a run or for several.

The headline bounds are those that every report shows. A plug-in estimate takes each pair of rows on
its own, and a pooled estimate takes all the rows together. A bound's noise floor is the value that
its estimate would have from sampling noise alone.
"""

from collections.abc import Iterator, Sequence

from genbound.bounds.catalogue import PLUG_IN, POOLED
from genbound.display import blocks as b
from genbound.display.text import bound, figure, number, reasons
from genbound.findings.bounds.reasons import NO_SGLD
from genbound.findings.bounds.records import Bound, BoundRecord
from genbound.findings.losses import LossRecord
from genbound.findings.question import Results
from genbound.findings.scope import RunScope

# What a report calls each bound, keyed by the bound's name in the JSON.
_WORDS = {
    "pooled_psi": "pooled loss-difference bound",
    "pooled": "pooled loss-pair bound",
    "difference_psi": "loss-difference bound",
    "fcmi": "f-CMI bound",
    "vc": "VC bound",
    "gradient": "gradient bound",
}
# The notes under the headline bounds. The terminal shows only one of the first two.
_EXACT = (
    "These bound the gap averaged over all splits, and are exact for these supersamples and seeds. "
    "They have no confidence level: they are not guarantees."
)
_ESTIMATES = (
    "These are estimates of bounds on the expected gap, not guarantees. Go by the pooled ones: the "
    "published plug-in one is lifted by noise, and misses rare errors. A floor is what chance "
    "gives."
)
_BASIS = "The bounds rest on how much the models give away of which rows they trained on."
_ESTIMATORS = (
    f"{_BASIS} Their estimates have no confidence level. A plug-in estimate takes each pair of "
    "rows alone, and so is too high for a noisy learner, and can be too low for one that seldom "
    "errs. A pooled estimate fits one distribution of error rates to all the rows. It is usually "
    "far closer to the true bound, but can fall below it. The noise floor is what coins with no "
    "effect would give."
)
# The note that explains the gradient bound, where a run has one.
_GRADIENT = (
    "The gradient bound is an estimate too. It rests on how far a pair's coin moves each step of "
    "SGLD, against that step's noise, and is vacuous at 1 or more."
)


def section(results: Results, *, all_bounds: bool) -> Iterator[b.Block]:
    """Yield the headline bounds, and then every bound, which is folded away unless asked for.

    The gradient bound is only for networks that train with SGLD, which is gradient descent with
    added noise. A run with flips, or on all possible splits, has further bounds, and always lists
    them.
    """
    record, scope = results[BoundRecord], results[RunScope]
    yield chart(results)
    yield from notes([record])
    if "gradient" in record.bounds:
        yield b.Note(_GRADIENT)
    elif record.not_applicable["gradient"] != NO_SGLD:
        yield b.Note(f"SGLD's gradient bound does not apply. {record.not_applicable['gradient']}")
    every_bound = list(_every_bound(record, has_spread=scope.supersamples > 1))
    if all_bounds or scope.flips or record.exact:
        yield b.Heading("Every bound")
        yield from every_bound
    else:
        yield b.PageOnly([b.Folded("Every bound, and those that do not apply", every_bound)])


def chart(results: Results) -> b.Bars:
    """Chart the measured gap beside its headline bounds."""
    record, gap = results[BoundRecord], results[LossRecord].gap
    measured = b.Bar("measured gap", gap.mean, figure(gap), interval=gap.interval)
    bars = [
        bar(record, name) for name in (*headline(record), "gradient", "vc") if name in record.bounds
    ]
    return b.Bars("The gap and its bounds", "gap", [measured, *bars], legend([record]))


def bar(record: BoundRecord, name: str, prefix: str = "") -> b.Bar:
    """Return a bound's bar, labelled in words and with the name that the JSON has."""
    gap, floor = record.bounds[name].gap, record.bounds[name].noise_floor
    text = f"{bound(gap)}, noise floor {number(floor)}" if floor else bound(gap)
    label = f"{prefix}{title(name, record)} ({name})"
    return b.Bar(label, min(1, gap), text, "estimate", part=floor)


def title(name: str, record: BoundRecord) -> str:
    """Return what a report on this run calls a bound."""
    if name == "pooled" and record.losses_tell_predictions:
        return "pooled f-CMI bound"
    words = "loss-pair bound" if name == "fcmi" and not record.counts_predictions else _WORDS[name]
    return f"plug-in {words}" if name in PLUG_IN and "pooled" in record.bounds else words


def headline(record: BoundRecord) -> tuple[str, ...]:
    """Return the names of the bounds that lead a run's report. An exact run has no pooled ones."""
    return (*POOLED, "fcmi") if "pooled" in record.bounds else PLUG_IN


def _headline_bounds(records: Sequence[BoundRecord]) -> list[Bound]:
    """Return the headline bounds of all these runs."""
    return [record.bounds[name] for record in records for name in headline(record)]


def legend(records: Sequence[BoundRecord]) -> list[tuple[b.Tone, str]]:
    """Return the legend of a chart of these runs' bounds."""
    kind = "exact bound" if _all_exact(records) else "estimate of a bound"
    keys: list[tuple[b.Tone, str]] = [("estimate", f"{kind}, not a guarantee")]
    if any(each.noise_floor for each in _headline_bounds(records)):
        keys.append(("faint", "its noise floor"))
    return keys


def notes(records: Sequence[BoundRecord]) -> list[b.Block]:
    """Say what these runs' headline bounds are, and that they are no guarantees."""
    text, details = (_EXACT, _BASIS) if _all_exact(records) else (_ESTIMATES, _ESTIMATORS)
    if any("pooled" in each.bounds and not each.losses_tell_predictions for each in records):
        text += " The loss-pair bound is at most the f-CMI bound, as it reads only the losses."
    if any(each.gap >= 1 for each in _headline_bounds(records)):
        text += " A bound of 1 or more is vacuous: no gap can exceed 1."
    return [b.Note(text), b.PageOnly([b.Note(details)])]


def _all_exact(records: Sequence[BoundRecord]) -> bool:
    return all(record.bounds["fcmi"].kind == "exact" for record in records)


def _every_bound(record: BoundRecord, *, has_spread: bool) -> Iterator[b.Block]:
    """Yield tables of all the bounds that apply, and a list of those that do not, with reasons.

    `has_spread` says whether the run has several supersamples, and so a standard deviation.
    """
    # A heading that starts with < marks a column of text.
    headings = ("bound", "gap ≤", "noise floor", "<kind", "<information in", "<source")
    lines = []
    for name, each in record.bounds.items():
        value, floor = _with_uncertainty(each, has_spread=has_spread), number(each.noise_floor)
        lines.append((name, value, floor, each.kind, each.information, each.source))
    yield b.Table(headings, lines, brief_columns=5)
    text = "None of these has a confidence level: they are not guarantees."
    if has_spread:
        text += (
            " A spread is the standard deviation over supersamples, which share their rows: it is "
            "no interval."
        )
    if any(each.standard_error is not None for each in record.bounds.values()):
        text += " s.e. is the standard error from sampling flips or pairs."
    yield b.Note(text)
    if record.squared_gap_bounds:
        yield from _squared_gap(record)
    if record.stability:
        places = ("β, on that row", "β₁, on a fresh row", "β₂, on another training row")
        constants = [
            (place, number(each["value"]), number(each["standard_error"]))
            for place, each in zip(places, record.stability.values(), strict=True)
        ]
        yield b.Heading("Stability")
        yield "The change of a prediction when one training row is replaced."
        yield b.Table(("constant", "value", "s.e."), constants)
    # Only a run on all possible splits has the bounds that take m pairs together.
    if record.exact:
        by_m = [list(each.values()) for each in record.exact["by_m"]]
        by_m = [[str(m), *map(bound, values)] for m, *values in by_m]
        yield b.Heading("The square-root bound for each m")
        yield b.Table(list(record.exact["by_m"][0]), by_m)
        yield b.Note("m is the number of pairs taken together. Here fcmi uses the raw predictions.")
    yield b.Heading("Bounds that do not apply")
    yield b.Items(reasons(record.not_applicable.items(), ":"))


def _with_uncertainty(each: Bound, *, has_spread: bool) -> str:
    """Return a bound as text, with its standard error, or failing that its standard deviation."""
    if each.standard_error is not None:
        return bound(each.gap, f" (s.e. {number(each.standard_error)})")
    return bound(each.gap, f" (spread {each.std:.3f})" if has_spread else "")


def _squared_gap(record: BoundRecord) -> Iterator[b.Block]:
    """Yield the table of the bounds on the squared gap, with the chance of a gap of 0.5 or more."""
    lines = []
    for name, each in record.squared_gap_bounds.items():
        value, tail = bound(each.squared_gap), bound(min(1, each.tails[-1]["probability"]))
        lines.append((name, value, number(each.standard_error), tail, each.kind, each.source))
    headings = ("bound", "E gap² ≤", "s.e.", "P(|gap| ≥ 0.5) ≤", "<kind", "<source")
    yield b.Heading("Bounds on the squared gap")
    yield b.Table(headings, lines, brief_columns=5)
    yield b.Note("Here the gap is risk minus training loss. The tail is Markov's inequality.")
