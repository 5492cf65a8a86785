"""MOVED"""

# ruff: noqa
from genbound.analysis.bounds import Bound as Bound
from genbound.analysis.bounds import EpochFigures as EpochFigures
from genbound.analysis.bounds import SquaredGapBound as SquaredGapBound
from genbound.analysis.guarantee import Guarantee as Guarantee
from genbound.analysis.intervals import Spread as Spread
from genbound.analysis.losses import Losses as Losses
from genbound.analysis.losses import LossFigures as LossFigures
from genbound.analysis.rows import ClassFigures as ClassFigures
from genbound.analysis.rows import RowFigures as RowFigures
from genbound.analysis.summarize import Findings as Findings

__all__ = [
    "Bound",
    "EpochFigures",
    "SquaredGapBound",
    "Guarantee",
    "Spread",
    "Losses",
    "LossFigures",
    "ClassFigures",
    "RowFigures",
    "Findings",
]
