"""Each party's side of the rule on refits, which every job that opens sums over rows runs once.

The guest dithers its labels, which protects them and its cells. That noise is no secret to the
guest, so each host dithers too. A host sees which rows a job has. It cannot see the guest's labels
and cells change, so the guest sends a mark for each such change, which counts as a changed row.
"""

import contextlib
import math
import secrets
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.errors import PrivacyFloorError, PrivacyWarning
from vfl._base.floors import Floors
from vfl._data.labels import Labels, RegressionTarget
from vfl._ml.losses import POISSON
from vfl._ml.outputs import Outputs
from vfl._net.ledger import Ledger
from vfl._session.remote import RemoteParty
from vfl._vertical.dithering.differencing import MARGIN
from vfl._vertical.dithering.history import MARK_BYTES, WINDOW_DAYS, History, Noise
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.parties import Inputs
from vfl_crypto.channel import Message, require

RESIDUAL_SPREAD = 0.25
COUNT_SPREAD = 0.7
"""What a host takes as the deviation of one row's residual, and of its part in a bin's count."""
_MOST_MARKS = 1 << 16
_Mark = Annotated[bytes, msgspec.Meta(max_length=MARK_BYTES)]
_Size = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Changes(Message, tag="dithering/changes/1"):
    """Guest to host. Every field is empty in a rehearsal."""

    history: _Mark
    digest: _Mark
    marks: Annotated[bytes, msgspec.Meta(max_length=MARK_BYTES * _MOST_MARKS)]


class HostNoise(Message, tag="dithering/host-noise/1"):
    """Host to guest."""

    variance: _Size
    """Of its dithering in each row."""
    sum_noise: _Size
    """The deviation of the fresh noise in each sum that need not be exact."""


@dataclass(frozen=True, repr=False)
class GuestDithering:
    job: GuestJob
    floors: Floors
    own: list[Noise]
    """For each host. The labels get all of them, since further noise can only hide more."""
    hosts: list[HostNoise]
    hosts_spread: float
    """The unit of their noise, over the label's deviation."""

    @property
    def variance(self) -> float:
        return sum(noise.variance for noise in self.own)

    @property
    def hosts_variance(self) -> float:
        return sum(host.variance for host in self.hosts)

    @property
    def state(self) -> list[object]:
        """For a checkpoint's fingerprint, which is the plain one if there is no noise."""
        return [noise.marks for noise in self.own if noise.variance]

    def dithered(self, outputs: Outputs) -> Outputs:
        return dithered(outputs, self.own)

    def count_sums(self, kind: str, shares: list[float], *settings: object) -> None:
        """`shares` has the number of sums that each host gets, over the guest's cells."""
        for host, noise, share in zip(self.job.hosts, self.own, shares, strict=True):
            if isinstance(host, RemoteParty):
                with _guest_history(host) as history:
                    spent = history.count_sums(kind, (noise.digest, settings), share)
                    _check_sums(self.job.party.name, spent, share, self.floors)

    def warn(self, unexplained: float = 1.0) -> None:
        """The model leaves that share of the label's variance in its residuals."""
        variance = (self.variance + self.hosts_variance * self.hosts_spread**2) / unexplained
        if variance:
            warnings.warn(
                f"{self.job.party.name}: this job's data differs from that of earlier jobs in only "
                "a few rows, which the difference between their results would give away. Noise "
                f"hides them, and moves each estimate by about {math.sqrt(variance):.2g} of its "
                "standard error. Every such refit adds some, so gather small changes into one.",
                PrivacyWarning,
                stacklevel=2,
            )


@dataclass(frozen=True, repr=False)
class HostDithering:
    job: HostJob
    floors: Floors
    noise: Noise
    sum_noise: float = 0.0
    guest_digest: bytes = b""

    @property
    def state(self) -> list[object]:
        return [self.noise.marks] if self.noise.variance else []

    def draws(self, purposes: list[str]) -> Matrix:
        return np.column_stack([self.noise.draw(purpose) for purpose in purposes])

    def count_sums(self, kind: str, share: float, *settings: object) -> None:
        """`share` is the number of sums that the guest gets, over the host's cells."""
        with _host_history(self.job) as history:
            if history:
                digest = self.noise.digest, self.guest_digest, settings
                spent = history.count_sums(kind, digest, share)
                _check_sums(self.job.party.name, spent, share, self.floors)

    def is_as_before(self, name: str, *settings: object) -> bool:
        """Whether both parties' data and those settings are the first given under that name."""
        state = msgspec.msgpack.encode([self.noise.digest, self.guest_digest, settings])
        with _host_history(self.job) as history:
            return not history or history.first(name, state) == state


