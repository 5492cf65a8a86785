"""This module opens a data file: it unpacks the bytes, decodes the text and applies the limits.

It also defines what every reader takes and gives: the user's options, and remarks for the user.
"""

import codecs
import io
import math
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import charset_normalizer
from xopen import xopen

from genbound import capacity
from genbound.cautions import Caution, about_data
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.wording import listing, quoted
from genbound.errors import Correction, GenboundError

MOST_COLUMNS = 1_000_000
LONGEST_LINE = 50_000_000  # characters
ZIP_START = b"PK\x03\x04"
COPY_AGAIN = "Copy or download it again."

# A ZIP archive with any of these is a workbook of Excel or OpenDocument.
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# UTF-16 and UTF-32 are known by their byte-order mark. Add no further encoding, because
# charset_normalizer would then choose it for some files that are in UTF-8 or cp1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@dataclass(frozen=True)
class ReadOptions:
    """These options say how to read data. Each is the command-line flag of the same name.

    None means that the user said nothing, and the reader decides. Only `labels_optional` is no
    flag: it is set for a learner that can train without labels.
    """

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
    labels_optional: bool | None = None

    @property
    def needs_labels(self) -> bool:
        """Whether data that has no labels, or names none, is refused."""
        return not (self.labels_optional or self.task == "unsupervised")

    def refuse_table_options(self, what: str, *allowed: str) -> None:
        """Refuse every option that was given, except `task` and those `allowed`.

        Readers of data without named columns call this. `what` names that data in the plural, as
        in "Images".
        """
        unsuitable = [
            f"{option.name}= (--{option.name.replace('_', '-')})"
            for option in fields(self)
            if option.name not in ("task", "labels_optional", *allowed)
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
    """The remarks collect what the user is to be told about how the data was read.

    Attributes:
        file: phrases that follow "Read as", such as "comma-separated text".
        skipped: phrases that follow "Skipped", such as "2 empty lines".
        spellings: phrases that follow "Took", each with the columns that it applies to.
        others: further notes, as whole sentences.
        cautions: warnings that the data may have been misread.
        corrections: the fixes to genbound since which this data is read differently.
    """

    file: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)

    def spelling(self, what: str, column: str) -> None:
        """Note how a column's cells were interpreted.

        `what` completes the sentence "Took … in this column", as "percentages as fractions" does.
        """
        self.spellings.setdefault(what, []).append(column)

    def attach(self, dataset: Dataset, **changes: Any) -> Dataset:
        """Return the Dataset with these remarks, and with any `changes` to its other attributes."""
        spellings = [f"{what} in {listing(names, 3)}" for what, names in self.spellings.items()]
        lines = (
            ("Read as", ", ".join(self.file)),
            ("Skipped", "; ".join(self.skipped)),
            ("Took", "; ".join(spellings)),
        )
        notes = (*(f"{verb} {text}." for verb, text in lines if text), *self.others)
        cautions, corrections = (*self.cautions, *dataset.cautions), tuple(self.corrections)
        return replace(dataset, notes=notes, cautions=cautions, corrections=corrections, **changes)


