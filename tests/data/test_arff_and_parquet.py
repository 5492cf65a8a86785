"""ARFF in all the forms that Weka reads, and Parquet tables that are saved as a folder."""

import pandas as pd
import pytest

from genbound import GenboundError
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import ReadOptions, read_dataset, split_off_weights

ARFF = """@relation r
@attribute size numeric
@attribute note string
@attribute y {10%, 'no way'}
@data
1.5,'a, b % c',10%
?,'d\te {2}','no way'
3,"it's",10%
4,g,'no way'
"""
HEAD, ROWS = ARFF.split("@data\n")
FORMS = {
    "plain": ARFF,
    "tabs": ARFF.replace(",'", "\t'")
    .replace(",1", "\t1")
    .replace(',"', '\t"')
    .replace(",g", "\tg"),
    "spaces": ARFF.replace(",'", "  '").replace(",1", " 1").replace(",g", " , g"),
    "indented": "\t" + ARFF.replace("\n", "\t\n\t"),
    "tabs in the header": HEAD.replace(" ", "\t").replace("no\tw", "no w") + "@data\n" + ROWS,
    "comments": ARFF.replace("\n", " % it's {1}, \"a remark\n"),
    "comments after quotes": ARFF.replace("'\n", "'%remark\n"),
    "weights of 1": HEAD + "@data\n" + ROWS.replace("\n", ",{1}\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.arff").write_text(text)
        return read_dataset(tmp_path / "t.arff", ReadOptions())

    return read


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_arff_forms(read, text):
    dataset = read(text)
    wanted = {"size": [1.5, None, 3, 4], "note": ["a, b % c", "d\te {2}", "it's", "g"]}
    pd.testing.assert_frame_equal(dataset.X, pd.DataFrame(wanted))
    assert dataset.y.tolist() == ["10%", "no way"] * 2


def test_row_weights_are_a_column_that_is_no_feature(read):
    rows = "1,a,10%, {5}\n2,b,10%\n{0 3, 1 c, 2 'no way'},{0.5} % sparse\n4\td\t10%\t{2e1}\n"
    dataset = read(HEAD + "@data\n" + rows)
    assert dataset.X.to_dict("list") == {"size": [1, 2, 3, 4], "note": list("abcd")}
    assert split_off_weights(dataset, "row_weight")[1].tolist() == [5, 1, 0.5, 20]
    assert "--sample-weight row_weight" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("declared", "written", "meant", "corrected"),
    [
        ('"dd/MM/yyyy"', "01/02/2024", "2024-02-01", True),
        ("MM/dd/yy", "01/02/24", "2024-01-02", True),
        ("yyyy-dd-MM", "2024-01-02", "2024-02-01", True),
        ("yyyyMMdd", "20240102", "2024-01-02", True),
        ("'d MMMM yyyy \\'at\\' h:mm a'", "2 May 2024 at 1:05 PM", "2024-05-02 13:05", True),
        ("\"yyyy-MM-dd'T'HH:mm:ssZ\"", "2024-01-02T03:00:00+0100", "2024-01-02 02:00", False),
        ("yyyy-MM-dd", "2024-01-02", "2024-01-02", False),
        ("", "2024-01-02T03:04:05", "2024-01-02 03:04:05", False),
    ],
)
def test_declared_date_formats(read, declared, written, meant, corrected):
    head = f"@relation r\n@attribute day date {declared}\n@attribute y {{a,b}}\n@data\n"
    dataset = read(head + f"'{written}',a\n?,b\n" * 2)
    assert dataset.X["day"][:2].tolist() == [pd.Timestamp(meant), pd.NaT]
    assert bool(dataset.corrections) == corrected


TABLE = pd.DataFrame(
    {
        "x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        "year": [9, 9, 9, 10, 10, 10],
        "site": ["a/b", "a/b", "c d", "a/b", "c d", "c d"],
        "y": [0, 1, 1, 0, 0, 1],
    }
)


@pytest.mark.parametrize("partitions", [["year"], ["year", "site"], ["year", "site", "y"]])
def test_a_partitioned_folder_is_its_table(tmp_path, partitions):
    TABLE.to_parquet(tmp_path / "t.parquet", partition_cols=partitions)
    (tmp_path / "t.parquet" / "_SUCCESS").touch()
    (tmp_path / "t.parquet" / "README.md").write_text("About")
    dataset = read_dataset(tmp_path / "t.parquet", ReadOptions(target="y"))
    pd.testing.assert_frame_equal(dataset.X.assign(y=dataset.y)[list(TABLE)], TABLE)


@pytest.mark.parametrize("codes", [["007", "7"], ["250.1", "250.10"], ["EU", "NA"]])
def test_partitions_keep_their_codes_and_a_saved_index(tmp_path, codes):
    table = TABLE.assign(y=codes * 3).set_axis(pd.Index(list("uvwxyz"), name="id"))
    table.to_parquet(tmp_path / "t", partition_cols=["y"])
    dataset = read_dataset(tmp_path / "t", ReadOptions(target="y"))
    assert dict(zip(dataset.index, dataset.y, strict=True)) == table["y"].to_dict()


def test_a_missing_partition_value(tmp_path):
    TABLE.assign(site=["a", None] * 3).to_parquet(tmp_path / "t", partition_cols=["site"])
    X = read_dataset(tmp_path / "t", ReadOptions(target="y")).X
    assert X["x"][X["site"].isna()].tolist() == [1.5, 3.5, 5.5]


def test_numbered_parts_give_the_rows_of_the_single_file(tmp_path):
    (tmp_path / "parts").mkdir()
    TABLE[:2].to_parquet(tmp_path / "parts" / "part.2.parquet")
    TABLE[2:].astype({"year": "int32"}).to_parquet(tmp_path / "parts" / "part.10")
    TABLE.to_parquet(tmp_path / "whole")
    parts, whole = (read_dataset(tmp_path / n, ReadOptions(target="y")) for n in ("parts", "whole"))
    assert data_fingerprint(parts) == data_fingerprint(whole)
    assert parts.index.tolist() == list(range(6))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: TABLE.drop(columns="site").to_parquet(path), "not parts of one table.*site"),
        (lambda path: TABLE.assign(x="text").to_parquet(path), "different types"),
        (lambda path: path.write_bytes(b"PAR1"), r"Cannot read the Parquet file 'b\.parquet'"),
        (lambda path: path.with_name("_delta_log").mkdir(), "Delta"),
    ],
)
def test_folders_that_are_not_one_table(tmp_path, spoil, message):
    TABLE.to_parquet(tmp_path / "a.parquet")
    spoil(tmp_path / "b.parquet")
    with pytest.raises(GenboundError, match=message):
        read_dataset(tmp_path, ReadOptions(target="y"))
