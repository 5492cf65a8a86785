"""Read a folder of images or of text files. It has a folder for each class, if there are labels."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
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
from genbound.data.wording import counted, listing
from genbound.errors import GenboundError

_IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"}
    | {".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
# Images in these formats are skipped with a warning, where other files get only a note.
_UNREAD_SUFFIXES = (".arw", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef")
_SYSTEM_NAMES = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")
# These match the folders of data that was split already, such as "train_set" and "val".
_PART = r"(.*[-_ ])?({})([-_ ]?(set|data|images))?"
_TRAINING_PART = re.compile(_PART.format("train|training"), re.IGNORECASE)
_HELD_OUT_PART = re.compile(_PART.format("test|testing|val|valid|validation|dev"), re.IGNORECASE)

Parts = tuple[str, ...]  # a file's path below the folder that is read


def is_hidden(name: str) -> bool:
    """Return whether a file or folder is hidden, or was put there by the operating system."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def read_folder(root: Path, name: str, options: ReadOptions, texts: bool = True) -> Dataset | None:
    """Return the files below `root` as rows, or None if there are no images or texts to read.

    The rows are in the order of their paths, which are also their IDs.

    Args:
        root: the folder that the user named.
        name: what reports call the data.
        options: the user's options. Those that are only for tables are refused.
        texts: whether .txt files may be the rows, if the folder has no classes of images.
    """
    all_files = list(walk(root))
    images = [parts for parts in all_files if Path(parts[-1]).suffix.lower() in _IMAGE_SUFFIXES]
    text_files = [parts for parts in all_files if Path(parts[-1]).suffix.lower() == ".txt"]
    # Images are preferred, since text files beside them are annotations. But files that all lie in
    # one folder have no classes.
    is_flat = not options.needs_labels and len(text_files) > len(images)
    are_texts = texts and (_span_folders(text_files) or is_flat) and not _span_folders(images)
    what, members = ("text files", text_files) if are_texts else ("images", images)
    if not members:
        return None
    options.refuse_table_options(what.capitalize(), "encoding" if are_texts else "image_size")
    remarks = Remarks()
    rows, labels = members, []
    if options.task != "unsupervised" and (options.needs_labels or _has_classes(members)):
        # A file's path is a tuple of parts, and the part at `depth` is its class's folder. Files
        # that lie above those folders are skipped.
        depth = _depth_of_classes(root, members, what)
        rows = [parts for parts in members if len(parts) > depth + 1]
        labels = [_storable(parts[depth]) for parts in rows]
    skipped = sorted(set(all_files) - set(rows))
    _note_skipped(skipped, f"the classes' {what}" if labels else what, remarks)
    files = {_row_id(parts): root.joinpath(*parts) for parts in rows}
    origin = counted(len(set(labels) or {parts[:-1] for parts in rows}), "folder")
    y: list[str] | list[float] | None = labels or None
    if options.task == "regression":
        with suppress(ValueError):  # make_dataset refuses names that are not numbers
            y = [float(label) for label in labels]
    if are_texts:
        X = _read_texts(files, options.encoding, origin, remarks)
    else:
        X = read_images(files, options.image_size, origin, remarks)
    dataset = make_dataset(X, y, task=options.task or "classification", name=name)
    # These functions give the columns that an option can name.
    aside = {"label": dataset.labels.copy} if labels else {}
    if are_texts:
        aside["text"] = X.copy
    no_labels = None if labels else f"Sort the {what} into a folder for each class."
    index = pd.Index(list(files), name="file")
    return remarks.attach(dataset, index=index, aside=aside, no_labels=no_labels)


def _has_classes(files: list[Parts]) -> bool:
    """Return whether the files lie in two or more folders, of which neither holds the other."""
    folders = sorted({parts[:-1] for parts in files})
    return any(inner[: len(outer)] != outer for outer, inner in pairwise(folders))


def _span_folders(files: list[Parts]) -> bool:
    """Return whether the files lie in more than one folder."""
    return len({parts[:-1] for parts in files}) > 1


def _read_texts(
    files: dict[str, Path], given_encoding: str | None, origin: str, remarks: Remarks
) -> Features:
    """Return the files' texts as an array of strings.

    `files` has each path under its row's ID. `origin` is a phrase such as "3 folders", for a note.
    """
    size = sum(path.stat().st_size for path in files.values())
    # The texts are held about three times over while they are tidied.
    require_memory(3 * size, counted(len(files), "text file"), "Use fewer.")
    texts = []
    guesses = {}  # the encoding of each file for which it had to be guessed
    for name, path in files.items():
        data = path.read_bytes()
        encoding, guessed = encoding_of(data, given_encoding, name)
        texts.append(data.decode(encoding).removeprefix("\ufeff"))
        if guessed:
            guesses[name] = encoding
    if guesses:
        first_guess = next(iter(guesses.values()))
        remarks.cautions.append(about_data.EncodingGuessed(first_guess, listing(guesses, 1)))
    remarks.others.insert(0, f"Read {counted(len(texts), 'text file')} from {origin}.")
    return np.array(tidy(pa.array(texts, pa.large_string())).to_pylist(), dtype=object)


def _note_skipped(skipped: list[Parts], what: str, remarks: Remarks) -> None:
    """Add a note on the files that were skipped, and a warning if some are images.

    `what` names the files that were read, as in "text files".
    """
    names = list(map(_row_id, skipped))
    if names:
        files = counted(len(names), "file")
        remarks.others.append(f"Skipped {files} other than {what}: {listing(names)}.")
    unread = [name for name in names if name.lower().endswith(_UNREAD_SUFFIXES)]
    if unread:
        remarks.cautions.append(about_data.ImagesLeftOut(listing(unread, 3)))


def walk(folder: Path, parts: Parts = (), above: frozenset[Path] = frozenset()) -> Iterator[Parts]:
    """Yield the path of each file below a folder, in sorted order, leaving out hidden files.

    Links are followed. `parts` and `above` serve the recursion: they are the path so far, and the
    enclosing folders, to which a link must not lead back.
    """
    real = folder.resolve()
    if real in above:  # a link back to an enclosing folder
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


def _depth_of_classes(root: Path, files: list[Parts], what: str) -> int:
    """Return which part of the files' paths names their class. `what` names the files.

    The result is usually 0. It grows by 1 for each folder that only wraps the classes' folders, as
    happens when an archive is unpacked.
    """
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
    return depth


def _storable(name: str) -> str:
    """Return a file's name as text that can be saved, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _row_id(parts: Parts) -> str:
    """Return the ID of a file's row, which is its path with forward slashes."""
    return _storable("/".join(parts))
