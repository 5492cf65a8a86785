"""Plans that are trained elsewhere."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from support import blobs, line, nearest, snapshot, summary, table

import genbound
from genbound import GenboundError

SCRIPT = Path(__file__).parents[2] / "examples" / "train_elsewhere.py"
SIZE = {"supersamples": 2, "splits": 4}


def figures(record):
    record["heldout_guarantee"].pop("assumptions")
    return {key: value for key, value in record.items() if key not in ("learner", "data", "notes")}


@pytest.mark.slow
def test_a_script_without_genbound_gives_the_summary_of_measure(cli):
    assert "import genbound" not in SCRIPT.read_text()
    table().to_csv("t.csv", index=False)
    flags = ("--supersamples", 2, "--splits", 4, "--flips", 2)
    assert cli("export", "t.csv", "--target", "label", "--out", "run", *flags).code == 0
    subprocess.run(
        [sys.executable, SCRIPT, "t.csv", "label", "run/plan", "answers.csv"], check=True
    )
    imported = cli("import", "run", "answers.csv", "--json").json

    def forest(X, y, seed):
        return RandomForestClassifier(20, random_state=seed).fit(X, y).predict

    measured = summary(forest, table(), "label", flips=2, **SIZE)
    assert figures(imported) == figures(measured.to_dict())
    assert genbound.load("run").summary().rows.equals(measured.rows)


def trained(plan, X, y):
    parts = []
    for training in pd.read_csv(plan / "trainings.csv").itertuples():
        rows = pd.read_csv(plan / training.file)
        used = rows["row"][rows["train"] == 1]
        answers = nearest(X[used], y[used], 0)(X[rows["row"]])
        parts.append(rows.assign(training=training.training, prediction=answers))
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("form", ["npz", "shuffled", "file each", "semicolons"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (blobs(), {}),
        (line(), {}),
        ((blobs()[0], blobs()[1] == 1), {"groups": np.arange(120) // 3}),
        (line(), {"loss": lambda a, b: abs(a - b) ** 0.5, "loss_scale": 2}),
    ],
)
def test_every_form_gives_the_same_figures(tmp_path, form, data, options):
    answers = trained(genbound.export_plan(*data, out=tmp_path / "run", **SIZE, **options), *data)
    (folder := tmp_path / "answers").mkdir()
    by_training = dict(list(answers.groupby("training")))
    if form == "npz":
        np.savez(folder / "all.npz", **{k: v["prediction"] for k, v in by_training.items()})
    elif form == "shuffled":
        answers.sample(frac=1, random_state=0).to_csv(folder / "all.csv")
    elif form == "semicolons":
        answers.to_csv(folder / "all.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    else:
        for name, part in by_training.items():
            part[["row", "prediction"]].to_csv(folder / f"{name}.csv", index=False)
    imported = genbound.import_predictions(tmp_path / "run", folder, loss=options.get("loss"))
    expected = summary(nearest, *data, **SIZE, **options)
    assert figures(imported.summary().to_dict()) == figures(expected.to_dict())


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda t: t.drop(130), r"s0-split1 has rows that are missing: \d+"),
        (lambda t: pd.concat([t, t.iloc[[130]]]), r"s0-split1 has rows that are repeated: \d+"),
        (lambda t: t.assign(row=t["row"] + 1), "not in its supersample: 120.*counted from 0"),
        (lambda t: t.replace("s1-split3", "s9-split3"), "'s9-split3', which is not in the plan"),
        (lambda t: t.assign(prediction=0.3), "predicted 0.3, which is not one of the labels"),
        (lambda t: t.assign(prediction=t["prediction"].mask(t.index == 3)), "NaN for 1 of"),
        (lambda t: t.drop(columns="prediction"), "no column 'prediction'"),
    ],
)
def test_faults_are_named_and_nothing_is_stored(tmp_path, spoil, named):
    answers = trained(genbound.export_plan(*blobs(), out=tmp_path / "run", **SIZE), *blobs())
    spoil(answers).to_csv(tmp_path / "answers.csv", index=False)
    with pytest.raises(GenboundError, match=named):
        genbound.import_predictions(tmp_path / "run", tmp_path / "answers.csv")
    assert not snapshot(tmp_path / "run" / "trainings")


def test_trainings_may_come_in_parts_but_never_twice(tmp_path):
    folder = tmp_path / "run"
    answers = trained(genbound.export_plan(*blobs(), out=folder, **SIZE), *blobs())
    first, last, other = (tmp_path / f"{name}.csv" for name in ("first", "last", "other"))
    answers[:-120].to_csv(first)
    answers[-120:].to_csv(last)
    answers[:120].assign(prediction=1).to_csv(other)
    np.savez(tmp_path / "short.npz", **{"s0-split0": np.zeros(60)})
    for files, named in [
        (tmp_path / "short.npz", r"s0-split0 returned predictions of shape \(60,\) for 120 rows"),
        ([first, other], "s0-split0 is repeated"),
        (first, "missing for 1 of 8 trainings: 's1-split3'"),
        (other, "differs from the predictions that were imported before"),
    ]:
        with pytest.raises(GenboundError, match=named):
            genbound.import_predictions(folder, files)
    assert genbound.import_predictions(folder, last).summary().to_dict()["finished"]


def test_a_suffix_may_be_in_capitals(tmp_path):
    answers = trained(genbound.export_plan(*blobs(), out=tmp_path / "run", **SIZE), *blobs())
    with (tmp_path / "ANSWERS.NPZ").open("wb") as file:
        np.savez(file, **{name: part["prediction"] for name, part in answers.groupby("training")})
    imported = genbound.import_predictions(tmp_path / "run", tmp_path / "ANSWERS.NPZ")
    assert imported.summary().gap == summary(nearest, *blobs(), **SIZE).gap


def test_a_comma_that_may_mark_thousands_is_not_guessed(tmp_path):
    answers = trained(genbound.export_plan(*line(), out=tmp_path / "run", **SIZE), *line())
    answers.assign(prediction="1,234").to_csv(tmp_path / "answers.csv", sep=";", index=False)
    with pytest.raises(GenboundError, match="decimals or thousands"):
        genbound.import_predictions(tmp_path / "run", tmp_path / "answers.csv")
