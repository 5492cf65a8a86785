"""A job as one stretch of bytes, whose arrays are used where they lie."""

import mmap
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle

from genbound.errors import GenboundError

_ALIGNMENT = 64
_LENGTH_BYTES = 8


def pack(job: object, file: BinaryIO) -> None:
    """Write the pickle, then each array's bytes, and last where each of those lies."""
    buffers: list[pickle.PickleBuffer] = []
    try:
        body = cloudpickle.dumps(job, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise GenboundError(
            f"The learner or the loss cannot be sent to a worker process ({error}). Create "
            "that object inside the function, or train in this process with --jobs 1 or jobs=1."
        ) from error
    spans = []
    for part in (body, *(buffer.raw() for buffer in buffers)):
        file.write(bytes(-file.tell() % _ALIGNMENT))
        start = file.tell()
        file.write(part)
        spans.append((start, file.tell()))
    index = pickle.dumps(spans)
    file.write(index + len(index).to_bytes(_LENGTH_BYTES))


def unpack(view: memoryview) -> Any:
    length = int.from_bytes(view[-_LENGTH_BYTES:])
    spans = pickle.loads(view[-_LENGTH_BYTES - length : -_LENGTH_BYTES])
    body, *buffers = (view[start:end] for start, end in spans)
    return pickle.loads(body, buffers=buffers)


@dataclass(frozen=True)
class Parcel:
    """A job in a file, which all local workers map and so share."""

    path: Path

    @classmethod
    def pack(cls, job: object, path: Path) -> "Parcel":
        try:
            with path.open("wb") as file:
                pack(job, file)
        except OSError as error:
            raise GenboundError(
                f"Cannot write the workers' copy of the data to {path.parent}: {error.strerror}. "
                "Free some space, point TMPDIR elsewhere, or use --jobs 1 or jobs=1."
            ) from error
        return cls(path)

    def unpack(self) -> Any:
        with self.path.open("rb") as file:
            # Copy on write: the pages are shared, yet arrays stay writable, as with one job.
            return unpack(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)))
