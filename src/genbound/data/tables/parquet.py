"""Parquet, whose columns already have types."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from genbound.data.options import ReadOptions
from genbound.data.tables.grid import Remarks, is_blank, tidy
from genbound.data.wording import folded
from genbound.errors import GenboundError


def read_parquet(data: bytes, options: ReadOptions, remarks: Remarks) -> pd.DataFrame:
    """An index that pandas saved stays the index, and is a column too if an option names it."""
    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise GenboundError(
            f"Cannot read the Parquet file: {error} Copy or save it again."
        ) from error
    remarks.file.append("Parquet")
    saved = (table.schema.pandas_metadata or {}).get("index_columns", [])
    levels = [name for name in saved if name in table.column_names]
    index = table.select(levels).to_pandas().index if saved else None
    if index is not None and not levels:  # a range, which is stored only as its ends
        index = table.select([0]).to_pandas().index
    named = {folded(name) for name in (options.target, options.groups, options.id_column) if name}
    places = [i for i, n in enumerate(table.column_names) if n not in levels or folded(n) in named]
    frame = pd.DataFrame({place: _plain(table.column(place)) for place in places}, copy=False)
    frame.columns = [table.column_names[place].strip() for place in places]
    if index is not None and len(index) == len(frame):
        frame.index = index
        if index.name and folded(str(index.name)) in named and not levels:
            frame[str(index.name)] = index
    return frame


def _plain(values: Any) -> pd.Series:
    """The dtype that the same column of a CSV file would get."""
    if pa.types.is_dictionary(values.type):
        if not _is_text(values.type.value_type):
            return values.to_pandas()
        values = values.cast(values.type.value_type)
    if _is_text(values.type):
        cells = tidy(values.cast(pa.large_string()).fill_null(""))
        values = pc.if_else(is_blank(cells), None, cells)
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.string()).cast(pa.float64())  # the direct cast rounds otherwise
    elif pa.types.is_boolean(values.type) and values.null_count:
        values = values.cast(pa.float64())
    elif pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("us"))
    return values.to_pandas()


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
