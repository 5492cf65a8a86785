"""A run's findings, for Python."""

from typing import Any

import pandas as pd
from rich.console import Group

from genbound.analysis.records import Bound, ClassFigures, Findings, Guarantee, Spread
from genbound.errors import Caution
from genbound.report import terminal
from genbound.report.text import as_text


class Summary:
    """The gap, the bounds, the guarantee and the rows of a run. Print it to read them."""

    def __init__(self, findings: Findings, rows: pd.DataFrame) -> None:
        self._findings = findings
        self._rows = rows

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

    def __repr__(self) -> str:
        cautions = terminal.warning_lines(self.warnings)
        body = terminal.render(self._findings, self._rows)
        return as_text(Group(body, *([""] if cautions else []), *cautions))
