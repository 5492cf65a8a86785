"""Each flag, defined once for all the commands that take it."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from genbound.api.inputs import Source
from genbound.data.source import ReadOptions


def _flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, an NPZ file with X and y, or a built-in set."),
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
Encoding = Annotated[str | None, _flag("--encoding", "NAME", "Of a text file, such as cp1252.")]
Sheet = Annotated[str | None, _flag("--sheet", "NAME", "Of an Excel workbook.")]
HeaderRow = Annotated[int | None, _flag("--header-row", "LINE", "From 1; 0 if there is none.")]

N = Annotated[int | None, _flag("--n", "N", "Rows in each training. [default: half]")]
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
Out = Annotated[
    Path | None, _flag("--out", "DIR", "Repeat the command to resume. [default: in genbound-runs]")
]
Json = Annotated[bool, _flag("--json", None, "Print one JSON object and nothing else.")]

_READING = (
    "target", "groups", "id_column", "separator", "decimal", "encoding", "sheet", "header_row",
)  # fmt: skip


def take_source(flags: dict[str, Any]) -> Source:
    """Remove DATA and the flags that say how to read it from a command's arguments."""
    reading = {name: flags.pop(name) for name in _READING if name in flags}
    ignore = tuple(flags.pop("ignore") or ())
    return Source(flags.pop("data"), ReadOptions(ignore=ignore, **reading))
