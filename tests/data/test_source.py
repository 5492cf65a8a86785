"""Built-in sets, NPZ files, missing files, and files that would not fit in memory."""

import numpy as np
import pandas as pd
import pytest

from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError

X, Y = np.arange(12.0).reshape(4, 3), np.array(list("abab"))


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("breast-cancer", (569, 30), 2),
        ("digits", (1797, 64), 10),
        ("wine", (178, 13), 3),
        ("diabetes", (442, 10), 0),
    ],
)
def test_built_in_sets(name, shape, classes):
    dataset = read_dataset(name, ReadOptions())
    assert (dataset.name, dataset.X.shape, len(dataset.classes or ())) == (name, shape, classes)
    assert dataset.cautions == ()


def test_npz(tmp_path):
    np.savez(tmp_path / "rows.npz", X=X, y=Y, groups=[5, 5, 3, 3], ids=list("wxyz"))
    dataset = read_dataset(tmp_path / "rows.npz", ReadOptions(id_column="ids"))
    assert (dataset.X == X).all()
    assert (dataset.name, dataset.classes) == ("rows.npz", ("a", "b"))
    assert dataset.groups.tolist() == [0, 0, 1, 1]
    assert dataset.index.tolist() == list("wxyz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"x": X, "y": Y}, "Did you mean 'x'"), ({"X": X, "y": Y.astype(object)}, "Pickled")],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "rows.npz", **arrays)
    with pytest.raises(GenboundError, match=message):
        read_dataset(tmp_path / "rows.npz", ReadOptions())


def test_missing_file_gets_a_suggestion(tmp_path):
    (tmp_path / "patients.csv").touch()
    for name, meant in (("patient.csv", "patients.csv"), ("breast_cancer", "breast-cancer")):
        with pytest.raises(GenboundError, match=f"Did you mean '{meant}'"):
            read_dataset(tmp_path / name, ReadOptions())


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz", "big.csv.xz", "big.zip", "big.npz"])
def test_what_would_not_fit_once_unpacked_is_refused(tmp_path, monkeypatch, name):
    frame = pd.DataFrame({"a": np.zeros(20_000), "y": np.arange(20_000) % 2})
    if name.endswith(".npz"):
        np.savez_compressed(tmp_path / name, X=frame[["a"]], y=frame["y"])
    else:
        frame.to_csv(tmp_path / name, index=False)
    monkeypatch.setattr("genbound.capacity.free_memory", lambda: 150_000)
    with pytest.raises(GenboundError, match=r"once unpacked.*free memory"):
        read_dataset(tmp_path / name, ReadOptions(target="y"))
