"""A party that lives on another machine."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vfl._base.errors import InputError
from vfl._data.party import KnownIds, Party
from vfl._net.home import Home, Identity, Peer, check_name


@dataclass(frozen=True, repr=False)
class RemoteParty:
    """A table that a host serves. It goes wherever a `Party` does, and has no `table`."""

    name: str
    _table_name: str
    _home: Home
    _columns: tuple[str, ...] = ()
    """The aliases of the selected ones. Empty for all."""
    _screening: str = ""
    """The run that gave those aliases. The host's part of it has the columns' names."""
    _known: KnownIds | None = field(default=None, compare=False)

    label = None

    def __repr__(self) -> str:
        return f"<remote party {self.name!r}, table {self._table_name!r}>"

    def _credentials(self) -> tuple[Identity, Peer]:
        """Read for each job, so that a change of trust takes effect at once."""
        identity, peer = self._home.identity(), self._home.peer(self.name)
        if peer.address is None:
            raise InputError(
                f"{self.name} is trusted but has no address. Run "
                f"`vfl trust {self.name}.crt --address HOST:PORT`."
            )
        return identity, peer

    def _demands_diffie_hellman(self) -> bool:
        return self._credentials()[1].diffie_hellman

    def _check_size(self, ids: int) -> None:
        """The cap stays out of what the host is told, or it would pad its table up to that."""
        if (most := self._credentials()[1].max_ids) and ids > most:
            raise InputError(
                f"{self.name}'s table {self._table_name!r} has {ids:,} ids, over your cap of "
                f"{most:,}, so no id was sent. A host that lists guessed ids finds out who your "
                f"customers are. If the table really is that large, run `vfl trust {self.name}.crt "
                "--max-ids N`.",
                for_peers="The host's table has more ids than the guest allows.",
            )


AnyParty = Party | RemoteParty


def own_name(parties: Iterable[object]) -> str | None:
    """The name by which the remote ones know this party, if there are any."""
    return next((p._home.identity().name for p in parties if isinstance(p, RemoteParty)), None)


def connect(peer: str, table: str) -> RemoteParty:
    """Name a table that a trusted peer serves. Each job opens its own connection.

    Run `vfl init NAME` and `vfl trust PEER.crt --address HOST:PORT` first. That command's
    `--max-ids` and `--diffie-hellman` hold for every job with this party.
    """
    check_name(table, "table")
    party = RemoteParty(peer, table, Home.locate())
    party._credentials()
    return party
