"""A folder that holds a folder of images, or of text files, for each class."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from genbound.cautions import about_data
from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset, Features
from genbound.data.files import ReadOptions, Remarks, encoding_of, require_memory
from genbound.data.pixels import read_images
from genbound.data.spellings import tidy
from genbound.data.wording import counted, listing, quoted
from genbound.errors import GenboundError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"}
    | {".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
_UNREAD_SUFFIXES = (".arw", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef")
_SYSTEM_NAMES = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")
_PART = r"(.*[-_ ])?({})([-_ ]?(set|data|images))?"
_TRAINING_PART = re.compile(_PART.format("train|training"), re.IGNORECASE)
_HELD_OUT_PART = re.compile(_PART.format("test|testing|val|valid|validation|dev"), re.IGNORECASE)

Parts = tuple[str, ...]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def read_folder(root: Path, name: str, options: ReadOptions, texts: bool = True) -> Dataset | None:
    """Rows are in the order of their paths. None if the folder holds no image or text file."""
    found = list(walk(root))
    suffixes = [Path(parts[-1]).suffix.lower() for parts in found]
    images = [p for p, suffix in zip(found, suffixes, strict=True) if suffix in IMAGE_SUFFIXES]
    written = [p for p, suffix in zip(found, suffixes, strict=True) if suffix == ".txt" and texts]
    # Text beside images annotates them. Images that all lie in one folder have no classes.
    are_texts = len({parts[:-1] for parts in written}) > 1 >= len({parts[:-1] for parts in images})
    what, members = ("text files", written) if are_texts else ("images", images)
    if not members:
        return None
    options.refuse_table_options(what.capitalize(), "encoding" if are_texts else "image_size")
    remarks = Remarks()
    rows, labels = _sort_into_classes(
        root, members, sorted(set(found) - set(members)), what, remarks
    )
    files = {_id(parts): root.joinpath(*parts) for parts in rows}
    origin = counted(len(set(labels)), "folder")
    y = _numbers(labels) if options.task == "regression" else labels
    X: Features
    if are_texts:
        X = _read_texts(files, options.encoding, origin, remarks)
    else:
        X = read_images(files, options.image_size, origin, remarks)
    dataset = make_dataset(X, y, task=options.task or "classification", name=name)
    return replace(
        dataset,
        index=pd.Index(list(files), name="file"),
        notes=tuple(remarks.notes()),
        cautions=(*dataset.cautions, *remarks.cautions),
        aside={"label": dataset.y.copy} | ({"text": X.copy} if are_texts else {}),
    )


def _read_texts(
    files: dict[str, Path], given: str | None, origin: str, remarks: Remarks
) -> Features:
    size = sum(path.stat().st_size for path in files.values())
    require_memory(3 * size, counted(len(files), "text file"), "Use fewer.")
    texts, guesses = [], []
    for name, path in files.items():
        data = path.read_bytes()
        encoding, guessed = encoding_of(data, given, name)
        texts.append(data.decode(encoding).removeprefix("\ufeff"))
        guesses += [(name, encoding)] * guessed
    if guesses:
        names, encodings = zip(*guesses, strict=True)
        remarks.cautions.append(about_data.EncodingGuessed(encodings[0], listing(names, 1)))
    remarks.others.insert(0, f"Read {counted(len(texts), 'text file')} from {origin}.")
    return np.array(tidy(pa.array(texts, pa.large_string())).to_pylist(), dtype=object)


def _sort_into_classes(
    root: Path, members: list[Parts], others: list[Parts], what: str, remarks: Remarks
) -> tuple[list[Parts], list[str]]:
    """The members that lie in a class folder, and the class of each."""
    depth, classes = _class_folders(root, members, what)
    home = root.joinpath(*max(members, key=len)[:depth])
    if depth:
        remarks.others.append(f"The classes are the folders in {quoted(_text(home.name))}.")
    outside = [parts for parts in members if len(parts) <= depth + 1]
    for reason, skipped in (
        ("outside any class folder", outside),
        (f"not named as {what}", others),
    ):
        if skipped:
            names = listing(map(_id, skipped), 3)
            remarks.others.append(f"Skipped {counted(len(skipped), 'file')} {reason}: {names}.")
    folders = {entry.name for entry in home.iterdir() if entry.is_dir()}
    if empty := sorted(_text(name) for name in folders - set(classes) if not is_hidden(name)):
        remarks.others.append(f"Folders without {what} are not classes: {listing(empty)}.")
    if unread := [_id(parts) for parts in others if parts[-1].lower().endswith(_UNREAD_SUFFIXES)]:
        remarks.cautions.append(about_data.ImagesLeftOut(listing(unread, 3)))
    rows = [parts for parts in members if len(parts) > depth + 1]
    return rows, [_text(parts[depth]) for parts in rows]


def walk(folder: Path, parts: Parts = (), above: frozenset[Path] = frozenset()) -> Iterator[Parts]:
    """Yield the path of each file below a folder, in order, leaving out hidden ones."""
    real = folder.resolve()
    if real in above:  # a link to a folder that holds it
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    for name, is_folder in entries:
        if is_hidden(name):
            continue
        if is_folder:
            yield from walk(folder / name, (*parts, name), above | {real})
        else:
            yield (*parts, name)


def _class_folders(root: Path, files: list[Parts], what: str) -> tuple[int, list[str]]:
    """How many lone folders lie above the classes, as after unpacking, and the classes."""
    depth, home = 0, root
    while len(names := sorted({parts[depth] for parts in files if len(parts) > depth + 1})) == 1:
        depth, home = depth + 1, home / names[0]
    if not names:
        raise GenboundError(
            f"The {what} in {str(home)!r} are not sorted into classes. Name a folder that holds "
            f"two or more folders of {what}, one for each class, such as cats/ and dogs/."
        )
    training = [name for name in names if _TRAINING_PART.fullmatch(name)]
    held_out = [name for name in names if _HELD_OUT_PART.fullmatch(name)]
    if training and held_out:
        raise GenboundError(
            f"The folders {listing([*training, *held_out])} look like the parts of a split, not "
            f"like classes. genbound makes its own splits: name {str(home / training[0])!r} "
            "instead. If they are classes, rename them."
        )
    return depth, names


def _numbers(labels: list[str]) -> list[float]:
    try:
        return [float(label) for label in labels]
    except ValueError:
        raise GenboundError(
            "For regression each folder's name must be a number, but the folders are "
            f"{listing(sorted(set(labels)))}. Rename them, or leave out task= (--task)."
        ) from None


def _text(name: str) -> str:
    """A file's name as text that can be saved, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _id(parts: Parts) -> str:
    return _text("/".join(parts))
