"""Grow trees on all parties' columns (SecureBoost). This is weaker than the linear protocols.

The guest encrypts each sampled row's gradient and Hessian. A host adds them up for each split that
it could make, and the guest picks the best from the shuffled sums.
"""

from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Mask, Rows
from vfl._data.party import MAX_ROWS
from vfl._vertical.boost import gradients
from vfl._vertical.boost.bins import MAX_BINS, Binned, Candidate
from vfl._vertical.boost.booster import Booster
from vfl._vertical.boost.growing import Histograms, Level, OwnSplitter, Partition, Splitter
from vfl._vertical.boost.held_out_loss import HeldOutLoss
from vfl._vertical.boost.planning import BoostPlan, BoostTerms
from vfl._vertical.boost.trees import Split, Tree, from_arrays, is_a_tree, to_arrays
from vfl._vertical.job.epochs import Journal
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.preparation import MAX_FEATURES
from vfl._vertical.mpc.group import GUEST
from vfl_crypto import randomness, shares
from vfl_crypto.bin_sums import EncryptedSums, Evaluator, Holder, Layout, MaskedBinSums
from vfl_crypto.channel import (
    Channel,
    Message,
    pack_array,
    pack_bits,
    require,
    unpack_array,
    unpack_bits,
)
from vfl_crypto.paillier.batches import PaillierKey
from vfl_crypto.shares import Integers, Share

_Natural = Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)]


class Round(Message, tag="boost/round/1"):
    """Guest to host: there is another round, which may or may not use this host's columns."""

    joins: bool


class Sampled(Message, tag="boost/sampled/1"):
    """Guest to host: a bit for each training row."""

    rows: bytes


class Nodes(Message, tag="boost/nodes/1"):
    """Guest to host: for each sampled row its node in this level, or -1 if that stays a leaf."""

    nodes: bytes


class Offers(Message, tag="boost/offers/1"):
    """Host to guest: how many splits it has for the next node. Their sums follow."""

    count: Annotated[int, msgspec.Meta(ge=0, le=2 * MAX_BINS * MAX_FEATURES)]


class OfferShare(Share, tag="boost/offer-share/1"):
    """Host to guest: its share of those sums, which removes their masks."""


class Choice(Message, tag="boost/choice/1"):
    """Guest to host: a bit for each offer that is best, and for each row that is in the node."""

    node: _Natural
    best: bytes
    rows: bytes


class Sides(Message, tag="boost/sides/1"):
    """Host to guest: the split's column, and a bit for each of the node's rows that goes left."""

    column: _Natural
    left: bytes


class Outline(Message, tag="boost/outline/1"):
    """Guest to host, after each tree: the node and party of the hosts' splits and those above."""

    splits: _Natural
    owners: bytes


class Kept(Message, tag="boost/kept/1"):
    """Guest to host: training is over, and the model has this many of the rounds."""

    rounds: _Natural


def guest_boost(
    job: GuestJob, plan: BoostPlan, booster: Booster, loss: HeldOutLoss | None, journal: Journal
) -> None:
    hosts, terms, tick = job.channels, plan.terms, job.progress.stage("Growing trees")
    holder = Holder(_layout(terms), job.workers)
    if journal.latest:
        booster.restore(journal.latest.arrays)
    else:
        journal.save(booster.arrays())
    for host in hosts:
        host.send(holder.offer)
    splitters: list[Splitter] = [OwnSplitter(plan.binned)]
    for host, labels in zip(hosts, plan.host_columns, strict=True):
        splitters.append(_HostSplitter(host, holder, len(labels), len(booster.scores)))

    while not booster.finished:
        parties, sampled = plan.parties(booster.rounds), booster.sample()
        joining = [hosts[party - 1] for party in parties if party != GUEST]
        for host in hosts:
            host.send(Round(joins=host in joining))
        for host in joining:
            host.send(Sampled(pack_bits(sampled)))
        for _ in range(terms.outputs):
            packed = booster.gradients(sampled)
            for message in holder.encrypt(packed.values[:, None]) if joining else ():
                for host in joining:
                    host.send(message)
            tree = booster.add_tree({party: splitters[party] for party in parties}, sampled, packed)
            outline = tree.outline()
            for host in hosts:
                host.send(Outline(len(outline), pack_array(np.array(outline), "<u2")))
            tick(len(booster.trees) / (terms.rounds * terms.outputs))
        if loss:
            booster.losses.append(loss.guest_loss(booster.trees, booster.base, journal))
        journal.save(booster.arrays())
    for host in hosts:
        host.send(Kept(booster.best_rounds))


def host_boost(
    job: HostJob, terms: BoostTerms, binned: Binned, loss: HeldOutLoss | None, journal: Journal
) -> list[Tree]:
    guest = job.guest
    trees = from_arrays(journal.latest.arrays) if journal.latest else []
    if not journal.latest:
        journal.save(to_arrays(trees))
    evaluator = Evaluator(_layout(terms), guest.receive(PaillierKey), job.workers)

    joined = 0
    while isinstance(step := guest.receive(Round, Kept), Round):
        joined += step.joins
        require(journal.epoch < terms.rounds and joined <= terms.host_rounds, "too many rounds")
        if step.joins:
            sampled = np.flatnonzero(unpack_bits(guest.receive(Sampled).rows, len(binned.codes)))
            require(len(sampled) == terms.sampled, "a sample of another size than was agreed")
        for _ in range(terms.outputs):
            if step.joins:
                evaluator.receive(guest, len(sampled))
                chosen, outline = _host_tree(guest, terms, binned, evaluator, sampled)
            else:
                chosen, outline = {}, guest.receive(Outline)
            trees.append(_outlined(outline, chosen, job.request, terms))
        if loss:
            loss.host_loss(trees, journal)
        journal.save(to_arrays(trees))
    assert isinstance(step, Kept)
    require(0 < step.rounds <= journal.epoch, "a number of rounds that were not run")
    return trees[: step.rounds * terms.outputs]


