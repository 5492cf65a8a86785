"""This module recognizes a file's format, and has the readers of NPZ, Excel, JSON and libsvm.

Each format is an entry of `FORMATS`, with a test and a reader. A reader returns:

- a Grid, if the header and the columns' types are still to be found;
- a DataFrame, if the format declares them;
- a Dataset, if the format has no named columns.
"""

import io
import itertools
import json
import re
import reprlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook
from scipy import sparse

from genbound.data import idx
from genbound.data.arff_format import read_arff
from genbound.data.build import make_dataset
from genbound.data.columns import narrowed
from genbound.data.dataset import Dataset
from genbound.data.delimited import read_delimited
from genbound.data.files import ZIP_START, File, require_columns, require_memory
from genbound.data.grid import Grid
from genbound.data.layout import HEAD_ROWS
from genbound.data.parquet import is_parquet, read_parquet, read_parquet_folder
from genbound.data.wording import counted, find_column, folded, listing, quoted, suggestion
from genbound.errors import GenboundError

Content: TypeAlias = Grid | pd.DataFrame | Dataset

DEEPEST_JSON = 100  # levels of nested objects
SPARSEST_JSON = 200  # the most cells for each given value, in a table of over LARGE_JSON cells
LARGE_JSON = 10_000_000
MOST_SPARSE_COLUMNS = 100_000_000
_TOO_DEEP = f"is nested deeper than the limit of {DEEPEST_JSON} levels"


def _read_npz(file: File) -> Dataset:
    """Return the data of an NPZ file, in which --target, --groups and --id-column name arrays."""
    path, options = file.path, file.options
    if options.ignore or options.image_size is not None:
        raise GenboundError("An NPZ file is read as it is. Leave out --ignore and --image-size.")
    if not zipfile.is_zipfile(path):
        raise GenboundError(
            f"{quoted(path.name)} is not an NPZ file. Save it with numpy.savez(path, X=X, y=y)."
        )
    with np.load(path, allow_pickle=False) as archive:
        size = sum(member.file_size for member in archive.zip.infolist())
        require_memory(size, "The arrays, once unpacked,", "Save fewer rows, or a smaller type.")
        groups = options.groups or ("groups" if "groups" in archive else None)
        has_labels = options.needs_labels or ("y" in archive and options.task != "unsupervised")
        target = options.target or ("y" if has_labels else None)
        names = {"X": "X", "y": target, "groups": groups, "ID": options.id_column}
        arrays = {role: _array(archive, name) for role, name in names.items() if name is not None}
        others = [name for name in archive if name != "X"]
    dataset = make_dataset(
        arrays["X"], arrays.get("y"), task=options.task, groups=arrays.get("groups"), name=path.name
    )

    def column(name: str) -> NDArray[Any]:
        """Load an array that has a value for each row."""
        with np.load(path, allow_pickle=False) as archive:
            values = _array(archive, name)
        if values.shape not in ((len(dataset),), (len(dataset), 1)):
            raise GenboundError(f"The array {quoted(name)} must have one value for each row.")
        return values.ravel()

    ids = options.id_column
    read = ", ".join(f"{role} ({array.dtype}, {array.shape})" for role, array in arrays.items())
    file.remarks.file.append(f"arrays: {read}")
    index = dataset.index if ids is None else pd.Index(column(ids), name=ids)
    # Every array but X can be named as a column later, and is loaded only then.
    aside = {name: partial(column, name) for name in others}
    return file.remarks.attach(dataset, index=index, aside=aside)


def _array(archive: Any, name: str) -> NDArray[Any]:
    """Load an array from an open NPZ file, or say why that cannot be done."""
    if name not in archive:
        raise GenboundError(
            f"The NPZ file has no array {quoted(name)}, only {listing(archive, 20)}."
            f"{suggestion(name, archive)} Save it with numpy.savez(path, X=X, y=y)."
        )
    try:
        return np.asarray(archive[name])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise GenboundError(
            f"Cannot read the array {quoted(name)}: {error}. Save it again, as numbers or as text "
            "with astype(str). Pickled objects are not loaded, since they can run code."
        ) from error


