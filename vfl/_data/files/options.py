"""What a user can say about how one file is written."""

from dataclasses import dataclass

from vfl._base.errors import InputError
from vfl._data.contents import option


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | None = None
    header_row: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    drop: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    gap: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        row, separator = self.header_row, self.separator
        one_character = isinstance(separator, str) and len(separator) == 1
        for name, valid, form in [
            ("sheet", isinstance(self.sheet, str), "a sheet's name"),
            ("header_row", type(row) is int and row > 0, "a row's number, counted from 1"),
            (
                "separator",
                separator == "tab" or (one_character and separator not in ('"', "\r", "\n")),
                "one character, or 'tab'",
            ),
            ("decimal", self.decimal in (".", ","), "'.' or ','"),
            ("encoding", _is_encoding(self.encoding), "an encoding, such as cp1252 or utf-16"),
        ]:
            if (given := getattr(self, name)) is not None and not valid:
                raise InputError(f"{option(name)} must be {form}, not {given!r}.")


def _is_encoding(name: object) -> bool:
    try:
        return isinstance(name, str) and bool("a".encode(name))
    except (LookupError, ValueError):
        return False
