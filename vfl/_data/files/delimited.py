"""Rows from CSV and its relatives, compressed or not."""

import bz2
import codecs
import contextlib
import csv
import functools
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from vfl._base.errors import InputError
from vfl._data.contents import option
from vfl._data.files.grids import Grid, ReadOptions, Row, check_bytes, check_count
from vfl._data.party import MAX_ROWS

_DAMAGE = (EOFError, RuntimeError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_SEPARATORS = ",;\t|"
_LONGEST_LINE = 2**22
_PIECE = 2**20
_QUOTED_CELL = re.compile(r"""(?<![^,;\t|\r\n])"(?:[^"]++|"")*+"?""")


@contextlib.contextmanager
def _only_member(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden twin of each file.
        members = [m for m in archive.infolist() if m.file_size and "__MACOSX/" not in m.filename]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files. It must hold one CSV file.")
        check_bytes(path, members[0].file_size)
        with archive.open(members[0]) as file:
            yield file


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


@contextlib.contextmanager
def open_text(path: Path, options: ReadOptions) -> Iterator[list[Grid]]:
    text = _as_utf8(path, _unpacked(path), options.encoding)
    check_count(path, max(text.count(b"\n"), text.count(b"\r")) - 1, MAX_ROWS, "rows")
    separators = "\t" if options.separator == "tab" else options.separator or _SEPARATORS
    yield [Grid(functools.partial(_rows, path, text, each), separator=each) for each in separators]


def _unpacked(path: Path) -> bytes:
    unpack = UNPACKERS.get(path.suffix.lower())
    data = io.BytesIO()
    try:
        with unpack(path) if unpack else path.open("rb") as file:
            # One read up to the limit would reserve that much memory for the smallest file.
            while piece := file.read(_PIECE):
                data.write(piece)
                check_bytes(path, data.tell())
    except _DAMAGE:
        raise InputError(f"{path} is a damaged or encrypted {path.suffix} file.") from None
    return data.getvalue()


def _as_utf8(path: Path, data: bytes, given: str | None) -> bytes:
    """As one string, a file could take four times its size."""
    # The standard library's reader of byte-order marks. Without one, text is UTF-8.
    encoding = given or json.detect_encoding(data)
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            pieces = (data[at : at + _PIECE] for at in range(0, len(data), _PIECE))
            for _ in codecs.iterdecode(pieces, "utf-8"):
                pass  # Only a check.
        else:
            data = _encoded(data.decode(encoding))
    except UnicodeError:
        expected = encoding.removesuffix("-sig").upper()
        raise InputError(
            f"{path}{_first_bad_row(data, encoding)} is not {expected} text. Correct it, or name "
            f"the file's encoding with {option('encoding')}: Windows often writes cp1252. A "
            "workbook or Parquet file needs a name that ends in .xlsx, .xls or .parquet."
        ) from None
    return data.removeprefix(codecs.BOM_UTF8)


def _first_bad_row(data: bytes, encoding: str) -> str:
    try:
        data.decode(encoding)
    except UnicodeDecodeError as error:
        above = _QUOTED_CELL.sub("", error.object[: error.start].decode(encoding, "replace"))
        ends = above.count("\n") + above.count("\r") - above.count("\r\n")
        return f", row {ends + 1:,}: this"
    return ""


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _rows(path: Path, text: bytes, separator: str, header: int | None) -> Iterator[Row]:
    lines = _lines(path, text)
    # After `, ` a quote opens a cell only if the space is skipped. Elsewhere spaces are kept.
    mark = _encoded(separator)
    spaced = b'"' in text and mark + b' "' in text  # The first search is much the faster.
    spaced = spaced and text.count(mark + b" ") > 0.8 * text.count(mark)
    above = csv.reader(lines, delimiter=separator, skipinitialspace=spaced)
    if header is None:
        with contextlib.suppress(csv.Error):  # Another separator may fit.
            yield from above
        return
    for _ in range(header):
        yield next(above)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    start = above.line_num + 1
    try:
        for row in reader:
            yield row
            start = above.line_num + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start:,}: {error}. A cell that opens with a quote must close with one, "
            "and any quote inside it must be doubled."
        ) from None


def _lines(path: Path, text: bytes) -> Iterator[str]:
    with io.TextIOWrapper(io.BytesIO(text), "utf-8", "surrogatepass", newline="") as file:
        while line := file.readline(_LONGEST_LINE + 1):
            check_count(path, len(line), _LONGEST_LINE, "characters in a line")
            yield line