def _read_workbook(file: File) -> Grid:
    """Return the cells of one sheet of a workbook.

    The sheet is that of --sheet, or otherwise the sheet that has the target's name in a cell, or
    otherwise the only sheet that is not empty.
    """
    wanted, target = file.options.sheet, folded(file.options.target or "")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.content))
        names = book.sheet_names if wanted is None else [_sheet_named(wanted, book.sheet_names)]
        sheets = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in names}
    except CalamineError as error:
        raise GenboundError(
            f"Cannot read the workbook: {error}. Save it again, without a password."
        ) from error

    def has_target(name: str) -> bool:
        return any(folded(str(cell)) == target for row in sheets[name][:HEAD_ROWS] for cell in row)

    # Empty sheets drop out, and then those without the target, unless that would leave none.
    names = [name for name in names if sheets[name]] or names[:1]
    name, *others = [name for name in names if target and has_target(name)] or names
    if others:
        raise GenboundError(
            f"The table could be in any of the sheets {listing([name, *others], 20)}. "
            "Choose one with --sheet."
        )
    among = f" of {len(book.sheet_names)}" if len(book.sheet_names) > 1 else ""
    file.remarks.file.append(f"a workbook, sheet {quoted(name)}{among}")
    return Grid.of_values(list(enumerate(sheets[name], 1)), unit="row")


def _sheet_named(wanted: str, names: list[str]) -> str:
    """Return the name of the sheet that --sheet gives by its name or its number."""
    is_number = wanted.isdecimal() and 1 <= int(wanted) <= len(names)
    if is_number and folded(wanted) not in map(folded, names):
        return names[int(wanted) - 1]
    return find_column(wanted, names, "--sheet", noun="sheet")


def _is_json(file: File) -> bool:
    """Return whether a file is named as JSON, or starts with an object or an array of objects."""
    named = {".json", ".jsonl", ".ndjson"}.intersection(map(str.lower, file.path.suffixes))
    return bool(named or re.match(r'\s*(\[\s*)?\{\s*"', file.head))


def _read_json(file: File) -> Grid:
    """Return JSON Lines, or an array of objects, as a grid whose first row holds the keys."""
    is_array = re.match(r"\s*\[\s*\{", file.head) is not None
    unit = "record" if is_array else "line"
    file.remarks.file.insert(0, "a JSON array" if is_array else "JSON Lines")
    parsed = ((n, _parse_json(text, n)) for n, text in enumerate(file.lines(), 1) if text.strip())
    keys: dict[str, None] = {}  # in the order of their first appearance
    rows: dict[int, list[Any]] = {}
    value_count = 0
    for line, record in enumerate(_parse_json(file.text().read(), 1), 1) if is_array else parsed:
        where = f"{unit.capitalize()} {line}"
        if not isinstance(record, dict):
            raise GenboundError(
                f"{where} is {quoted(reprlib.repr(record))}, not a JSON object. "
                'Write each row as {"column": value, ...}.'
            )
        values = dict(_flattened(record, where))
        keys |= dict.fromkeys(values)
        require_columns(len(keys), "The file")
        rows[line] = [values.get(key) for key in keys]
        value_count += len(values)
        # Every key becomes a column, so rows with keys of their own would give a huge, empty table.
        if len(keys) * (len(rows) + 1) > max(LARGE_JSON, SPARSEST_JSON * value_count):
            raise GenboundError(
                f"Up to {unit} {line} there are {len(keys):,} different keys, such as "
                f"{quoted(next(reversed(keys)))}. The limit is {SPARSEST_JSON} cells for each "
                "value given. Give all rows the same keys, or save sparse numbers as libsvm."
            )
    rows = {0: list(keys)} | rows  # The header has no line in the file, and gets the number 0.
    for row in rows.values():
        row += [None] * (len(keys) - len(row))
    # Text cannot hold a list, so each column with lists is also kept as Python objects.
    objects = {
        place: pd.Series(list(column), list(rows), dtype=object)
        for place, column in enumerate(zip(*rows.values(), strict=True))
        if list in map(type, column)
    }
    return Grid.of_values(list(rows.items()), unit=unit, point_is_usual=True, objects=objects)


def _parse_json(text: str, first_line: int) -> Any:
    """Return the value of some JSON text, which starts at this line of the file."""
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        found = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise GenboundError(
            f"Line {first_line + error.lineno - 1} is not valid JSON ({error.msg}, near "
            f"{quoted(found)}). Correct it: each line must hold one object."
        ) from error
    except (RecursionError, ValueError) as error:
        raise GenboundError(
            f"Line {first_line} {_TOO_DEEP}, or has too long a number. Simplify that row."
        ) from error


