"""Another program can do a run's trainings: it reads the plan, and hands predictions back."""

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
from genbound.learners.protocol import ModelOutput
from genbound.runs.folder import RunFolder
from genbound.runs.losses import LossFunction
from genbound.runs.outputs import BadOutputError, Scoring
from genbound.runs.trainings import stack_checkpoints

PLAN_FOLDER = "plan"  # inside the run's folder, for the plan's CSV files
_COLUMNS = ("training", "row", "prediction")  # of a CSV file of predictions
_SCORES = "_scores"  # An NPZ file names a training's scores by its key and this ending.
_SUFFIXES = (".csv", ".csv.gz", ".npz")  # of the files that predictions are read from
_NO_VALUE = ("", "na", "nan", "null", "none")  # how programs write a missing value, in lower case


def write_plan_files(run: RunFolder, protection: Protection) -> None:
    """Write the plan as CSV: trainings.csv, and a file with the rows of each training.

    A supersample is one draw of paired rows. Each training on it lists all those rows, with 1 for
    those that its coins pick to train. `protection` keeps the user's own files from being replaced.
    """
    plan, folder = run.plan, run.path / PLAN_FOLDER
    make_folder(folder)
    for number in range(len(plan.pairs)):
        supersample = plan.supersample(number, run.data.get("groups"))
        for training in plan.splits(number) + plan.flips(number):
            trained = supersample.trained(plan.coins(training)).astype(np.int8)
            columns = {"row": supersample.rows, "train": trained}
            _write_table(folder / f"{training.key}.csv", columns, protection)
    index = {
        "training": list(plan.by_key),
        "seed": [training.seed for training in plan.trainings],
        "file": [f"{key}.csv" for key in plan.by_key],
    }
    _write_table(folder / "trainings.csv", index, protection)


def _write_table(path: Path, columns: dict[str, Any], protection: Protection) -> None:
    """Write a CSV file, unless that would replace a file of the user's.

    A plan only grows. So a file counts as genbound's own if the new table has all of its lines.
    """
    content = pd.DataFrame(columns).to_csv(index=False, lineterminator="\n").encode()
    before = plain_content(path) or b""
    is_own = set(before.splitlines()) <= set(content.splitlines())
    protection.require_replaceable(path, [sha256(before)] if is_own else [])
    write_file(path, content)


def store_predictions(run: RunFolder, sources: Sequence[Path], loss: LossFunction | None) -> None:
    """Read predictions from files or folders, and store them as the run's trainings.

    All files are checked first, so a file with a fault leaves the run as it was.

    Raises:
        GenboundError: for a faulty file, or, after storing, if some trainings are still missing.
    """
    manifest = run.manifest
    classes = None if manifest.classes is None else pd.Series(manifest.classes).to_numpy()
    scoring = Scoring(classes, manifest.loss, loss)
    results: dict[str, Arrays] = {}
    origin: dict[str, Path] = {}
    for path in _prediction_files(sources):
        read = _from_npz if path.suffix.lower() == ".npz" else _from_csv
        for key, answer in read(run, path):
            if key in origin:
                raise GenboundError(
                    f"Training {key} is repeated: it is in {origin[key]} and in {path}. "
                    "Hand each training back once, whole."
                )
            targets = run.data["targets"][_rows_to_predict(run, path, key)]
            try:
                if answer.scores is not None:
                    # The user gave these scores on purpose, so a fault in them is an error.
                    scoring.scores(answer, len(targets))
                results[key] = stack_checkpoints([scoring.outputs(answer, targets)])
            except BadOutputError as error:
                raise GenboundError(f"In {path}, training {key} {error}") from None
            origin[key] = path
    # A training that was imported before may come again, but only with the same predictions.
    stored = run.store.survey(run.plan.by_key)[0]
    for key in stored.intersection(results):
        if not np.array_equal(run.store.read(key)["predictions"], results[key]["predictions"]):
            raise GenboundError(
                f"Training {key} is repeated: {origin[key]} differs from the predictions that "
                "were imported before. For another learner, export the plan to a new folder."
            )
    make_folder(run.store.folder)  # Git and many archives drop an empty folder.
    for key, result in results.items():
        if key not in stored or "no_scores" not in result:  # Scores may be handed in later.
            run.store.write(key, result)
    missing = [key for key in run.plan.by_key if key not in stored and key not in results]
    if missing:
        raise GenboundError(
            f"Predictions are missing for {len(missing)} of {len(run.plan.by_key)} trainings: "
            f"{listing(missing)}. The others are stored: import the rest to finish the run."
        )


def _prediction_files(sources: Sequence[Path]) -> Iterator[Path]:
    """Yield the CSV and NPZ files that are named, or that lie in a named folder."""
    for source in sources:
        found = sorted(source.iterdir()) if source.is_dir() else [source]
        found = [p for p in found if p.is_file() and p.name.lower().endswith(_SUFFIXES)]
        if not found:
            raise GenboundError(
                f"There is no CSV or NPZ file at {source}. Name a file of predictions, "
                "or a folder of such files."
            )
        yield from found


def _rows_to_predict(run: RunFolder, path: Path, key: str) -> NDArray[np.intp]:
    """Return the rows of a training's supersample, and refuse a key that is not in the plan."""
    if key not in run.plan.by_key:
        raise GenboundError(
            f"{path} names the training {key!r}, which is not in the plan. "
            "Use the names in plan/trainings.csv."
        )
    return run.plan.supersample(run.plan.by_key[key].supersample, run.data.get("groups")).rows


