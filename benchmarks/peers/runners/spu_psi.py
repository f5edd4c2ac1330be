"""SPU's set intersections. Each party is a thread, and reads and writes CSV as SPU requires.

They talk over loopback, since only a socket shows their traffic.
"""

import csv
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import spu

from benchmarks.peers.runners.harness import in_turns, main

_NAMES = ("guest", "host")
_BYTES_RECEIVED = struct.Struct("128xQ")
"""`tcpi_bytes_received` in Linux's `tcp_info`."""


def psi(inputs, protocol):
    description, parties = spu.link.Desc(), ThreadPoolExecutor(2)
    description.recv_timeout_ms = 600_000
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        for name, free in zip(_NAMES, (a, b), strict=True):
            description.add_party(name, f"127.0.0.1:{free.getsockname()[1]}")
            Path(f"{name}.csv").write_text("\n".join(["id", *inputs[name], ""]))
    links = list(parties.map(lambda rank: spu.link.create_brpc(description, rank), [0, 1]))

    def intersect():
        before = _bytes_received()
        list(parties.map(spu.psi.psi_execute, [_config(name, protocol) for name in _NAMES], links))
        return None, _bytes_received() - before

    in_turns(intersect)
    list(parties.map(lambda link: link.stop_link(), links))
    with Path("guest-shared.csv").open() as file:
        return [row["id"] for row in csv.DictReader(file)]


def _config(name, protocol):
    return spu.psi.PsiExecuteConfig(
        protocol_conf=spu.psi.PsiProtocolConfig(
            protocol=spu.psi.parse_protocol(f"PROTOCOL_{protocol}"),
            broadcast_result=True,
            ecdh_params=spu.psi.EcdhParams(spu.psi.EllipticCurveType.CURVE_FOURQ),
        ),
        input_params=spu.psi.InputParams(
            path=str(Path.cwd() / f"{name}.csv"), selected_keys=["id"], keys_unique=True
        ),
        output_params=spu.psi.OutputParams(
            path=str(Path.cwd() / f"{name}-shared.csv"), disable_alignment=True
        ),
    )


def _bytes_received():
    """By all of this process's TCP sockets."""
    total = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.is_socket():
            with socket.fromfd(int(descriptor.name), socket.AF_INET, socket.SOCK_STREAM) as end:
                if end.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) == socket.IPPROTO_TCP:
                    info = end.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                    total += _BYTES_RECEIVED.unpack(info)[0]
    return total


if __name__ == "__main__":
    main(psi)