class _HostSplitter:
    """The guest's side of one tree's conversation with one host."""

    def __init__(self, host: Channel, holder: Holder, columns: int, rows: int) -> None:
        self._host, self._holder, self._columns, self._rows = host, holder, columns, rows
        self._sampled: Rows = np.empty(0, np.intp)
        self._level: Level = {}
        self._counts: dict[int, int] = {}

    def ask(self, level: Level, values: Integers) -> None:
        """The host already has the values, encrypted."""
        self._level, self._sampled = level, level.get(0, self._sampled)
        nodes = np.full(self._rows, -1)
        for node, rows in level.items():
            nodes[rows] = node
        self._host.send(Nodes(pack_array(nodes[self._sampled], "<i2")))

    def offers(self) -> dict[int, Integers]:
        offers = {node: np.empty(0, np.int64) for node in sorted(self._level)}
        for node in offers:
            self._counts[node] = count = self._host.receive(Offers).count
            if count:
                ours = self._holder.share(self._host.receive(MaskedBinSums), count)[:, 0]
                theirs = shares.from_bytes(self._host.receive(OfferShare).share, count)
                offers[node] = shares.signed(shares.add(ours, theirs))
        return offers

    def split(self, node: int, best: Rows, rows: Rows) -> Partition:
        marked = _marked(best, self._counts[node]), _marked(rows, self._rows)
        self._host.send(Choice(node, *map(pack_bits, marked)))
        sides = self._host.receive(Sides)
        require(sides.column < self._columns, "a split of a column that it does not have")
        return Partition(sides.column, None, unpack_bits(sides.left, len(rows)))


def _host_tree(
    guest: Channel, terms: BoostTerms, binned: Binned, evaluator: Evaluator, sampled: Rows
) -> tuple[dict[int, Candidate], Outline]:
    """A level's rows are places among the sampled ones, as the ciphertexts are."""
    histograms = Histograms(lambda at: evaluator.add_up(at, binned.codes[sampled[at]], binned.bins))
    nodes, depth, chosen = np.full(len(sampled), -1), 0, {}
    offered: dict[int, tuple[list[Candidate], Rows]] = {}
    while not isinstance(step := guest.receive(Nodes, Choice, Outline), Outline):
        if isinstance(step, Nodes):
            above, nodes = nodes, unpack_array(step.nodes, "<i2", len(sampled))
            descends = (nodes == -1) | ((nodes > 0) & ((nodes - 1) // 2 == above))
            valid = descends if depth else nodes == 0
            require(depth < terms.max_depth and valid.all(), "nodes that do not make a tree")
            level = {n: np.flatnonzero(nodes == n) for n in np.unique(nodes[nodes >= 0]).tolist()}
            depth, offered = depth + 1, {}
            for node, sums in histograms.descend(level).items():
                candidates = binned.candidates(sampled[level[node]])
                offered[node] = candidates, _offer(guest, evaluator, sums, candidates)
        else:
            assert isinstance(step, Choice)
            require(step.node in offered, "a choice for a node that is not open")
            candidates, order = offered.pop(step.node)
            best = order[unpack_bits(step.best, len(order))]
            rows = unpack_bits(step.rows, len(binned.codes))
            same_rows = np.array_equal(rows[sampled], nodes == step.node)
            require(len(best) and same_rows, "a choice that does not fit its node")
            chosen[step.node] = split = candidates[best.min()]
            left = binned.goes_left(split, np.flatnonzero(rows))
            guest.send(Sides(split.column, pack_bits(left)))
    return chosen, step


def _offer(
    guest: Channel, evaluator: Evaluator, sums: EncryptedSums, splits: list[Candidate]
) -> Rows:
    """Return the secret order. Unshuffled, the sums would give each column's histogram."""
    order = randomness.permutation(len(splits))
    guest.send(Offers(len(order)))
    if len(order):
        masked, share = evaluator.reply(sums.merged(splits[at].bins for at in order))
        guest.send(masked)
        guest.send(OfferShare(shares.to_bytes(share)))
    return order


def _outlined(
    outline: Outline, chosen: dict[int, Candidate], request: Request, terms: BoostTerms
) -> Tree:
    owners, own = unpack_array(outline.owners, "<u2", outline.splits, 2), 1 + request.position
    nodes, parties = owners.T
    require(
        is_a_tree(nodes.tolist())
        and (nodes < 2**terms.max_depth - 1).all()
        and (parties <= request.hosts).all()
        and set(nodes[parties == own].tolist()) == chosen.keys(),
        "an outline that does not fit the tree",
    )
    known = {node: (split.column, split.rule) for node, split in chosen.items()}
    return Tree([Split(node, party, *known.get(node, ())) for node, party in owners.tolist()])


def _layout(terms: BoostTerms) -> Layout:
    return Layout(terms.key_bits, width=1, bound=gradients.BOUND)


def _marked(places: Rows, count: int) -> Mask:
    mask = np.zeros(count, bool)
    mask[places] = True
    return mask
