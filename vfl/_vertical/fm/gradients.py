"""Open to each party its own sums of the vectors that the guest and the lead host share.

Those two each hold pads, and every party is an owner of sums, in the sense of
`vfl_crypto.padded_sums`, or with BFV of `bfv_pads`. The guest passes on what the lead and the
other hosts exchange.

Each party learns: its own sums, and nothing of another's but their number. Everything else that
                   it receives is a ciphertext, or is uniform under a pad or a mask.
Not covered:       the guest and the lead host together can read the vectors.
"""

import itertools

import numpy as np

from vfl._vertical.fm.learner import Learner
from vfl._vertical.fm.planning import FmAgreement, Shape
from vfl._vertical.fm.scales import Scales
from vfl_crypto import bfv_pads, padded_sums, shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Workers


class PadSumShare(Share, tag="fm/pad-sum-share/1"):
    """Holder to owner, as an epoch begins: its share of the owner's sums of one pad."""


class PaddedShare(Share, tag="fm/padded-share/1"):
    """Holder to owners, in each step: its share of one vector, less that vector's pad."""


class _Role:
    def __init__(self, learner: Learner, workers: Workers) -> None:
        self._learner, self._plan, self._workers = learner, learner.plan, workers
        terms = self._plan.terms
        self._vectors = terms.vectors
        self._layout = pads_layout(self._plan)
        self._places = [shape.places(len(self._plan.batches)) for shape in self._plan.shapes]
        """For each party, the guest first."""
        self._padded = np.zeros((self._plan.rows, terms.vectors), np.int64)
        self._pads = self._pad_sums = np.empty(0, np.int64)

    def _owner(self, offer: Message) -> padded_sums.Owner | bfv_pads.Owner:
        places = self._plan.own.shape.places(len(self._plan.batches))
        return self._layout.owner(self._learner.weights, places, offer, self._workers)

    def _receive_padded(self, peer: Channel, batch: int) -> Integers:
        rows = self._plan.batches[batch]
        return shares.receive_columns(peer, PaddedShare, rows.stop - rows.start, self._vectors)

    def _less_pads(self, vectors: Integers, batch: int) -> Integers:
        return shares.add(vectors, -self._pads[self._plan.batches[batch]])

    def _learn(self, batch: int, *parts: Integers) -> None:
        self._padded[self._plan.batches[batch]] = shares.add(*parts)
        self._learner.learn(batch, self._padded, self._pad_sums)


class GuestGradients(_Role):
    def __init__(self, hosts: list[Channel], learner: Learner, workers: Workers) -> None:
        super().__init__(learner, workers)
        self._hosts = hosts
        self._own_pads = self._layout.holder(self._places[1:], workers)
        leads_key = self._layout.receive_key(hosts[0])
        self._sums = self._owner(leads_key)
        for position, host in enumerate(hosts):
            for key in [self._own_pads.offer, leads_key][: 2 if position else 1]:
                host.send(key)

    def begin_epoch(self) -> None:
        plan, holder, count = self._plan, self._own_pads, self._vectors
        while len(holder.pads) < count:
            self._restock()
        self._pads = holder.pads.take(count)
        owners = [plan.shapes[0], *plan.shapes[2:]]
        own, *others = [_receive_pad_sums(self._hosts[0], plan, shape) for shape in owners]
        self._pad_sums = shares.add(self._sums.shares.take(count), own)
        for position, host in enumerate(self._hosts):
            _send_pad_sums(
                host, plan, plan.shapes[1 + position], holder.shares[position].take(count)
            )
            if position:
                _send_pad_sums(host, plan, plan.shapes[1 + position], others[position - 1])

    def step(self, batch: int, vectors: Integers) -> None:
        lead, *others = self._hosts
        leads, own = self._receive_padded(lead, batch), self._less_pads(vectors, batch)
        shares.send_columns(lead, PaddedShare, own)
        for host in others:
            shares.send_columns(host, PaddedShare, shares.add(own, leads))
        self._learn(batch, vectors, leads)

    def _restock(self) -> None:
        lead, *others = self._hosts
        layout, own = self._layout, self._own_pads.draw_pads()
        leads = layout.receive_pads(lead)
        for host in self._hosts:
            host.send_all(own)
        for host in others:
            host.send_all(leads)
        for_lead = [self._sums.sum_pads(leads)]
        for_guest = list(map(layout.receive_sums, self._hosts, self._places[1:]))
        for_lead += map(layout.receive_sums, others, self._places[2:])
        for masked in for_lead:
            lead.send_all(masked)
        for position, masked in enumerate(for_guest):
            self._own_pads.decrypt(position, masked)


