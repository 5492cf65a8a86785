"""Tables as people save them."""

from pathlib import Path

import pandas as pd

from genbound.data.dataset import Dataset
from genbound.data.options import ReadOptions
from genbound.data.roles import assign_roles, table_dataset


def read_table(path: Path, options: ReadOptions) -> Dataset:
    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    return table_dataset(frame, assign_roles(list(frame), options), options.task, path.name)