@dataclass
class File:
    """This gives the bytes or the text of a data file. Nothing is read until it is needed.

    Attributes:
        options: the user's options for reading.
        remarks: collects what the user is to be told about the reading.
        verbatim: whether readers keep every space and stored type, as pandas does.
    """

    path: Path
    options: ReadOptions
    remarks: Remarks = field(default_factory=Remarks)
    verbatim: bool = False

    @cached_property
    def content(self) -> bytes:
        """Return the bytes, out of any compression or archive. A workbook stays zipped."""
        with decompressed(self.path) as stream:
            data = _read_all(stream)
            if data.startswith(ZIP_START):
                with zipfile.ZipFile(io.BytesIO(data)) as archive:
                    if not _WORKBOOK_PARTS.intersection(archive.namelist()):
                        return _read_all(archive.open(_only_file(archive.namelist())))
                    size = sum(part.file_size for part in archive.infolist())
                    require_memory(size, "The workbook, once unpacked,", "Save the sheet as CSV.")
            elif data[257:263] in (b"ustar\0", b"ustar "):  # the signature of a tar archive
                with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                    member = tar.extractfile(_only_file([m.name for m in tar if m.isfile()]))
                    return member.read() if member else b""
            return data

    @cached_property
    def encoding(self) -> str:
        """Return the text's encoding, and tell the user if it is not UTF-8."""
        encoding, guessed = encoding_of(self.content, self.options.encoding, self.path.name)
        if encoding != "utf-8":
            self.remarks.file.append(encoding)
        if guessed:
            self.remarks.cautions.append(about_data.EncodingGuessed(encoding))
        return encoding

    def text(self) -> IO[str]:
        """Return a new stream of the text, without a byte-order mark and with plain line ends."""
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding)
        if stream.read(1) != "\ufeff":
            stream.seek(0)
        return stream

    @cached_property
    def head(self) -> str:
        """Return the start of the text, which is enough to tell its format and separator."""
        return self.text().read(1 << 20)  # about a million characters

    def lines(self) -> Iterator[str]:
        """Yield the lines of the text, and refuse a line that is over the limit."""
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
    """Open a file as a stream of bytes, which are decompressed if the file is compressed.

    An error within the `with` block is reported as a damaged file.
    """
    with path.open("rb") as file:
        # Browsers may unpack a download and keep the name .gz. So the name is hidden from xopen,
        # which then recognizes the compression by the content.
        file.raw.name = ""  # type: ignore[attr-defined]
        try:
            with xopen(file, "rb", threads=0) as stream:
                yield stream
        except (GenboundError, MemoryError):
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise GenboundError(
                f"Cannot unpack data: {str(path)!r} is truncated or damaged ({error}). {COPY_AGAIN}"
            ) from error


def _read_all(stream: IO[bytes]) -> bytes:
    """Return all bytes of a stream, or refuse it if it is over a third of the free memory.

    Parsing the bytes will take about twice their size again.
    """
    most, whole = capacity.free_memory() // 3, io.BytesIO()
    while whole.write(stream.read(1 << 22)):  # 4 MB at a time
        if whole.tell() > most:
            raise GenboundError(
                f"The table, once unpacked, is over {capacity.in_units(most)}: a third of the "
                "free memory. Use a sample of its rows, fewer columns, or a larger machine."
            )
    return whole.getvalue()


def _only_file(names: list[str]) -> str:
    """Return the name of an archive's only file. Folders and hidden files do not count."""
    files = [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]
    if len(files) != 1:
        raise GenboundError(
            f"The archive must hold one table, but holds {listing(files) or 'nothing'}. "
            "Unpack it, and name the table or the folder."
        )
    return files[0]


def encoding_of(data: bytes, given: str | None, name: str) -> tuple[str, bool]:
    """Return an encoding that decodes these bytes, and whether that encoding is a guess.

    Args:
        data: the content of a file.
        given: the user's --encoding, which is checked. With None, the encoding is detected.
        name: the file's name, for messages.
    """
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
    # charset_normalizer judges how much a sample looks like prose, which misleads it on tables: it
    # takes a ✓ in UTF-8 for cp1252. These arguments cut the sample to one character, so that the
    # first encoding that can decode the data is chosen.
    match = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    # Binary files, and UTF-16 without a byte-order mark, decode too, but with NUL characters.
    if match is None or "\0" in str(match)[:1000].partition("\n")[0]:
        raise GenboundError(
            f"{quoted(name)} is not CSV or another format that is read, or its text encoding is "
            "unusual. Set --encoding, for example to utf-16-le or cp932, or save it in UTF-8."
        )
    return codecs.lookup(match.encoding).name, match.encoding == "cp1252"


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse data of `size` bytes if it needs over half of the free memory.

    The other half is for the trainings, which copy their rows. The message begins with `what` and
    ends with `remedy`.
    """
    free = capacity.free_memory()
    if 2 * size > free:
        raise GenboundError(
            f"{what} would take {size / 1e9:,.2f} GB, more than half of the {free / 1e9:,.2f} GB "
            f"of free memory. {remedy}"
        )


def require_columns(count: int, where: str) -> None:
    """Refuse a number of columns that is over the limit. The message begins with `where`."""
    if count > MOST_COLUMNS:
        raise GenboundError(
            f"{where} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Check that it "
            "has a row for each example, or save the numbers as NPZ or libsvm."
        )
