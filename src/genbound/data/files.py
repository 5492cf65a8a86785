"""A file to be read: what the user says of it, its bytes and its text, and the limits on it."""

import codecs
import io
import math
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO

import charset_normalizer
from xopen import xopen

from genbound import capacity
from genbound.cautions import Caution, about_data
from genbound.data.dataset import TaskKind
from genbound.data.wording import listing, quoted
from genbound.errors import Correction, GenboundError

MOST_COLUMNS = 1_000_000
LONGEST_LINE = 50_000_000  # characters
ZIP_START = b"PK\x03\x04"
COPY_AGAIN = "Copy or download it again."

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# UTF-16 and UTF-32 are known by their byte-order mark. No further encoding can be a candidate,
# since the library would then take some files in UTF-8 or cp1252 for it.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line flag of the same name. None means detect."""

    target: str | None = None
    groups: str | None = None
    task: TaskKind | None = None
    id_column: str | None = None
    ignore: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None  # "day" or "month", whichever comes first
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # counted from 1, as editors and spreadsheets do; 0 for none
    image_size: int | None = None

    def refuse_table_options(self, what: str, *allowed: str) -> None:
        """For data that is no table. `what` names it, in the plural."""
        unsuitable = [
            f"{option.name}= (--{option.name.replace('_', '-')})"
            for option in fields(self)
            if option.name not in ("task", *allowed)
            and getattr(self, option.name) != option.default
        ]
        if unsuitable:
            raise GenboundError(
                f"{what} have no named columns, and bring their own labels. Leave out "
                f"{', '.join(unsuitable)}."
                + (" To group them, use an NPZ file with X, y and groups." if self.groups else "")
            )


@dataclass
class Remarks:
    """What the user is to be told of how the data was read."""

    file: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)  # a spelling -> its columns
    others: list[str] = field(default_factory=list)  # whole sentences
    cautions: list[Caution] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)

    def spelling(self, what: str, column: str) -> None:
        self.spellings.setdefault(what, []).append(column)

    def notes(self) -> list[str]:
        spellings = [f"{what} in {listing(names, 3)}" for what, names in self.spellings.items()]
        lines = (
            ("Read as", ", ".join(self.file)),
            ("Skipped", "; ".join(self.skipped)),
            ("Took", "; ".join(spellings)),
        )
        return [f"{verb} {text}." for verb, text in lines if text] + self.others


@dataclass
class File:
    """What a format's reader is given. Nothing is read until it is asked for."""

    path: Path
    options: ReadOptions
    remarks: Remarks = field(default_factory=Remarks)
    verbatim: bool = False  # whether to keep every space and stored type, as pandas does

    @cached_property
    def content(self) -> bytes:
        """The bytes, out of any compression or archive."""
        with decompressed(self.path) as stream:
            data = _read_all(stream)
            if data.startswith(ZIP_START):
                with zipfile.ZipFile(io.BytesIO(data)) as archive:
                    if not _WORKBOOK_PARTS.intersection(archive.namelist()):
                        return _read_all(archive.open(_only_file(archive.namelist())))
                    size = sum(part.file_size for part in archive.infolist())
                    require_memory(size, "The workbook, once unpacked,", "Save the sheet as CSV.")
            elif data[257:263] in (b"ustar\0", b"ustar "):
                with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                    member = tar.extractfile(_only_file([m.name for m in tar if m.isfile()]))
                    return member.read() if member else b""
            return data

    @cached_property
    def encoding(self) -> str:
        encoding, guessed = encoding_of(self.content, self.options.encoding, self.path.name)
        if encoding != "utf-8":
            self.remarks.file.append(encoding)
        if guessed:
            self.remarks.cautions.append(about_data.EncodingGuessed(encoding))
        return encoding

    def text(self) -> IO[str]:
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding)
        if stream.read(1) != "\ufeff":
            stream.seek(0)
        return stream

    @cached_property
    def head(self) -> str:
        """The start of the text: enough to tell its format and its dialect."""
        return self.text().read(1 << 20)

    def lines(self) -> Iterator[str]:
        read_line = partial(self.text().readline, LONGEST_LINE + 1)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) > LONGEST_LINE:
                raise GenboundError(
                    f"Line {number} is longer than the limit of {LONGEST_LINE:,} characters. "
                    "Check that the file is a table, with a line for each row."
                )
            yield line


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        # Browsers unpack a download and keep its name, so only the content may decide.
        file.raw.name = ""  # type: ignore[attr-defined]
        try:
            with xopen(file, "rb", threads=0) as stream:
                yield stream
        except (GenboundError, MemoryError):
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise GenboundError(
                f"Cannot unpack it: {str(path)!r} is truncated or damaged ({error}). " + COPY_AGAIN
            ) from error


def _read_all(stream: IO[bytes]) -> bytes:
    """All of a stream whose size may be unknown. Parsing it takes about twice as much again."""
    most, whole = capacity.free_memory() // 3, io.BytesIO()
    while whole.write(stream.read(1 << 22)):
        if whole.tell() > most:
            raise GenboundError(
                f"The table, once unpacked, is over {capacity.in_units(most)}: a third of the "
                "free memory. Use a sample of its rows, fewer columns, or a larger machine."
            )
    return whole.getvalue()


def _only_file(names: list[str]) -> str:
    files = [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]
    if len(files) != 1:
        raise GenboundError(
            f"The archive must hold one table, but holds {listing(files) or 'nothing'}. "
            "Unpack it, and name the table or the folder."
        )
    return files[0]


def encoding_of(data: bytes, given: str | None, name: str) -> tuple[str, bool]:
    """Return an encoding that decodes these bytes, and whether it is a guess."""
    if given is not None:
        try:
            data.decode(given)
            return codecs.lookup(given).name, False
        except LookupError as error:
            raise GenboundError(
                f"There is no text encoding {quoted(given)}. Give --encoding a name such as "
                "utf-8, utf-16 or cp1252."
            ) from error
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise GenboundError(
                f"Line {line} of {quoted(name)} has the bytes {data[error.start : error.end]!r}, "
                f"which are not {given}. Set --encoding, or save the file as UTF-8."
            ) from error
    # The library judges how much a sample looks like prose, which misleads it on tables: it takes
    # a ✓ in UTF-8 for cp1252. With a sample of one character, the first that decodes wins.
    match = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match)[:1000].partition("\n")[0]:
        raise GenboundError(
            f"{quoted(name)} is not CSV or another format that is read, or its text encoding is "
            "unusual. Set --encoding, for example to utf-16-le or cp932, or save it in UTF-8."
        )
    return codecs.lookup(match.encoding).name, match.encoding == "cp1252"


def require_memory(size: int, what: str, remedy: str) -> None:
    """Data may take half of what is free, since every training copies its rows."""
    free = capacity.free_memory()
    if 2 * size > free:
        raise GenboundError(
            f"{what} would take {size / 1e9:,.2f} GB, more than half of the {free / 1e9:,.2f} GB "
            f"of free memory. {remedy}"
        )


def require_columns(count: int, where: str) -> None:
    if count > MOST_COLUMNS:
        raise GenboundError(
            f"{where} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Check that it "
            "has a row for each example, or save the numbers as NPZ or libsvm."
        )
