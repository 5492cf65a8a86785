"""The one door for the command line's DATA: a file, or the name of a built-in set."""

from pathlib import Path

from genbound.data.arrays import read_npz
from genbound.data.builtin import BUILT_IN, read_built_in
from genbound.data.dataset import Dataset
from genbound.data.images import NAMED_SETS, read_images
from genbound.data.options import ReadOptions
from genbound.data.tables.reader import read_table
from genbound.data.wording import quoted, suggestion
from genbound.errors import GenboundError

__all__ = ["ReadOptions", "read_dataset"]


def read_dataset(source: str | Path, options: ReadOptions) -> Dataset:
    """Read a table, images, arrays or a built-in set. A file comes before a set of its name."""
    path = Path(source)
    try:
        if str(source) in BUILT_IN and not path.is_file():
            return read_built_in(str(source), options)
        if (images := read_images(source, options)) is not None:
            return images
        if not path.exists():
            raise _not_found(path)
        if path.is_dir():
            raise GenboundError(
                f"{quoted(str(path))} is a folder without images. Name a file in it."
            )
        if options.image_size is not None:
            raise GenboundError("--image-size is for image folders and image sets. Leave it out.")
        if path.suffix.lower() == ".npz":
            return read_npz(path, options)
        return read_table(path, options)
    except OSError as error:
        raise GenboundError(
            f"Cannot read {str(path)!r}: {error.strerror or error}. "
            "Check that the file is whole and that you may read it."
        ) from error


def _not_found(path: Path) -> GenboundError:
    names = [*BUILT_IN, *NAMED_SETS]
    neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return GenboundError(
        f"There is no file {str(path)!r}.{suggestion(path.name, [*neighbours, *names])} "
        f"Name a table, an image folder, an NPZ file or a built-in set: {', '.join(names)}."
    )
