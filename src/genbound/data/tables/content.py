"""A file's bytes: unpacked, and turned into UTF-8."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import re
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import charset_normalizer
import pyarrow as pa

from genbound.data.memory import read_table_bytes, require_memory
from genbound.data.tables.grid import Remarks
from genbound.data.wording import listing, quoted
from genbound.errors import Caution, GenboundError

BLOCK = 1 << 20
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# Western European comes first, and wins a tie.
LEGACY_ENCODINGS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"]
LEGACY_ENCODINGS += ["cp932", "gb18030", "cp949", "cp950"]
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def unpacked(path: Path) -> bytes:
    """The content, out of any compression or archive. The first bytes decide, not the name."""
    with path.open("rb") as file:
        data = read_table_bytes(file)
    try:
        if data.startswith(b"\x1f\x8b"):
            data = read_table_bytes(gzip.GzipFile(fileobj=io.BytesIO(data)))
        elif data.startswith(b"BZh") and data[4:10] == b"1AY&SY":
            data = read_table_bytes(bz2.BZ2File(io.BytesIO(data)))
        elif data.startswith(b"\xfd7zXZ\0"):
            with lzma.LZMAFile(io.BytesIO(data)) as stream:
                data = read_table_bytes(stream)
        elif data.startswith(b"\x28\xb5\x2f\xfd"):
            data = read_table_bytes(pa.input_stream(pa.py_buffer(data), compression="zstd"))
        if data.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if not WORKBOOK_PARTS.intersection(archive.namelist()):
                    return read_table_bytes(archive.open(_only_file(archive.namelist())))
                size = sum(part.file_size for part in archive.infolist())
                require_memory(size, "The workbook, once unpacked,", "Save the sheet as CSV.")
        elif data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
            with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                member = tar.extractfile(_only_file([m.name for m in tar if m.isfile()]))
                return member.read() if member else b""
    except GenboundError:
        raise
    except (
        OSError, EOFError, ValueError, RuntimeError,
        zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError,
    ) as error:  # fmt: skip
        raise GenboundError(
            f"Cannot unpack {quoted(path.name)}: {error}. Copy or save the file again."
        ) from error
    return data


def _only_file(names: list[str]) -> str:
    files = [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]
    if len(files) != 1:
        raise GenboundError(
            f"The archive must hold one table, but holds {listing(files) or 'nothing'}. "
            "Unpack it, and name the table."
        )
    return files[0]


def as_utf8(data: bytes, encoding: str | None, remarks: Remarks) -> bytes:
    encoding = encoding or next((e for mark, e in MARKS.items() if data.startswith(mark)), None)
    if encoding is None:
        wide = data.count(b"\0", 0, 4096) > len(data[:4096]) / 5
        if not wide and _is_utf8(data):
            return data.removeprefix(codecs.BOM_UTF8)
        encoding = _guess_encoding(data, wide)
        message = (
            f"The file is not UTF-8, and its encoding was guessed to be {encoding}. If letters "
            "in names or labels look wrong, set --encoding."
        )
        remarks.cautions.append(Caution("encoding_guessed", message))
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise GenboundError(
            f"There is no text encoding {quoted(encoding)}. Give --encoding a name such as "
            "utf-8, utf-16 or cp1252."
        ) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GenboundError(
            f"Line {line} has the bytes {data[error.start : error.end]!r}, which are not "
            f"{encoding}. Set --encoding, or save the file as UTF-8."
        ) from error
    remarks.file.append(encoding)
    return text.encode().removeprefix(codecs.BOM_UTF8)


def _is_utf8(data: bytes) -> bool:
    blocks = (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
    try:
        for _ in codecs.iterdecode(blocks, "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _guess_encoding(data: bytes, wide: bool) -> str:
    if wide:
        candidates, evidence = ["utf_16_le", "utf_16_be"], data[:4096]
    else:  # digits and separators would drown the few words that tell encodings apart
        words = (found[0] for found in re.finditer(rb"[A-Za-z\x80-\xff][@-\xff ]*", data))
        telling = itertools.islice((word for word in words if not word.isascii()), 2000)
        candidates, evidence = LEGACY_ENCODINGS, b" ".join(telling)
        # A stray é or £ is too little to detect; other scripts fill whole words with such bytes.
        if not re.search(rb"[\x80-\xff]{3}|[\0\x81\x8d\x8f\x90\x9d]", evidence):
            return candidates[0]
    guesses = charset_normalizer.from_bytes(evidence, cp_isolation=candidates)
    best = guesses.best()
    if best is None:
        raise GenboundError(
            "The file is not CSV, Excel, JSON Lines or Parquet, or its text encoding is unusual. "
            "Set --encoding, or save it as CSV in UTF-8."
        )
    for guess in guesses:
        if candidates[0] in guess.could_be_from_charset and guess.chaos <= best.chaos:
            return candidates[0]
    return best.encoding
