"""One party's factors, and an epoch of stochastic gradient descent on its own ratings."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._base.storage import Array
from vfl._vertical.svd.ratings import Ratings

LIMIT = 100.0
"""On any factor. Ratings are standardised, so a sound one is near 1 or below."""
_MINIBATCHES = 32
_START_SPREAD = 0.05


@dataclass(repr=False)
class Factors:
    """A row of `users` or `items` is a bias and then the factors."""

    users: Array
    items: Array
    implicit: Array
    """What having rated an item adds to a user's factors. It stays zero but for SVD++."""

    @classmethod
    def start(cls, ratings: Ratings, n_factors: int, generator: np.random.Generator) -> Self:
        """Users start at zero, so that the parties agree on them without a word."""
        items = generator.normal(0, _START_SPREAD, (len(ratings.items), n_factors))
        users = np.zeros((len(ratings.users), 1 + n_factors))
        return cls(users, np.pad(items, [(0, 0), (1, 0)]), np.zeros_like(items))

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def are_bounded(self) -> bool:
        return all((np.abs(values) <= LIMIT).all() for values in self.arrays().values())

    def descend(
        self,
        ratings: Ratings,
        targets: Matrix,
        history: sparse.csr_array | None,
        user_rates: Matrix,
        rate: float,
        alpha: float,
        generator: np.random.Generator,
    ) -> None:
        """Visit every rating once, or stop as soon as the factors are out of bounds."""
        for batch in np.array_split(generator.permutation(len(targets)), _MINIBATCHES):
            if not len(batch) or not self.are_bounded():
                return
            user, item = ratings.user_of[batch], ratings.item_of[batch]
            tastes, traits = self.users[user, 1:], self.items[item, 1:]
            if history is not None:
                tastes = tastes + (history @ self.implicit)[user]
            fitted = self.users[user, 0] + self.items[item, 0] + (tastes * traits).sum(axis=1)
            errors = targets[batch] - fitted

            user_pull, user_visits = _gather(user, errors, traits, len(self.users))
            item_pull, item_visits = _gather(item, errors, tastes, len(self.items))
            _move(self.users, user_pull, user_visits, user_rates, alpha, 1)
            _move(self.items, item_pull, item_visits, rate, alpha, 1)
            if history is not None:
                pull, visits = history.T @ user_pull[:, 1:], (history > 0).T @ user_visits
                curvature = float(np.square(traits).sum(axis=1).mean())
                _move(self.implicit, pull, visits, rate, alpha, curvature)


def _gather(
    owners: NDArray[np.intp], errors: Matrix, partners: Matrix, count: int
) -> tuple[Matrix, Matrix]:
    """For each owner, minus the gradient of its ratings' squared errors, and their number."""
    by_owner = sparse.csr_array((errors, (owners, np.arange(len(owners)))), (count, len(owners)))
    with_bias = np.pad(partners, [(0, 0), (1, 0)], constant_values=1)
    return by_owner @ with_bias, np.bincount(owners, minlength=count).astype(np.float64)


def _move(
    values: Matrix, pull: Matrix, visits: Matrix, rate: Matrix | float, alpha: float, curve: float
) -> None:
    # One rating at a time, each step would shrink the next. Without this damping, a popular
    # item's many steps in one minibatch would overshoot.
    damped = rate / (1 + rate * visits * (curve + alpha))
    values += damped[:, None] * (pull - alpha * visits[:, None] * values)
