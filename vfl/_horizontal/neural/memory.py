"""What a client carries from round to round, as its checkpoint stores it."""

import msgspec

from vfl._base.storage import Array
from vfl._horizontal.codec import Payload, unpack
from vfl._horizontal.neural.own_state import Changes


class Carried(msgspec.Struct, forbid_unknown_fields=True):
    control: Array | None = None
    """SCAFFOLD's."""
    own: Changes = {}
    head: Array | None = None
    """The auxiliary one, for unlearning."""


class Memory(Payload, tag="vfl/client-memory/1"):
    by_round: dict[int, Carried]
    """After the client's last two rounds. The later may not have reached the coordinator."""
    has_asked: bool = False
    """To be forgotten. It then answers every later unlearning, which would otherwise undo this."""

    @staticmethod
    def of(data: bytes) -> "Memory":
        found: Memory | _Controls = unpack(data, Memory | _Controls) if data else Memory({})
        if isinstance(found, Memory):
            return found
        return Memory({round: Carried(control) for round, control in found.by_round.items()})

    def before(self, round: float) -> Carried:
        earlier = [stored for stored in self.by_round if stored < round]
        return self.by_round[max(earlier)] if earlier else Carried()


class _Controls(Payload):
    """The form that came before `Memory`."""

    by_round: dict[int, Array]
