"""One round of Flower's SecAgg+.

Clients run Flower's stage functions. The server's steps are its helpers in its workflow's order.
Nothing is serialised but the vectors, and no message passes a queue or a socket.
"""

from flwr.client.mod.secure_aggregation.secaggplus_mod import (
    SecAggPlusState,
    _collect_masked_vectors,
    _setup,
    _share_keys,
    _unmask,
)
from flwr.common import bytes_to_ndarray, ndarrays_to_parameters
from flwr.common.secure_aggregation import ndarrays_arithmetic as arrays
from flwr.common.secure_aggregation.crypto.shamir import combine_shares
from flwr.common.secure_aggregation.quantization import dequantize
from flwr.common.secure_aggregation.secaggplus_constants import Key
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

from benchmarks.peers.runners.harness import in_turns, main

_CLIP, _TARGET, _MODULUS, _WEIGHT = 8.0, 1 << 22, 1 << 32, 1000


def secure_sum(inputs):
    return in_turns(lambda: _secure_mean(inputs["updates"], int(inputs["threshold"])))


def _secure_mean(updates, threshold):
    clients = len(updates)
    states = [SecAggPlusState(nid=client) for client in range(clients)]
    settings = {
        Key.SAMPLE_NUMBER: clients,
        Key.SHARE_NUMBER: clients,
        Key.THRESHOLD: threshold,
        Key.CLIPPING_RANGE: _CLIP,
        Key.TARGET_RANGE: _TARGET,
        Key.MOD_RANGE: _MODULUS,
        Key.MAX_WEIGHT: float(_WEIGHT),
    }
    keys = {str(state.nid): list(_setup(state, settings).values()) for state in states}
    # Each key goes up once, and down to every client.
    traffic = (1 + clients) * sum(_size(pair) for pair in keys.values())

    inboxes = [{Key.SOURCE_LIST: [], Key.CIPHERTEXT_LIST: []} for _ in states]
    for state in states:
        sent = _share_keys(state, keys)
        traffic += 2 * _size(sent[Key.CIPHERTEXT_LIST])
        for to, box in zip(sent[Key.DESTINATION_LIST], sent[Key.CIPHERTEXT_LIST], strict=True):
            inboxes[to][Key.SOURCE_LIST].append(state.nid)
            inboxes[to][Key.CIPHERTEXT_LIST].append(box)

    total = None
    for state, inbox, update in zip(states, inboxes, updates, strict=True):
        sent = _collect_masked_vectors(state, inbox, _WEIGHT, ndarrays_to_parameters([update]))
        traffic += _size(sent[Key.MASKED_PARAMETERS])
        masked = [bytes_to_ndarray(data) for data in sent[Key.MASKED_PARAMETERS]]
        total = masked if total is None else arrays.parameters_addition(total, masked)
    total = arrays.parameters_mod(total, _MODULUS)

    everyone = {Key.ACTIVE_NODE_ID_LIST: list(range(clients)), Key.DEAD_NODE_ID_LIST: []}
    for shares in zip(*(_unmask(state, everyone)[Key.SHARE_LIST] for state in states), strict=True):
        traffic += _size(shares)
        seed = combine_shares(list(shares))
        mask = pseudo_rand_gen(seed, _MODULUS, arrays.get_parameters_shape(total))
        total = arrays.parameters_subtraction(total, mask)
    weight, total = arrays.factor_extract(arrays.parameters_mod(total, _MODULUS))
    mean = (dequantize(total, _CLIP, _TARGET)[0] - (clients - 1) * _CLIP) * _TARGET / weight
    return mean, traffic


def _size(strings):
    return sum(map(len, strings))


if __name__ == "__main__":
    main(secure_sum)
