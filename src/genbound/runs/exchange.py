"""Trainings that run elsewhere: the plan as plain files, and their predictions read back."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.capacity import require_memory
from genbound.data.dataset import TaskKind
from genbound.data.files import ReadOptions
from genbound.data.source import read_cells
from genbound.data.wording import folded, listing
from genbound.errors import GenboundError
from genbound.execution.files import Arrays, make_folder, write_file
from genbound.execution.ownership import Protection, plain_content, sha256
from genbound.learners.protocol import Answer
from genbound.runs.folder import RunFolder
from genbound.runs.losses import LossFunction
from genbound.runs.outputs import BadOutputError, Scoring
from genbound.runs.trainings import stacked

PLAN_FOLDER = "plan"
_COLUMNS = ("training", "row", "prediction")
_SCORES = "_scores"
_SUFFIXES = (".csv", ".csv.gz", ".npz")
_NO_VALUE = ("", "na", "nan", "null", "none")


def write_plan_files(run: RunFolder, protection: Protection) -> None:
    """trainings.csv lists the trainings, and each has a file of its supersample's rows."""
    plan, folder = run.plan, run.path / PLAN_FOLDER
    make_folder(folder)
    for number in range(len(plan.pairs)):
        supersample = plan.supersample(number, run.data.get("groups"))
        for training in plan.splits(number) + plan.flips(number):
            trained = supersample.trained(plan.coins(training)).astype(np.int8)
            columns = {"row": supersample.rows, "train": trained}
            _write(folder / f"{training.key}.csv", columns, protection)
    listing = {
        "training": list(plan.by_key),
        "seed": [training.seed for training in plan.trainings],
        "file": [f"{key}.csv" for key in plan.by_key],
    }
    _write(folder / "trainings.csv", listing, protection)


def _write(path: Path, columns: dict[str, Any], protection: Protection) -> None:
    """Write a table. A plan only grows, so a file of its own has no line that the new one lacks."""
    content = pd.DataFrame(columns).to_csv(index=False, lineterminator="\n").encode()
    before = plain_content(path) or b""
    is_own = set(before.splitlines()) <= set(content.splitlines())
    protection.require_replaceable(path, [sha256(before)] if is_own else [])
    write_file(path, content)


def store_predictions(run: RunFolder, sources: Sequence[Path], loss: LossFunction | None) -> None:
    """Check every file, then store. A file with a fault leaves the run as it was."""
    manifest = run.manifest
    classes = None if manifest.classes is None else pd.Series(manifest.classes).to_numpy()
    scoring = Scoring(classes, manifest.loss, loss)
    results: dict[str, Arrays] = {}
    origin: dict[str, Path] = {}
    for path in _files(sources):
        read = _from_npz if path.suffix.lower() == ".npz" else _from_csv
        for key, answer in read(run, path):
            if key in origin:
                raise GenboundError(
                    f"Training {key} is repeated: it is in {origin[key]} and in {path}. "
                    "Hand each training back once, whole."
                )
            targets = run.data["targets"][_rows(run, path, key)]
            try:
                if answer.scores is not None:
                    scoring.scores(answer, len(targets))  # given on purpose, so a fault is an error
                origin[key], results[key] = path, stacked([scoring.outputs(answer, targets)])
            except BadOutputError as error:
                raise GenboundError(f"In {path}, training {key} {error}") from None
    stored = run.store.survey(run.plan.by_key)[0]
    for key in stored.intersection(results):
        if not np.array_equal(run.store.read(key)["predictions"], results[key]["predictions"]):
            raise GenboundError(
                f"Training {key} is repeated: {origin[key]} differs from the predictions that "
                "were imported before. For another learner, export the plan to a new folder."
            )
    make_folder(run.store.folder)  # git and many archives drop an empty folder
    for key, result in results.items():
        if key not in stored or "no_scores" not in result:  # scores may be handed in later
            run.store.write(key, result)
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


def _from_npz(run: RunFolder, path: Path) -> Iterator[tuple[str, Answer]]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())
            require_memory(size, f"Unpacking {path}", "Save the trainings in several files.")
            arrays = {key: archive[key] for key in archive.files}
    except GenboundError:
        raise
    except Exception as error:  # the readers of ZIP and NPY raise errors of many types
        raise GenboundError(
            f"Cannot read {path} as NPZ ({error}). Save one array of numbers or text for each "
            "training; turn object arrays into text with .astype(str)."
        ) from None
    for key, predictions in arrays.items():
        if key.removesuffix(_SCORES) == key or key.removesuffix(_SCORES) not in arrays:
            yield (
                key,
                _answer(predictions, arrays.get(key + _SCORES) if run.manifest.classes else None),
            )


def _answer(predictions: NDArray[Any], scores: NDArray[Any] | None) -> Answer:
    """Scores are margins unless they lie in [0, 1]; those must then sum to 1."""
    if scores is None or scores.dtype.kind not in "biuf":
        return Answer(predictions, scores)
    margins = bool(((scores < 0) | (scores > 1 + 1e-6)).any())
    if scores.ndim == 1 and not margins:
        scores = np.column_stack([1 - scores, scores])
    return Answer(predictions, scores, margins=margins)


def _from_csv(run: RunFolder, path: Path) -> Iterator[tuple[str, Answer]]:
    table = _read_csv(path, "classification" if run.manifest.classes else "regression")
    scored = _score_columns(path, table, run.manifest.classes or [])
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
        ordered = part.loc[wanted]
        scores = np.column_stack([_numbers(ordered[name]) for name in scored]) if scored else None
        yield key, _answer(_parsed(ordered["prediction"], run.manifest.classes), scores)


def _score_columns(path: Path, table: pd.DataFrame, classes: list[Any]) -> list[str]:
    names = [folded(f"score_{label}") for label in classes]
    if (faulty := [name for name in names if list(table).count(name) != 1]) == names:
        return []
    if faulty or len(set(names)) < len(names):
        raise GenboundError(
            f"{path} has scores, but not one column for each class ({listing(faulty or names)}). "
            "Add those that are missing, with 0 for a class that a training lacks, or use NPZ."
        )
    return names


def _numbers(cells: pd.Series) -> NDArray[np.float64]:
    """Programs write no thousands separators. What is no number is reported as NaN."""
    return np.asarray(pd.to_numeric(cells.str.replace(",", "."), errors="coerce"), dtype=float)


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
