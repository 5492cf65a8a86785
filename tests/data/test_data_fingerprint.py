"""A fingerprint changes with the data's values, and with nothing else."""

import json

import msgspec
import numpy as np
import pandas as pd
from scipy import sparse

from genbound.data.build import make_dataset
from genbound.data.fingerprint import data_fingerprint

X = np.array([[0, 1], [2, 0], [4, 5], [6, 7]])
Y = [0, 1, 0, 1]
FRAME = pd.DataFrame(
    {
        "number": [1.0, 2.0, np.nan, 0.0],
        "text": ["a", None, "b", "a"],
        "day": pd.date_range("2024-01-01", periods=4),
    }
)


def fingerprint(X, y=Y, **options):
    return msgspec.to_builtins(data_fingerprint(make_dataset(X, y, **options)))


def test_layout_and_dtype_do_not_matter():
    signed_zero = np.where(X == 0, -0.0, X)
    for same in (np.asfortranarray(X), X.astype(">f4"), X.tolist(), signed_zero):
        assert fingerprint(same) == fingerprint(X)
    stored_zeros = sparse.csr_array((X[:, ::-1].ravel(), [1, 0] * 4, range(0, 9, 2)))
    assert fingerprint(stored_zeros) == fingerprint(sparse.coo_matrix(X))
    assert stored_zeros.nnz == 8


def test_frames_are_hashed_by_value():
    for text in (object, "string", "category"):
        same = FRAME.astype({"number": "Int64", "text": text, "day": "datetime64[s]"})
        assert fingerprint(same.set_axis(list("wxyz")), name="other") == fingerprint(FRAME)


def test_a_changed_cell_names_its_column():
    before = fingerprint(FRAME)["features"]
    for column in FRAME:
        changed = FRAME.copy()
        changed.loc[1, column] = changed.loc[0, column]
        after = fingerprint(changed)["features"]
        assert [name for name in before if before[name] != after[name]] == [column]


def test_every_change_shows():
    large = X + 2**60
    prints = [
        fingerprint(X),
        fingerprint(X[::-1]),
        fingerprint(X.reshape(4, 2, 1)),
        fingerprint(X.astype(np.uint8)),
        fingerprint(large),
        fingerprint(large + 1),
        fingerprint(sparse.csr_array(X)),
        fingerprint(sparse.csr_array(X[:, ::-1])),
        fingerprint(X, Y[::-1]),
        fingerprint(X, list("0101")),
        fingerprint(X, task="regression"),
        fingerprint(X, groups=[0, 0, 1, 1]),
        fingerprint(["ab", "c", "d", "e"]),
        fingerprint(["a", "bc", "d", "e"]),
        fingerprint(FRAME),
        fingerprint(FRAME[FRAME.columns[::-1]]),
        fingerprint(FRAME.rename(columns={"text": "words"})),
    ]
    assert len({json.dumps(each, sort_keys=True) for each in prints}) == len(prints)


def test_the_last_of_many_rows_counts():
    many, labels = np.zeros((70_000, 2)), np.arange(70_000) % 2
    changed = many.copy()
    changed[-1, -1] = 1e-300
    for form in (np.asarray, pd.DataFrame):
        assert fingerprint(form(many), labels) != fingerprint(form(changed), labels)


def test_hashes_stay_as_stored_runs_have_them():
    result = fingerprint(FRAME)
    assert list(result) == ["rows", "features", "labels", "groups"]
    assert result["features"] == {
        "number": "a6b9820eac4b2bfc",
        "text": "c5b9d7c4f8046aa0",
        "day": "c7ccf24a9a1c7446",
        "(column order)": "b025d4a514657543",
    }
