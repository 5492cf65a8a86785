"""However a table is saved, it gives the Dataset of the frame that it was saved from."""

import csv
import datetime
import functools
import io
import json
import unicodedata

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from genbound.data.build import make_dataset
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError

FEATURES = {
    "day": [datetime.date(2024, month, 3 * month + 1) for month in range(1, 9)],
    "visits": [1200, 35, 14000, 7, 999, 1000, 23456, 8],
    "income": [1234.5, -20.25, 1234567.89, 0.125, -9876.5, 3.0, 41.7, 1.234],
    "score": [0.5, None, 1.5, -2.5, 3.25, 4.0, 5.5, 6.5],
    "city": ["Zürich", "São Paulo", "New York", "Köln", "NA", "Köln", "a, b; c", 'the "Hague"'],
    "member": [True, False, False, True, True, False, True, False],
}
LABELS = {
    "classification": ["NA", "None", "EU", "NA", "EU", "None", "NA", "EU"],
    "regression": [1500.5, -2.25, 3.125, 4000.0, 5.5, 6.75, -7000.5, 8.1],
}
HEADER = [*FEATURES, "label"]


@pytest.fixture(params=LABELS)
def task(request):
    return request.param


def frame(task):
    return pd.DataFrame(FEATURES | {"label": LABELS[task]})


def rows(task):
    return [HEADER, *map(list, zip(*FEATURES.values(), LABELS[task], strict=True))]


@functools.cache
def expected(task):
    features = pd.DataFrame(FEATURES).astype({"day": "datetime64[us]"})
    return data_fingerprint(make_dataset(features, LABELS[task]))


def check(path, task, **options):
    dataset = read_dataset(path, ReadOptions(target="Label ", **options))
    assert data_fingerprint(dataset) == expected(task)
    assert len(dataset.notes) <= 5
    return dataset


