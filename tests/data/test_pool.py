"""A training table and a test table are read alike, and rows that are in both are counted."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from genbound.data.checks import check_rows
from genbound.data.checks.overlap import rows_in_both
from genbound.data.pool import read_pool
from genbound.data.source import ReadOptions, Source
from genbound.errors import GenboundError

Y = [0, 1, 0, 1]


def pool_of(train, test, y="y", y_test=None, groups=None, task=None):
    return read_pool(train, y, test, y_test, task=task, groups=groups, unpack=True)


@pytest.fixture
def files(tmp_path):
    def read(train, test, suffix="csv", **options):
        sources = []
        for name, text in (("train", train), ("test", test)):
            path = tmp_path / f"{name}.{suffix}"
            path.write_text(text.replace("|", "\n"))
            given = {"target": "y"} if suffix == "csv" else {}
            sources.append(Source(str(path), ReadOptions(**given, **options)))
        return pool_of(*sources, y=None)

    return read


def test_files_are_typed_together_whatever_their_order_of_columns(files):
    pool = files(
        "code,day,gap,y|007,13/01/2020,1,0|012,02/01/2020,2,1|12,03/01/2020,3,0|5,04/01/2020,4,1",
        "y,gap,extra,day,Code|1.0,,a,05/02/2020,12|1.0,,b,06/02/2020,5",
    )
    X = pool.dataset.X
    assert list(X) == ["code", "day", "gap"]
    assert X["code"].tolist() == ["007", "012", "12", "5", "12", "5"]
    assert X["day"].iloc[4] == pd.Timestamp("2020-02-05")
    assert pool.test.X["gap"].isna().all()
    assert pool.test.classes == (0, 1)
    assert pool.test.targets.tolist() == [1, 1]
    assert pool.members.tolist() == [True] * 4 + [False] * 2
    assert pool.dataset.name == "train.csv"
    assert pool.dataset.reread().by_pandas["code"].tolist() == [7, 12, 12, 5, 12, 5]
    assert pool.test.reread().as_text["day"].tolist() == ["05/02/2020", "06/02/2020"]


def test_decimal_marks(files):
    train = "x;y|1,5;a|2,5;b|3,5;a|4,5;b"
    assert files(train, "x;y|1.234;a|2,345;b").test.X["x"].tolist() == [1234, 2.345]
    pool = files(train, "x,y|1.234,a|2.345,b|1.111,a|2.222,b")
    assert pool.test.X["x"].tolist() == [1.234, 2.345, 1.111, 2.222]
    assert len(pool.dataset.reread().as_text) == 8


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("x,y|1,>50K.|2,<=50K.", "name their classes differently"),
        ("x,y|1,yes|2,no", "name their classes differently"),
        ("z,y|1,>50K|2,<=50K", "lacks 'x'"),
        ("x,y|1,>50K|oops,<=50K", "'oops' in line 3 of 'test.csv'"),
        ("x,y|1,>50K|2,", "line 3 of 'test.csv'"),
        ("x,y", "In the test table"),
    ],
)
def test_files_that_do_not_match_are_refused(files, test, message):
    with pytest.raises(GenboundError, match=message):
        files("x,y|1,>50K|2,<=50K|3,>50K|4,<=50K", test)


def test_the_training_table_decides_the_task(files):
    train = "x,y|" + "|".join(f"{i},{i % 15 * 2}" for i in range(30))
    pool = files(train, "x,y|" + "|".join(f"{i},{i * 2}" for i in range(30)))
    assert pool.dataset.task == "classification"
    assert [c.task for c in pool.dataset.cautions if c.name == "task_guessed"] == ["classification"]


def test_ids_groups_and_unused_columns_of_files(files):
    pool = files(
        ",g,x,note,y|0,1,5,p,a|1,1,6,q,b|2,2,7,r,a|3,3,8,s,b",
        ",g,x,y|0,3.0,5,c|1,4.0,6,a|2,4.0,6,b",
        groups="g",
        ignore=("note",),
    )
    assert pool.dataset.index.tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert pool.dataset.groups.tolist() == [0, 0, 1, 2, 2, 3, 3]
    assert pool.test.groups.tolist() == [0, 1, 1]
    assert pool.dataset.column("note", "--slice").isna().tolist() == [False] * 4 + [True] * 3
    assert pool.test.column("x", "--slice").tolist() == [5, 6, 6]
    assert pool.dataset.notes[-1] == "Only the test table has 'c'."
    assert check_rows(pool.dataset) == []
    assert len(pickle.loads(pickle.dumps(pool)).test) == 3


def test_libsvm_files_share_their_first_index_and_their_width(files):
    pool = files("0 0:1 3:2|1 1:1|0 2:1|1 1:3", "1 1:7|1 2:8", suffix="svm")
    assert pool.test.X.toarray().tolist() == [[0, 7, 0, 0], [0, 0, 8, 0]]


def test_test_values_get_the_training_types():
    train = pd.DataFrame(
        {
            "code": ["007", "x", "1", "1"],
            "count": [1, 2, 3, 4],
            "size": [1.5, 2, 3, 4],
            "kind": pd.Categorical(list("zbzb"), ["z", "b"]),
            "day": pd.to_datetime(["2020-01-01"] * 4),
            "word": list("abcd"),
            "y": Y,
        },
        index=list("pqrs"),
    )
    columns = {"y": [1.0, 1.0], "code": [7.0, 2.0], "count": [1.0, 2.0], "size": ["2.5", None]}
    columns |= {"kind": ["a", "b"], "day": ["2021-02-03", None], "word": np.nan}
    pool = pool_of(train, pd.DataFrame(columns, index=["p", "t"]))
    X = pool.test.X
    assert X["code"].tolist() == ["007", "2"]
    assert X["kind"].cat.codes.tolist() == [2, 1]
    assert X["size"].iloc[0] == 2.5
    assert X["day"].iloc[0] == pd.Timestamp("2021-02-03")
    assert X.drop(columns="kind").dtypes.equals(train.drop(columns=["kind", "y"]).dtypes)
    assert pool.dataset.y.dtype.kind == "i"
    assert pool.dataset.column("y", "--slice").to_dict() == {"p": 1, "q": 1, "r": 0, "s": 1, "t": 1}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csr_array, np.atleast_3d])
def test_arrays(form):
    X = np.arange(12, dtype=np.float32).reshape(6, 2)
    pool = pool_of(form(X[:4]), form(X[4:]), Y, ["1", "0"], groups=([5, 5, 6, 7], ["7", "x"]))
    assert type(pool.dataset.X) is type(form(X))
    assert abs(pool.dataset.X - form(X)).sum() == 0
    assert pool.dataset.y.tolist() == [*Y, 1, 0]
    assert pool.dataset.groups.tolist() == [0, 0, 1, 2, 2, 3]


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_tables_of_other_libraries_keep_their_kind(library):
    make = pa.table if library == "pyarrow" else pytest.importorskip("polars").DataFrame
    pool = pool_of(make({"x": [1, 2, 3, 4], "y": Y}), make({"y": [1], "x": [9.0]}))
    restored = pool.dataset.table_kind.restore(pool.dataset.X)
    assert restored.equals(make({"x": [1, 2, 3, 4, 9]}))


def test_a_parquet_file_with_a_csv_file(tmp_path):
    table = pd.DataFrame({"code": list("1234"), "x": [0.5, 1, 2, 3], "g": list("1122"), "y": Y})
    table.to_parquet(tmp_path / "a.parquet")
    table.assign(x=np.nan).to_csv(tmp_path / "b.csv", index=False)
    pool = pool_of(tmp_path / "a.parquet", tmp_path / "b.csv", groups="g")
    assert pool.test.X["code"].tolist() == list("1234")
    assert pool.test.X["x"].isna().all()
    assert pool.dataset.groups.tolist() == [0, 0, 1, 1] * 2


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (np.ones((4, 2)), np.ones((4, 3)), "shape"),
        (np.ones((4, 2, 2), np.uint8), np.ones((4, 2, 2)), "different scales"),
        (pd.DataFrame({"a": Y}), np.ones((4, 1)), "named columns"),
        (pd.DataFrame({"a": Y}), pd.DataFrame({"a": list("wxyz")}), "Column 'a' holds numbers"),
        (pd.DataFrame({"age": Y}), pd.DataFrame({"ages": Y}), "Did you mean 'ages'"),
    ],
)
def test_tables_that_do_not_match_are_refused(train, test, message):
    with pytest.raises(GenboundError, match=message):
        pool_of(train, test, Y, Y)


def test_without_a_test_table():
    pool = pool_of(np.eye(4), None, Y, groups=[1, 1, 2, 3])
    assert pool.test is None
    assert pool.members.all()
    assert rows_in_both(pool) == 0


def table_of(values, columns, seed=0, rows=1000):
    """Return a table whose columns have this many values, or are continuous with None."""
    rng = np.random.default_rng(seed)
    X = (
        rng.normal(size=(rows, columns))
        if values is None
        else rng.integers(0, values, (rows, columns))
    )
    return pd.DataFrame(X).add_prefix("x").assign(y=rng.integers(0, 2, rows))


SHAPES = [(None, 5), (2, 2), (3, 5), (10, 3), (4, 8)]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_random_split_has_no_rows_in_both(shape):
    for seed in range(5):
        table = table_of(*shape, seed)
        assert rows_in_both(pool_of(table[:800], table[800:].reset_index(drop=True))) == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sample_of_the_training_table_is_found(shape):
    table = table_of(*shape)
    sample = table.sample(200, random_state=0)
    assert rows_in_both(pool_of(table, sample)) == 200
    assert rows_in_both(pool_of(table, table)) == 1000
    assert rows_in_both(pool_of(table, table[::-1].reset_index(drop=True))) == 1000
    if shape != (2, 2):  # of 8 distinct rows, and without IDs, a sample is like fresh rows
        assert rows_in_both(pool_of(table, sample.reset_index(drop=True))) == 200


def test_new_ids_and_lost_digits_do_not_hide_a_sample():
    table = table_of(None, 3)
    sample = table.sample(200, random_state=0).astype("float32").reset_index(drop=True)
    assert rows_in_both(pool_of(table.assign(id=range(1000)), sample.assign(id=range(200)))) == 200


@pytest.mark.parametrize(("copies", "expected"), [(2, 0), (30, 30)])
def test_only_copies_that_could_move_the_loss_count(copies, expected):
    table = table_of(None, 3)
    test = table[800 - copies :].reset_index(drop=True)
    assert rows_in_both(pool_of(table[:800], test)) == expected


def test_rows_of_a_group_that_trained_count():
    table = table_of(None, 3).assign(g=np.arange(1000) // 50)
    assert rows_in_both(pool_of(table[:800], table[800:], groups="g")) == 0
    assert rows_in_both(pool_of(table[:810], table[810:], groups="g")) == 40
