"""A run's findings, for Python."""

from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
from rich.console import Group

from genbound.analysis.records import Bound, ClassFigures, Findings, Guarantee, Spread
from genbound.errors import Caution, GenboundError
from genbound.report import charts, terminal
from genbound.report.page import fragment
from genbound.report.page_rows import Thumbnails
from genbound.report.page_run import run_page
from genbound.report.text import as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NO_PLOT = {
    "classes": "Regression has no classes to plot. Try plot('memorization').",
    "epochs": "This run has no checkpoints to plot. Measure a network with checkpoints= "
    "(--checkpoints).",
}


class Summary:
    """The gap, the bounds, the guarantee and the rows of a run. Print it to read them."""

    def __init__(self, findings: Findings, rows: pd.DataFrame, thumbnails: Thumbnails) -> None:
        self._findings = findings
        self._rows = rows
        self._thumbnails = thumbnails

    @property
    def rows(self) -> pd.DataFrame:
        """A line for each row of X, in order, with X's index."""
        return self._rows

    @property
    def n(self) -> int:
        """How many rows, or groups, each training had."""
        return self._findings.n

    @property
    def train_loss(self) -> Spread:
        return self._findings.train_loss

    @property
    def heldout_loss(self) -> Spread:
        return self._findings.heldout_loss

    @property
    def gap(self) -> Spread:
        return self._findings.gap

    @property
    def heldout_guarantee(self) -> Guarantee:
        return self._findings.heldout_guarantee

    @property
    def bounds(self) -> dict[str, Bound]:
        """Each bound on the gap that applies, by name."""
        return self._findings.bounds

    @property
    def classes(self) -> list[ClassFigures]:
        return self._findings.classes

    @property
    def warnings(self) -> list[Caution]:
        return self._findings.warnings

    def to_dict(self) -> dict[str, Any]:
        """Everything but the rows, as in summary.json."""
        return self._findings.to_dict()

    def plot(
        self,
        kind: Literal["gap", "memorization", "classes", "epochs"] = "gap",
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw one of the report's charts on `ax`, or on a new figure, and return the axes."""
        available = {
            "gap": charts.gap(self._findings),
            "memorization": charts.memorization(self._rows),
            "classes": charts.classes(self._findings),
            "epochs": charts.epochs(self._findings),
        }
        if not isinstance(kind, str) or kind not in available:
            kinds = ", ".join(map(repr, available))
            raise GenboundError(f"kind is {kind!r}. Use one of {kinds}, and give axes as ax=.")
        if (chart := available[kind]) is None:
            raise GenboundError(_NO_PLOT[kind])
        from genbound.report.plots import draw

        return draw(chart, ax, finished=self._findings.finished)

    def _repr_html_(self) -> str:
        return fragment(run_page(self._findings, self._rows, thumbnails=self._thumbnails))

    def __repr__(self) -> str:
        cautions = terminal.warning_lines(self.warnings)
        body = terminal.render(self._findings, self._rows)
        return as_text(Group(body, *([""] if cautions else []), *cautions))