def _flattened(record: dict[str, Any], where: str, *above: str) -> Iterator[tuple[str, Any]]:
    """Yield an object's keys and values, with nested keys joined as in `address.city`.

    `where` names the object's line, for messages. `above` holds the keys of the enclosing objects.
    """
    if len(above) >= DEEPEST_JSON:
        raise GenboundError(f"{where} {_TOO_DEEP}. Simplify that row.")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, where, *above, key)
        else:
            yield ".".join((*above, key)), value


def _first_lines(file: File, comment: str) -> list[str]:
    """Return the first five lines that have content, without what follows the `comment` sign."""
    lines = (line.partition(comment)[0].strip() for line in io.StringIO(file.head))
    return list(itertools.islice(filter(None, lines), 5))


def _is_arff(file: File) -> bool:
    """Return whether a file starts with ARFF's `@relation`."""
    return "".join(_first_lines(file, "%")).lower().startswith("@relation")


def _is_libsvm(file: File) -> bool:
    """Return whether a file is named as libsvm, or its lines start like `1 3:0.5`."""
    starts = [line.split(maxsplit=3)[:3] for line in _first_lines(file, "#")]
    row = re.compile(r"[-+\d.,e]+( (qid|\d+):[-+\d.e]+)*", re.I)
    named = {".svm", ".libsvm", ".svmlight"}.intersection(map(str.lower, file.path.suffixes))
    fit = all(row.fullmatch(" ".join(start)) for start in starts)
    return bool(named) or (fit and any(start[1:] for start in starts))


def _read_libsvm(file: File) -> Dataset:
    """Return the sparse data of a libsvm file. The rows of each query, `qid`, are a group."""
    from sklearn.datasets import load_svmlight_file

    file.options.refuse_table_options("libsvm files", "encoding")
    in_utf8 = io.BytesIO("".join(file.lines()).encode())
    try:
        X, y, queries = load_svmlight_file(in_utf8, query_id=True)
    except (ValueError, OverflowError) as error:
        raise GenboundError(
            f"Cannot read the libsvm file: {error!s:.200}. Give each line one label and then "
            "index:value pairs, by rising index."
        ) from error
    if X.shape[1] > MOST_SPARSE_COLUMNS:
        raise GenboundError(
            f"The file has an index near {X.shape[1]:,}, and the limit is "
            f"{MOST_SPARSE_COLUMNS:,} columns. Number the features consecutively."
        )
    # Building the matrix again gives it 32-bit indices, which many learners require.
    X = sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)
    # `narrowed` turns the labels into integers if all are whole numbers.
    y, groups = narrowed(y), queries if len(queries) else None
    dataset = make_dataset(X, y, task=file.options.task, groups=groups, name=file.path.name)
    size = f"{counted(len(y), 'row')}, {counted(X.shape[1], 'sparse feature')}"
    file.remarks.file.insert(0, f"libsvm: {size}" + ("" if groups is None else "; groups from qid"))
    # These functions give the columns that an option can name.
    aside = {"label": y.copy} | ({} if groups is None else {"qid": queries.copy})
    return file.remarks.attach(dataset, aside=aside)


# Each entry is a test and a reader. The first format whose test passes reads the file. Binary
# formats come first. A workbook starts as a ZIP archive does, or with the signature of old .xls.
FORMATS: dict[str, tuple[Callable[[File], bool], Callable[[File], Content]]] = {
    "Parquet folder": (lambda file: file.path.is_dir(), read_parquet_folder),
    "NPZ": (lambda file: file.path.suffix.lower() == ".npz", _read_npz),
    "IDX": (idx.is_idx, idx.read_idx),
    "Parquet": (is_parquet, read_parquet),
    "workbook": (lambda file: file.content[:4] in (ZIP_START, b"\xd0\xcf\x11\xe0"), _read_workbook),
    "JSON": (_is_json, _read_json),
    "ARFF": (_is_arff, read_arff),
    "libsvm": (_is_libsvm, _read_libsvm),
    "CSV": (lambda file: True, read_delimited),
}


def read_content(file: File) -> Content:
    """Recognize a file's format, and return the result of that format's reader."""
    return next(read(file) for fits, read in FORMATS.values() if fits(file))
