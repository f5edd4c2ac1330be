"""The guest's state between rounds: the trees so far, each training row's score, and the losses."""

import math
from collections.abc import Mapping

import numpy as np

from vfl._base.arrays import Mask, Matrix
from vfl._base.checkpoints import fingerprint
from vfl._base.storage import Array
from vfl._ml.outputs import Outputs
from vfl._vertical.boost.gradients import Packed
from vfl._vertical.boost.growing import LEAST_HESSIAN, Splitter, TreeSettings, grow
from vfl._vertical.boost.parts import LARGEST_LEAF, SCORE, BoostSettings
from vfl._vertical.boost.trees import Tree, from_arrays, to_arrays
from vfl._vertical.job.shared_rows import private_generator


def row_counts(settings: BoostSettings, rows: int) -> tuple[int, int]:
    """How many are for training, and how many of those each round samples."""
    training = rows - math.ceil(settings.validation_fraction * rows) * settings.early_stopping
    return training, round(settings.subsample * training)


class Booster:
    """A round adds a tree for each output. Held-out rows come last, and take no part."""

    def __init__(
        self, settings: BoostSettings, outputs: Outputs, leaf_rows: int, own_data: str
    ) -> None:
        training, self._sampled = row_counts(settings, len(outputs.targets))
        self._settings, self._targets = settings, outputs.targets[:training]
        self._tree_settings = TreeSettings(
            settings.max_depth, leaf_rows, settings.l2_regularization
        )
        self._loss, self._own_data = outputs.loss, own_data
        self.base = self._loss.link(self._targets.mean(axis=0))
        self.scores: Matrix = np.tile(self.base, (len(self._targets), 1))
        self.trees: list[Tree] = []
        self.losses: list[float] = []

    @property
    def rounds(self) -> int:
        return len(self.trees) // len(self.base)

    @property
    def best_rounds(self) -> int:
        return int(np.argmin(self.losses)) + 1 if self.losses else self.rounds

    @property
    def finished(self) -> bool:
        settings = self._settings
        # The hosts' columns get their chance, however soon the guest's own stop helping.
        waited = self.rounds - max(self.best_rounds, settings.guest_trees)
        return self.rounds == settings.n_estimators or waited >= settings.n_iter_no_change

    def sample(self) -> Mask:
        """The rows on which this round's trees are grown."""
        sampled = np.zeros(len(self._targets), bool)
        sampled[self._generator("sample").permutation(len(sampled))[: self._sampled]] = True
        return sampled

    def gradients(self, sampled: Mask) -> Packed:
        """Those of the sampled rows, for the next tree."""
        gradients, hessians = self._derivatives()
        return Packed.of(gradients[sampled], hessians[sampled], self._generator("rounding"))

    def add_tree(self, splitters: Mapping[int, Splitter], sampled: Mask, packed: Packed) -> Tree:
        output, (gradients, hessians) = self._output, self._derivatives()
        splits, leaves = grow(splitters, sampled, packed, self._tree_settings)
        values = []
        for node, rows in sorted(leaves.items()):
            own = rows[sampled[rows]]
            values.append((node, value := self._leaf(gradients[own].sum(), hessians[own].sum())))
            self.scores[rows, output] += value
        self.trees.append(Tree(splits, values))
        return self.trees[-1]

    def arrays(self) -> dict[str, Array]:
        return {**to_arrays(self.trees), "scores": self.scores, "losses": np.array(self.losses)}

    def restore(self, arrays: dict[str, Array]) -> None:
        self.trees, self.losses = from_arrays(arrays), arrays["losses"].tolist()
        self.scores = arrays["scores"][: len(self._targets)].copy()

    @property
    def _output(self) -> int:
        return len(self.trees) % len(self.base)

    def _derivatives(self) -> tuple[Matrix, Matrix]:
        scores, targets = self.scores[:, self._output], self._targets[:, self._output]
        return self._loss.gradient(scores, targets), self._loss.hessian(scores)

    def _leaf(self, gradient: float, hessian: float) -> float:
        """One Newton step, rounded as prediction will round it."""
        step = -self._settings.learning_rate * gradient
        step /= max(hessian + self._tree_settings.l2, LEAST_HESSIAN)
        return float(SCORE.decode(SCORE.encode(np.clip(step, -LARGEST_LEAF, LARGEST_LEAF))))

    def _generator(self, purpose: str) -> np.random.Generator:
        """The same job on the same rows repeats its sums, and so opens nothing new."""
        moment = fingerprint(self._own_data, purpose, len(self.trees))
        return private_generator(self._settings.random_state or 0, moment)
