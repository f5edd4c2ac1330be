"""End a regression: each host gets its weights, and gives its share of the intercept."""

from collections.abc import Sequence
from dataclasses import dataclass

from vfl._base.arrays import Matrix
from vfl._vertical.linear.lasso import Splitting
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.whitening import Block
from vfl_crypto.channel import Channel, Message, pack_array, unpack_array


class FinalWeights(Message, tag="train/final-weights/1"):
    """Guest to host: the host's weights for every output, in its secret coordinates."""

    weights: bytes


class InterceptShare(Message, tag="train/intercept-share/1"):
    """Host to guest: its term of the score when its columns are zero."""

    share: bytes


@dataclass(frozen=True, repr=False)
class Solution:
    block: Block
    weights: list[Matrix]
    """A block for each party, the guest's first, with a column for each output."""
    passes: list[int]
    converged: bool = True
    out_of_range: bool = False
    sparse: LinearPart | None = None
    """With an L1 penalty, the guest's weights. `weights` then has each party's last target."""
    splittings: Sequence[Splitting] = ()
    sample_passes: int = 0

    @property
    def linear(self) -> LinearPart:
        return self.sparse or LinearPart.of(self.block, self.weights[0])

    @property
    def rounds(self) -> int:
        return sum(splitting.rounds for splitting in self.splittings)


def guest_finish(hosts: list[Channel], solution: Solution) -> list[Matrix]:
    """Return each host's share of the intercept."""
    for host, weights in zip(hosts, solution.weights[1:], strict=True):
        host.send(FinalWeights(pack_array(weights, "<f8")))
    outputs = len(solution.passes)
    return [unpack_array(host.receive(InterceptShare).share, "<f8", outputs) for host in hosts]


def host_finish(guest: Channel, part: LinearPart) -> None:
    guest.send(InterceptShare(pack_array(part.intercept_share(), "<f8")))


def host_part(block: Block, outputs: int, final: FinalWeights) -> LinearPart:
    return LinearPart.of(block, unpack_array(final.weights, "<f8", block.width, outputs))
