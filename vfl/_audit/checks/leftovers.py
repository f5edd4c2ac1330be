"""No secret is left in what a party prints, raises or stores."""

import gc
import json
import re
from collections.abc import Iterable

import numpy as np

from vfl._audit import samples, tables
from vfl._audit.claims import claim, counted, expect
from vfl._audit.network import OVER_THE_NETWORK, TEMPORARY
from vfl._audit.runs import Evidence, Run
from vfl._audit.secrets import Traces, cell_traces, found_in, key_traces, of_number
from vfl._audit.tables import GUEST, LEAD
from vfl._audit.watching import is_ours
from vfl._base.leakage import Form

_DUMP = re.compile(r"array\(|\d{19}|(\\x[0-9a-f]{2}.*){8}")


@claim(
    "Each kind of object that is in use as a message crosses is printed, and shows no key, id, "
    "array, long number or raw bytes",
    [*samples.JOBS, OVER_THE_NETWORK],
)
def no_repr_shows_a_secret(evidence: Evidence) -> str:
    traces = key_traces(evidence.run) | cell_traces()
    objects = _with_their_parts(evidence.run.objects.values())
    texts = {f"{kind.__module__}.{kind.__name__}": repr(one) for kind, one in objects.items()}
    telling = [kind for kind, text in texts.items() if found_in(text, traces) or _DUMP.search(text)]
    expect(not telling, f"data shows in the repr of {' and '.join(telling)}")
    return counted(len(objects), "kinds of object")


@claim(
    "Jobs succeed and fail at a real server. Output, warnings, logs and the errors that the guest "
    "gets are searched for keys, masks, ids and cells",
    [OVER_THE_NETWORK],
)
def no_log_or_error_holds_a_secret(evidence: Evidence) -> str:
    run = evidence.run
    traces = _keys(run) | cell_traces()
    found = found_in(run.result.printed.getvalue(), traces)
    expect(not found, f"the output holds {found}")
    logs = [data for path, data in run.result.files if path.name == "log.jsonl"]
    expect(logs and len(run.result.errors) == 3, "the run lacks its log or an error")
    for text in [*logs, *run.result.errors]:
        found = found_in(text, traces | {tables.NAME_MARK.encode(): "a column's name"})
        expect(not found, f"the host's log, or an error that it sent, holds {found}")
    lines = run.result.printed.getvalue().count("\n") + logs[0].count(b"\n")
    return f"{counted(lines, 'lines')}, {len(run.result.errors)} errors"


@claim(
    "Every version of every stored file is searched for keys, masks and ids, but for the one key "
    "of a prepared table's file. No message and no file of the other party holds a checkpoint's "
    "secret rotation",
    [OVER_THE_NETWORK],
)
def checkpoints_hold_no_key_and_are_never_sent(evidence: Evidence) -> str:
    run = evidence.run
    stored = [(p, data) for p, data in run.result.files if p.parts[0] != TEMPORARY]
    rotations: dict[str, Traces] = {GUEST: {}, LEAD: {}}
    prepared_keys: set[str] = set()
    for path, data in stored:
        traces = key_traces(run) if path.name == "identity.json" else _keys(run)
        if path.parts[1] == "prepared":
            own = json.loads(data.partition(b"\n")[0])["scalar"]
            expect(own not in prepared_keys, f"{path} holds the key of another file")
            prepared_keys.add(own)
            data = data.replace(own.encode(), b"", 1)
        found = found_in(data, traces | {tables.ID_MARK.encode(): "an id"})
        expect(not found, f"{path} holds {found}")
        for value in np.ravel(json.loads(data)["transform"]) if b'"transform"' in data else ():
            rotations[path.parts[0]] |= of_number(value, f"{path.parts[0]}'s rotation")
    expect(all(rotations.values()), "a party kept no checkpoint")
    expect(len(prepared_keys) == 2, "a party kept no half of a prepared table")
    for owner, traces in rotations.items():
        elsewhere = [data for path, data in stored if path.parts[0] != owner]
        for data in [*elsewhere, *(read.crossing.data for read in run.made())]:
            expect(not found_in(data, traces), f"{owner}'s secret rotation left it")
    return counted(len(stored), "files")


@claim(
    "Every temporary file is, byte for byte, a public key or a ciphertext that crossed",
    [OVER_THE_NETWORK],
)
def no_temporary_file_holds_a_secret(evidence: Evidence) -> str:
    run = evidence.run
    sent = {
        v for read in run.made(Form.KEY, Form.BFV, Form.MASKED_BFV) for v in read.fields.values()
    }
    files = [(path, data) for path, data in run.result.files if path.parts[0] == TEMPORARY]
    for path, data in files:
        expect(data in sent, f"{path} holds {len(data):,} bytes that did not cross")
    return counted(len(files), "files")


def _keys(run: Run) -> Traces:
    # The line after the header is partly the same in all keys, but its end is secret.
    tls = {key.splitlines()[1][-16:].encode(): "a TLS key" for key in run.result.tls_keys}
    return key_traces(run) | tls


def _with_their_parts(objects: Iterable[object]) -> dict[type, object]:
    found: dict[type, object] = {}
    waiting, seen = list(objects), set()
    while waiting:
        item = waiting.pop()
        ours = is_ours(type(item).__module__)
        if id(item) not in seen and (ours or type(item) in (list, tuple, dict)):
            seen.add(id(item))
            waiting += gc.get_referents(item)
            if ours:
                found.setdefault(type(item), item)
    return found
