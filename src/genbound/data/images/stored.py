"""Images that were stored as arrays, all of one shape."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.images.pixels import Pixels, describe, resized
from genbound.data.wording import listing


@dataclass(frozen=True)
class Stored:
    X: Pixels
    y: NDArray[Any]
    files: tuple[str, ...]
    md5: tuple[str, ...]  # of each file, unpacked

    def dataset(self, name: str, task: TaskKind | None, side: int | None) -> Dataset:
        X = self.X
        notes = [f"Read {describe(len(X), X.shape[1:])} from {listing(self.files)}."]
        if side is not None and X.shape[1:3] != (side, side):
            X = resized(X, side)
            notes.append(f"Changed: every image resized to {side}×{side}.")
        if task is None and self.y.dtype.kind != "f":
            task = "classification"
        return replace(make_dataset(X, self.y, task=task, name=name), notes=tuple(notes))
