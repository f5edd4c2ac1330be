"""One node's side of gossip: it exchanges models with its neighbours, and takes a weighted mean.

Node i gives neighbour j the mixing weight M_ij = n_j / max(S_i, S_j), where n is a node's weight
and S is the total over it and its neighbours. With equal weights that is the Metropolis weight,
1 / (1 + the greater degree). Since n_i M_ij = n_j M_ji, mixing keeps the weighted mean of the
models. On a complete graph every S is the grand total, and one exchange is FedAvg.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._horizontal.protocol import receive_pieces, send_with
from vfl._net.handshake import greet
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

_Positive = Annotated[int, msgspec.Meta(ge=1, le=2**53)]


class Weight(Message, tag="gossip/weight/1"):
    """Node to neighbour: its number of examples, which is noisy under a budget, or else 1."""

    weight: _Positive


class Neighbourhood(Message, tag="gossip/neighbourhood/1"):
    """Node to neighbour: the total of its own weight and its neighbours'."""

    weight: _Positive


class Model(Message, tag="gossip/model/1"):
    """Node to neighbour, followed by its shared tensors."""

    exchange: _Positive


@dataclass(frozen=True, repr=False)
class Neighbours:
    place: int
    channels: dict[int, Channel]
    """By the neighbour's place among the nodes."""

    @property
    def bytes_sent(self) -> int:
        return sum(channel.bytes_sent for channel in self.channels.values())

    def shares(self, weight: int) -> dict[int, float]:
        """Each neighbour's mixing weight in this node's average. The rest is the node's own."""
        weights, shares = {}, {}
        for other, channel in sorted(self.channels.items()):
            greet(channel)
            channel.send(Weight(weight))
            weights[other] = channel.receive(Weight).weight
        around = weight + sum(weights.values())
        for other, channel in sorted(self.channels.items()):
            channel.send(Neighbourhood(around))
            theirs = channel.receive(Neighbourhood).weight
            require(theirs >= weight + weights[other], "a total that leaves out a neighbour")
            shares[other] = weights[other] / max(around, theirs)
        return shares

    def mix(
        self, model: NDArray[Any], shares: dict[int, float], exchange: int, down: Container[int]
    ) -> Matrix:
        """Average once. If a link is `down`, both ends put its weight on their own model."""
        own = model.astype(np.float64)
        mixed, dtype = own.copy(), model.dtype.newbyteorder("<").str
        data = pack_array(model, dtype)
        # A send can block. So all take their links in one order, and the earlier node sends first.
        for other, channel in sorted(self.channels.items()):
            if other in down:
                continue
            if self.place < other:
                send_with(channel, Model(exchange), data)
            require(channel.receive(Model).exchange == exchange, "the model of another exchange")
            theirs = unpack_array(receive_pieces(channel, len(data), len(data)), dtype, len(own))
            if self.place > other:
                send_with(channel, Model(exchange), data)
            mixed += shares[other] * (theirs - own)
        return mixed
