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
"""On any factor. Ratings are standardised, so a healthy one is near 1 or below."""
_MINIBATCHES = 32
_INITIAL_DEVIATION = 0.05


@dataclass(repr=False)
class Factors:
    """A row of `users` or `items` is a bias and then the factors."""

    users: Array
    items: Array
    implicit: Array
    """What having rated an item adds to a user's factors. It stays zero but for SVD++."""

    @classmethod
    def start(cls, ratings: Ratings, n_factors: int, generator: np.random.Generator) -> Self:
        """Users start at zero, so that the parties agree on them without a shared seed."""
        items = generator.normal(0, _INITIAL_DEVIATION, (len(ratings.items), n_factors))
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
            user_vectors, item_vectors = self.users[user, 1:], self.items[item, 1:]
            if history is not None:
                user_vectors = user_vectors + (history @ self.implicit)[user]
            biases = self.users[user, 0] + self.items[item, 0]
            errors = targets[batch] - (biases + (user_vectors * item_vectors).sum(axis=1))

            user_descent, user_counts = _directions(user, errors, item_vectors, len(self.users))
            item_descent, item_counts = _directions(item, errors, user_vectors, len(self.items))
            _step(self.users, user_descent, user_counts, user_rates, alpha, 1)
            _step(self.items, item_descent, item_counts, rate, alpha, 1)
            if history is not None:
                descent, counts = history.T @ user_descent[:, 1:], (history > 0).T @ user_counts
                curvature = float(np.square(item_vectors).sum(axis=1).mean())
                _step(self.implicit, descent, counts, rate, alpha, curvature)


def _directions(
    owners: NDArray[np.intp], errors: Matrix, partners: Matrix, count: int
) -> tuple[Matrix, Matrix]:
    """For each owner, minus the gradient of its ratings' squared errors, and their number."""
    by_owner = sparse.csr_array((errors, (owners, np.arange(len(owners)))), (count, len(owners)))
    with_bias = np.pad(partners, [(0, 0), (1, 0)], constant_values=1)
    return by_owner @ with_bias, np.bincount(owners, minlength=count).astype(np.float64)


def _step(
    values: Matrix,
    descent: Matrix,
    counts: Matrix,
    rate: Matrix | float,
    alpha: float,
    curvature: float,
) -> None:
    # One rating at a time, each step would shrink the next. Without this damping, a popular
    # item's many steps in one minibatch would overshoot.
    damped = rate / (1 + rate * counts * (curvature + alpha))
    values += damped[:, None] * (descent - alpha * counts[:, None] * values)
