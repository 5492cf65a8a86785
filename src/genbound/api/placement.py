"""MOVED"""

# ruff: noqa
from genbound.capacity import require_room as require_room
from genbound.execution.placement import Placement as Placement
from genbound.execution.placement import placed as placed
from genbound.execution.placement import reached as reached

__all__ = ["Placement", "placed", "reached", "require_room"]
