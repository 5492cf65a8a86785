"""This module reads a table's file a second time, as pandas would read it.

A model that was fitted elsewhere may expect pandas' reading, which keeps stray spaces and takes
`NA` for a missing value. The package `learners` decides which reading such a model gets.
"""

import io
from functools import partial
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
        options: the options of the first reading.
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
    cells = {name: content.column(place).written.to_pandas() for name, place in places.items()}
    # The cells go through plain CSV, so that pandas itself chooses their types.
    text = pd.DataFrame(cells).to_csv(index=False, header=False)
    parse = partial(pd.read_csv, names=list(places), skip_blank_lines=False, low_memory=False)
    return Rereading(parse(io.StringIO(text)), as_text=parse(io.StringIO(text), dtype=str))
