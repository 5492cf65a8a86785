"""Every bound of a run, and why the others do not apply."""

from collections.abc import Iterator

from genbound.analysis.records import Findings
from genbound.report import phrases
from genbound.report.blocks import Block, Heading, Items, Note, Table
from genbound.report.text import bound, bound_with_error, number


def every_bound(findings: Findings) -> Iterator[Block]:
    yield Table(
        ("bound", "gap ≤", "noise floor", "<kind", "<information in", "<source"),
        [
            (
                name,
                bound_with_error(each, findings.supersamples),
                number(each.noise_floor),
                each.kind,
                each.information,
                each.source,
            )
            for name, each in findings.bounds.items()
        ],
    )
    errors = " s.e. is the standard error from sampling the flips." if findings.flips else ""
    yield Note(f"None of these has a confidence level: they are not guarantees.{errors}")
    yield from _squared(findings)
    if findings.stability:
        yield Heading("Stability")
        yield "The change of a prediction when one training row is replaced."
        yield Table(("constant", "value", "s.e."), phrases.stability(findings))
    if findings.exact:
        lines = findings.exact["by_m"]
        yield Heading("The square-root bound for each m")
        yield Table(
            list(lines[0]), [(str(m), *map(bound, rest)) for m, *rest in map(dict.values, lines)]
        )
        yield Note("m is the number of pairs taken together. Here fcmi is in the raw predictions.")
    yield Heading("Bounds that do not apply")
    yield Items([f"{names}: {reason}" for names, reason in phrases.not_applicable(findings)])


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
    )
    yield Note("Here the gap is risk minus training loss. The tail is Markov's inequality.")
