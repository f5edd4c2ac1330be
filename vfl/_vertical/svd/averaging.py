"""Train a rating model: each party descends on its own ratings, then they average shared users.

This is WEAKER than the other models' protocols, as it opens a value for each shared user.

Each party learns: each shared user's total number of ratings, and averaged bias and factors after
                   every epoch. Taking away its own share leaves the other parties' sum, which
                   with two parties is the other's own counts and user factors.
Not opened:        items, their factors, users that are not shared, and anything of a user who has
                   fewer than `rows_per_value` ratings at that party.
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
from vfl._vertical.job.handshake import MAX_HOSTS
from vfl._vertical.job.resuming import MAX_EPOCHS
from vfl._vertical.job.shared_rows import private_generator
from vfl._vertical.mpc.group import Group, Vote
from vfl._vertical.svd.factors import LIMIT, Factors
from vfl._vertical.svd.parts import RatingsPart
from vfl._vertical.svd.ratings import Ratings
from vfl_crypto import shares
from vfl_crypto.channel import Message, require
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick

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


class Bounded(Vote, tag="svd/bounded/1"):
    """Host to guest: whether its factors are in bounds. Then back: whether everyone's are."""


class UserShare(Share, tag="svd/user-share/1"):
    """Lead host to guest: its share of the hosts' total count or weighted factor for each user."""


class UserTotal(Share, tag="svd/user-total/1"):
    """Guest to host: the sum over all parties."""


@dataclass(repr=False)
class Rater:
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


def guest_train_svd(group: Group, rater: Rater, journal: Journal, tick: Tick) -> None:
    hosts = group.peers
    rater.weigh_users(_total(group, rater.counts, _COUNT))
    if journal.latest:
        rater.factors = Factors(**journal.latest.arrays)
    else:
        journal.guest_save(hosts, rater.factors.arrays())
    while journal.epoch < rater.terms.epochs:
        if not group.unanimous(Bounded(rater.descend(journal.epoch + 1))):
            journal.guest_diverged(hosts)
        rater.factors.users[rater.shared] = _total(group, rater.weighted_users(), _FACTOR)
        journal.guest_save(hosts, rater.factors.arrays())
        tick(journal.epoch / rater.terms.epochs)


def host_train_svd(group: Group, rater: Rater, journal: Journal) -> None:
    [guest] = group.peers
    rater.weigh_users(_total(group, rater.counts, _COUNT))
    if journal.latest:
        rater.factors = Factors(**journal.latest.arrays)
    else:
        journal.host_save(guest, rater.factors.arrays())
    while journal.epoch < rater.terms.epochs:
        if not group.unanimous(Bounded(rater.descend(journal.epoch + 1))):
            journal.host_diverged(guest)
        rater.factors.users[rater.shared] = _total(group, rater.weighted_users(), _FACTOR)
        journal.host_save(guest, rater.factors.arrays())


def _total(group: Group, own: Matrix, scale: FixedPoint) -> Matrix:
    """Open the sum of all parties' values to every party."""
    total = group.reveal_encoded(group.sum(own, scale), UserShare)
    if not group.is_guest:
        return scale.decode(shares.receive_columns(group.peers[0], UserTotal, *own.shape))
    for host in group.peers:
        shares.send_columns(host, UserTotal, total)
    return scale.decode(total)
