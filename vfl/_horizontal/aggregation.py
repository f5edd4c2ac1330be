"""The two sides of the kind of sum that a job asked for."""

import functools

from vfl._horizontal.membership import Join
from vfl_crypto.channel import Channel
from vfl_crypto.sums import encrypted, masked, plain, schemes
from vfl_crypto.sums.rounds import Clients, Collector, Contributor, Signer
from vfl_crypto.workers import Workers


def collector(join: Join, clients: Clients, workers: Workers) -> Collector:
    if join.encrypted:
        return encrypted.Coordinator(clients, join.key_holder, _scheme(join, workers))
    return (
        masked.Coordinator(clients) if join.aggregation == "secure" else plain.Coordinator(clients)
    )


def contributor(join: Join, coordinator: Channel, signer: Signer, workers: Workers) -> Contributor:
    if join.encrypted:
        return encrypted.Client(coordinator, signer, join.key_holder, _scheme(join, workers))
    if join.aggregation == "secure":
        return masked.Client(coordinator, signer)
    return plain.Client(coordinator)


def _scheme(join: Join, workers: Workers) -> encrypted.MakeScheme:
    if join.aggregation == "ckks":
        return schemes.Ckks
    return functools.partial(schemes.Paillier, join.key_bits, workers)
