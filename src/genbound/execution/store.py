"""The results of keyed tasks: one file of named arrays for each key."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from genbound.execution.files import Arrays, DamagedFileError, read_arrays, write_arrays


@dataclass(frozen=True)
class Store:
    folder: Path
    owner: str  # the ID of the run, so that another run's results are never taken for its own

    def path(self, key: str) -> Path:
        if self.folder.is_symlink():
            raise DamagedFileError(f"{self.folder} is a link. Put the folder itself there.")
        return self.folder / f"{key}.npz"

    def __contains__(self, key: str) -> bool:
        return self.path(key).exists()

    def is_empty(self) -> bool:
        return not any(self.folder.glob("*.npz"))

    def read(self, key: str) -> Arrays:
        return read_arrays(self.path(key), label=f"{self.owner}/{key}")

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