class LeadGradients(_Role):
    def __init__(self, guest: Channel, learner: Learner, workers: Workers) -> None:
        super().__init__(learner, workers)
        self._guest = guest
        self._owners = [self._plan.shapes[0], *self._plan.shapes[2:]]
        self._owners_places = [self._places[0], *self._places[2:]]
        self._own_pads = self._layout.holder(self._owners_places, workers)
        guest.send(self._own_pads.offer)
        self._sums = self._owner(self._layout.receive_key(guest))

    def begin_epoch(self) -> None:
        plan, holder, count = self._plan, self._own_pads, self._vectors
        while len(holder.pads) < count:
            self._restock()
        self._pads = holder.pads.take(count)
        for shape, stock in zip(self._owners, holder.shares, strict=True):
            _send_pad_sums(self._guest, plan, shape, stock.take(count))
        guests = _receive_pad_sums(self._guest, plan, plan.own.shape)
        self._pad_sums = shares.add(self._sums.shares.take(count), guests)

    def step(self, batch: int, vectors: Integers) -> None:
        shares.send_columns(self._guest, PaddedShare, self._less_pads(vectors, batch))
        self._learn(batch, vectors, self._receive_padded(self._guest, batch))

    def _restock(self) -> None:
        guest, layout = self._guest, self._layout
        guest.send_all(self._own_pads.draw_pads())
        guest.send_all(self._sums.sum_pads(layout.receive_pads(guest)))
        received = [layout.receive_sums(guest, places) for places in self._owners_places]
        for owner, masked in enumerate(received):
            self._own_pads.decrypt(owner, masked)


class OtherGradients(_Role):
    """A host that is not the lead holds no share, and sums the pads of both holders."""

    def __init__(self, guest: Channel, learner: Learner, workers: Workers) -> None:
        super().__init__(learner, workers)
        self._guest = guest
        self._sums = [self._owner(self._layout.receive_key(guest)) for _ in ("guest", "lead")]

    def begin_epoch(self) -> None:
        plan, count = self._plan, self._vectors
        while len(self._sums[0].shares) < count:
            pads = [self._layout.receive_pads(self._guest) for _ in self._sums]
            masked = [owner.sum_pads(each) for owner, each in zip(self._sums, pads, strict=True)]
            self._guest.send_all(itertools.chain(*masked))
        theirs = [_receive_pad_sums(self._guest, plan, plan.own.shape) for _ in self._sums]
        self._pad_sums = shares.add(*theirs, *(owner.shares.take(count) for owner in self._sums))

    def step(self, batch: int) -> None:
        self._learn(batch, self._receive_padded(self._guest, batch))


def pads_layout(plan: FmAgreement) -> padded_sums.Layout | bfv_pads.Layout:
    batches = plan.batches
    if plan.terms.gradients == "paillier":
        limit = Scales(plan.terms.loss, plan.rows, len(batches)).weight_limit
        return padded_sums.Layout(plan.terms.key_bits, batches, limit)
    owners = [shape.places(len(batches)).by_kind for shape in plan.shapes]
    widest = [max(sums.shape[1] for sums in kind) for kind in zip(*owners, strict=True)]
    residuals = plan.terms.problems
    vectors = [residuals, plan.terms.vectors - residuals]
    return bfv_pads.Layout(batches, plan.epochs, vectors, widest)


def _send_pad_sums(peer: Channel, plan: FmAgreement, owner: Shape, share: Integers) -> None:
    """The gradient needs no square times a factor sum, so those shares are withheld."""
    residuals = plan.terms.problems
    shares.send_columns(peer, PadSumShare, share[:, :residuals])
    shares.send_columns(peer, PadSumShare, share[: owner.full, residuals:])


def _receive_pad_sums(peer: Channel, plan: FmAgreement, owner: Shape) -> Integers:
    residuals, vectors = plan.terms.problems, plan.terms.vectors
    first = shares.receive_columns(peer, PadSumShare, owner.sums, residuals)
    rest = shares.receive_columns(peer, PadSumShare, owner.full, vectors - residuals)
    return np.hstack([first, np.pad(rest, [(0, owner.sums - owner.full), (0, 0)])])
