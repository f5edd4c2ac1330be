"""The product's tree-growing code on a joined table, with nothing encrypted or sent."""

from dataclasses import dataclass

import numpy as np

import vfl
from vfl._data.columns import read_features
from vfl._data.labels import Labels, RegressionTarget
from vfl._ml.losses import SQUARED
from vfl._ml.outputs import Outputs
from vfl._vertical.boost.bins import Binned, comparable
from vfl._vertical.boost.booster import Booster
from vfl._vertical.boost.growing import OwnSplitter
from vfl._vertical.boost.planning import BoostPlan, BoostTerms
from vfl._vertical.job.shared_rows import SharedRows, batch_order


@dataclass
class PlainBoost:
    booster: Booster
    outputs: Outputs
    binned: list[Binned]
    levels: list[dict]
    """The nodes that the first host would have been shown, with their rows."""
    sides: list[tuple]
    """For each of its splits, what the guest would have got: column, rows, and which go left."""
    rows: np.ndarray
    """Those rows' places in the guest's table."""

    @property
    def trees(self):
        return self.booster.trees[: self.booster.best_rounds * self.outputs.count]

    def scores(self, parties):
        """A regressor's are in the label's units."""
        return self.outputs.unit * self.walk(self.trees, parties) + self.outputs.shift

    def held_out_loss(self, parties, count):
        scores = self.walk(self.booster.trees, parties)[self.rows[-count:]]
        targets = self.outputs.targets[-count:]
        if self.outputs.loss is SQUARED:
            return np.square(scores - targets).mean()
        return (np.logaddexp(0, scores) - targets * scores).mean()

    def walk(self, trees, parties):
        """Down each tree from its root."""
        tables = [list(read_features(party).values()) for party in _in_guests_order(parties)]
        scores = np.tile(self.booster.base, (len(parties[0].table), 1))
        for number, tree in enumerate(trees):
            nodes = np.zeros(len(scores), int)
            for split in tree.splits:
                encoder = self.binned[split.party].encoders[split.column]
                values = comparable(encoder, tables[split.party][split.column])
                child = 2 * split.node + 2 - split.rule.goes_left(encoder, values)
                nodes = np.where(nodes == split.node, child, nodes)
            for node, value in tree.leaves:
                scores[nodes == node, number % self.outputs.count] += value
        return scores


def plain_boost(model, parties):
    """The parties must hold the same ids."""
    guest, *_ = parties = _in_guests_order(parties)
    settings, keys = model._settings(), guest._keys()
    rows, tables = batch_order(keys, np.arange(len(keys))), list(map(read_features, parties))
    if isinstance(model, vfl.HeteroBoostClassifier):
        labels = Labels.read(guest)
        outputs = Outputs.of_classes(labels.subset(rows))
    else:
        labels = RegressionTarget.read(guest)
        outputs = Outputs.of_regression(labels.subset(rows), round_unit=False)
    terms = BoostTerms.of(settings, guest._floors, len(rows), outputs.count, len(parties) - 1)
    binned = [
        Binned(t, rows[: len(rows) - terms.held_out], terms.host_sizes if at else terms.guest_sizes)
        for at, t in enumerate(tables)
    ]
    plan = BoostPlan(settings, terms, binned[0], [list(table) for table in tables[1:]])
    data = SharedRows(keys, rows).seed([labels.values, *tables[0].values()])
    booster, levels, sides = Booster(settings, outputs, terms.leaf_rows, data), [], []

    class FirstHost(OwnSplitter):
        def ask(self, level, values):
            levels.append(level)
            super().ask(level, values)

        def split(self, node, best, rows):
            outcome = super().split(node, best, rows)
            sides.append((outcome.column, rows, outcome.left))
            return outcome

    splitters = [(FirstHost if at == 1 else OwnSplitter)(own) for at, own in enumerate(binned)]
    run = PlainBoost(booster, outputs, binned, levels, sides, rows)
    while not booster.finished:
        joining, sampled = plan.parties(booster.rounds), booster.sample()
        for _ in range(outputs.count):
            booster.add_tree(
                {p: splitters[p] for p in joining}, sampled, booster.gradients(sampled)
            )
        if terms.held_out:
            booster.losses.append(run.held_out_loss(parties, terms.held_out))
    return run


def _in_guests_order(parties):
    ids = parties[0].table["id"]
    return [party._subset(party.table.set_index("id").index.get_indexer(ids)) for party in parties]
