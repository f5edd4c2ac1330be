"""SecretFlow's SPU: logistic regression on shares. Each party is a thread, linked in memory."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import spu
from spu import libspu
from spu.utils import frontend

from benchmarks.peers.runners.harness import GRADIENTS, main, once

_OWNERS = {"guest": 0, "host": 1, "labels": 0, "weights": -1}
_LOG = Path("spu.log")


def credit(inputs, protocol, transfer="YACL_Ferret"):
    """Full-batch gradient descent with the exact sigmoid. Each gradient is a lap."""
    config, secret = _config(protocol, transfer), spu.Visibility.VIS_SECRET
    plain = {
        "guest": np.column_stack([np.ones(len(inputs["labels"])), inputs["guest"]]),
        "host": inputs["host"],
        "labels": inputs["labels"],
        "weights": np.zeros(1 + inputs["test"].shape[1]),
    }
    plain = {name: values.astype(np.float32) for name, values in plain.items()}
    program, _ = frontend.compile(
        frontend.Kind.JAX,
        _step,
        [*plain.values()],
        {},
        [*plain],
        [secret] * 4,
        lambda _: ["weights"],
    )
    io, description, parties = spu.Io(2, config), libspu.link.Desc(), ThreadPoolExecutor(2)
    description.recv_timeout_ms = 600_000
    for name in ("guest", "host"):
        description.add_party(name, name)
    _log_to_file()
    runtimes = list(
        parties.map(
            lambda rank: spu.Runtime(libspu.link.create_mem(description, rank), config), [0, 1]
        )
    )
    for name, values in plain.items():
        shares = io.make_shares(values, secret, _OWNERS[name])
        for runtime, share in zip(runtimes, shares, strict=True):
            runtime.set_var(name, share)

    def descend():
        list(parties.map(lambda runtime: runtime.run(program), runtimes))
        *_, first, second = re.findall(r"total send bytes (\d+)", _LOG.read_text())
        return None, int(first) + int(second)

    for _ in range(inputs["cheetah_gradients"] if protocol == "CHEETAH" else GRADIENTS):
        once(descend)
        plain["weights"] = _step(**plain)
    weights = io.reconstruct([runtime.get_var("weights") for runtime in runtimes])
    assert np.abs(weights - plain["weights"]).max() < 0.02, "unlike the same steps in the clear"
    return 1 / (1 + np.exp(-inputs["test"] @ weights[1:] - weights[0]))


def _step(guest, host, labels, weights):
    cut = guest.shape[1]
    residuals = jax.lax.logistic(guest @ weights[:cut] + host @ weights[cut:]) - labels
    gradient = jnp.concatenate([residuals @ guest, residuals @ host])
    # With SPU's 18 binary places, one over the rows is exact only as a power of two.
    return weights - gradient / 2 ** len(labels).bit_length()


def _config(protocol, transfer):
    settings = {
        "protocol": protocol,
        "field": "FM64",
        # A party's own columns then stay with it in the clear, and need no shares.
        "experimental_enable_colocated_optimization": True,
        "cheetah_2pc_config": {"enable_mul_lsb_error": True, "ot_kind": transfer},
        "enable_pphlo_profile": True,  # Logs the traffic.
    }
    # JSON is the only way to choose the kind of transfer from Python.
    config = spu.RuntimeConfig()
    parsed = config.ParseFromJsonString(json.dumps(settings))
    assert parsed
    return config


def _log_to_file():
    options = libspu.logging.LogOptions()
    options.system_log_path, options.enable_console_logger = str(_LOG), False
    libspu.logging.setup_logging(options)


if __name__ == "__main__":
    main(credit)
