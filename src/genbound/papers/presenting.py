"""MOVED"""

# ruff: noqa
from genbound.papers.outcome import LEGEND as LEGEND
from genbound.papers.outcome import Table as Table
from genbound.papers.outcome import caveats as caveats
from genbound.papers.outcome import cost as cost
from genbound.papers.outcome import table as table

__all__ = ["LEGEND", "Table", "caveats", "cost", "table"]
