"""Hand a job to local workers through one file, whose arrays they all map and share."""

import mmap
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from genbound.errors import GenboundError

_ALIGNMENT = 64


@dataclass(frozen=True)
class Parcel:
    path: Path
    spans: tuple[tuple[int, int], ...]  # the pickle, then each array's bytes

    @classmethod
    def pack(cls, job: object, path: Path) -> "Parcel":
        buffers: list[pickle.PickleBuffer] = []
        try:
            body = cloudpickle.dumps(job, protocol=5, buffer_callback=buffers.append)
        except Exception as error:
            raise GenboundError(
                f"The learner or the loss cannot be sent to a worker process ({error}). Create "
                "that object inside the function, or train in this process with --jobs 1 or jobs=1."
            ) from error
        spans = []
        try:
            with path.open("wb") as file:
                for part in (body, *(buffer.raw() for buffer in buffers)):
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    start = file.tell()
                    file.write(part)
                    spans.append((start, file.tell()))
        except OSError as error:
            raise GenboundError(
                f"Cannot write the workers' copy of the data to {path.parent}: {error.strerror}. "
                "Free some space, point TMPDIR elsewhere, or use --jobs 1 or jobs=1."
            ) from error
        return cls(path, tuple(spans))

    def unpack(self) -> Any:
        with self.path.open("rb") as file:
            # Copy on write: the pages are shared, yet arrays stay writable, as with one job.
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        body, *buffers = (view[start:end] for start, end in self.spans)
        return pickle.loads(body, buffers=buffers)
