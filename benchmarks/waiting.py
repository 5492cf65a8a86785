"""Measure how long the command takes to give its help, a first figure, and a time-limited run."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_validate

from benchmarks.harness import Ratio, timed

GENBOUND = [sys.executable, "-m", "genbound"]
LIMIT, SHORT_LIMIT = 60, 10  # seconds


def _seconds(*command: object, rounds: int = 1) -> float:
    """Return the seconds that a command takes, as the best of `rounds` runs."""
    words = [str(word) for word in command]
    runs = (
        timed(lambda: subprocess.run(words, check=True, capture_output=True)) for _ in range(rounds)
    )
    return min(runs)


def _help() -> Ratio:
    """Compare --help with importing Typer, which is the least that it could take."""
    ours = _seconds(*GENBOUND, "--help", rounds=5)
    theirs = _seconds(sys.executable, "-c", "import typer", rounds=5)
    detail = f"{ours:.3f} s against {theirs:.3f} s; the best of 5"
    return Ratio("--help, time over importing Typer", ours / theirs, "≤ 5", detail)


def _wide(folder: Path) -> Ratio:
    """Compare a run on a wide CSV file with the same run on an NPZ file."""
    X, y = make_classification(100, 2000, random_state=0)
    np.savez(folder / "wide.npz", X=X, y=y)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(folder / "wide.csv", index=False)
    flags = ("--target", "y", "--learner", "linear", "--out")
    csv, npz = (
        _seconds(*GENBOUND, "measure", folder / f"wide.{kind}", *flags, folder / kind)
        for kind in ("csv", "npz")
    )
    detail = f"{csv:.1f} s against {npz:.1f} s"
    return Ratio("a linear run on 100 × 2,000, from CSV over from NPZ", csv / npz, "≤ 1.5", detail)


def _tall(folder: Path) -> list[Ratio]:
    """On 100,000 rows, time the first figure, and then a run with a time limit."""
    X, y = make_classification(100_000, 20, random_state=0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(folder / "tall.csv", index=False)
    command = [*GENBOUND, "measure", str(folder / "tall.csv"), "--target", "y", "--json", "--out"]
    started = time.perf_counter()
    with subprocess.Popen([*command, folder / "first"], stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if line.startswith("So far"))
        first = time.perf_counter() - started
        run.terminate()  # a job in the background ignores Ctrl-C
        run.communicate()
    theirs = timed(lambda: cross_validate(RandomForestClassifier(50), X, y, n_jobs=-1))

    limited = _seconds(*command, folder / "limited", "--time-limit", LIMIT)
    found = json.loads((folder / "limited" / "summary.json").read_text())
    gave = (
        f"{limited:.1f} s; {found['trainings']} trainings at n = {found['n']:,}; gap "
        f"{found['gap']['mean']:.3f}, guarantee {found['heldout_guarantee']['risk']:.3f}, audit's "
        f"AUC {found['audit']['auc']:.3f}"
    )
    return [
        Ratio(
            "100,000 × 20, time to the first figure over five-fold cross_validate's",
            first / theirs,
            "≤ 0.5",
            f"{first:.1f} s, from the command's start, against {theirs:.1f} s on all cores",
        ),
        Ratio(f"the same with a limit of {LIMIT} s, time over it", limited / LIMIT, "≤ 1.25", gave),
    ]


def _short_limit(folder: Path) -> Ratio:
    """Time a run on 300,000 rows with three slices, whose analysis could outlast its limit."""
    X, y = make_classification(300_000, 8, random_state=0)
    generator = np.random.default_rng(0)
    table = pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y)
    table["sex"] = generator.choice(["f", "m"], len(y))
    table["region"] = generator.choice(list("abcde"), len(y))
    table["age"] = generator.integers(18, 90, len(y))
    table.to_csv(folder / "sliced.csv", index=False)
    flags = ["--target", "y", "--learner", "linear", "--time-limit", SHORT_LIMIT]
    flags += ["--slice", "sex", "--slice", "region", "--slice", "age", "--out", folder / "sliced"]
    seconds = _seconds(*GENBOUND, "measure", folder / "sliced.csv", *flags)
    found = json.loads((folder / "sliced" / "summary.json").read_text())
    return Ratio(
        f"300,000 rows with three slices and a limit of {SHORT_LIMIT} s, time over it",
        seconds / SHORT_LIMIT,
        "≤ 1.25",
        f"{seconds:.1f} s; {found['trainings']} trainings at n = {found['n']:,}",
    )


def run() -> list[Ratio]:
    """Return the ratios of all the waits."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return [_help(), _wide(folder), *_tall(folder), _short_limit(folder)]
