"""Sums with no protection.

Coordinator learns: each client's whole vector.
"""

from dataclasses import dataclass

from vfl_crypto.channel import Channel
from vfl_crypto.shares import Integers
from vfl_crypto.sums.rounds import Clients, Round, add_vectors, send_vector


@dataclass(frozen=True)
class Coordinator:
    clients: Clients

    def collect(self, round: Round) -> tuple[Integers, list[int]]:
        total, counted = add_vectors(self.clients, round.clients, round.size)
        self.clients.require_enough(len(counted), round.threshold)
        return total, counted


@dataclass(frozen=True)
class Client:
    coordinator: Channel

    def contribute(self, round: Round, vector: Integers) -> None:
        send_vector(self.coordinator, vector)
