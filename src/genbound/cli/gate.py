"""Define --fail-on, which gives a command the exit status 3 if a finding reaches a level.

A command declares `fail_on: list[str] | None = FAIL_ON`, and passes its output through `gated`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import typer

from genbound.cli.command import Output
from genbound.findings.levels import LEVELS, Topic

if TYPE_CHECKING:
    from genbound.api.result import Result
    from genbound.api.run import Summary

_GATE_LEVELS = ("serious", "notable")  # the levels that --fail-on accepts


def _checked(rules: list[str] | None) -> list[str] | None:
    """Return the values of --fail-on, or refuse a misspelt one before the command starts."""
    for rule in rules or ():
        topic, colon, level = rule.rpartition(":")
        if level not in _GATE_LEVELS:
            raise typer.BadParameter(
                f"{rule!r} does not end in a level. Use serious or notable, alone or after a "
                "topic, as in leakage:notable. A finding that is unknown fails either."
            )
        if colon and topic not in get_args(Topic):
            topics = ", ".join(get_args(Topic))
            raise typer.BadParameter(f"{topic!r} is not a topic. Use one of {topics}.")
    return rules


# The declaration of the flag, for each command that has it.
FAIL_ON = typer.Option(
    None,
    metavar="[TOPIC:]LEVEL",
    help="Exit with status 3 if a finding is this bad (serious or notable), or unknown. May be "
    "repeated.",
    callback=_checked,
)


def gated(output: Output, result: "Result", rules: list[str] | None) -> Output:
    """Return the output, marked as failed if the result breaks any rule of --fail-on.

    A comparison fails if any of its runs does. The lines that say why hold no figure, so a public
    log shows nothing of the data.

    Each rule is a level, such as "serious", with or without a topic before it.
    """
    from genbound.api.run import Comparison, Summary

    summaries: dict[str, Summary] = {}
    if isinstance(result, Comparison):
        summaries = {f" in {name}": summary for name, summary in result._summaries.items()}
    elif isinstance(result, Summary):
        summaries = {"": result}
    elif rules:
        raise TypeError(f"A {type(result).__name__} has no findings for --fail-on to judge.")
    failures = [
        f"--fail-on {rule} failed{where}: {cause}"
        for where, summary in summaries.items()
        for rule in dict.fromkeys(rules or ())
        for cause in _causes(rule, summary)
    ]
    return replace(output, check_failed=output.check_failed or bool(failures), failures=failures)


def _causes(rule: str, summary: "Summary") -> Iterator[str]:
    """Yield a sentence for each way in which the summary breaks one rule."""
    topic, _, level = rule.rpartition(":")
    failing = {*LEVELS[: LEVELS.index(level) + 1], "unknown"}
    findings = [each for each in summary.findings if topic in ("", each.topic)]
    for finding in findings:
        if finding.level in failing:
            yield f"the finding on {finding.topic} is {finding.level}."
    if topic and not findings:
        yield f"there is no finding on {topic}, since that question does not apply."
