"""Train a rating model: each party descends on its own ratings, then they average shared users.

This is weaker than the other models' protocols, since it opens values for each shared user.
"""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._base.checkpoints import fingerprint
from vfl._data.party import MAX_ROWS
from vfl._vertical.job.epochs import Journal
from vfl._vertical.job.guest import Fitted, GuestJob
from vfl._vertical.job.handshake import MAX_HOSTS
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.parties import Job
from vfl._vertical.job.resuming import MAX_EPOCHS
from vfl._vertical.job.shared_rows import private_generator
from vfl._vertical.mpc.group import Group, Vote
from vfl._vertical.svd.factors import LIMIT, Factors
from vfl._vertical.svd.parts import RatingsPart, SvdGuestPart, SvdHostPart, SvdSettings
from vfl._vertical.svd.ratings import RatingInputs, Ratings
from vfl_crypto import shares
from vfl_crypto.channel import Message, require
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick, no_tick

MAX_FACTORS = 500
MAX_LEARNING_RATE = MAX_ALPHA = 1e6
_COUNT = FixedPoint(bits=0, limit=(MAX_HOSTS + 1) * MAX_ROWS)
_FACTOR = FixedPoint(bits=32, limit=LIMIT + 1)


class SvdTerms(Message, tag="svd/terms/1"):
    """Guest to host."""

    n_factors: Annotated[int, msgspec.Meta(ge=1, le=MAX_FACTORS)]
    implicit: bool
    epochs: Annotated[int, msgspec.Meta(ge=1, le=MAX_EPOCHS)]
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=MAX_LEARNING_RATE)]
    alpha: Annotated[float, msgspec.Meta(ge=0, le=MAX_ALPHA)]
    random_state: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None


class Bounded(Vote, tag="svd/bounded/2"):
    """Host to guest: whether its factors are in bounds. Then back: whether everyone's are."""


class UserShare(Share, tag="svd/user-share/1"):
    """Lead host to guest: its share of the hosts' total count or weighted factor for each user."""


class UserTotal(Share, tag="svd/user-total/1"):
    """Guest to host: the sum over all parties."""


@dataclass(repr=False)
class LocalModel:
    """One party's side of training, apart from what it sends."""

    ratings: Ratings
    shared: NDArray[np.intp]
    terms: SvdTerms
    fewest: int
    """A user with fewer ratings here adds nothing to the average, which would show them."""

    def __post_init__(self) -> None:
        values = self.ratings.values
        # Parties may rate on different scales. The users' factors are in standard units.
        self._mean, self._spread = float(values.mean()), float(values.std()) or 1.0
        self._history = self.ratings.history() if self.terms.implicit else None
        self.fingerprint = fingerprint(
            self.ratings.fingerprint(), np.sort(self.shared).tolist(), self.terms, self.fewest
        )
        self.factors = Factors.start(self.ratings, self.terms.n_factors, self._generator(0))
        counts = self.ratings.counts()[self.shared, None]
        self.counts = np.where(counts >= self.fewest, counts, 0)
        self._weights = np.ones(len(self.ratings.users))

    def weigh_users(self, totals: Matrix) -> None:
        require((totals >= self.counts).all(), "fewer ratings in all than one party has")
        averaged = totals[:, 0] > 0
        self.shared = self.shared[averaged]
        self._weights[self.shared] = (self.counts[averaged] / totals[averaged])[:, 0]

    def descend(self, epoch: int) -> bool:
        """Return whether the factors are still in bounds."""
        terms, targets = self.terms, (self.ratings.values - self._mean) / self._spread
        # Averaging will shrink a step by the user's weight, so the step is longer by as much.
        rates = terms.learning_rate / np.where(self._weights, self._weights, 1), terms.learning_rate
        generator = self._generator(epoch)
        self.factors.descend(self.ratings, targets, self._history, *rates, terms.alpha, generator)
        return self.factors.are_bounded()

    def weighted_users(self) -> Matrix:
        return np.asarray(self.factors.users[self.shared] * self._weights[self.shared, None])

    def part(self) -> RatingsPart:
        ratings, users = self.ratings, self.factors.users.copy()
        if self._history is not None:
            users[:, 1:] += self._history @ self.factors.implicit
        scale = self._mean, self._spread, float(ratings.values.min()), float(ratings.values.max())
        return RatingsPart(ratings.users, ratings.items, users, self.factors.items, *scale)

    def _generator(self, epoch: int) -> np.random.Generator:
        return private_generator(self.terms.random_state, f"{self.fingerprint}/{epoch}")


def guest_train(job: GuestJob, settings: SvdSettings) -> Fitted[SvdGuestPart]:
    hosts, values = job.channels, msgspec.structs.asdict(settings)
    local = _local_model(job, SvdTerms(**values))
    for host in hosts:
        host.send(local.terms)
    journal = Journal(job, local.fingerprint)
    _train(job.group(), local, journal, job.progress.stage("Training"))
    part = SvdGuestPart(**job.header(journal.run), settings=settings, ratings=local.part())
    return job.finish(part, values)


def host_train(job: HostJob) -> None:
    guest = job.guest
    local = _local_model(job, guest.receive(SvdTerms))
    journal = Journal(job, local.fingerprint)
    resumed, values = journal.latest is not None, msgspec.structs.asdict(local.terms)
    group = job.group()
    _train(group, local, journal, no_tick)
    part = SvdHostPart(
        **job.header(journal.run),
        settings=SvdSettings(**values),
        ratings=local.part(),
        disclosures=job.learned(values, resumed=resumed),
    )
    job.finish(part)


def _local_model(job: Job, terms: SvdTerms) -> LocalModel:
    assert isinstance(job.inputs, RatingInputs)
    return LocalModel(job.inputs.ratings, job.rows, terms, job.party._floors.rows_per_value)


def _train(group: Group, local: LocalModel, journal: Journal, tick: Tick) -> None:
    local.weigh_users(_total(group, local.counts, _COUNT))
    if journal.latest:
        local.factors = Factors(**journal.latest.arrays)
    else:
        journal.save(local.factors.arrays())
    while journal.epoch < local.terms.epochs:
        if not group.unanimous(Bounded(local.descend(journal.epoch + 1))):
            journal.diverged()
        local.factors.users[local.shared] = _total(group, local.weighted_users(), _FACTOR)
        journal.save(local.factors.arrays())
        tick(journal.epoch / local.terms.epochs)


def _total(group: Group, own: Matrix, scale: FixedPoint) -> Matrix:
    """Open the sum of all parties' values to every party."""
    total = group.reveal_encoded(group.sum(own, scale), UserShare)
    if not group.is_guest:
        return scale.decode(shares.receive_columns(group.peers[0], UserTotal, *own.shape))
    for host in group.peers:
        shares.send_columns(host, UserTotal, total)
    return scale.decode(total)
