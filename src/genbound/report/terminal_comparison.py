"""Several runs side by side, for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from genbound.analysis.comparison import Comparison
from genbound.analysis.guarantee import confidence
from genbound.analysis.records import Guarantee
from genbound.bounds.catalogue import HEADLINE
from genbound.data.wording import listing
from genbound.report import phrases
from genbound.report.terminal import heading, table
from genbound.report.text import bound, number, plain, spread


def guarantee_cell(guarantee: Guarantee) -> str:
    if guarantee.risk is None:
        return "none"
    doubt = ", in doubt" if guarantee.doubts else ""
    return f"{bound(guarantee.risk)} ({confidence(guarantee.delta)}{doubt})"


def render(comparison: Comparison) -> Group:
    runs = comparison.runs
    return Group(
        plain("Each run's figures are for training on its n rows.", "bold"),
        table(
            ("", "n", "training loss", "held-out loss", "gap", "flagged", "guaranteed risk ≤"),
            (
                (
                    run.name + ("" if run.findings.finished else " (UNFINISHED)"),
                    f"{run.findings.n:,}",
                    number(run.findings.train_loss.mean),
                    number(run.findings.heldout_loss.mean),
                    spread(run.findings.gap, run.findings.supersamples),
                    run.findings.memorization.flagged,
                    guarantee_cell(run.findings.heldout_guarantee),
                )
                for run in runs
            ),
        ),
        plain(phrases.ONE_AT_A_TIME, "dim"),
        heading("Bounds on the gap.", phrases.ESTIMATE),
        table(
            ("", *(title for name in HEADLINE for title in (name, "noise floor"))),
            (
                (
                    run.name,
                    *(
                        text
                        for each in map(run.findings.bounds.__getitem__, HEADLINE)
                        for text in (bound(each.gap), number(each.noise_floor))
                    ),
                )
                for run in runs
            ),
        ),
        *(() if comparison.is_sweep else _pairs(comparison)),
    )


def _pairs(comparison: Comparison) -> Iterator[RenderableType]:
    supersamples = {run.name: run.findings.supersamples for run in comparison.runs}
    for pair in comparison.paired:
        yield heading(f"{pair.second} minus {pair.first},", "on the same splits.")
        values = (pair.train_loss, pair.heldout_loss, pair.gap)
        line = [spread(value, supersamples[pair.first]) for value in values]
        yield table(("training loss", "held-out loss", "gap"), [line], left=0)
        yield plain(f"  Both memorize {pair.both:,} rows.")
        for name, rows in ((pair.first, pair.only_first), (pair.second, pair.only_second)):
            which = f": {listing(rows, 8)}" if rows else ""
            yield plain(f"  Only {name} memorizes {len(rows):,}{which}.")
    for each in comparison.unpaired:
        yield heading(f"{each['first']} and {each['second']} are not paired.", each["reason"])
