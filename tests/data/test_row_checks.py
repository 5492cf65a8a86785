"""Each sign of dependent rows, or of a label among the features, gets its own warning."""

import os
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from data.dependent_tables import patients
from scipy import sparse

from genbound import migrations
from genbound.cautions.kinds import StoredCaution
from genbound.cautions.withholding import judged
from genbound.data.build import make_dataset
from genbound.data.checks import check_rows
from genbound.data.checks.copies import repeated_rows
from genbound.data.source import ReadOptions, read_dataset

ROWS = 300
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 3))
Y = RNG.integers(2, size=ROWS)
DAYS = pd.date_range("2024-01-01", periods=ROWS)
FORMS = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "frame": pd.DataFrame,
    "sparse": sparse.csr_array,
}


# Each row's label is that of its neighbours, as with three visits of a patient or a slow drift.
RUNS = np.repeat(Y[: ROWS // 3], 3)


def withholding(cautions, units):
    marked = judged(cautions, heldout_loss=0.5, units=units, independent_rows=False)
    return {caution.name: caution.doubts_guarantee for caution in marked}


def found(X, y=Y, groups=None):
    units = len(y) if groups is None else len(set(groups))
    return withholding(check_rows(make_dataset(X, y, groups=groups)), units)


@pytest.mark.parametrize("name", ["breast-cancer", "wine", "digits", "diabetes"])
def test_no_false_alarm_on_built_in_sets(name):
    dataset = read_dataset(name, ReadOptions())
    assert check_rows(dataset) == []
    assert found(dataset.X.to_numpy(), dataset.y) == {}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_matrix(form):
    assert found(form(X)) == {}
    for counter in (np.arange(ROWS), np.linspace(-1, 1, ROWS).round(3)):
        assert found(form(np.c_[X, counter])) == {"id_column": False}
        assert found(form(np.c_[X, counter]), np.sort(Y)) == {"id_column": True}
    assert found(form(X), np.sort(Y)) == {}
    assert found(form(X), RUNS) == {"line_order": True}
    assert found(form(np.c_[X, 1 - Y])) == {"target_in_features": True}
    assert found(form(np.c_[X, 3 - 2 * X[:, 0] ** 3]), X[:, 0] ** 3) == {"target_in_features": True}
    assert found(form(np.sort(X, axis=0))) == {}
    assert found(form(np.c_[X, Y])) == {"target_in_features": True}
    assert found(form(np.r_[X, X]), np.r_[Y, Y]) == {"duplicate_rows": True}


@pytest.mark.parametrize(
    "form",
    [
        *FORMS.values(),
        lambda X: X.astype(np.uint8).reshape(-1, 2, 2, 1),
        lambda X: pd.DataFrame(X).astype({0: str, 1: "category", 2: "Int64"}),
        lambda X: pd.DataFrame(X).astype({0: bool, 1: np.int8, 2: np.float32}).assign(x=X[:, 0]),
        lambda X: [str(row) for row in X],
        lambda X: [dict(enumerate(row)) for row in X],
    ],
)
def test_repeats_agree_with_brute_force(form):
    table = np.random.default_rng(1).integers(3, size=(ROWS, 4)).astype(float)
    keys = [(*row, label) for row, label in zip(table, Y, strict=True)]
    expected = [row for row, key in enumerate(keys) if key in keys[:row]]
    assert repeated_rows(make_dataset(form(table), Y))[0].tolist() == expected


@pytest.mark.parametrize(("copies", "doubt"), [(1, False), (4, False), (5, True), (30, True)])
def test_repeats_cast_doubt_only_if_they_can_move_the_loss(copies, doubt):
    assert found(np.r_[X, X[:copies]], np.r_[Y, Y[:copies]]) == {"duplicate_rows": doubt}


@pytest.mark.parametrize(
    "rows",
    [
        RNG.integers(2, size=(ROWS, 6)),
        RNG.integers(200, size=(ROWS, 1)),
        pd.get_dummies(pd.DataFrame(RNG.integers(5, size=(ROWS, 4))).astype(str)),
        (RNG.random((ROWS, 30)) < 0.04) ^ (RNG.random((ROWS, 1)) < 0.5),  # columns go together
        X[RNG.integers(8, size=ROWS)],
    ],
)
def test_chance_repeats_withhold_nothing(rows):
    assert not any(found(rows).values())


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("categories", [[400], [4, 250]])
def test_a_wide_one_hot_code_repeats_by_chance_but_hides_no_copy(form, categories):
    generator = np.random.default_rng(0)
    coded = np.hstack([np.eye(size)[generator.integers(size, size=ROWS)] for size in categories])
    assert len(repeated_rows(make_dataset(coded, Y))[0]) > 10
    assert found(form(coded)) == {}
    rows = np.c_[coded, X[:, 0]]
    assert found(form(np.r_[rows, rows[::3]]), np.r_[Y, Y[::3]]) == {"duplicate_rows": True}


def test_copies_are_found_in_a_bag_of_words():
    words = np.random.default_rng(0).random((ROWS, 2000)) < 0.006
    copied = sparse.csr_array(np.r_[words, words[::3]])
    assert found(copied, np.r_[Y, Y[::3]]) == {"duplicate_rows": True}


def test_classes_that_are_listed_in_turn_are_no_sign():
    alarms = [classes for classes in range(2, 61) if found(X, np.arange(ROWS) % classes)]
    assert alarms == []
    assert found(X, np.arange(ROWS) // 3 % 10) == {"line_order": True}


def test_copies_are_found_beside_discrete_columns():
    rows = np.c_[X[:, 0], X[:, 1:] > 0]
    assert found(np.r_[rows, rows[::3]], np.r_[Y, Y[::3]]) == {"duplicate_rows": True}


def test_a_one_hot_code_of_the_label_is_the_answer_but_one_telling_feature_is_not():
    labels = RNG.integers(4, size=ROWS)
    assert found(np.c_[X, np.eye(4)[labels][:, 1:]], labels) == {"target_in_features": True}
    assert found(np.c_[X, labels == 2], labels) == {}


@pytest.mark.parametrize("order", [1, -1])
def test_a_few_copies_matter_where_each_is_a_whole_group(order):
    groups = np.r_[np.arange(ROWS) // 30, 10, 11, 12]
    copied = np.r_[X, X[:3]][::order], np.r_[Y, Y[:3]][::order]
    assert found(*copied) == {"duplicate_rows": False}
    assert found(*copied, groups=groups[::order]) == {"duplicate_rows": True}


def test_adults_repeats_cast_no_doubt():
    path = Path(os.environ.get("GENBOUND_DATA", ""), "tables", "adult.csv.gz")
    if not path.exists():
        pytest.skip("needs the Adult table")
    (caution,) = check_rows(read_dataset(path, ReadOptions(target="income")))
    assert "23 of 32,561" in caution.message  # a 24th repeats by chance
    assert withholding([caution], 32_561) == {"duplicate_rows": False}


@pytest.mark.parametrize(
    ("name", "message", "before", "now"),
    [
        ("id_column", "", False, True),
        ("target_in_features", "", False, True),
        ("task_guessed", "", False, False),
        ("time_order", "", True, True),
        ("duplicate_rows", "label of an earlier row recur in 24 of 32,561 rows", True, False),
        ("duplicate_rows", "label of an earlier row recur in 1,024 of 32,561 rows", True, True),
        ("duplicate_rows", "an earlier row of another group recur in 2 of 900 rows", True, True),
    ],
)
def test_stored_warnings_cast_todays_doubt(name, message, before, now):
    caution = {"name": name, "message": message, "doubts_guarantee": before}
    stored = migrations.run_manifest({"cautions": [caution], "learner": None}, version=2)
    cautions = msgspec.convert(stored["cautions"], list[StoredCaution])
    assert withholding(cautions, 32_561) == {name: now}


def test_copies_within_a_group_do_not_count():
    twice, labels = np.r_[X, X], np.r_[Y, Y]
    assert found(twice, labels, groups=np.arange(2 * ROWS) % ROWS) == {}
    assert found(twice, labels, groups=np.arange(2 * ROWS) // 2) == {"duplicate_rows": True}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("n", np.arange(ROWS), "id_column"),
        ("orderId", np.sort(RNG.choice(10**9, ROWS, replace=False)), "id_column"),
        ("key", [f"a{row}" for row in range(ROWS)], "id_column"),
        ("when", DAYS, "time_order"),
        ("when", DAYS.date, "time_order"),
        ("when", DAYS.to_period(), "time_order"),
        ("when", DAYS.strftime("%d/%m/%Y"), "time_order"),
        ("t", 1.7e9 + 60.5 * np.arange(ROWS), "time_order"),
        ("year", 2000 + np.arange(ROWS) // 30, "time_order"),
        ("patient_id", np.arange(ROWS) // 3, "possible_groups"),
        ("Subject", pd.Categorical(np.arange(ROWS) // 3), "possible_groups"),
        ("who", [f"P{row // 3:03}" for row in range(ROWS)], "possible_groups"),
        ("price", RNG.choice(10**7, ROWS, replace=False), None),
        ("reaction_time", RNG.exponential(size=ROWS), None),
        ("acid", RNG.integers(30, size=ROWS), None),
        ("review", [f"sentence number {row}" for row in range(ROWS)], None),
        ("gaps", pd.array([None, 1, 2] * (ROWS // 3)), None),
        ("nothing", [None] * ROWS, None),
        ("vectors", list(X), None),
    ],
)
def test_columns_of_a_frame(name, values, expected):
    order = np.random.default_rng(5).permutation(ROWS)
    frame = pd.DataFrame(X).assign(**{name: values}).iloc[order].reset_index(drop=True)
    labels = np.repeat(Y[: ROWS // 30], 30) if name == "year" else RUNS
    assert found(frame, labels[order]) == ({expected: True} if expected else {})
    assert not any(found(frame).values())  # with labels that do not bear the sign out


def test_given_groups_settle_a_repeating_id():
    patients = np.arange(ROWS) // 3
    assert found(pd.DataFrame(X).assign(patient_id=patients), RUNS, groups=patients) == {}


def test_the_index_is_checked_too():
    assert found(pd.DataFrame(X, index=DAYS), RUNS) == {"time_order": True}
    patients = pd.Index(np.arange(ROWS) // 3, name="patient")
    assert found(pd.DataFrame(X, index=patients), RUNS) == {"possible_groups": True}
    assert found(pd.DataFrame(X, index=patients)) == {}
    panel = pd.MultiIndex.from_arrays([patients, np.arange(ROWS) % 3], names=["patient", None])
    assert found(pd.DataFrame(X, index=panel), RUNS) == {"possible_groups": True}
    # A shuffled DataFrame remembers the order of its lines.
    shuffled = pd.DataFrame(X).assign(y=RUNS).sample(frac=1, random_state=0)
    assert found(shuffled.drop(columns="y"), shuffled.y) == {"id_column": True}


@pytest.mark.parametrize(("count", "visits"), [(100, 50), (25, 8), (12, 40)])
@pytest.mark.parametrize("form", [int, "case {}".format])
def test_an_id_is_known_by_how_it_behaves(count, visits, form):
    rows, who = patients(np.random.default_rng(0), count, visits, columns=6, noise=0.5)
    rows = rows.assign(key=[form(each) for each in who]).sample(
        frac=1, ignore_index=True, random_state=0
    )
    assert found(rows.drop(columns="label"), rows.label) == {"possible_groups": True}


def test_a_category_that_predicts_the_label_is_no_id():
    kinds = np.arange(ROWS) % 15
    assert found(pd.DataFrame(X[:, :1]).assign(kind=kinds.astype(str)), Y[kinds]) == {}


@pytest.mark.parametrize("form", ["%Y%m%d", "%d%b%Y", "%d-%b-%y", "%B %d, %Y", "%m/%d/%y %H:%M"])
def test_drift_is_found_however_dates_are_written(form):
    dates = DAYS.strftime(form)
    frame = pd.DataFrame(X).assign(admitted=dates.astype(int) if form == "%Y%m%d" else dates)
    order = np.random.default_rng(5).permutation(ROWS)
    frame = frame.iloc[order].reset_index(drop=True)
    assert found(frame, RUNS[order]) == {"time_order": True}


@pytest.mark.parametrize("how", ["interpolated", "jittered"])
def test_oversampled_rows_are_near_copies(how):
    generator = np.random.default_rng(0)
    rows, rare = generator.normal(size=(900, 5)), np.arange(900) < 80
    if how == "interpolated":
        rows, labels = (
            pytest.importorskip("imblearn.over_sampling")
            .SMOTE(random_state=0)
            .fit_resample(rows, rare)
        )
    else:
        more = rows[rare].repeat(9, axis=0) + 0.05 * generator.normal(size=(720, 5))
        rows, labels = np.r_[rows, more], np.r_[rare, np.ones(720, bool)]
    order = generator.permutation(len(rows))
    assert found(rows[order], labels[order]) == {"near_copies": True}


@pytest.mark.parametrize("directions", [1, 2])
def test_rows_that_vary_in_few_directions_are_no_near_copies(directions):
    assert found(X[:, :directions] @ RNG.normal(size=(directions, 5))) == {}


def amounts_with_gaps(generator, shape, share, gap=0):
    amounts = generator.lognormal(size=shape)
    return np.where(generator.random(shape) < share, gap, amounts)


@pytest.mark.parametrize("gap", [0, np.nan])
@pytest.mark.parametrize("with_total", [False, True])
def test_columns_that_are_often_zero_or_missing_are_no_near_copies(gap, with_total):
    generator = np.random.default_rng(0)
    rows = amounts_with_gaps(generator, (300, 3), 0.42, gap)
    if with_total:
        rows = np.c_[rows, rows.sum(axis=1)]
    assert "near_copies" not in found(rows, generator.integers(2, size=300))


def test_columns_with_both_zeros_and_gaps_are_no_near_copies():
    generator = np.random.default_rng(0)
    rows = amounts_with_gaps(generator, (600, 3), 0.3)
    rows[generator.random(rows.shape) < 0.2] = np.nan
    assert "near_copies" not in found(rows, generator.integers(2, size=600))


@pytest.mark.parametrize(("digits", "transform"), [(2, np.asarray), (1, np.exp), (2, np.exp)])
def test_two_rounded_measurements_are_no_near_copies(digits, transform):
    generator = np.random.default_rng(0)
    rows = transform(generator.normal(size=(2000, 2)).round(digits))
    assert "near_copies" not in found(rows, generator.integers(2, size=2000))


@pytest.mark.parametrize("columns", [3, 8])
def test_rows_interpolated_between_mostly_zero_rows_are_near_copies(columns):
    generator = np.random.default_rng(0)
    rows = amounts_with_gaps(generator, (900, columns), 0.7)
    smote = pytest.importorskip("imblearn.over_sampling").SMOTE(random_state=0)
    rows, labels = smote.fit_resample(rows, np.arange(900) < 80)
    order = generator.permutation(len(rows))
    assert found(rows[order], labels[order])["near_copies"]


def test_many_small_categories_are_no_near_copies():
    assert found(np.c_[np.eye(28)[RNG.integers(28, size=ROWS)], X[:, :2]]) == {}


def test_stock_answers_and_empty_rows_repeat_by_chance():
    texts = [
        f"a sentence of its own, number {row}" if row % 6 else f"ok {row % 30}"
        for row in range(ROWS)
    ]
    assert found(texts) == {}
    assert found(np.where(np.arange(ROWS)[:, None] % 20, X, np.nan)) == {}
