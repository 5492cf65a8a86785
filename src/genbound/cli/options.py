"""Each flag, declared once. A command's parameter of one of these classes stands for its flags.

A flag that is left out is not passed on, so that the defaults are Python's.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from genbound.errors import GenboundError

if TYPE_CHECKING:
    from genbound.data.source import Source


def flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, a folder, an NPZ file or a built-in set."),
]
N = Annotated[int | None, flag("--n", "N", "Rows in each training. [default: half]")]
Seed = Annotated[int, flag("--seed", "S", "Fixes the pairs, the coins and the trainings' seeds.")]
Groups = Annotated[str | None, flag("--groups", "COLUMN", "Pair whole groups, such as patients.")]
Loss = Annotated[
    str | None, flag("--loss", "NAME", "zero_one, brier, absolute, squared or file.py:function.")
]
Delta = Annotated[
    float | None, flag("--delta", "D", "The chance that the guarantee fails. [default: 0.05]")
]
AllBounds = Annotated[bool, flag("--all-bounds", None, "Show every bound, or why it is absent.")]
Jobs = Annotated[int | None, flag("--jobs", "J", "Worker processes. [default: all cores]")]
Out = Annotated[
    Path | None, flag("--out", "DIR", "Repeat the command to resume. [default: in genbound-runs]")
]
Overwrite = Annotated[
    bool, flag("--overwrite", None, "Allow other work or edited files to be replaced; no input.")
]
NoRows = Annotated[
    bool, flag("--no-rows", None, "Print only what report.html shows: nothing of any single row.")
]
IndependentRows = Annotated[
    bool,
    flag("--independent-rows", None, "State that the rows are independent, whatever the signs."),
]
Json = Annotated[bool, flag("--json", None, "Print one JSON object and nothing else.")]


@dataclass(frozen=True)
class Flags:
    def given(self) -> dict[str, Any]:
        """As the keyword arguments of the Python function."""
        return {k: v for k, v in asdict(self).items() if v is not None and v is not False}


@dataclass(frozen=True)
class Reading(Flags):
    target: Annotated[str | None, flag("--target", "COLUMN", "The column of labels.")] = None
    id_column: Annotated[
        str | None, flag("--id-column", "COLUMN", "Names the rows; no feature.")
    ] = None
    ignore: Annotated[
        list[str] | None, flag("--ignore", "COLUMN", "Leave it out. May be repeated.")
    ] = None
    separator: Annotated[
        str | None, flag("--separator", "CHAR", "Between a text file's fields.")
    ] = None
    decimal: Annotated[str | None, flag("--decimal", "CHAR", "The decimal mark: . or ,")] = None
    date_order: Annotated[
        Literal["day", "month"] | None,
        flag("--date-order", None, "What comes first in 01/02/2024."),
    ] = None
    encoding: Annotated[
        str | None, flag("--encoding", "NAME", "Of a text file, such as cp1252.")
    ] = None
    sheet: Annotated[str | None, flag("--sheet", "NAME", "Of an Excel workbook.")] = None
    header_row: Annotated[
        int | None, flag("--header-row", "LINE", "From 1; 0 if there is none.")
    ] = None
    image_size: Annotated[
        int | None, flag("--image-size", "PIXELS", "Resize images to this square.")
    ] = None

    def source(self, data: str, groups: str | None = None) -> "Source":
        from genbound.data.source import ReadOptions, Source

        given: dict[str, Any] = self.given() | {"ignore": tuple(self.ignore or ())}
        return Source(data, ReadOptions(groups=groups, **given))


@dataclass(frozen=True)
class Scoring(Flags):
    task: Annotated[
        Literal["classification", "regression"] | None,
        flag("--task", None, "By default, as the learner, the loss or the labels imply."),
    ] = None
    loss: Loss = None
    loss_scale: Annotated[float | None, flag("--loss-scale", "C", "Clip: min(loss / C, 1).")] = None


@dataclass(frozen=True)
class Learning(Flags):
    epochs: Annotated[
        int | None, flag("--epochs", "E", "For a network, in place of its recipe's.")
    ] = None
    checkpoints: Annotated[
        str | None, flag("--checkpoints", "E,E", "Further epochs at which a network is measured.")
    ] = None
    precision: Annotated[
        Literal["float32", "bfloat16"] | None,
        flag("--precision", None, "Of a network's training steps. [default: float32]"),
    ] = None
    encoder: Annotated[
        str | None, flag("--encoder", "MODEL", "A pretrained model for text or images.")
    ] = None
    learner_id: Annotated[
        str | None, flag("--learner-id", "NAME", "Names a learner that has no fingerprint.")
    ] = None
    pretrained_elsewhere: Annotated[
        bool, flag("--pretrained-elsewhere", None, "State that fitted parts never saw these rows.")
    ] = False

    def given(self) -> dict[str, Any]:
        epochs = whole_numbers("--checkpoints", self.checkpoints)
        return super().given() | ({"checkpoints": epochs} if epochs else {})


@dataclass(frozen=True)
class Planning(Flags):
    supersamples: Annotated[
        int | None, flag("--supersamples", "K1", "Draws of 2n rows. [default: 5]")
    ] = None
    splits: Annotated[
        int | None, flag("--splits", "K2", "Trainings on each supersample; even. [default: 30]")
    ] = None
    seed: Seed = 0
    coins: Annotated[
        Literal["balanced", "independent"],
        flag("--coins", None, "Independent coins give the published estimator."),
    ] = "balanced"
    fixed_seed: Annotated[bool, flag("--fixed-seed", None, "One seed for all trainings.")] = False
    flips: Annotated[
        int | None, flag("--flips", "F", "Trainings with one coin flipped, per supersample.")
    ] = None
    exact: Annotated[bool, flag("--exact", None, "Train on all 2^n splits, for n up to 12.")] = (
        False
    )


@dataclass(frozen=True)
class Training(Flags):
    sample_weight: Annotated[
        str | None, flag("--sample-weight", "COLUMN", "Each row's weight in training.")
    ] = None
    draw_labels: Annotated[
        bool, flag("--draw-labels", None, "Score labels drawn from the class probabilities.")
    ] = False
    keep_scores: Annotated[
        bool, flag("--keep-scores", None, "Store every class's score, also above 20 classes.")
    ] = False


@dataclass(frozen=True)
class Analysing(Flags):
    delta: Delta = None
    threshold: Annotated[
        float | None,
        flag("--threshold", "M", "Least memorization to flag. [default: 0.5; regression 0.25]"),
    ] = None
    vc_dimension: Annotated[
        int | None, flag("--vc-dimension", "D", "Of a binary learner's class.")
    ] = None
    lipschitz: Annotated[
        float | None, flag("--lipschitz", "L", "Of your own loss, once clipped.")
    ] = None
    independent_rows: IndependentRows = False
    positive: Annotated[
        str | None, flag("--positive", "LABEL", "Of two classes. [default: 1, true, or the rarer]")
    ] = None


@dataclass(frozen=True)
class Placing(Flags):
    """Where the work runs, which changes no result."""

    jobs: Jobs = None
    cluster: Annotated[
        str | None, flag("--cluster", "ADDRESS", "A Dask scheduler, whose workers replace --jobs.")
    ] = None
    device: Annotated[Literal["auto", "cpu", "cuda"], flag("--device", None, "For a network.")] = (
        "auto"
    )


def whole_numbers(name: str, text: str | None) -> list[int] | None:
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
