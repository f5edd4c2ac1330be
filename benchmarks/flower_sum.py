"""One round of Flower's SecAgg+, run in Flower's own environment. Prints its CPU seconds.

Clients run Flower's stage functions. The server's steps are its helpers in its workflow's order.
Nothing is serialised but the vectors, and no message passes a queue or a socket.
"""

import sys
import time

import numpy as np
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

clients, size, threshold = map(int, sys.argv[1:])
CLIP, TARGET, MODULUS = 8.0, 1 << 22, 1 << 32
updates = np.random.default_rng(0).normal(0, 0.1, (clients, size)).astype(np.float32)
states = [SecAggPlusState(nid=client) for client in range(clients)]
settings = {
    Key.SAMPLE_NUMBER: clients,
    Key.SHARE_NUMBER: clients,
    Key.THRESHOLD: threshold,
    Key.CLIPPING_RANGE: CLIP,
    Key.TARGET_RANGE: TARGET,
    Key.MOD_RANGE: MODULUS,
    Key.MAX_WEIGHT: 1000.0,
}

started = time.process_time()
keys = {str(state.nid): list(_setup(state, settings).values()) for state in states}
inboxes = [{Key.SOURCE_LIST: [], Key.CIPHERTEXT_LIST: []} for _ in states]
for state in states:
    sent = _share_keys(state, keys)
    for to, box in zip(sent[Key.DESTINATION_LIST], sent[Key.CIPHERTEXT_LIST], strict=True):
        inboxes[to][Key.SOURCE_LIST].append(state.nid)
        inboxes[to][Key.CIPHERTEXT_LIST].append(box)
total = None
for state, inbox, update in zip(states, inboxes, updates, strict=True):
    sent = _collect_masked_vectors(state, inbox, 1000, ndarrays_to_parameters([update]))
    masked = [bytes_to_ndarray(data) for data in sent[Key.MASKED_PARAMETERS]]
    total = masked if total is None else arrays.parameters_addition(total, masked)
total = arrays.parameters_mod(total, MODULUS)
everyone = {Key.ACTIVE_NODE_ID_LIST: list(range(clients)), Key.DEAD_NODE_ID_LIST: []}
for shares in zip(*(_unmask(state, everyone)[Key.SHARE_LIST] for state in states), strict=True):
    mask = pseudo_rand_gen(
        combine_shares(list(shares)), MODULUS, arrays.get_parameters_shape(total)
    )
    total = arrays.parameters_subtraction(total, mask)
weight, total = arrays.factor_extract(arrays.parameters_mod(total, MODULUS))
mean = (dequantize(total, CLIP, TARGET)[0] - (clients - 1) * CLIP) * TARGET / weight
seconds = time.process_time() - started

assert np.abs(mean - updates.mean(axis=0)).max() < 1e-4
print(seconds)
