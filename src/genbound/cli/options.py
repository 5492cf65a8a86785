"""Declare each flag that several commands share, and name a command's default folder.

A flag has the name of its parameter or field, which is also its keyword in Python. A flag that is
left out is not passed on, so that the defaults are those of the Python functions.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from genbound.errors import GenboundError

if TYPE_CHECKING:
    from genbound.data.source import Source


def option(metavar: str | None, text: str, default: object = None) -> Any:
    """Declare a flag that takes a value. `metavar` stands for the value in the help `text`."""
    return typer.Option(default, metavar=metavar, help=text)


def switch(name: str, text: str) -> Any:
    """Declare a flag that takes no value."""
    return typer.Option(False, name, help=text)


# The arguments and flags that several commands take. Each one's help text says what it means.
DATA = typer.Argument(metavar="DATA", help="A table, a folder, an NPZ file or a built-in set.")
N = option("ROWS", "Rows in each training. [default: half]")
SEED = option("S", "Fixes the pairs, the coins and the trainings' seeds.", default=0)
GROUPS = option("COLUMN", "Keep each group's rows together, such as a patient's visits.")
LOSS = option("NAME", "zero_one, brier, absolute, squared or file.py:function.")
DELTA = option("D", "The chance that the guarantee fails. [default: 0.05]")
JOBS = option("J", "Worker processes. [default: all cores]")
OUT = option(
    "DIR", "The output folder, which the same command resumes. [default: in genbound-runs]"
)
ALL_BOUNDS = switch("--all-bounds", "Show every bound, or why it is absent.")
OVERWRITE = switch("--overwrite", "Replace other work or edited files, but never an input.")
NO_ROWS = switch("--no-rows", "Print only what report.html shows: nothing of any single row.")
INDEPENDENT_ROWS = switch(
    "--independent-rows", "State that the rows are independent, whatever the signs."
)


@dataclass(frozen=True)
class Flags:
    """This is the base class for a group of flags, in which each field is one flag.

    A command that has a parameter of such a class gets all of the group's flags.
    """

    def given(self) -> dict[str, Any]:
        """Return the flags that have a value, as keyword arguments of the Python function."""
        flags = asdict(self).items()
        return {name: value for name, value in flags if value is not None and value is not False}


@dataclass(frozen=True)
class ReadingFlags(Flags):
    """These flags say how a data file is read."""

    target: str | None = option(
        "COLUMN", "The column of labels. A density or language model has none."
    )
    groups: str | None = GROUPS
    id_column: str | None = option("COLUMN", "Names the rows, and is not a feature.")
    ignore: list[str] | None = option("COLUMN", "A column to leave out. May be repeated.")
    separator: str | None = option("CHAR", "The character between a text file's fields.")
    decimal: str | None = option("CHAR", "The decimal mark: . or ,")
    date_order: Literal["day", "month"] | None = option(None, "What comes first in 01/02/2024.")
    encoding: str | None = option("NAME", "A text file's encoding, such as cp1252.")
    sheet: str | None = option("NAME", "The sheet to read from an Excel workbook.")
    header_row: int | None = option("LINE", "The header's line, from 1; or 0 for no header.")
    image_size: int | None = option("PIXELS", "Resize images to this square.")

    def source(self, data: str) -> "Source":
        """Return the file or built-in set named `data`, with these options for reading it."""
        from genbound.data.source import ReadOptions, Source

        given: dict[str, Any] = self.given() | {"ignore": tuple(self.ignore or ())}
        return Source(data, ReadOptions(**given))


@dataclass(frozen=True)
class LossFlags(Flags):
    """These flags say how a prediction is scored."""

    task: Literal["classification", "regression", "unsupervised"] | None = option(
        None, "By default, as the learner, the loss or the labels imply."
    )
    loss: str | None = LOSS
    loss_scale: float | None = option("C", "Count each loss as min(loss / C, 1).")


@dataclass(frozen=True)
class LearnerFlags(Flags):
    """These flags say how the learner trains, and what the user states about it."""

    epochs: int | None = option("E", "A network's epochs, in place of its recipe's.")
    checkpoints: str | None = option("E,E", "Further epochs at which a network is measured.")
    precision: Literal["float32", "bfloat16"] | None = option(
        None, "The precision of a network's training steps. [default: float32]"
    )
    encoder: str | None = option("MODEL", "A pretrained model for text or images.")
    learner_id: str | None = option("NAME", "Names a learner that has no fingerprint.")
    pretrained_elsewhere: bool = switch(
        "--pretrained-elsewhere", "State that fitted parts never saw these rows."
    )

    def given(self) -> dict[str, Any]:
        """Return the flags that have a value, with the checkpoints as a list of numbers."""
        epochs = whole_numbers("--checkpoints", self.checkpoints)
        return super().given() | ({"checkpoints": epochs} if epochs else {})


@dataclass(frozen=True)
class PlanFlags(Flags):
    """These flags say which trainings a run makes."""

    supersamples: int | None = option("K1", "Draws of 2n rows. [default: 5; large tables 1]")
    splits: int | None = option("K2", "Trainings on each supersample; even. [default: 30]")
    seed: int = SEED
    coins: Literal["balanced", "independent"] = option(
        None, "Independent coins give the published estimator.", default="balanced"
    )
    fixed_seed: bool = switch("--fixed-seed", "One seed for all trainings.")
    flips: int | None = option("F", "Trainings with one coin flipped, per supersample.")
    exact: bool = switch("--exact", "Train on all 2^n splits, for n up to 12.")


@dataclass(frozen=True)
class AnalysisFlags(Flags):
    """These flags say how stored predictions are analysed. A change needs no new training."""

    delta: float | None = DELTA
    threshold: float | None = option(
        "M", "Least memorization to flag. [default: 0.5; regression 0.25]"
    )
    vc_dimension: int | None = option("D", "The VC dimension of a binary learner's class.")
    lipschitz: float | None = option("L", "The Lipschitz constant of your own clipped loss.")
    independent_rows: bool = INDEPENDENT_ROWS
    positive: str | None = option("LABEL", "The positive class. [default: 1, true or the rarer]")


@dataclass(frozen=True)
class WorkerFlags(Flags):
    """These flags say where the work runs."""

    jobs: int | None = JOBS
    cluster: str | None = option("ADDRESS", "A Dask scheduler, whose workers replace --jobs.")
    device: Literal["auto", "cpu", "cuda"] = option(None, "Where a network runs.", default="auto")


def whole_numbers(name: str, text: str | None) -> list[int] | None:
    """Return the numbers in a flag's value, such as 75,250, or None if the flag was left out."""
    if text is None:
        return None
    # 1,000 would otherwise be read as 1 and 0.
    if not re.fullmatch(r"\s*[1-9]\d*(\s*,\s*[1-9]\d*)*\s*", text):
        raise GenboundError(
            f"{name} is {text!r}. Give whole numbers above 0 with commas between them, such as "
            "75,250,1000, and no thousands separators."
        )
    return [int(part) for part in text.split(",")]


def default_folder(source: "Source", *names: str, fixed: dict[str, Any]) -> Path:
    """Return the folder for a command without --out. The same command gets it again, and resumes.

    Args:
        source: the data, and how it is read.
        names: further words for the folder's name, such as the learner's.
        fixed: the options that a resumed command may not change.
    """
    names = (source.location, *names)
    # Options that were not given are left out, so that adding a flag renames no folder.
    reading = {key: value for key, value in vars(source.options).items() if value not in (None, ())}
    text = json.dumps([names, reading, fixed], sort_keys=True)
    words = (re.sub(r"\W+", "-", Path(name).name).strip("-")[:40] for name in names)
    digest = hashlib.sha256(text.encode()).hexdigest()[:6]
    return Path("genbound-runs").absolute() / "-".join([*filter(None, words), digest])
