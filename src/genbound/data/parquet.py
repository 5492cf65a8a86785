"""This module reads a Parquet file, or a folder of parts such as Spark, Dask and pandas write."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from genbound.data.columns import ColumnReader
from genbound.data.files import File, require_columns, require_memory
from genbound.data.folders import walk
from genbound.data.grid import Column
from genbound.data.spellings import tidy_series
from genbound.data.wording import counted, folded, listing, quoted
from genbound.errors import GenboundError

_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These files show a Delta, Hudi or Iceberg table, whose Parquet files may hold deleted rows.
_TABLE_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")


def is_parquet(file: File) -> bool:
    """Return whether a file starts with Parquet's signature, and has a zero byte, unlike text."""
    return file.content.startswith(b"PAR1") and b"\0" in file.content[:4096]


def read_parquet(file: File) -> pd.DataFrame:
    """Return the table of a Parquet file, with the types and the index that it stores."""
    table = _read_table(pa.BufferReader(file.content), file.path.name)
    file.remarks.file.append("Parquet")
    return _as_frame(table, file)


def parquet_files(folder: Path) -> list[Path]:
    """Return the Parquet files below a folder, with part-2 before part-10."""
    found = []
    for parts in walk(folder):
        path = folder.joinpath(*parts)
        is_bookkeeping = any(part.startswith("_") and "=" not in part for part in parts)
        if not is_bookkeeping and path.is_file():
            with path.open("rb") as file:
                if path.suffix.lower() == ".parquet" or file.read(4) == b"PAR1":
                    found.append(path)
    return sorted(found, key=_natural_sort_key)


def _natural_sort_key(path: Path) -> list[Any]:
    """Return a key that sorts paths by their text, and the numbers in them by value."""
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def read_parquet_folder(file: File) -> pd.DataFrame:
    """Return a folder's parts as one table. A subfolder `column=value` gives its rows a value."""
    folder, paths = file.path, parquet_files(file.path)
    if any(next(folder.glob(pattern), None) for pattern in _TABLE_LOGS):
        raise GenboundError(
            f"{quoted(folder.name)} is a Delta, Hudi or Iceberg table, whose files may hold rows "
            "that were deleted. Export its current rows as Parquet."
        )
    size = sum(path.stat().st_size for path in paths)
    require_memory(size, counted(len(paths), "Parquet file"), "Name a folder with fewer.")
    names = [path.relative_to(folder) for path in paths]
    tables = [_read_table(path, str(name)) for path, name in zip(paths, names, strict=True)]
    # A file's partition is the columns and values that its folders name, as in year=2024.
    partitions = [_partition_of(name) for name in names]
    for name, part, partition in zip(names, tables, partitions, strict=True):
        differing = set(part.column_names) ^ set(tables[0].column_names)
        differing |= set(partition) ^ set(partitions[0])
        if differing:
            raise GenboundError(
                f"{quoted(str(names[0]))} and {quoted(str(name))} are not parts of one table: only "
                f"one of them has {listing(sorted(differing))}. Name one file."
            )
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise GenboundError(
            f"The Parquet files in {quoted(folder.name)} have different types: {error}. Save them "
            "with one schema, or name one file."
        ) from error
    file.remarks.file.append(counted(len(paths), "Parquet file"))

    row_counts = [len(each) for each in tables]
    for column in partitions[0]:
        if column not in table.column_names:
            values = _partition_values(column, [each[column] for each in partitions], file)
            table = table.append_column(column, pa.array(values.repeat(row_counts)))
    return _as_frame(table, file)


def _read_table(source: Any, name: str) -> Any:
    """Return the Arrow table in a path or a buffer. `name` is what messages call the file."""
    try:
        with pyarrow.parquet.ParquetFile(source) as parquet:
            require_columns(parquet.metadata.num_columns, "The file")
            return parquet.read()
    except (pa.ArrowException, OSError) as error:
        raise GenboundError(
            f"Cannot read the Parquet file {quoted(name)}: {error} Copy or save it again."
        ) from error


def _partition_of(path: Path) -> dict[str, str]:
    """Return the columns and values that the folders of a path name, as in `year=2024`."""
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {unquote(column): unquote(value) for column, value in pairs}


def _partition_values(name: str, texts: list[str], file: File) -> pd.Series:
    """Return the column `name`, whose `texts` come from folders' names, with one for each file.

    The texts become numbers or dates where they can. They stay text if two of them, such as "1.1"
    and "1.10", would become equal.
    """
    texts = ["" if text == _MISSING_PARTITION else text for text in texts]
    column = Column(name, pa.array(texts, pa.large_string()), np.arange(len(texts)) + 1, "file")
    reader = ColumnReader(file.options, file.remarks, point_is_usual=True)
    typed, as_written = pd.Series(reader.read_leniently(column)), tidy_series(column.written)
    return typed if typed.nunique() == as_written.nunique() else as_written


def _as_frame(table: Any, file: File) -> pd.DataFrame:
    """Return an Arrow table as a DataFrame.

    An index that pandas saved stays the index, and is a column too if an option names it.
    """
    options, names = file.options, table.column_names
    saved = (table.schema.pandas_metadata or {}).get("index_columns", [])
    # These are the columns of the file in which pandas saved its index.
    levels = [name for name in saved if name in names]
    # A RangeIndex is stored only as its ends, and converting any column, such as the first, gives
    # it back. Partitioning reorders the rows, so in a folder such an index is wrong and is dropped.
    has_index = bool(levels) if file.path.is_dir() else bool(saved)
    index = table.select(levels or [0]).to_pandas().index if has_index else None
    named = {folded(name) for name in (options.target, options.groups, options.id_column) if name}
    places = [i for i, name in enumerate(names) if name not in levels or folded(name) in named]
    # A `verbatim` reading keeps pandas' own types. Otherwise they become those of a CSV file.
    convert = pa.ChunkedArray.to_pandas if file.verbatim else _as_plain_series
    columns = {place: convert(table.column(place)) for place in places}
    frame = pd.DataFrame(columns, copy=False)  # by place, since names may repeat
    frame.columns = [names[place].strip() for place in places]
    if index is not None and len(index) == len(frame):
        frame.index = index
        if index.name and folded(str(index.name)) in named and not levels:
            frame[str(index.name)] = index
    return frame


def _as_plain_series(values: Any) -> pd.Series:
    """Return an Arrow column with the dtype that the same column of a CSV file would get."""
    text = (pa.string(), pa.large_string(), pa.string_view())
    if (values.type.value_type if pa.types.is_dictionary(values.type) else values.type) in text:
        return tidy_series(values)
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string()).cast(pa.float64())  # A direct cast rounds differently.
    elif pa.types.is_boolean(values.type) and values.null_count:
        values = values.cast(pa.float64())
    elif pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("us"))
    elif pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    return values.to_pandas()