def _from_npz(run: RunFolder, path: Path) -> Iterator[tuple[str, ModelOutput]]:
    """Yield the key and the answer of each training in an NPZ file."""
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
    names_of_scores = {key + _SCORES for key in arrays}
    for key, predictions in arrays.items():
        if key not in names_of_scores:
            scores = arrays.get(key + _SCORES) if run.manifest.classes else None
            yield key, _answer(predictions, scores)


def _answer(predictions: NDArray[Any], scores: NDArray[Any] | None) -> ModelOutput:
    """Return imported predictions and scores as an answer.

    Scores that all lie in [0, 1] are taken as probabilities, and any others as margins. A single
    column of probabilities is for the second of two classes.
    """
    if scores is None or scores.dtype.kind not in "biuf":
        return ModelOutput(predictions, scores)
    margins = bool(((scores < 0) | (scores > 1 + 1e-6)).any())
    if scores.ndim == 1 and not margins:
        scores = np.column_stack([1 - scores, scores])
    return ModelOutput(predictions, scores, margins=margins)


def _from_csv(run: RunFolder, path: Path) -> Iterator[tuple[str, ModelOutput]]:
    """Yield the key and the answer of each training in a CSV file, with rows in plan order.

    A training must predict each row of its supersample exactly once. That is all the rows which the
    plan lists for it, whether they trained or not.
    """
    table = _read_csv(path, "classification" if run.manifest.classes else "regression")
    score_columns = _score_columns(path, table, run.manifest.classes or [])
    rows = pd.to_numeric(table["row"], errors="coerce")
    unreadable = table["row"][rows % 1 != 0].tolist()  # NaN is no whole number either.
    if unreadable:
        raise GenboundError(f"{path} has {unreadable[0]!r} as a row. Copy the plan's row numbers.")
    for key, part in table.set_axis(rows.astype(np.int64)).groupby("training", sort=False):
        wanted = pd.Index(_rows_to_predict(run, path, key))
        faults = {
            "repeated": part.index[part.index.duplicated()],
            "missing": wanted.difference(part.index),
            "not in its supersample": part.index.difference(wanted),
        }
        named = [f"{fault}: {listing(at.tolist())}" for fault, at in faults.items() if len(at)]
        if named:
            raise GenboundError(
                f"In {path}, training {key} has rows that are {'; '.join(named)}. Predict each "
                f"row of plan/{key}.csv once, trained on or not. Rows are counted from 0."
            )
        ordered = part.loc[wanted]
        columns = [_parse_numbers(ordered[name]) for name in score_columns]
        scores = np.column_stack(columns) if columns else None
        yield key, _answer(_parse_labels(ordered["prediction"], run.manifest.classes), scores)


def _score_columns(path: Path, table: pd.DataFrame, classes: list[Any]) -> list[str]:
    """Return the names of the table's score columns, in class order, or none if it has none."""
    names = [folded(f"score_{label}") for label in classes]
    faulty = [name for name in names if list(table).count(name) != 1]
    if faulty == names:
        return []
    if faulty or len(set(names)) < len(names):
        raise GenboundError(
            f"{path} has scores, but not one column for each class ({listing(faulty or names)}). "
            "Add those that are missing, with 0 for a class that a training lacks, or use NPZ."
        )
    return names


def _parse_numbers(cells: pd.Series) -> NDArray[np.float64]:
    """Read text as numbers, with a comma as a decimal mark. Any other text becomes NaN."""
    return np.asarray(pd.to_numeric(cells.str.replace(",", "."), errors="coerce"), dtype=float)


def _read_csv(path: Path, task: TaskKind) -> pd.DataFrame:
    """Return a CSV file as a table that has the columns training, row and prediction."""
    try:
        table = read_cells(path, ReadOptions(target="prediction", task=task))
    except (GenboundError, OSError) as error:
        raise GenboundError(
            f"Cannot read the predictions in {path}. {error} Import has no such options, so "
            "save the file as plain CSV: a header, commas between fields, and decimal points."
        ) from error
    table.columns = [folded(name) for name in table.columns]
    if "training" not in table:
        table["training"] = path.name.split(".")[0]
    for name in _COLUMNS:
        if list(table).count(name) != 1:
            raise GenboundError(
                f"{path} has no column {name!r}, or has it twice. Give it the columns "
                f"{', '.join(_COLUMNS)}. A file named after its training may leave out the first."
            )
    return table.assign(training=table["training"].str.strip())


def _parse_labels(cells: pd.Series, classes: list[Any] | None) -> NDArray[Any]:
    """Return the labels that the cells spell, and leave a regression's numbers as they are.

    Languages write one label in several ways, such as 1, 1.0 and TRUE.
    A missing value becomes None.
    """
    if classes is None:
        return np.asarray(cells)
    spelled = {str(label): label for label in classes}

    def label_of(text: str) -> Any:
        """Return the label that a cell spells, None if it is missing, and otherwise the text."""
        for candidate in (text, text.strip()):
            if candidate in spelled:
                return spelled[candidate]
        word = text.strip().lower()
        if word in _NO_VALUE:
            return None
        if word in ("true", "false"):
            return word == "true"
        try:
            return float(word.replace(",", "."))  # Programs write no thousands separators.
        except ValueError:
            return text

    positions, distinct = pd.factorize(cells)
    return np.asarray(np.array([label_of(text) for text in distinct], dtype=object)[positions])
