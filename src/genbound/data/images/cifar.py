"""The binary version of CIFAR-10: records of a label and three planes of 32×32 bytes."""

import gzip
import hashlib
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from genbound.data.images.stored import Stored
from genbound.data.memory import require_memory
from genbound.errors import GenboundError

ARCHIVE = "cifar-10-binary.tar.gz"
BATCHES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
_RECORD = 1 + 3 * 32 * 32
_COPY_AGAIN = "Copy or download it again."


def find_cifar(folder: Path) -> Stored | None:
    for home in (folder, folder / "cifar-10-batches-bin"):
        if any((home / name).is_file() for name in BATCHES):
            paths = [home / name for name in BATCHES if (home / name).is_file()]
            require_memory(sum(path.stat().st_size for path in paths), repr(str(home)), _COPY_AGAIN)
            return _from_batches({path.name: path.read_bytes() for path in paths}, home)
    return read_archive(folder / ARCHIVE) if (folder / ARCHIVE).is_file() else None


def read_archive(path: Path) -> Stored:
    """The batches are read in memory: nothing is unpacked to disk."""
    batches = {}
    try:
        with tarfile.open(path, "r:*") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in BATCHES and member.isfile() and (file := archive.extractfile(member)):
                    require_memory(member.size, f"{name} in {str(path)!r}", _COPY_AGAIN)
                    batches[name] = file.read()
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GenboundError(f"{str(path)!r} is truncated or damaged. {_COPY_AGAIN}") from error
    return _from_batches(batches, path)


def _from_batches(batches: dict[str, bytes], home: Path) -> Stored:
    for name in BATCHES:
        if name not in batches:
            raise GenboundError(f"{str(home)!r} lacks {name}. {_COPY_AGAIN}")
        content = batches[name]
        if not content or len(content) % _RECORD or max(content[::_RECORD]) > 9:
            raise GenboundError(
                f"{name} in {str(home)!r} is truncated or damaged: it is not a series of "
                f"{_RECORD:,}-byte records with labels from 0 to 9. {_COPY_AGAIN}"
            )
    md5 = tuple(hashlib.md5(batches[name], usedforsecurity=False).hexdigest() for name in BATCHES)
    records = np.frombuffer(b"".join(batches.pop(name) for name in BATCHES), np.uint8)
    records = records.reshape(-1, _RECORD)
    X = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
    return Stored(X, records[:, 0].astype(np.int64), BATCHES, md5)
