"""A table that could be misread is refused or remarked on, and an option settles it."""

import gzip

import numpy as np
import pandas as pd
import pytest

from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path, ReadOptions(**{"target": "y"} | options))

    return read


def column(values, separator=";"):
    rows = (f"{value}{separator}{'ab'[row % 2]}\n" for row, value in enumerate(values.split()))
    return f"x{separator}y\n" + "".join(rows)


CLEAN = "u,x,y\n1,2,a\n3,4,b\n5,6,a\n7,8,b\n"
BOTH_WAYS = column("1.234 5.678 12 9.000")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"target": None}, "--target. The columns are 'u', 'x', 'y'"),
        (CLEAN.replace("y", "species"), {"target": "speceis"}, "Did you mean 'species'"),
        (CLEAN, {"target": "a"}, "no column 'a'"),
        (CLEAN, {"ignore": ("z",)}, r"no column 'z' \(--ignore\)"),
        (CLEAN, {"groups": "y"}, "both --target and --groups"),
        (CLEAN, {"ignore": ("u", "x")}, "no columns"),
        (CLEAN, {"separator": "::"}, "--separator"),
        (CLEAN, {"decimal": ";"}, "--decimal"),
        (CLEAN, {"encoding": "utf-9"}, "--encoding"),
        (CLEAN, {"header_row": 9}, "--header-row"),
        (CLEAN.encode() + b"1,2,\xe9\n", {"encoding": "utf-8"}, "Line 6.*--encoding"),
        (BOTH_WAYS, {}, "'1.234' in line 2.*--decimal"),
        (column('7 "1,234" 5 6', ","), {}, "'1,234' in line 3.*--decimal"),
        (column("1.5 2.5 3,5 4.5"), {}, "'3,5' in line 4.*decimal mark"),
        (column("1.5 2.5 3.5 4.5"), {"decimal": ","}, "'1.5' in line 2.*--decimal"),
        (column("1 2 3O 4"), {}, "'3O' in line 4.*--ignore"),
        (column("1 2 3O 4"), {"target": "x"}, "'3O' in line 4.*--task classification"),
        (column("01/02/2024 03/04/2024 " * 2), {}, "line 2.*2024-02-01 or 2024-01-02"),
        (column("2024-01-01 2024-02-30 2024-01-03 2024-01-04"), {}, "'2024-02-30' in line 3"),
        (column("13/01/2024 01/14/2024 " * 2), {}, "'01/14/2024' in line 3"),
        (CLEAN.replace("3,4,b", "3,4"), {}, "Line 3 has 2 fields"),
        (CLEAN.replace("3,4,b", "3,4,5,b"), {}, "Line 3 has 4 fields"),
        (CLEAN.removeprefix("u,"), {}, "Line 2 has 3 fields"),
        (CLEAN.replace("4,b", '4,"b'), {}, "quote opens in line 3"),
        (CLEAN.replace("u,", "x,"), {}, "'x' more than once"),
        (CLEAN.partition("\n")[2], {}, "--header-row 0"),
        (CLEAN.replace("3,4,b", "\n3,4,"), {}, "label .* missing in line 4"),
        (column("0 1 NA 1"), {"target": "x"}, "label .* missing in line 4"),
        (column("0 1 NA 1"), {"groups": "x"}, "group .* missing in line 4"),
        ("label\n", {}, "no rows"),
        ("", {}, "empty"),
        (",,\n,,\n", {}, "empty"),
        ('{"x": 1, "y": 2}\n{"x": 1,}\n', {}, "Line 2 is not valid JSON"),
        ('{"x": 1, "y": 2}\n[1]\n', {}, "Line 2 .* not a JSON object"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "Cannot unpack"),
        (b"PAR1\0\0\0", {}, "Cannot read the Parquet"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), {}, "Cannot read the workbook"),
        (np.random.default_rng(0).bytes(5000), {}, "not CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refusals_name_the_cause(read, content, options, message):
    with pytest.raises(GenboundError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        (BOTH_WAYS, {"decimal": "."}, [1.234, 5.678, 12, 9]),
        (BOTH_WAYS, {"decimal": "comma"}, [1234, 5678, 12, 9000]),
        (BOTH_WAYS.replace(";", ","), {}, [1.234, 5.678, 12, 9]),
        (BOTH_WAYS.replace(";", ":"), {"separator": ":", "decimal": "."}, [1.234, 5.678, 12, 9]),
        (column("1.234 5.678 12 ."), {}, pytest.approx([1.234, 5.678, 12, np.nan], nan_ok=True)),
        (column("007 010 7 ."), {}, pytest.approx([7, 10, 7, np.nan], nan_ok=True)),
        (column("007 010 7 10"), {}, ["007", "010", "7", "10"]),
        (column("5% 10% 12.5% 100%"), {}, [0.05, 0.1, 0.125, 1]),
        (column("$1 €2 $3 €4"), {}, ["$1", "€2", "$3", "€4"]),
        (column("1.2.3 1.2.10 2.0.1 1.2.3"), {}, ["1.2.3", "1.2.10", "2.0.1", "1.2.3"]),
        (column("9007199254740993 1 2 3"), {}, [9007199254740993, 1, 2, 3]),
        (column("0.1 0.30000000000000004 1e-320 2"), {}, [0.1, 0.1 + 0.2, 1e-320, 2]),
        (column("2024-01-01T02:00+02:00 " * 4), {}, [pd.Timestamp("2024-01-01")] * 4),
        ('x,y\n"1\r\nb",a\nc,b\nd,a\ne,b\n', {}, ["1\nb", "c", "d", "e"]),
        ("p;q\n" + column("1 2 3 4"), {"header_row": 2}, [1, 2, 3, 4]),
    ],
)
def test_values_are_read_as_meant(read, content, options, values):
    assert read(content, **options).X["x"].tolist() == values


