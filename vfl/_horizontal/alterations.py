"""How a table's exact sums depart from its rows, and what the coordinator's user is told of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from vfl._base.errors import listing
from vfl_crypto.channel import Message

Alteration = Literal["dithered", "grouped", "outliers", "rare"]
"""None may depend on a value that the coordinator names, or it could test for that value."""
_EFFECTS: dict[Alteration, str] = {
    "dithered": "weighted rows at random (dithering), as a table does once it has changed or is "
    "read with other bounds or categories. That moves the weights by about half a standard error.",
    "grouped": "answered from groups of similar rows, which moves the weights by up to about half "
    "a standard error.",
    "outliers": "left out outlying rows, so the model is that of the other rows.",
    "rare": "merged or replaced rare values, which mostly moves the predictions for rows that have "
    "such values.",
}


class RoundsOver(Message, tag="federation/rounds-over/1"):
    """Coordinator to member, in a job on tables with no budget. It asks for `Altered`."""


class Altered(Message, tag="federation/altered/1"):
    """Member to coordinator: the ways in which its sums departed from its rows."""

    kinds: tuple[Alteration, ...]


def explain(by_party: Mapping[str, Collection[Alteration]], own_details: Sequence[str]) -> str:
    """Empty if no party altered anything."""
    sentences = [
        f"{listing(names)} {effect}"
        for kind, effect in _EFFECTS.items()
        if (names := [name for name, kinds in by_party.items() if kind in kinds])
    ]
    opening = "The model may differ from the pooled one, as exact sums could have revealed rows."
    return " ".join([opening, *sentences, *own_details]) if sentences else ""
