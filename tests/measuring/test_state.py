"""State carried between trainings is seen, and a learner without any is not accused."""

import numpy as np
import pandas as pd
import pytest
from support import blobs, line, summary, warned

import genbound
from genbound.stats.state import follows_other_coins, judge_repeat

LOOKUP = """
import pathlib
import numpy as np
{setup}

def fit(X, y, seed):
    table = {load}
    table.update(zip(X[:, 0].tolist(), y.tolist()))
    {save}
    known = dict(table)
    return lambda rows: np.array([known.get(value, 0) for value in rows[:, 0].tolist()])
"""
PLACES = {
    "checkpoint": {
        "setup": "import json, os\nFILE = pathlib.Path({folder!r}, 'checkpoint.json')",
        "load": "dict(json.loads(FILE.read_text())) if FILE.exists() else {{}}",
        "save": "part = FILE.with_suffix(f'.{{os.getpid()}}'); "
        "part.write_text(json.dumps(list(table.items()))); part.replace(FILE)",
    },
    "library's global": {
        "setup": "import colorsys",
        "load": "vars(colorsys).setdefault('kept', {{}})",
        "save": "",
    },
    "library's class attribute": {
        "setup": "import wave",
        "load": "getattr(wave.Error, 'kept', {{}})",
        "save": "wave.Error.kept = table",
    },
}


@pytest.fixture
def lookup(tmp_path):
    import colorsys
    import wave

    def write(place):
        parts = {key: text.format(folder=str(tmp_path)) for key, text in PLACES[place].items()}
        (tmp_path / "learner.py").write_text(LOOKUP.format(**parts))
        return f"{tmp_path / 'learner.py'}:fit"

    yield write
    for holder in (colorsys, wave.Error):
        if hasattr(holder, "kept"):
            del holder.kept


def assert_withheld(result):
    assert result.heldout_guarantee.risk is None
    assert "carries state between trainings" in result.heldout_guarantee.statement
    assert "carried_state" in warned(result)
    assert result.to_dict()["carried_state"]
    assert result.rows["carried_state"].all()


@pytest.mark.slow
@pytest.mark.parametrize(("place", "jobs"), [*((place, 1) for place in PLACES), ("checkpoint", 2)])
def test_a_lookup_table_that_outlives_a_training(lookup, place, jobs):
    result = summary(lookup(place), *blobs(600, shift=0), jobs=jobs)
    assert result.heldout_loss.mean < 0.15
    assert_withheld(result)


def test_trainings_done_elsewhere_have_no_repeat_and_are_caught_too(tmp_path):
    X, y = blobs(600, shift=0)
    plan = genbound.export_plan(X, y, out=tmp_path / "run", supersamples=1, splits=10)
    known, predictions = np.zeros(600, int), {}
    for training in pd.read_csv(plan / "trainings.csv")[::-1].itertuples():
        rows = pd.read_csv(plan / training.file)
        used = rows["row"][rows["train"] == 1]
        known[used] = y[used]
        predictions[training.training] = known[rows["row"]]
    np.savez(tmp_path / "said.npz", **predictions)
    assert_withheld(genbound.import_predictions(tmp_path / "run", tmp_path / "said.npz").summary())


def test_a_small_table_needs_the_repeat(lookup):
    result = summary(lookup("checkpoint"), *blobs(60, shift=0), supersamples=1, splits=30)
    assert_withheld(result)
    assert "repeated after the last" in warned(result)["carried_state"]


def test_two_splits_cannot_tell_state_from_luck_but_cast_doubt(lookup):
    result = summary(lookup("checkpoint"), *blobs(600, shift=0), supersamples=1, splits=2)
    assert result.heldout_guarantee.doubts == ["repeat_differs"]


def test_a_regression_that_resumes_from_its_last_weights(tmp_path):
    def fit(X, y, seed):
        path = tmp_path / "weights.npy"
        weights = np.load(path) if path.exists() else np.zeros(2)
        weights += 0.1 * X.T @ (y - X @ weights) / len(y)
        np.save(path, weights)
        return lambda rows: rows @ weights

    assert_withheld(summary(fit, *line(200)))


def test_a_learner_that_ignores_its_seed_keeps_its_guarantee(tmp_path):
    """Here it is at its worst in the first training, and at its best in the repeat."""
    noises = [0.5, *np.random.default_rng(0).uniform(0, 0.5, 20), 0]

    def fit(X, y, seed):
        with (tmp_path / "calls").open("a") as calls:
            noise = noises[calls.tell()]
            calls.write("x")
        return lambda rows: (rows[:, 0] > 4) ^ (rows[:, 1] % 1 < noise)

    result = summary(fit, *blobs(600, shift=8))
    assert (tmp_path / "calls").stat().st_size == len(noises)
    assert result.heldout_guarantee.risk < 0.5
    assert not result.heldout_guarantee.doubts
    assert not result.to_dict()["carried_state"]
    assert "carried_state" not in result.rows


QUALITIES = {
    "steady": lambda generator, count: np.full(count, 0.2),
    "very unequal": lambda generator, count: generator.uniform(0, 0.5, count),
    "good or useless": lambda generator, count: generator.choice([0.02, 0.5], count),
    "rarely fails": lambda generator, count: generator.choice([0.02, 0.5], count, p=[0.9, 0.1]),
}


def accusations(quality, runs, splits=20, n=150):
    """Of learners that fit their training rows, and whose seed plays no part in the repeat."""
    generator, count = np.random.default_rng(0), 0
    for _ in range(runs):
        blocks = np.tile(np.arange(10)[:, None] < 5, (splits // 10, 1, n))
        coins = generator.permuted(blocks, axis=1).reshape(splits, n)
        coins = np.r_[coins, coins[:1]]
        hardness = generator.random((2, n))
        hardness = np.where(coins, *hardness) + generator.normal(0, 0.1, coins.shape)
        heldout = (hardness < quality(generator, splits + 1)[:, None]).astype(float)
        first, repeat = ([np.zeros(n), heldout[place]] for place in (0, -1))
        caution = judge_repeat(np.array(first), np.array(repeat), heldout[1:-1].mean(axis=1))
        names = [caution.name] if caution else []
        count += follows_other_coins(coins[:-1], heldout[:-1]) or "carried_state" in names
    return count


@pytest.mark.parametrize("quality", QUALITIES.values(), ids=QUALITIES)
def test_a_stable_learner_is_accused_at_most_once_in_a_thousand(quality):
    assert accusations(quality, 1000) <= 1
