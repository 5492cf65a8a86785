"""The part of a report about bounds on the gap, for a run or for several."""

from collections.abc import Iterator, Sequence

from genbound.analysis.bounds import NO_SGLD, Bound, EpochFigures
from genbound.analysis.summarize import Findings
from genbound.bounds.catalogue import HEADLINE
from genbound.report.blocks import (
    Bar,
    Bars,
    Beside,
    Block,
    Curve,
    Curves,
    Folded,
    Heading,
    Items,
    Note,
    PageOnly,
    Table,
    Tone,
)
from genbound.report.text import bound, figure, number, reasons

Points = Sequence[Findings | EpochFigures]
_SHOWN: dict[str, Tone] = dict(zip(reversed(HEADLINE), ("estimate", "second"), strict=True))
_WORDS = {
    "fcmi": "f-CMI bound",
    "difference_psi": "loss-difference bound",
    "vc": "VC bound",
    "gradient": "gradient bound",
}


_GRADIENT = (
    "The gradient bound is an estimate too. It rests on how far a pair's coin moves each step of "
    "SGLD, against that step's noise, and is vacuous at 1 or more."
)


def in_words(name: str) -> str:
    """With the name that the JSON and the table of every bound have."""
    return f"{_WORDS[name]} ({name})"


def section(findings: Findings, *, all_bounds: bool) -> Iterator[Block]:
    yield gap_chart(findings)
    yield note([findings])
    if "gradient" in findings.bounds:
        yield Note(_GRADIENT)
    elif (reason := findings.not_applicable["gradient"]) != NO_SGLD:
        yield Note(f"SGLD's gradient bound does not apply. {reason}")
    if all_bounds or findings.flips > 0 or findings.exact is not None:
        yield from (Heading("Every bound"), *_every_bound(findings))
    else:
        rest = Folded("Every bound, and those that do not apply", list(_every_bound(findings)))
        yield PageOnly([rest])


def bar(name: str, each: Bound) -> Bar:
    floor = f", noise floor {number(each.noise_floor)}" if each.noise_floor else ""
    return Bar(name, min(1, each.gap), bound(each.gap) + floor, "estimate", part=each.noise_floor)


def legend(runs: Sequence[Findings]) -> list[tuple[Tone, str]]:
    what = "exact bound" if _all_exact(runs) else "estimate of a bound"
    keys: list[tuple[Tone, str]] = [("estimate", f"{what}, not a guarantee")]
    if any(run.bounds[name].noise_floor for run in runs for name in HEADLINE):
        keys.append(("faint", "its noise floor"))
    return keys


def note(runs: Sequence[Findings]) -> Note:
    kind = (
        "These bound the gap averaged over all splits, and are exact for these supersamples and "
        "seeds. They have no confidence level: they are not guarantees."
        if _all_exact(runs)
        else "These are estimates of bounds on the expected gap, with no confidence level: not "
        "guarantees. The noise floor is what coins with no effect would give."
    )
    vacuous = any(run.bounds[name].gap >= 1 for run in runs for name in HEADLINE)
    return Note(
        f"Both rest on how much the models give away of which rows they trained on. {kind}"
        + " A bound of 1 or more is vacuous: no gap can exceed 1." * vacuous
    )


def _all_exact(runs: Sequence[Findings]) -> bool:
    return all(run.bounds["fcmi"].kind == "exact" for run in runs)


def gap_chart(findings: Findings) -> Bars:
    measured = Bar(
        "measured gap", findings.gap.mean, figure(findings.gap), interval=findings.gap.interval
    )
    names = [name for name in (*_SHOWN, "gradient", "vc") if name in findings.bounds]
    bars = [bar(in_words(name), findings.bounds[name]) for name in names]
    return Bars("The gap and its bounds", "gap", [measured, *bars], legend([findings]))


