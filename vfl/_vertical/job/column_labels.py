"""Tell the guest what to call a host's columns.

A column goes by an alias, which is its place in the host's table, unless the host publishes names.
"""

from collections.abc import Iterable, Mapping

import msgspec

from vfl._data.party import Party
from vfl._vertical.job.preparation import MAX_FEATURES
from vfl_crypto.channel import Channel, Message, require


class ColumnLabels(Message, tag="columns/labels/1"):
    """Host to guest: a list of texts, in JSON."""

    labels: bytes


def guest_labels(host: Channel) -> list[str]:
    try:
        labels = msgspec.json.decode(host.receive(ColumnLabels).labels, type=list[str])
    except (msgspec.DecodeError, UnicodeDecodeError):
        labels = []
    require(0 < len(set(labels)) == len(labels) <= MAX_FEATURES, "unusable labels of columns")
    return labels


def host_labels(
    guest: Channel, party: Party, names: Iterable[str], aliases: Mapping[str, str] | None = None
) -> list[str]:
    """Return what the guest calls each of those columns. A stored part gives its own `aliases`."""
    aliases = aliases or party._aliases()
    labels = [name if "names" in party._published else aliases[name] for name in names]
    guest.send(ColumnLabels(msgspec.json.encode(labels)))
    return labels
