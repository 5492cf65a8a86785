"""MOVED"""

# ruff: noqa
from genbound.report.run import run_page as run_page
from genbound.report.text import assumptions as assumptions

__all__ = ["run_page", "assumptions"]