def as_csv(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(table)
    return text.getvalue()


def save(table, path, **dialect):
    if path.suffix == ".csv":
        path.write_bytes(as_csv(table, **dialect).encode())
    else:
        book = openpyxl.Workbook()
        for row in table:
            book.active.append(row)
        book.save(path)
    return path


def cells(spell, *types):
    return lambda table: [[spell(c) if type(c) in types else c for c in row] for row in table]


def numbers(spell):
    return cells(spell, int, float)


def marks(thousands, decimal):
    return numbers(lambda n: f"{n:,}".translate({ord(","): thousands, ord("."): decimal}))


def dates(spelling):
    return cells(lambda day: day.strftime(spelling), datetime.date)


SPELLINGS = {
    "clean": lambda table: table,
    "numbers as text": numbers(str),
    "exponents": numbers(lambda n: f"{n:.10E}"),
    "whole with a point": numbers(lambda n: str(float(n))),
    "decimal comma": marks("", ","),
    "thousands commas": marks(",", "."),
    "thousands points": marks(".", ","),
    "thousands spaces": marks("\u202f", ","),
    "thousands apostrophes": marks("'", "."),
    "currency": numbers(lambda n: f"{n} €"),
    "typographic minus": numbers(lambda n: str(n).replace("-", "−")),
    "brackets": numbers(lambda n: f"({-n})" if n < 0 else n),
    "trailing minus": numbers(lambda n: f"{-n}-" if n < 0 else n),
    "full-width digits": numbers(lambda n: str(n).replace("5", "５")),
    "N/A": cells(lambda _: "N/A", type(None)),
    "spreadsheet error": cells(lambda _: "#DIV/0!", type(None)),
    "boolean case": cells(lambda flag: str(flag).upper(), bool),
    "stray spaces": cells(lambda cell: f" {cell} ", str, int, float),
    "no-break spaces": cells(lambda text: text.replace(" ", "\u00a0"), str),
    "separate accents": cells(lambda text: unicodedata.normalize("NFD", text), str),
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%m/%d/%y"),
    "dotted dates": dates("%d.%m.%Y %H:%M"),
    "year first": dates("%Y/%m/%d"),
    "month names": dates("%d %b %Y"),
}
TOTALS = ["Total", sum(FEATURES["visits"]), round(sum(FEATURES["income"]), 2), "", "", "", 1]
LAYOUTS = {
    "title": (lambda t: [["Survey, 2024"], [], *t], "above the header"),
    "export details": (lambda t: [["Target", "label"], ["Rows", 8], *t], "above the header"),
    "two headers": (lambda t: [["A"] * 3 + ["B"] * 4, *t], "above the header"),
    "units": (lambda t: [t[0], ["", "n", "EUR", "-", "", "", ""], *t[1:]], "units in"),
    "no units": (lambda t: [t[0], ["", "-", "-", "-", "", "", ""], *t[1:]], "units in"),
    "empty rows": (lambda t: [*t[:3], [], [" "], [""] * 7, *t[3:]], "3 empty"),
    "header again": (lambda t: [*t[:4], t[0], *t[4:]], "1 repeated header"),
    "totals": (lambda t: [*t, TOTALS], "totals in"),
    "footnote": (lambda t: [*t, [], ["Source: our survey"]], "a remark in"),
    "code fence": (lambda t: [["```csv"], *t, ["```"]], "a remark in"),
    "margins": (lambda t: [[], *([None, *row, None] for row in t)], "1 empty"),
    "empty column": (lambda t: [[*t[0], "x"], *([*r, None] for r in t[1:])], "without values"),
    "row numbers": (lambda t: [[i or None, *row] for i, row in enumerate(t)], "row IDs from"),
}


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("change", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings(tmp_path, task, name, change):
    check(save(change(rows(task)), tmp_path / name, delimiter=";"), task)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(("change", "note"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_and_what_is_said_of_them(tmp_path, task, name, change, note):
    dataset = check(save(change(rows(task)), tmp_path / name), task)
    assert note in " ".join(dataset.notes)


TEXTS = {
    "tabs": lambda t: as_csv(t, delimiter="\t"),
    "pipes": lambda t: as_csv(t, delimiter="|"),
    "spaces": lambda t: as_csv(t, delimiter=" ", quoting=csv.QUOTE_ALL),
    "quoted": lambda t: as_csv(t, quoting=csv.QUOTE_ALL),
    "quoted decimal commas": lambda t: as_csv(marks("", ",")(t)),
    "space after separator": lambda t: as_csv(t, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "declared separator": lambda t: "sep=;\n" + as_csv(t, delimiter=";"),
    "separator after rows only": lambda t: as_csv([t[0], *([*row, ""] for row in t[1:])]),
    "Windows line ends": lambda t: as_csv(t, lineterminator="\r\n"),
    "old Mac line ends": lambda t: as_csv(t, lineterminator="\r"),
    "mixed line ends": lambda t: as_csv(t).replace("\n", "\r\n", 3).rstrip(),
}


@pytest.mark.parametrize("write", TEXTS.values(), ids=TEXTS)
def test_dialects(tmp_path, task, write):
    (tmp_path / "t.TXT").write_bytes(write(rows(task)).encode())
    check(tmp_path / "t.TXT", task)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings(tmp_path, task, encoding):
    (tmp_path / "t.csv").write_bytes(as_csv(rows(task)).encode(encoding))
    guessed = [caution.name for caution in check(tmp_path / "t.csv", task).cautions]
    assert guessed == ["encoding_guessed"] * (encoding == "cp1252")
    assert not check(tmp_path / "t.csv", task, encoding=encoding).cautions


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_its_mark_or_the_option(tmp_path, task, encoding):
    (tmp_path / "t.csv").write_bytes(("\ufeff" + as_csv(rows(task))).encode(encoding))
    assert not check(tmp_path / "t.csv", task).cautions
    (tmp_path / "t.csv").write_bytes(as_csv(rows(task)).encode(encoding))
    with pytest.raises(GenboundError, match="--encoding"):
        check(tmp_path / "t.csv", task)
    check(tmp_path / "t.csv", task, encoding=encoding)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar.gz"])
def test_compression(tmp_path, suffix):
    frame("regression").to_csv(tmp_path / f"t.csv.{suffix}", index=False)
    assert check(tmp_path / f"t.csv.{suffix}", "regression").name == f"t.csv.{suffix}"


@pytest.mark.parametrize("form", ["lines", "array", "zstd"])
def test_json(tmp_path, task, form):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows(task)[1:]]
    del records[1]["score"]
    lines = [json.dumps(record, default=str) for record in records]
    text = (f"[{','.join(lines)}]" if form == "array" else "\r\n\r\n".join(lines)).encode()
    (tmp_path / "t").write_bytes(
        pa.compress(text, "zstd", asbytes=True) if form == "zstd" else text
    )
    check(tmp_path / "t", task)


def test_parquet_keeps_its_index(tmp_path, task):
    table = frame(task).astype({"city": "category", "visits": "Int64"})
    for index in (pd.Index(list("stuvwxyz"), name="id"), pd.RangeIndex(5, 13, name="id")):
        table.set_axis(index).to_parquet(tmp_path / "t.parquet")
        for options in ({}, {"id_column": "id"}):
            assert check(tmp_path / "t.parquet", task, **options).index.tolist() == list(index)


def test_the_sheet_with_the_target_is_chosen(tmp_path, task):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["A survey"]}).to_excel(book, sheet_name="Notes")
        frame(task).to_excel(book, sheet_name="Data")
    assert "sheet 'Data' of 2" in check(tmp_path / "t.xlsx", task).notes[0]
