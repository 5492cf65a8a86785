"""Load the small tables that come with scikit-learn, and the demo's table with wrong labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.files import File, ReadOptions
from genbound.data.table import table_dataset
from genbound.data.wording import folded

BUILT_IN = ("breast-cancer", "diabetes", "digits", "wine")


def _load(name: str) -> Any:
    """Return scikit-learn's record of a built-in table, with the rows as DataFrames."""
    from sklearn import datasets  # slow to import, and files do not need it

    return getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)


def read_built_in(name: str, options: ReadOptions) -> Dataset:
    """Return one of the `BUILT_IN` tables, with its classes by name.

    The label is the column `target`, unless the options name another column. An unsupervised task
    ignores that column.
    """
    table = _load(name)
    frame = table.frame
    task: TaskKind = "regression"
    if "target_names" in table:
        frame, task = frame.assign(target=table.target_names[table.target]), "classification"
    if options.task == "unsupervised":
        options = replace(options, ignore=(*options.ignore, "target"))
    elif folded(options.target or "target") == "target":
        options = replace(options, target="target", task=options.task or task)
    return table_dataset(frame, File(Path(name), options))


def flipped_breast_cancer(flips: int = 20, seed: int = 0) -> tuple[Dataset, NDArray[np.int64]]:
    """Return the breast cancer table with `flips` wrong labels, and those rows' sorted numbers."""
    table = _load("breast-cancer")
    codes = table.target.to_numpy(copy=True)
    flipped = np.sort(np.random.default_rng(seed).choice(len(codes), flips, replace=False))
    codes[flipped] = 1 - codes[flipped]
    return make_dataset(table.data, table.target_names[codes], name="breast-cancer"), flipped
