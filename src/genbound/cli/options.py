"""Each flag, defined once for all the commands that take it."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from genbound.api.inputs import Source
from genbound.data.source import ReadOptions
from genbound.errors import GenboundError


def _flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, an image folder, an NPZ file or a built-in set."),
]
Target = Annotated[str | None, _flag("--target", "COLUMN", "The column of labels.")]
Groups = Annotated[str | None, _flag("--groups", "COLUMN", "Pair whole groups, such as patients.")]
Task = Annotated[
    Literal["classification", "regression"] | None,
    _flag("--task", None, "By default, as the learner, the loss or the labels imply."),
]
IdColumn = Annotated[str | None, _flag("--id-column", "COLUMN", "Names the rows; no feature.")]
Ignore = Annotated[list[str] | None, _flag("--ignore", "COLUMN", "Leave it out. May be repeated.")]
Separator = Annotated[str | None, _flag("--separator", "CHAR", "Between a text file's fields.")]
Decimal = Annotated[str | None, _flag("--decimal", "CHAR", "The decimal mark: . or ,")]
DateOrder = Annotated[
    Literal["day", "month"] | None, _flag("--date-order", None, "What comes first in 01/02/2024.")
]
ImageSize = Annotated[int | None, _flag("--image-size", "PIXELS", "Resize images to this square.")]
Encoding = Annotated[str | None, _flag("--encoding", "NAME", "Of a text file, such as cp1252.")]
Sheet = Annotated[str | None, _flag("--sheet", "NAME", "Of an Excel workbook.")]
HeaderRow = Annotated[int | None, _flag("--header-row", "LINE", "From 1; 0 if there is none.")]

N = Annotated[int | None, _flag("--n", "N", "Rows in each training. [default: half]")]
Sizes = Annotated[
    str | None, _flag("--n", "N", "Rows in each training; 75,250 is a sweep. [default: half]")
]
Epochs = Annotated[int | None, _flag("--epochs", "E", "For a network, in place of its recipe's.")]
Checkpoints = Annotated[
    str | None, _flag("--checkpoints", "E,E", "Further epochs at which a network is measured.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], _flag("--device", None, "For a network.")]
Supersamples = Annotated[int, _flag("--supersamples", "K1", "Draws of 2n rows.")]
Splits = Annotated[
    int | None, _flag("--splits", "K2", "Trainings on each supersample; even. [default: 30]")
]
Seed = Annotated[int, _flag("--seed", "S", "Fixes the pairs, the coins and the trainings' seeds.")]
Loss = Annotated[
    str | None, _flag("--loss", "NAME", "zero_one, absolute, squared or file.py:function.")
]
LossScale = Annotated[float | None, _flag("--loss-scale", "C", "Clip: min(loss / C, 1).")]
Coins = Annotated[
    Literal["balanced", "independent"],
    _flag("--coins", None, "Independent coins give the published estimator."),
]
FixedSeed = Annotated[bool, _flag("--fixed-seed", None, "One seed for all trainings.")]
Flips = Annotated[int, _flag("--flips", "F", "Trainings with one coin flipped, per supersample.")]
Exact = Annotated[bool, _flag("--exact", None, "Train on all 2^n splits, for n up to 12.")]
DrawLabels = Annotated[
    bool, _flag("--draw-labels", None, "Score labels drawn from the class probabilities.")
]
KeepScores = Annotated[bool, _flag("--keep-scores", None, "Store class probabilities too.")]
NoThumbnails = Annotated[
    bool, _flag("--no-thumbnails", None, "Store no small copies of images for the report.")
]

Delta = Annotated[
    float | None, _flag("--delta", "D", "The chance that the guarantee fails. [default: 0.05]")
]
Threshold = Annotated[
    float | None,
    _flag("--threshold", "M", "Least memorization to flag. [default: 0.5; regression 0.25]"),
]
VcDimension = Annotated[int | None, _flag("--vc-dimension", "D", "Of a binary learner's class.")]
Lipschitz = Annotated[float | None, _flag("--lipschitz", "L", "Of your own loss, once clipped.")]
AllBounds = Annotated[bool, _flag("--all-bounds", None, "Show every bound, or why it is absent.")]

LearnerId = Annotated[
    str | None, _flag("--learner-id", "NAME", "Names a learner that has no fingerprint.")
]
PretrainedElsewhere = Annotated[
    bool, _flag("--pretrained-elsewhere", None, "State that fitted parts never saw these rows.")
]
Jobs = Annotated[int | None, _flag("--jobs", "J", "Worker processes. [default: all cores]")]
Cluster = Annotated[
    str | None, _flag("--cluster", "ADDRESS", "A Dask scheduler, whose workers replace --jobs.")
]
Out = Annotated[
    Path | None, _flag("--out", "DIR", "Repeat the command to resume. [default: in genbound-runs]")
]
Json = Annotated[bool, _flag("--json", None, "Print one JSON object and nothing else.")]

PLACEMENT = ("jobs", "cluster", "device")  # where work runs, which changes no result


def take_source(flags: dict[str, Any]) -> Source:
    """Remove DATA and the flags that say how to read it from a command's arguments."""
    flags["ignore"] = tuple(flags["ignore"] or ())
    # The task stays: the learner or the loss may imply it.
    names = [field.name for field in fields(ReadOptions) if field.name != "task"]
    reading = {name: flags.pop(name) for name in names if name in flags}
    return Source(flags.pop("data"), ReadOptions(**reading))


def whole_numbers(flag: str, text: str | None) -> list[int] | None:
    if text is None:
        return None
    # 1,000 would otherwise be read as 1 and 0.
    if not re.fullmatch(r"\s*[1-9]\d*(\s*,\s*[1-9]\d*)*\s*", text):
        raise GenboundError(
            f"{flag} is {text!r}. Give whole numbers above 0 with commas between them, such as "
            "75,250,1000, and no thousands separators."
        )
    return [int(part) for part in text.split(",")]
