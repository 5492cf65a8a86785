"""Every column of the user's table stays within reach, and so does the kind of table."""

import datetime
import pickle

import pandas as pd
import pyarrow as pa
import pytest

from genbound.data.dataset import take_rows
from genbound.data.source import ReadOptions, as_dataset, read_dataset
from genbound.errors import GenboundError

TEXT = "id,g,w,junk,x,y\n01,p,0.5,1,5,a\n02,q,2,2,6,b\n03,p,1,oops,7,a\n04,r,4,4,8,b\n"
COLUMNS = {
    "count": [1, None, 3, 4],
    "word": ["a", "b", None, "a"],
    "flag": [True, None, False, True],
    "day": [datetime.date(2024, 1, day) for day in range(1, 5)],
    "label": ["x", "y", "x", "y"],
}


def test_every_column_of_a_file(tmp_path):
    (tmp_path / "t.csv").write_text(TEXT)
    options = ReadOptions(target="y", groups="g", id_column="id", ignore=("w", "junk"))
    dataset = read_dataset(tmp_path / "t.csv", options)
    assert {
        name: dataset.column(name, "--show").tolist() for name in ["ID", "g", "w", "junk", "x", "y"]
    } == {
        "ID": ["01", "02", "03", "04"],
        "g": list("pqpr"),
        "w": [0.5, 2, 1, 4],
        "junk": ["1", "2", "oops", "4"],
        "x": [5, 6, 7, 8],
        "y": list("abab"),
    }
    assert dataset.column("w", "--show").index.equals(dataset.index)
    with pytest.raises(GenboundError, match=r"no column 'jnuk' \(--slice\). Did you mean 'junk'"):
        dataset.column("jnuk", "--slice")
    assert b"oops" not in pickle.dumps(dataset)


def test_arrays_have_no_columns():
    with pytest.raises(GenboundError, match="no named columns"):
        as_dataset([[1]] * 4, [0, 1, 0, 1], task=None).column("x", "--slice")


class HubTable:
    """What genbound uses of a Hugging Face `datasets.Dataset`."""

    def to_pandas(self):
        return pd.DataFrame(COLUMNS)


def test_any_table_with_to_pandas_can_name_its_label():
    dataset = as_dataset(HubTable(), "label", task=None)
    assert (list(dataset.X), dataset.table_kind) == (list(COLUMNS)[:-1], None)
    assert dataset.column("label", "--show").tolist() == dataset.y.tolist() == COLUMNS["label"]


def test_arrow_rows_go_back_to_arrow():
    table = pa.table(COLUMNS | {"kind": pa.array(list("uvuv")).dictionary_encode()})
    dataset = as_dataset(table, "label", task=None)
    rows = dataset.table_kind.restore(take_rows(dataset.X, [2, 1]))
    assert rows.equals(table.drop_columns("label").take([2, 1]))


@pytest.mark.parametrize("lazy", [False, True])
def test_polars_rows_go_back_to_polars(lazy):
    pl = pytest.importorskip("polars")
    table = pl.DataFrame(COLUMNS).with_columns(
        kind=pl.col("word").cast(pl.Categorical), level=pl.col("word").cast(pl.Enum(["b", "a"]))
    )
    dataset = as_dataset(table.lazy() if lazy else table, "label", task=None)
    rows = dataset.table_kind.restore(take_rows(dataset.X, [2, 1]))
    assert rows.equals(table.drop("label")[[2, 1]])
    assert rows.schema == table.drop("label").schema