def _every_bound(findings: Findings) -> Iterator[Block]:
    yield Table(
        ("bound", "gap ≤", "noise floor", "<kind", "<information in", "<source"),
        [
            (
                name,
                _with_spread(each, findings.supersamples),
                number(each.noise_floor),
                each.kind,
                each.information,
                each.source,
            )
            for name, each in findings.bounds.items()
        ],
        brief_columns=5,
    )
    sampled = any(each.standard_error is not None for each in findings.bounds.values())
    errors = " s.e. is the standard error from sampling flips or pairs." * sampled
    spreads = (
        " A spread is the standard deviation over supersamples, which share their rows: it is no "
        "interval."
    ) * (findings.supersamples > 1)
    yield Note(f"None of these has a confidence level: they are not guarantees.{spreads}{errors}")
    yield from _squared(findings)
    if findings.stability:
        places = ("β, on that row", "β₁, on a fresh row", "β₂, on another training row")
        lines = [
            (place, number(each["value"]), number(each["standard_error"]))
            for place, each in zip(places, findings.stability.values(), strict=True)
        ]
        yield Heading("Stability")
        yield "The change of a prediction when one training row is replaced."
        yield Table(("constant", "value", "s.e."), lines)
    if findings.exact:
        by_m = findings.exact["by_m"]
        yield Heading("The square-root bound for each m")
        yield Table(
            list(by_m[0]), [(str(m), *map(bound, rest)) for m, *rest in map(dict.values, by_m)]
        )
        yield Note("m is the number of pairs taken together. Here fcmi is in the raw predictions.")
    yield Heading("Bounds that do not apply")
    yield Items(reasons(findings.not_applicable.items(), ":"))


def _with_spread(each: Bound, supersamples: int) -> str:
    if each.standard_error is not None:
        return bound(each.gap, f" (s.e. {number(each.standard_error)})")
    return bound(each.gap, f" (spread {each.std:.3f})" if supersamples > 1 else "")


def _squared(findings: Findings) -> Iterator[Block]:
    if not findings.squared_gap_bounds:
        return
    yield Heading("Bounds on the squared gap")
    yield Table(
        ("bound", "E gap² ≤", "s.e.", "P(|gap| ≥ 0.5) ≤", "<kind", "<source"),
        [
            (
                name,
                bound(each.squared_gap),
                number(each.standard_error),
                bound(min(1, each.tails[-1]["probability"])),
                each.kind,
                each.source,
            )
            for name, each in findings.squared_gap_bounds.items()
        ],
        brief_columns=5,
    )
    yield Note("Here the gap is risk minus training loss. The tail is Markov's inequality.")


def curves(axis: str, x: list[int], points: Points) -> list[Block]:
    """The gap, its bounds and the losses, over epochs or over n."""
    losses = [
        Curve("held-out loss", [at.heldout_loss.mean for at in points], "measured"),
        Curve("training loss", [at.train_loss.mean for at in points], "measured", dashed=True),
    ]
    gradient = ["gradient"] * all("gradient" in at.bounds for at in points)
    lines = [
        (
            f"{place:,}",
            *(number(each.mean) for each in (at.train_loss, at.heldout_loss, at.gap)),
            *(
                text
                for name in _SHOWN
                for text in (bound(at.bounds[name].gap), number(at.bounds[name].noise_floor))
            ),
            *(bound(at.bounds[name].gap) for name in gradient),
        )
        for place, at in zip(x, points, strict=True)
    ]
    headings = [text for name in _SHOWN for text in (_WORDS[name], "noise floor")]
    headings += map(_WORDS.__getitem__, gradient)
    table = Table((axis, "training loss", "held-out loss", "gap", *headings), lines)
    return [
        Beside([gap_curves(axis, x, points), Curves("The losses", axis, x, losses, axis == "n")]),
        Folded("The figures", [table]),
    ]


def gap_curves(axis: str, x: list[int], points: Points) -> Curves:
    lines = [Curve("measured gap", [at.gap.mean for at in points], "measured")]
    for name in _SHOWN:
        found = [at.bounds[name] for at in points]
        lines.append(
            Curve(f"{_WORDS[name]} ({found[0].kind})", [b.gap for b in found], _SHOWN[name])
        )
        if any(floors := [each.noise_floor for each in found]):
            lines.append(Curve("its noise floor", floors, _SHOWN[name], dashed=True))
    if all("gradient" in at.bounds for at in points):
        capped = [min(1, at.bounds["gradient"].gap) for at in points]
        lines.append(Curve("gradient bound (estimate, cut off at 1)", capped, "flagged"))
    return Curves("The gap and its bounds (not guarantees)", axis, x, lines, axis == "n")
