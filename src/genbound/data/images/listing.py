"""Find the images in a folder, and the class of each."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from genbound.data.wording import counted, listing, quoted
from genbound.errors import Caution, GenboundError

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"}
    | {".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
_UNREAD_SUFFIXES = (".arw", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef")
_SYSTEM_NAMES = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")
_PART = r"(.*[-_ ])?({})([-_ ]?(set|data|images))?"
_TRAINING_PART = re.compile(_PART.format("train|training"), re.IGNORECASE)
_HELD_OUT_PART = re.compile(_PART.format("test|testing|val|valid|validation|dev"), re.IGNORECASE)

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    files: list[Path]
    ids: list[str]  # relative paths, with forward slashes
    labels: list[str]
    notes: list[str]
    cautions: list[Caution]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def list_images(root: Path) -> Listing | None:
    """The images in the order of their paths, or None if the folder holds none."""
    images: list[Parts] = []
    others: list[Parts] = []
    for parts in _walk(root, (), frozenset()):
        (images if Path(parts[-1]).suffix.lower() in SUFFIXES else others).append(parts)
    if not images:
        return None
    depth, classes = _class_folders(root, images)
    home = root.joinpath(*max(images, key=len)[:depth])
    rows = [parts for parts in images if len(parts) > depth + 1]
    notes = [f"The classes are the folders in {quoted(_text(home.name))}."] if depth else []
    skipped = {
        "outside any class folder": [_id(parts) for parts in images if len(parts) <= depth + 1],
        "not named as images": [_id(parts) for parts in others],
    }
    notes += [
        f"Skipped {counted(len(names), 'file')} {reason}: {listing(names, 3)}."
        for reason, names in skipped.items()
        if names
    ]
    folders = {entry.name for entry in home.iterdir() if entry.is_dir()}
    if empty := sorted(_text(name) for name in folders - set(classes) if not is_hidden(name)):
        notes.append(f"Folders without images are not classes: {listing(empty)}.")
    return Listing(
        files=[root.joinpath(*parts) for parts in rows],
        ids=[_id(parts) for parts in rows],
        labels=[_text(parts[depth]) for parts in rows],
        notes=notes,
        cautions=_unread_formats(others),
    )


def _walk(folder: Path, parts: Parts, above: frozenset[Path]) -> Iterator[Parts]:
    real = folder.resolve()
    if real in above:  # a link to a folder that holds it
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    for name, is_folder in entries:
        if is_hidden(name):
            continue
        if is_folder:
            yield from _walk(folder / name, (*parts, name), above | {real})
        else:
            yield (*parts, name)


def _class_folders(root: Path, images: list[Parts]) -> tuple[int, list[str]]:
    """How many lone folders lie above the classes, as after unpacking, and the classes."""
    depth, home = 0, root
    while len(names := sorted({parts[depth] for parts in images if len(parts) > depth + 1})) == 1:
        depth, home = depth + 1, home / names[0]
    if not names:
        raise GenboundError(
            f"The images in {str(home)!r} are not sorted into classes. Name a folder that holds "
            "two or more folders of images, one for each class, as in cats/1.jpg and dogs/2.jpg."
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


def _unread_formats(others: list[Parts]) -> list[Caution]:
    names = [_id(parts) for parts in others if parts[-1].lower().endswith(_UNREAD_SUFFIXES)]
    message = (
        f"Left out {counted(len(names), 'image')} in a format that is not read: "
        f"{listing(names, 3)}. To include them, convert them to PNG or JPEG."
    )
    return [Caution("images_left_out", message)] if names else []


def _text(name: str) -> str:
    """A file's name as text that can be saved, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _id(parts: Parts) -> str:
    return _text("/".join(parts))
