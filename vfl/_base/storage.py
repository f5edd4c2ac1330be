"""Versioned JSON documents, written atomically and readable by their owner alone."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from vfl._base.errors import InputError

Array = np.ndarray
"""An array of floats in a document, stored as nested lists."""


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """Base of what documents hold. Its `repr` shows no field, since any may be private."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class Document(msgspec.Struct, forbid_unknown_fields=True, tag_field="format"):
    """Base of stored formats. A subclass's tag names the format."""

    VERSION: ClassVar[int] = 1

    def __repr__(self) -> str:
        return f"<{self.__struct_config__.tag}>"

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """The fields of that version as the next one has them. New fields need only a default."""
        return fields

    def to_json(self) -> bytes:
        fields = msgspec.to_builtins(self, enc_hook=lambda value: value.tolist())
        return msgspec.json.format(msgspec.json.encode({"version": self.VERSION, **fields}))

    def write(self, path: Path) -> None:
        write_files({path: self.to_json()})

    @classmethod
    def read(cls, path: Path) -> Self:
        document: Self = read_document(path, [cls], str(cls.__struct_config__.tag))
        return document


def read_document(path: Path, kinds: Sequence[type[Document]], name: str) -> Any:
    with explained("read", path):
        data = path.read_bytes()
    return decode_document(data, kinds, str(path), name)


def decode_document(data: bytes, kinds: Sequence[type[Document]], source: str, name: str) -> Any:
    try:
        fields = msgspec.json.decode(data, type=dict[str, Any])
        version = msgspec.convert(fields.pop("version", None), int)
        formats = {kind.__struct_config__.tag: kind for kind in kinds}
        kind = formats.get(msgspec.convert(fields.get("format"), str))
        if kind is None or version < 1:
            raise msgspec.ValidationError
        if version > kind.VERSION:
            raise InputError(
                f"{source} has format version {version}, and this release of vfl reads up to "
                f"version {kind.VERSION}. Upgrade vfl."
            )
        for earlier in range(version, kind.VERSION):
            fields = kind.migrated(fields, earlier)
        return msgspec.convert(fields, kind, dec_hook=_to_array)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InputError(f"{source} is damaged, or is not a {name} file.") from None


def _to_array(kind: type, value: Any) -> Any:
    array = np.array(value, np.float64)
    if not np.isfinite(array).all():
        raise ValueError("not finite")
    return array


@contextlib.contextmanager
def explained(action: str, path: Path, for_peers: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot {action} {path}: {error.strerror or error}."
        raise InputError(message, for_peers=for_peers) from None


def read_limited(path: Path, most_bytes: int) -> bytes:
    with explained("read", path), path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise InputError(f"{path} is over the limit of {most_bytes:,} bytes for such a file.")
    return data


def make_folder(path: Path) -> None:
    """Each folder that this makes, parents too, is closed to other users."""
    with explained("make the folder", path):
        for folder in reversed([path, *path.parents]):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)


def check_writable(path: Path) -> None:
    """Find out before a long job that its result could not be written, and leave no trace."""
    with explained("write", path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        tempfile.TemporaryFile(dir=next(p for p in path.absolute().parents if p.exists())).close()


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Replace files only once all of them are safely on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            make_folder(path.parent)
            with explained("write", path):
                descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
                drafts[path] = Path(draft)
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
        for path, draft_path in drafts.items():
            with explained("write", path):
                draft_path.replace(path)
    finally:
        for draft_path in drafts.values():
            draft_path.unlink(missing_ok=True)
