"""Read the user's `slices`: columns, or their names, by which the figures are cut."""

from typing import Any

import pandas as pd

from genbound.data.dataset import Dataset
from genbound.data.source import as_columns


def slice_columns(given: Any, index: pd.Index, dataset: Dataset | None) -> pd.DataFrame | None:
    """Return the columns to slice by, or None. Names are looked up in `dataset`, if given."""
    return as_columns(given, "slices", index, dataset)
