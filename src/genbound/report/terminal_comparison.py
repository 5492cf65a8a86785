"""A bridge, until cli/ builds its pages."""

from rich.console import Group

from genbound.analysis.comparison import Comparison
from genbound.report.comparison import comparison_page
from genbound.report.terminal import terminal


def render(comparison: Comparison) -> Group:
    return terminal(comparison_page(comparison, thumbnails={r.name: {} for r in comparison.runs}))
