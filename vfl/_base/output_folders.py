"""Folders of results. vfl replaces its own files there as a whole, and touches no other."""

import contextlib
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from vfl._base.errors import InputError
from vfl._base.storage import Document, check_writable, explained, make_folder, write_files

GUEST_FILE, MODEL_FILE = "guest.json", "model.json"
"""The file by which `load` knows a vertical model, and a horizontal one."""
REPORT_FILE = "report.html"
_ALIGNMENT_FILE = ".alignment.json"
_MODEL_FILES = {
    r"(guest|model|host-\d+)\.json": rb'\{\s*"version": \d+,\s*"format": "vfl/',
    r"report\.html": rb"<!DOCTYPE html>.* UTC by vfl [^<]+</p>\s*<nav>",
    r"points\.csv": rb"party,column,bin,[\w,]+\r\n,\(base\),",
    r"columns\.csv": rb"party,column,iv,[\w,]+\r\n",
    r"bins\.csv": rb"party,column,bin,rows,events,[\w,]+\r\n",
    r"correlations\.csv": rb"party,column(,[^\n]*: |\r\n)",
}
"""Each name, and how the file begins if vfl wrote it."""
_BEGINNING = 1 << 16


class Alignment(Document, tag="vfl/alignment"):
    """Aligned tables look like anyone's, so this lists them."""

    sha256: dict[str, str]


class _Identity(msgspec.Struct):
    run: str
    settings: dict[str, Any]


def is_model_file(path: Path) -> bool:
    starts = (start for name, start in _MODEL_FILES.items() if re.fullmatch(name, path.name))
    return any(re.match(start, _read(path, _BEGINNING), re.DOTALL) for start in starts)


def check_model_files(paths: Iterable[Path]) -> None:
    """Before a long job, whose result must have somewhere to go."""
    _check_replaceable(paths, is_model_file)


def replace_model(folder: Path, files: Mapping[str, bytes]) -> None:
    """`files` ends with the one by which `load` knows the model."""
    check_model_files(folder / name for name in files)
    with explained("read", folder):
        others = [p for p in folder.glob("*") if p.name not in files and is_model_file(p)]
    *_, (name, data) = files.items()
    model = msgspec.json.decode(data, type=_Identity)
    # A model that is saved again keeps its tables, and its report even if that came first.
    kept = {".csv"} if _holds(folder / name, model) else set()
    if model.run.encode() in _read(folder / REPORT_FILE):
        kept.add(".html")
    _replace(folder, files, [path.name for path in others if path.suffix not in kept])


def check_aligned_files(folder: Path, headers: Mapping[str, bytes]) -> list[str]:
    """Return the files of the earlier alignment there, less any that were edited since."""
    if not (folder / _ALIGNMENT_FILE).exists():
        # With no list, a table is known by its header, as vfl quotes and ends it.
        own = [name for name, start in headers.items() if _read(folder / name, len(start)) == start]
    else:
        listed = Alignment.read(folder / _ALIGNMENT_FILE).sha256
        tables = (path for path in folder.glob("*.csv") if path.name in listed)
        own = [path.name for path in tables if _digest(_read(path)) == listed[path.name]]
    _check_replaceable((folder / name for name in headers), lambda path: path.name in own)
    return own


def replace_alignment(folder: Path, files: Mapping[str, bytes], earlier: Collection[str]) -> None:
    listed = Alignment({name: _digest(data) for name, data in files.items()})
    _replace(folder, {**files, _ALIGNMENT_FILE: listed.to_json()}, earlier)


def _check_replaceable(paths: Iterable[Path], is_own: Callable[[Path], bool]) -> None:
    for path in paths:
        check_writable(path)
        if path.exists() and not is_own(path):
            raise InputError(
                f"{path} would be replaced, but vfl did not write it, or it was edited since. Move "
                "it, or choose another folder."
            )


def _holds(path: Path, model: _Identity) -> bool:
    """A screening keeps its id when its limits change, and its tables are then out of date."""
    try:
        earlier = msgspec.json.decode(_read(path), type=_Identity)
    except msgspec.DecodeError:
        return False
    return earlier.run == model.run and model.settings | earlier.settings == model.settings


def _replace(folder: Path, files: Mapping[str, bytes], stale: Iterable[str]) -> None:
    """The last file's rename commits. Until then the earlier files are kept, to be put back."""
    make_folder(folder)
    *firsts, last = files
    with explained("write", folder), contextlib.ExitStack() as undo:
        work = Path(tempfile.mkdtemp(dir=folder, prefix=".earlier-"))
        undo.callback(work.rmdir)  # It stays if a file could not be put back.
        undo.callback(shutil.rmtree, drafts := work / "drafts", ignore_errors=True)
        write_files({drafts / name: data for name, data in files.items()})
        for name in {*firsts, *stale}:
            if (folder / name).exists():
                (folder / name).replace(work / name)
                undo.callback((work / name).replace, folder / name)
        for name in firsts:
            (drafts / name).replace(folder / name)
            undo.callback((folder / name).unlink)
        (drafts / last).replace(folder / last)
        undo.pop_all()
        shutil.rmtree(work)


def _read(path: Path, size: int = -1) -> bytes:
    if not path.is_file():
        return b""
    with explained("read", path), path.open("rb") as file:
        return file.read(size)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
