"""Finds a column whose name differs from the wanted one only in case or spacing."""

from collections.abc import Collection, Iterable, Sequence

from vfl._data.ids import normalise


def folded(name: str) -> str:
    return " ".join(normalise(name).casefold().split())


def respelled(columns: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """The columns, with each wanted name given to its one near match if it has no exact one."""
    names, exact = list(columns), dict.fromkeys(wanted)
    if absent := [name for name in exact if name not in columns]:
        near: dict[str, list[int]] = {}
        for at, column in enumerate(columns):
            if column not in exact:
                near.setdefault(folded(column), []).append(at)
        for name in absent:
            if len(places := near.pop(folded(name), [])) == 1:
                names[places[0]] = name
    return names


def spelling_in(columns: Collection[str], name: str) -> str:
    """The column that a name means, or the name itself if there is no one such column."""
    if name in columns:
        return name
    near = [column for column in columns if folded(column) == folded(name)]
    return near[0] if len(near) == 1 else name
