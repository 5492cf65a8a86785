"""Read back the predictions of trainings that ran elsewhere."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.capacity import require_memory
from genbound.data.dataset import TaskKind
from genbound.data.options import ReadOptions
from genbound.data.tables.reader import read_cells
from genbound.data.wording import folded, listing
from genbound.errors import GenboundError
from genbound.execution.files import Arrays
from genbound.runs.folder import RunFolder
from genbound.runs.losses import LossFunction, own_losses, require_rowwise
from genbound.runs.outputs import BadOutputError, encode_predictions

_COLUMNS = ("training", "row", "prediction")
_SUFFIXES = (".csv", ".csv.gz", ".npz")
_NO_VALUE = ("", "na", "nan", "null", "none")


def store_predictions(run: RunFolder, sources: Sequence[Path], loss: LossFunction | None) -> None:
    """Check every file, then store. A file with a fault leaves the run as it was."""
    results: dict[str, Arrays] = {}
    origin: dict[str, Path] = {}
    for path in _files(sources):
        read = _from_npz if path.suffix.lower() == ".npz" else _from_csv
        for key, values in read(run, path):
            if key in origin:
                raise GenboundError(
                    f"Training {key} is repeated: it is in {origin[key]} and in {path}. "
                    "Hand each training back once, whole."
                )
            origin[key], results[key] = path, _result(run, path, key, values, loss)
    stored = run.store.survey(run.plan.by_key)[0]
    for key in stored.intersection(results):
        if not np.array_equal(run.store.read(key)["predictions"], results[key]["predictions"]):
            raise GenboundError(
                f"Training {key} is repeated: {origin[key]} differs from the predictions that "
                "were imported before. For another learner, export the plan to a new folder."
            )
    for key in results.keys() - stored:
        run.store.write(key, results[key])
    if missing := [key for key in run.plan.by_key if key not in stored and key not in results]:
        raise GenboundError(
            f"Predictions are missing for {len(missing)} of {len(run.plan.by_key)} trainings: "
            f"{listing(missing)}. The others are stored: import the rest to finish the run."
        )


def _files(sources: Sequence[Path]) -> Iterator[Path]:
    for source in sources:
        found = sorted(source.iterdir()) if source.is_dir() else [source]
        found = [p for p in found if p.is_file() and p.name.lower().endswith(_SUFFIXES)]
        if not found:
            raise GenboundError(
                f"There is no CSV or NPZ file at {source}. Name a file of predictions, "
                "or a folder of such files."
            )
        yield from found


def _rows(run: RunFolder, path: Path, key: str) -> NDArray[np.intp]:
    if key not in run.plan.by_key:
        raise GenboundError(
            f"{path} names the training {key!r}, which is not in the plan. "
            "Use the names in plan/trainings.csv."
        )
    return run.plan.supersample(run.plan.by_key[key].supersample, run.data.get("groups")).rows


def _from_npz(run: RunFolder, path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())
            require_memory(size, f"Unpacking {path}", "Save the trainings in several files.")
            arrays = [(key, archive[key]) for key in archive.files]
    except GenboundError:
        raise
    except Exception as error:  # the readers of ZIP and NPY raise errors of many types
        raise GenboundError(
            f"Cannot read {path} as NPZ ({error}). Save one array of numbers or text for each "
            "training; turn object arrays into text with .astype(str)."
        ) from None
    yield from arrays


def _from_csv(run: RunFolder, path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    table = _read_csv(path, "classification" if run.classes else "regression")
    rows = pd.to_numeric(table["row"], errors="coerce")
    if (bad := rows.isna() | (rows % 1 != 0)).any():
        raise GenboundError(
            f"{path} has {table['row'][bad].iloc[0]!r} as a row. Copy the plan's row numbers."
        )
    for key, part in table.set_axis(rows.astype(np.int64)).groupby("training", sort=False):
        wanted = pd.Index(_rows(run, path, key))
        faults = {
            "repeated": part.index[part.index.duplicated()],
            "missing": wanted.difference(part.index),
            "not in its supersample": part.index.difference(wanted),
        }
        if named := [f"{fault}: {listing(at.tolist())}" for fault, at in faults.items() if len(at)]:
            raise GenboundError(
                f"In {path}, training {key} has rows that are {'; '.join(named)}. Predict each "
                f"row of plan/{key}.csv once, trained on or not. Rows are counted from 0."
            )
        yield key, _parsed(part["prediction"].loc[wanted], run.classes)


def _read_csv(path: Path, task: TaskKind) -> pd.DataFrame:
    try:
        table = read_cells(path, ReadOptions(target="prediction", task=task))
    except (GenboundError, OSError) as error:
        raise GenboundError(
            f"Cannot read the predictions in {path}. {error} Import has no such options, so "
            "save the file as plain CSV: a header, commas between fields, and decimal points."
        ) from error
    table.columns = [folded(name) for name in table.columns]
    if twice := [name for name in _COLUMNS if list(table).count(name) > 1]:
        raise GenboundError(f"{path} has the column {twice[0]!r} twice. Keep one.")
    if "training" not in table:
        table["training"] = path.name.split(".")[0]
    if absent := [name for name in _COLUMNS if name not in table]:
        raise GenboundError(
            f"{path} has no column {absent[0]!r}. Give it the columns {', '.join(_COLUMNS)}; "
            "the first may be left out of a file that is named after its training."
        )
    return table.assign(training=table["training"].str.strip())


def _parsed(cells: pd.Series, classes: list[Any] | None) -> NDArray[Any]:
    """Text as the labels that it spells, however the trainer's language writes them."""
    if classes is None:
        return np.asarray(cells)
    spelled = {str(label): label for label in classes}

    def value(text: str) -> Any:
        for candidate in (text, text.strip()):
            if candidate in spelled:
                return spelled[candidate]
        word = text.strip().lower()
        if word in _NO_VALUE:
            return None
        if word in ("true", "false"):
            return word == "true"
        try:
            return float(word.replace(",", "."))  # programs write no thousands separators
        except ValueError:
            return text

    positions, distinct = pd.factorize(cells)
    values: NDArray[Any] = np.array([value(text) for text in distinct], dtype=object)[positions]
    return values


def _result(
    run: RunFolder, path: Path, key: str, values: NDArray[Any], loss: LossFunction | None
) -> Arrays:
    rows = _rows(run, path, key)
    labels = None if run.classes is None else pd.Series(run.classes).to_numpy()
    try:
        predictions = encode_predictions(values, len(rows), labels)
    except BadOutputError as error:
        raise GenboundError(f"In {path}, training {key} {error}") from None
    result: Arrays = {"predictions": predictions[None]}
    if loss:
        truth = run.data["targets"][rows]
        pair = (truth, predictions) if labels is None else (labels[truth], labels[predictions])
        require_rowwise(loss, run.loss, *pair)
        result["losses"] = own_losses(loss, run.loss, *pair)[None]
    return result
