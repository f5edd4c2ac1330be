"""Score rows on a scorecard, with reasons, or compare them with the training rows.

Guest learns: for scores, the hosts' joint whole points for each row. From a host that publishes
              reasons, also each row's few worst columns and their points. For stability, one
              rounded index for each column.
Host learns:  which ids and what is asked of them.
Not covered:  a sum of few columns' points narrows down the row's bins, and a reason gives one.
              So do two checks of stability whose rows differ by that row.
"""

from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from vfl._vertical.job.column_labels import guest_labels, host_labels
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.linear.scoring import guest_sum_terms, host_add_terms
from vfl._vertical.scorecard.parts import (
    CardGuestPart,
    ScreenGuestPart,
    drifts,
)
from vfl._vertical.scorecard.reasons import MAX_REASONS, Reasons, ranked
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


def guest_points(job: GuestJob, part: CardGuestPart, reasons: int) -> pd.DataFrame:
    """Each shared row's points, and that many reasons."""
    for host in job.channels:
        host.send(PointsWanted(reasons))
    theirs = np.rint(guest_sum_terms(job, 1)[0]).astype(np.int64)
    given = [_receive_reasons(host, len(job.rows)) for host in job.channels]
    own = part.card.points_of(job.columns, job.rows)
    texts = [f"{part.party}: {binning.name}" for binning in part.binnings]
    candidates = [Reasons.worst(texts, own, reasons), *filter(None, given)]
    if not all(given):
        names = " and ".join(host.name for host in part.hosts)
        rest = theirs - sum(each.points.sum(axis=1) for each in given if each)
        text = f"{names}: other columns" if any(given) else names
        candidates.append(Reasons.worst([text], rest[:, None], 1))
    table = ranked(candidates, reasons)
    table.insert(0, "points", part.base_points + own.sum(axis=1) + theirs)
    return table


def host_points(job: HostJob) -> None:
    guest, party, part = job.guest, job.party, job.part
    job.report_out_of_range()
    wanted, names = guest.receive(PointsWanted), [binning.name for binning in part.binnings]
    # A reason for a row that is out of range could name the column.
    points = np.where(job.out_of_range[:, None], 0, part.card.points_of(job.columns, job.rows))
    host_add_terms(job, points.sum(axis=1, keepdims=True).astype(np.float64))
    count = min(wanted.reasons, len(names)) if "reasons" in party._published else 0
    guest.send(ReasonsGiven(count))
    if count:
        worst = Reasons.worst(host_labels(guest, party, names, part.aliases), points, count)
        for places, lost in zip(worst.places.T, worst.points.T, strict=True):
            guest.send(Reason(pack_array(places, "<u2"), pack_array(lost, "<i4")))


def guest_stability(job: GuestJob, part: CardGuestPart | ScreenGuestPart) -> pd.Series:
    for host in job.channels:
        host.send(StabilityWanted())
    pairs = [(part.party, binning.name) for binning in part.binnings]
    indices = [drifts(part.binnings, part.profile, job.columns, job.rows, job.party._floors)]
    for host in job.channels:
        labels = guest_labels(host)
        pairs += [(host.peer, label) for label in labels]
        indices.append(unpack_array(host.receive(Stability).indices, "<f8", len(labels)))
    index = pd.MultiIndex.from_tuples(pairs, names=["party", "column"])
    return pd.Series(np.concatenate(indices), index, name="psi")


def host_stability(job: HostJob) -> None:
    guest, party, part = job.guest, job.party, job.part
    guest.receive(StabilityWanted)
    party._floors.check_rows(len(job.rows))
    job.hosting.approve_stability(job.request, job.inputs.keys, job.rows)
    host_labels(guest, party, [binning.name for binning in part.binnings], part.aliases)
    indices = drifts(part.binnings, part.profile, job.columns, job.rows, party._floors)
    guest.send(Stability(pack_array(indices, "<f8")))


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
