"""A table's file read once more, as pandas would read it, for a model fitted elsewhere."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from genbound.data.dataset import Rereading
from genbound.data.files import File, ReadOptions
from genbound.data.formats import read_content
from genbound.data.grid import Grid, Integers
from genbound.errors import GenboundError


def reread(
    path: Path, options: ReadOptions, places: dict[str, int], lines: Integers | None
) -> Rereading | None:
    """Read some columns of a file without tidying them. Return None if that cannot be done.

    Args:
        path: the file, or a folder of Parquet files.
        options: those of the first reading.
        places: each column's name, and its place in the file.
        lines: the lines that the first reading took for data, or None if the format has no lines.
    """
    if not path.is_file() and not path.is_dir():  # a pipe can be read only once
        return None
    try:
        content = read_content(File(path, options, verbatim=True))
    except GenboundError:
        return None
    if isinstance(content, pd.DataFrame):
        frame = content.iloc[:, list(places.values())].set_axis(list(places), axis=1)
        return Rereading(frame, frame)

    assert isinstance(content, Grid)
    assert lines is not None
    content.keep(np.isin(content.lines, lines))
    if len(content) != len(lines):
        return None
    cells = {name: content.column(place).cells.to_pandas() for name, place in places.items()}
    text = pd.DataFrame(cells).to_csv(index=False, header=False)

    def parse(dtype: type | None) -> pd.DataFrame:
        return pd.read_csv(
            io.StringIO(text),
            names=list(places),
            dtype=dtype,
            skip_blank_lines=False,
            low_memory=False,
        )

    return Rereading(by_pandas=parse(None), as_text=parse(str))
