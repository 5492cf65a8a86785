"""MOVED"""

# ruff: noqa
from genbound.data.source import Source as Source, as_dataset as as_dataset
from genbound.runs.losses import GivenLoss as GivenLoss

as_loss = GivenLoss.of
__all__ = ["Source", "as_dataset", "as_loss", "GivenLoss"]
