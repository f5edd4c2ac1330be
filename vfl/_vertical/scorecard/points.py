"""Score rows on a scorecard, with reasons, or compare them with the training rows.

Guest learns: for scores, the hosts' joint whole points for each row. From a host that publishes
              reasons, also each row's few worst columns and their points. For stability, one
              rounded index for each column.
Host learns:  which ids and what is asked of them.
Not covered:  a sum of few columns' points narrows down the row's bins, and a reason gives one.
              So do two checks of stability whose rows differ by that row.
"""

from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Mask, Matrix, Rows
from vfl._data.columns import Cells
from vfl._data.party import Party
from vfl._vertical.job.column_labels import guest_labels, host_labels
from vfl._vertical.job.handshake import Request
from vfl._vertical.linear.scoring import guest_score, host_out_of_range, host_score
from vfl._vertical.scorecard.bins import Codes
from vfl._vertical.scorecard.parts import CardHostPart, ScreenHostPart, drifts
from vfl._vertical.scorecard.reasons import MAX_REASONS, Reasons
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_REASONS)]


class PointsWanted(Message, tag="scorecard/points-wanted/1"):
    """Guest to host."""

    reasons: _Count


class ReasonsGiven(Message, tag="scorecard/reasons-given/1"):
    """Host to guest: how many `Reason` messages follow, after its columns' labels."""

    count: _Count


class Reason(Message, tag="scorecard/reason/1"):
    """Host to guest: each row's next worst column and its points, or zeros if none is negative."""

    columns: bytes
    points: bytes


class StabilityWanted(Message, tag="bins/stability-wanted/1"):
    """Guest to host."""


class Stability(Message, tag="bins/stability/1"):
    """Host to guest, after its columns' labels."""

    indices: bytes


def guest_points(
    hosts: list[Channel], out_of_range: Mask, reasons: int
) -> tuple[Codes, list[Reasons | None]]:
    """Return the hosts' joint points, and the reasons of each one that gives them."""
    for host in hosts:
        host.send(PointsWanted(reasons))
    [total], rows = guest_score(hosts, out_of_range, 1), len(out_of_range)
    return np.rint(total).astype(np.int64), [_receive_reasons(host, rows) for host in hosts]


def guest_stability(hosts: list[Channel]) -> list[tuple[list[str], Matrix]]:
    for host in hosts:
        host.send(StabilityWanted())
    found = []
    for host in hosts:
        labels = guest_labels(host)
        found.append((labels, unpack_array(host.receive(Stability).indices, "<f8", len(labels))))
    return found


def host_answer(
    guest: Channel,
    request: Request,
    party: Party,
    part: CardHostPart | ScreenHostPart,
    columns: dict[str, Cells],
    rows: Rows,
    out_of_range: Mask,
    approve_stability: Callable[[], None],
) -> None:
    names = [binning.name for binning in part.binnings]
    if request.stability:
        guest.receive(StabilityWanted)
        party._floors.check_rows(len(rows))
        approve_stability()
        host_labels(guest, party, names, part.aliases)
        indices = drifts(part.binnings, part.profile, columns, rows, party._floors)
        guest.send(Stability(pack_array(indices, "<f8")))
        return
    require(isinstance(part, CardHostPart), "a wish for the points of a screening")
    assert isinstance(part, CardHostPart)
    host_out_of_range(guest, out_of_range)
    wanted = guest.receive(PointsWanted)
    # A reason for a row that is out of range could name the column.
    points = np.where(out_of_range[:, None], 0, part.card.points_of(columns, rows))
    host_score(guest, request, points.sum(axis=1, keepdims=True).astype(np.float64), out_of_range)
    count = min(wanted.reasons, len(names)) if "reasons" in party._published else 0
    guest.send(ReasonsGiven(count))
    if count:
        worst = Reasons.worst(host_labels(guest, party, names, part.aliases), points, count)
        for places, lost in zip(worst.places.T, worst.points.T, strict=True):
            guest.send(Reason(pack_array(places, "<u2"), pack_array(lost, "<i4")))


def _receive_reasons(host: Channel, rows: int) -> Reasons | None:
    count = host.receive(ReasonsGiven).count
    if not count:
        return None
    labels = guest_labels(host)
    messages = [host.receive(Reason) for _ in range(count)]
    places = np.column_stack([unpack_array(each.columns, "<u2", rows) for each in messages])
    points = np.column_stack([unpack_array(each.points, "<i4", rows) for each in messages])
    require((places < len(labels)).all(), "a reason that is no column")
    texts = [f"{host.peer}: {label}" for label in labels]
    return Reasons(texts, places.astype(np.int64), points.astype(np.int64))
