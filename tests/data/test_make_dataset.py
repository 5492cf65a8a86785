"""Features, labels and groups of every usual form become a Dataset, and bad input is refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

from genbound.data.build import make_dataset
from genbound.data.builtin import flipped_breast_cancer
from genbound.data.dataset import take_rows
from genbound.errors import GenboundError

X = np.arange(12.0).reshape(6, 2)
Y = [0, 1, 0, 1, 0, 1]


def labelled(y, **options):
    return make_dataset(np.zeros((len(y), 1)), y, **options)


def test_arrays_keep_their_dtype_and_memory():
    images = np.zeros((6, 4, 4, 3), dtype=np.uint8)
    assert make_dataset(images, Y).X is images


@pytest.mark.parametrize("form", ["coo", "csc", "lil", "dok", "dia", "bsr", "csr"])
def test_sparse_becomes_csr(form):
    features = make_dataset(sparse.csr_array(X).asformat(form), Y).X
    assert features.format == "csr"
    assert (features.toarray() == X).all()


def test_lists_keep_their_values():
    assert make_dataset(list("abcdef"), Y).X.tolist() == list("abcdef")
    assert make_dataset([[1.5, "a"]] * 6, Y).X[0].tolist() == [1.5, "a"]


def test_series_and_frames_give_their_index():
    texts = pd.Series(list("abcdef"), index=list("uvwxyz"))
    for features in (texts, texts.to_frame()):
        assert make_dataset(features, Y).index.tolist() == list("uvwxyz")


def test_tables_of_other_libraries():
    dataset = make_dataset(pa.table({"a": range(6)}), pa.array(Y))
    assert dataset.X["a"].tolist() == list(range(6))
    assert dataset.y.tolist() == Y


@pytest.mark.parametrize(
    ("y", "classes", "kind"),
    [
        ([7, 0, 2, 0], (0, 2, 7), "i"),
        (np.array([[7], [0], [2], [0]]), (0, 2, 7), "i"),
        (pd.DataFrame({"y": [7, 0, 2, 0]}), (0, 2, 7), "i"),
        (pd.Series([7, 0, 2, 0], dtype="Int64"), (0, 2, 7), "i"),
        (pd.Categorical([7, 0, 2, 0], categories=[9, 7, 2, 0]), (0, 2, 7), "i"),
        (["None", "EU", "NA", "EU"], ("EU", "NA", "None"), "O"),
        (np.array(["None", "EU", "NA", "EU"]), ("EU", "NA", "None"), "O"),
        (np.array([b"c", b"a", b"b", b"a"]), ("a", "b", "c"), "O"),
        (pd.Series([True, False, True, False], dtype="boolean"), (False, True), "b"),
    ],
)
def test_labels_become_sorted_plain_classes(y, classes, kind):
    dataset = labelled(y, task="classification")
    assert dataset.classes == classes
    assert type(dataset.classes[0]) is type(classes[0])
    assert dataset.y.dtype.kind == kind
    assert dataset.targets.dtype == np.int64
    assert dataset.y_is_column == (np.shape(y) == (4, 1))
    assert [classes[target] for target in dataset.targets] == dataset.y.tolist()


@pytest.mark.parametrize(
    ("y", "task", "guessed"),
    [
        ([0.0, 1.0] * 5, "classification", False),
        (load_digits().target, "classification", False),
        ([1, 2, 3, 4, 5] * 20, "classification", True),
        (list(range(100)) * 10, "classification", True),
        (np.random.default_rng(0).poisson(40, 2000), "regression", True),
        (load_diabetes().target, "regression", False),
        (np.linspace(0, 1, 50), "regression", False),
        ([0.5, 1.0, 1.5] * 20, "regression", True),
    ],
)
def test_task_is_chosen_and_a_guess_is_named(y, task, guessed):
    dataset = labelled(y)
    assert dataset.task == task
    assert [c.name for c in dataset.cautions if "--task" in c.message] == ["task_guessed"] * guessed
    assert not labelled(y, task=task).cautions


def test_labels_alike_stay_apart_with_a_caution():
    dataset = labelled(["cat", "Cat ", "dog", "dog"])
    assert dataset.classes == ("Cat ", "cat", "dog")
    assert "'Cat ', 'cat'" in dataset.cautions[0].message


def test_groups_are_numbered_by_first_appearance():
    assert make_dataset(X, Y, groups=list("zzazba")).groups.tolist() == [0, 0, 1, 0, 2, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y[:5]}, "6 rows but y has 5"),
        ({"X": X[:3], "y": Y[:3]}, "at least 4"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": "table.csv"}, "no rows"),
        ({"X": [[1, 2]] * 5 + [[1]]}, "differ in length"),
        ({"y": "label"}, "one value for each row"),
        ({"y": ["a", None, "b", np.nan, "a", "b"]}, "missing in 2 rows: 1, 3"),
        ({"y": pd.array([0, 1, 0, 1, 0, None])}, "missing in 1 row: 5"),
        ({"y": [0.5, np.inf, 1, 2, 3, 4]}, "infinite in 1 row: 1"),
        ({"y": ["a"] * 6}, "only one class"),
        ({"y": [0.5] * 6}, "constant"),
        ({"y": X}, "single column"),
        ({"y": [1, "1"] * 3}, "int and str"),
        ({"y": X[:, 0] + 0.5, "task": "classification"}, "--task regression"),
        ({"y": list("ababab"), "task": "regression"}, "needs numbers"),
        ({"task": "ranking"}, "no task 'ranking'"),
        ({"groups": [1, 1, None, 2, 2, 3]}, "group is missing in 1 row: 2"),
        ({"X": pd.DataFrame(X), "y": pd.Series(Y)[::-1]}, r"y\.loc"),
        ({"X": pd.DataFrame(X), "groups": pd.Series(Y)[::-1]}, r"groups\.loc"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(GenboundError, match=message):
        make_dataset(**{"X": X, "y": Y} | change)


def test_demo_flips_exactly_the_rows_it_names():
    dataset, flipped = flipped_breast_cancer(flips=20, seed=3)
    truth = np.array(["malignant", "benign"])[load_breast_cancer().target]
    assert len(flipped) == 20
    assert np.flatnonzero(dataset.y != truth).tolist() == flipped.tolist()


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1), (2, 1, 0)])
def test_taken_rows_are_a_copy_with_the_layout_that_indexing_gives(axes):
    array, rows = np.arange(60.0).reshape(5, 4, 3).transpose(axes), np.array([2, 0, 2])
    array.flags.writeable = False
    taken = take_rows(array, rows)
    assert np.array_equal(taken, array[rows])
    assert (taken.strides, taken.flags.writeable) == (array[rows].strides, True)
