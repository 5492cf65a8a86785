"""The results of keyed tasks: one file of named arrays for each key."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from genbound.execution.files import (
    Arrays,
    DamagedFileError,
    read_arrays,
    refuse_link,
    write_arrays,
)


@dataclass(frozen=True)
class Store:
    folder: Path
    owner: str  # the ID of the run, so that another run's results are never taken for its own
    # Raises ValueError for a result that cannot belong to its key, which then counts as damaged.
    check: Callable[[str, Arrays], None] | None = field(default=None, compare=False)

    def path(self, key: str) -> Path:
        refuse_link(self.folder)
        return self.folder / f"{key}.npz"

    def __contains__(self, key: str) -> bool:
        return os.path.lexists(self.path(key))

    def count(self) -> int:
        refuse_link(self.folder)
        return sum(1 for _ in self.folder.glob("*.npz"))

    def is_empty(self) -> bool:
        return not self.count()

    def read(self, key: str) -> Arrays:
        arrays = read_arrays(self.path(key), label=f"{self.owner}/{key}")
        if self.check:
            try:
                self.check(key, arrays)
            except ValueError as error:
                raise DamagedFileError(f"{self.path(key)} is damaged: {error}.") from error
        return arrays

    def write(self, key: str, arrays: Arrays) -> None:
        write_arrays(self.path(key), arrays, label=f"{self.owner}/{key}")

    def survey(self, keys: Iterable[str]) -> tuple[set[str], list[Path]]:
        """The keys whose results are intact, and the files that are damaged."""
        intact, damaged = set(), []
        for key in keys:
            if key in self:
                try:
                    self.read(key)
                    intact.add(key)
                except DamagedFileError:
                    damaged.append(self.path(key))
        return intact, damaged
