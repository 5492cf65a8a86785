"""Write a plan as plain files, for trainings that run elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genbound.execution.files import make_folder, write_file
from genbound.runs.folder import RunFolder

PLAN_FOLDER = "plan"


def write_plan_files(run: RunFolder) -> None:
    """trainings.csv lists the trainings, and each has a file of its supersample's rows."""
    plan, folder = run.plan, run.path / PLAN_FOLDER
    make_folder(folder)
    for number in range(len(plan.pairs)):
        supersample = plan.supersample(number, run.data.get("groups"))
        for training in plan.splits(number) + plan.flips(number):
            trained = supersample.trained(plan.coins(training)).astype(np.int8)
            _write(folder / f"{training.key}.csv", {"row": supersample.rows, "train": trained})
    listing = {
        "training": list(plan.by_key),
        "seed": [training.seed for training in plan.trainings],
        "file": [f"{key}.csv" for key in plan.by_key],
    }
    _write(folder / "trainings.csv", listing)


def _write(path: Path, columns: dict[str, Any]) -> None:
    write_file(path, pd.DataFrame(columns).to_csv(index=False, lineterminator="\n").encode())