def guest_dither(
    job: GuestJob,
    rows: Rows,
    label: Labels | RegressionTarget,
    outputs: Outputs,
    floors: Floors,
    sums: int,
    *,
    variant: object = None,
    bins: bool = False,
) -> GuestDithering:
    """`outputs` is of those `rows`, and the widest party gets so many `sums` of each output.

    `variant` has the settings that weigh the label, under which equal noise would cancel. A job
    with `bins` opens their counts.
    """
    own = []
    for host, channel in zip(job.hosts, job.channels, strict=True):
        noise = Noise()
        if isinstance(host, RemoteParty):
            fewest = floors.fewest_rows(sums, outputs.rarer / len(rows))
            noise = guest_noise(host, job.inputs, rows, label, fewest, variant)
        channel.send(Changes(noise.history, noise.digest, b"".join(noise.marks)))
        own.append(noise)
    hosts, spread = [host.receive(HostNoise) for host in job.channels], 1.0
    if not outputs.loss.quadratic:
        spread = (COUNT_SPREAD if bins else RESIDUAL_SPREAD) / outputs.targets.std(axis=0).min()
    return GuestDithering(job, floors, own, hosts, spread)


def guest_noise(
    host: RemoteParty,
    inputs: Inputs,
    rows: Rows,
    label: Labels | RegressionTarget,
    fewest: float,
    variant: object = None,
) -> Noise:
    """Record those rows in the guest's ledger, and return their noise."""
    columns, values = (
        {name: cells[rows] for name, cells in inputs.columns.items()},
        label.values[rows],
    )
    if isinstance(label, RegressionTarget):
        columns[""] = label.exposure[rows]
    elif len(classes := np.unique(values)) == 2:  # Two classes are the same under any names.
        values = values == classes[1]
    with _guest_history(host) as history:
        keys = [inputs.keys[row] for row in rows]
        return history.record(keys, columns, values, fewest, variant=str(variant))


def dithered(outputs: Outputs, noises: list[Noise]) -> Outputs:
    """Each row's residual gets the noise whatever its weight, which would show its class."""
    if not (noises := [noise for noise in noises if noise.variance]):
        return outputs
    names = outputs.classes.tolist() if outputs.count > 1 else [""]
    draws = np.column_stack([sum(noise.draw(f"label {n}") for noise in noises) for n in names])
    if outputs.loss is POISSON:
        return replace(outputs, targets=outputs.targets + outputs.targets.std() * draws)
    spreads = outputs.null_model().residuals.std(axis=0)
    return replace(outputs, targets=outputs.targets + spreads * draws / outputs.weights)


def host_dither(
    job: HostJob, rows: Rows, floors: Floors, sums: int, *, screens: bool = False
) -> HostDithering:
    """The widest party gets so many `sums`. If the job `screens`, it opens correlations."""
    changes = job.guest.receive(Changes)
    require(not len(changes.marks) % MARK_BYTES, "unusable marks")
    marks = [changes.marks[at : at + MARK_BYTES] for at in range(0, len(changes.marks), MARK_BYTES)]
    found = HostDithering(job, floors, Noise())
    with _host_history(job) as history:
        if history:
            require(len(changes.history) == MARK_BYTES, "no name for its history")
            # A guest that has lost its ledger cannot tell what it has changed.
            if history.first("guest", changes.history) != changes.history:
                marks.append(changes.history)
            fewest = floors.fewest_rows(sums)
            noise = _record(history, job, rows, fewest, marks)
            covering = min(MARGIN * fewest, len(rows) / 4)
            if screens:  # Nothing rotates these sums, and their fresh noise could be averaged.
                history.count_sums("screening", secrets.token_bytes(16), 0)
                covering = 2 * fewest * history.jobs("screening")
            sum_noise = math.sqrt(covering + noise.variance * len(rows) * (not screens))
            found = HostDithering(job, floors, noise, sum_noise, changes.digest)
    job.guest.send(HostNoise(found.noise.variance, found.sum_noise))
    return found


def host_noise(job: HostJob) -> Noise:
    """For sums over the job's rows that involve nothing of the guest's."""
    with _host_history(job) as history:
        fewest = job.party._floors.min_rows
        return _record(history, job, job.rows, fewest, None) if history else Noise()


def _record(
    history: History, job: HostJob, rows: Rows, fewest: float, marks: list[bytes] | None
) -> Noise:
    columns = {name: cells[rows] for name, cells in job.columns.items()}
    keys = [job.inputs.keys[row] for row in rows]
    return history.record(keys, columns, None, fewest, marks=marks)


@contextlib.contextmanager
def _guest_history(host: RemoteParty) -> Iterator[History]:
    with Ledger(host._home) as ledger, ledger.transaction() as db:
        yield History(db, host.name, "guest")


@contextlib.contextmanager
def _host_history(job: HostJob) -> Iterator[History | None]:
    if ledger := job.hosting.ledger():
        with ledger.transaction() as db:
            yield History(db, job.guest.peer, "host")
    else:
        yield None


def _check_sums(party: str, spent: float, share: float, floors: Floors) -> None:
    """A job with none before it answers to the floors on one job alone."""
    if spent and (spent + share) * floors.cells_per_sum > 1:
        message = (
            f"With this job, those of the last {WINDOW_DAYS} days would have opened too many "
            f"different sums over {party}'s rows, which could be solved for its cells. The privacy "
            f"floor is {floors.cells_per_sum} cells for each sum (cells_per_sum). Use more rows or "
            f"fewer settings and folds, or wait until earlier jobs expire. {party} can lower its "
            "floor. A job that repeats an earlier one is always allowed."
        )
        raise PrivacyFloorError(message, for_peers=message)