def test_a_date_column_of_day_counts(read):
    dataset = read(column("45292 45293 45294 45295").replace("x", "Start date"))
    assert dataset.X["Start date"].tolist() == list(pd.date_range("2024-01-01", periods=4))
    assert "a spreadsheet's dates" in dataset.notes[1]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (column("0 1 2 " * 10 + "3+ 3+"), "mixed_column"),
        (column("1 2 inf 4"), "infinite_values"),
        (CLEAN + "9,9,a \n", "similar_labels"),
        (CLEAN + "9,9,A\n", "similar_labels"),
        (CLEAN + "9,9,a.\n", "similar_labels"),
        ("firm,x,y\nA,1,a\nB,2,b\nC,4,a\nTotal,3,b\n", "possible_totals"),
    ],
)
def test_doubts_keep_every_row(read, content, name):
    dataset = read(content)
    assert [caution.name for caution in dataset.cautions] == [name]
    assert len(dataset) == content.count("\n") - 1


def test_a_file_without_a_header(read):
    dataset = read(CLEAN.partition("\n")[2], header_row=0, target="column_3")
    assert dataset.X.to_dict("list") == {"column_1": [1, 3, 5, 7], "column_2": [2, 4, 6, 8]}


def test_groups_ids_and_ignored_columns_are_not_features(read):
    text = "id,g,junk,x,y\n01,1.1,1,5,a\n02,1.10,2,6,b\n03,1.1,oops,7,a\n04,NA,4,8,b\n"
    dataset = read(text, id_column="ID", groups="g", ignore=("junk",))
    assert list(dataset.X) == ["x"]
    assert dataset.index.tolist() == ["01", "02", "03", "04"]
    assert dataset.groups.tolist() == [0, 1, 0, 2]


def labelled(labels, rows=8):
    return "x,y\n" + "".join(f"{row},{labels[row % 2]}\n" for row in range(rows))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("labels", ["é a", "größer niño", "Ö Ä", "½ ©", "£x €y", "ÄÖÜ “é”"])
def test_western_text_is_read_whatever_its_length(read, encoding, labels):
    for rows in (8, 11, 600):
        assert (
            read(labelled(labels.split(), rows).encode(encoding)).y[:2].tolist() == labels.split()
        )


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1251", ["здоровый", "больной"]), ("cp932", ["これは良性です", "これは悪性です"])],
)
def test_other_code_pages_need_the_option(read, encoding, labels):
    content = labelled(labels).encode(encoding)
    assert read(content, encoding=encoding).y[:2].tolist() == labels
    try:
        message = read(content).cautions[0].message
    except GenboundError as error:  # some bytes mean nothing in cp1252
        message = str(error)
    assert "--encoding" in message
    assert encoding in message


def test_several_sheets_need_the_option(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name, x in (("Old", 1.234), ("New", 5.678)):
            pd.DataFrame({"x": x, "y": list("abab")}).to_excel(book, sheet_name=name, index=False)
    for sheet, message in ((None, "'Old', 'New'.*--sheet"), ("Nev", "Did you mean 'New'")):
        with pytest.raises(GenboundError, match=message):
            read_dataset(tmp_path / "t.xlsx", ReadOptions(target="y", sheet=sheet))
    for sheet in ("new", "2"):
        dataset = read_dataset(tmp_path / "t.xlsx", ReadOptions(target="y", sheet=sheet))
        assert dataset.X["x"].tolist() == [5.678] * 4


def test_a_typo_far_down_a_long_irregular_file(read):
    text = "Title\n" + column("1.5 " * 30_000 + "1.5x")
    with pytest.raises(GenboundError, match=r"'1\.5x' in line 30003"):
        read(text)


@pytest.mark.parametrize(("order", "month"), [("day", 2), ("month", 1)])
def test_the_date_order_settles_ambiguous_dates(tmp_path, order, month):
    path = tmp_path / "dates.csv"
    path.write_text("seen,label\n" + "01/02/2024,a\n03/04/2024,b\n" * 3)
    with pytest.raises(GenboundError, match="--date-order"):
        read_dataset(path, ReadOptions(target="label"))
    dataset = read_dataset(path, ReadOptions(target="label", date_order=order))
    assert dataset.X["seen"].iloc[0].month == month
