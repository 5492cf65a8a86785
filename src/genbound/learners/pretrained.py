"""MOVED"""

# ruff: noqa
from genbound.learners.inspection import STATEMENT as STATEMENT
from genbound.learners.inspection import fitted_parts as fitted_parts
from genbound.learners.inspection import held_cautions as held_cautions

__all__ = ["STATEMENT", "fitted_parts", "held_cautions"]
