"""Without DP: agree on a numeric column's special codes, such as -999 for "unknown".

A party proposes the codes that it finds in its own column, and any other can object that its
ordinary values reach that far.
"""

from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._data.columns import Cells
from vfl._data.contents import parse_numbers
from vfl._data.encoding import is_among
from vfl._data.special_values import special_values
from vfl._horizontal.codec import Payload
from vfl._horizontal.tabular.categories import find_values
from vfl._horizontal.tabular.rows import MAX_FEATURES, Rows
from vfl._horizontal.tabular.statistics import Statistics
from vfl_crypto.channel import require

_ENOUGH_TO_OBJECT = 3


class Codes(Payload):
    """For each number: whether the party finds a code in it, and objects to each of these."""

    numbers: Annotated[list[tuple[str, list[float]]], msgspec.Meta(max_length=MAX_FEATURES)]


def answer_codes(rows: Rows, question: Codes) -> Matrix:
    votes = []
    for name, proposed in question.numbers:
        votes += [bool(rows.codes(name)), *_objections(rows.numbers(name), proposed)]
    return np.array(votes, float)


def agree_codes(statistics: Statistics, numbers: list[str]) -> dict[str, list[float]]:
    def votes(proposed: dict[str, list[float]]) -> list[Matrix]:
        sizes = [1 + len(codes) for codes in proposed.values()]
        total, _ = statistics.total(Codes(list(proposed.items())), sum(sizes))
        return np.split(total, np.cumsum(sizes)[:-1])

    found = votes({name: [] for name in numbers}) if numbers else []
    if not (coded := [name for name, [parties] in zip(numbers, found, strict=True) if parties]):
        return {}
    spelled = find_values(statistics, [*coded], codes=True)
    proposed = {name: sorted(map(_code, spelled[name])) for name in coded}
    return {
        name: [code for code, against in zip(codes, counts[1:], strict=True) if not against]
        for (name, codes), counts in zip(proposed.items(), votes(proposed), strict=True)
    }


def _code(spelled: str) -> float:
    [code] = parse_numbers([spelled]).tolist()
    require(np.isfinite(code), "a code that is no number")
    return float(code)


def _objections(cells: Cells, proposed: list[float]) -> list[bool]:
    ordinary = cells[~np.isnan(cells) & ~is_among(cells, proposed)]
    if not proposed or len(np.unique(ordinary)) < _ENOUGH_TO_OBJECT:
        return [bool(len(ordinary)) and ordinary.min() < c < ordinary.max() for c in proposed]
    special = special_values(np.r_[ordinary, proposed, proposed])
    return [code not in special for code in proposed]
