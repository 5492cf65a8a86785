"""A bridge, until the certificate's report is written as blocks."""

from genbound.report.text import RISK, guarantee_mark

__all__ = ["RISK", "assuming", "guarantee_mark"]


def assuming(assumptions: list[str]) -> str:
    return f"It assumes that {'; '.join(assumptions)}."
