"""Codes that are equal as numbers, marks for an unknown label, and several labels in a row."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import blobs, run

from genbound import GenboundError
from genbound.data.source import ReadOptions, as_dataset, read_dataset, split_off_weights

TWO = {"supersamples": 1, "splits": 2}


@pytest.fixture
def read(tmp_path):
    def read(columns, separator=",", **options):
        cells = {name: values.split(" ") * 3 for name, values in columns.items()}
        pd.DataFrame(cells).to_csv(tmp_path / "t.csv", index=False, sep=separator)
        return read_dataset(tmp_path / "t.csv", ReadOptions(target="y", **options))

    return read


def forget_corrections(folder):
    """Make a manifest look as if the release had written it."""
    manifest = json.loads((folder / "run.json").read_text())
    manifest.pop("corrections")
    (folder / "run.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("task", [None, "classification"])
@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        ("250.1 250.10 250.1 250.10", ","),
        ("250.1 250.10 401.9 250", ","),
        ("250 250.0 250.00 401.9", ","),
        ("1,1 1,10 1,2 1,1", ";"),
        ("003.1 3.1 4 4", ","),
        ("007 7 07 7", ","),
    ],
)
def test_codes_are_classes_as_written(read, task, labels, separator):
    dataset = read({"x": "1 2 3 4", "y": labels}, separator, task=task)
    assert dataset.y[:4].tolist() == labels.split()
    assert dataset.classes == tuple(sorted(set(labels.split())))


def test_many_codes_stay_apart_for_a_classifier(read):
    labels = " ".join(f"250.{number}" for number in range(1, 41))
    assert len(read({"x": labels, "y": labels}, task="classification").classes) == 40


@pytest.mark.parametrize(
    ("labels", "task", "values"),
    [
        ("1 1.0 0 0.00", None, [1, 1, 0, 0]),
        ("1 1.0 2 2", "classification", [1, 1, 2, 2]),
        ("1.5 1.50 2.5 3", "regression", [1.5, 1.5, 2.5, 3]),
        ("1.50 1.50 2.25 3.00", None, [1.5, 1.5, 2.25, 3]),
        ("0.5 50% 0.25 1", None, [0.5, 0.5, 0.25, 1]),
    ],
)
def test_other_spellings_of_a_number_are_that_number(read, labels, task, values):
    dataset = read({"x": "1 2 3 4", "y": labels}, task=task)
    assert (dataset.y[:4].tolist(), dataset.corrections) == (values, ())


def test_a_measurement_with_a_stray_zero_stays_a_number(read):
    values = "1.50 " + " ".join(str(tenths / 10) for tenths in range(10, 50))
    dataset = read({"x": values, "y": values})
    assert dataset.task == "regression"
    assert dataset.column("x", "--slice").dtype == float


@pytest.mark.parametrize("ignore", [(), ("code",)])
def test_codes_in_another_column(read, ignore):
    columns = {"code": "1,1 1,10 NA 1,2", "x": "1 2 3 4", "y": "a b a b"}
    dataset = read(columns, ";", ignore=ignore)
    assert dataset.column("code", "--slice")[:4].fillna("").tolist() == ["1,1", "1,10", "", "1,2"]
    dataset = read(columns | {"code": "1,1 1,10 1,1 1,2"}, ";", ignore=ignore)
    assert split_off_weights(dataset, "code")[1][:4].tolist() == [1.1, 1.1, 1.1, 1.2]


def test_two_codes_are_two_slices(tmp_path):
    X, y = blobs()
    table = pd.DataFrame({"x": X[:, 0], "code": ["250.1", "250.10"] * 60, "y": y})
    table.to_csv(tmp_path / "t.csv", index=False)
    summary = run("linear", tmp_path / "t.csv", "y", slices="code", **TWO).summary()
    assert [(each.value, each.rows) for each in summary.slices] == [("250.1", 60), ("250.10", 60)]


@pytest.mark.parametrize(
    ("cells", "groups"),
    [
        ("250.1 250.10 250.1 3", [0, 1, 0, 2]),
        ("007 7 007 8", [0, 1, 0, 2]),
        ("7 7.0 8.0 8", [0, 0, 1, 1]),
    ],
)
def test_groups_and_ids(read, cells, groups):
    columns = {"g": cells, "id": cells, "x": "1 2 3 4", "y": "a b a b"}
    dataset = read(columns, groups="g", id_column="id")
    assert dataset.groups[:4].tolist() == groups
    assert dataset.index[:4].tolist() == cells.split()
    assert bool(dataset.corrections) == ("7.0" in cells)


@pytest.mark.parametrize(("other", "affected"), [("250.10", True), ("250.2", False)])
def test_an_older_folder_resumes_unless_it_merged_codes(tmp_path, other, affected):
    table = pd.DataFrame({"x": range(40), "y": ["250.1", other] * 20})
    table.to_csv(tmp_path / "t.csv", index=False)
    options = TWO | {"out": tmp_path / "run", "task": "classification"}
    first = run("linear", tmp_path / "t.csv", "y", **options).summary()
    forget_corrections(tmp_path / "run")
    if affected:
        with pytest.raises(GenboundError, match=r"250\.1 and 250\.10 for one number"):
            run("linear", tmp_path / "t.csv", "y", **options)
    else:
        assert run("linear", tmp_path / "t.csv", "y", **options).summary().gap == first.gap


def test_a_file_from_r_with_an_unknown_label(tmp_path):
    rows = '"1",1.5,"sick"\n"2",NA,"well"\n"3",2.5,NA\n"4",3.5,"sick"\n"5",4.5,"well"\n'
    (tmp_path / "t.csv").write_text('"","dose","y"\n' + rows)
    message = "'y' has 'NA' in line 4.*'dose'.*unknown label, remove.*a class, give it another"
    with pytest.raises(GenboundError, match=message):
        read_dataset(tmp_path / "t.csv", ReadOptions(target="y"))


@pytest.mark.parametrize(
    ("others", "mark"),
    [("1 ? 3 4", "?"), ("true NULL false true", "NULL"), ("2024-01-01 NA NA 2024-01-02", "NA")],
)
def test_other_marks_for_an_unknown_label(read, others, mark):
    with pytest.raises(GenboundError, match="unknown label"):
        read({"x": others, "y": f"a b {mark} a"})


@pytest.mark.parametrize("others", ["1 2 3 4", "1  3 4", "1 ? 3 4", "NA EU NA AS"])
def test_without_such_a_sign_na_is_a_class(read, others):
    assert read({"x": others, "y": "NA EU NA EU"}).classes == ("EU", "NA")


SEVERAL = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    "labels",
    [
        SEVERAL,
        np.array(SEVERAL, bool),
        pd.DataFrame(SEVERAL),
        sparse.csr_matrix(SEVERAL),
        pd.Series(SEVERAL),
        [[1, 0], [0, 0], [0, 1], [1, 0]],
        [["a"], ["a", "b"], ["c"], ["b"]],
        [{"a"}, {"a", "b"}, {"c"}, {"b"}],
    ],
)
def test_several_labels_in_a_row_are_refused_as_multi_label(labels):
    with pytest.raises(GenboundError, match="multi-label") as refusal:
        as_dataset(np.eye(4), labels, task=None)
    assert "argmax" not in str(refusal.value)


def test_only_one_hot_labels_get_the_advice_to_take_argmax():
    with pytest.raises(GenboundError, match="argmax"):
        as_dataset(np.eye(4), np.eye(4), task=None)
    with pytest.raises(
        GenboundError, match=r"single column.*Choose one, as in y=table\['name'\]\.$"
    ):
        as_dataset(np.eye(4), np.arange(8).reshape(4, 2), task=None)
