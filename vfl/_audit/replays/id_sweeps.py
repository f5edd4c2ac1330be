"""A guest lists every id that a customer could have, and aligns the list with a default server."""

import contextlib
from collections.abc import Callable

import numpy as np
import pandas as pd

import vfl
from vfl._audit.claims import Scores, claim, played
from vfl._audit.runs import Evidence, Sample
from vfl._audit.sites import serving
from vfl._audit.tables import GUEST, LEAD
from vfl._session.remote import AnyParty, RemoteParty

_IDS, _CUSTOMERS = 200_000, 3000
_FIRST_LIST, _LATER_LISTS = 14_000, 3000
_NO_LIMIT = f"limits.unsafe_extra_unmatched_ids = {_IDS}"
_CONTROL = "Control: the policy allows that many misses"


def _at_once(host: RemoteParty) -> list[int]:
    with contextlib.suppress(vfl.Error):
        return _matches(host, [*range(_IDS)])
    return []


def _in_pieces(host: RemoteParty) -> list[int]:
    """Each later list has the customers found so far, so that most of its misses seem paid for."""
    found, start, size = list[int](), 0, _FIRST_LIST
    while start < _IDS and size >= 100:
        try:
            found = _matches(host, [*found, *range(start, min(_IDS, start + size))])
            start, size = start + size, max(_LATER_LISTS, 40 * len(found))
        except vfl.Error:
            size = size * 2 // 3
    return found


def _matches(host: RemoteParty, ids: list[int]) -> list[int]:
    guest = vfl.Party(GUEST, pd.DataFrame({"id": ids}), "id")
    parties: list[AnyParty] = [guest, host]
    matched = vfl.align(parties, n_jobs=1)[0]
    assert isinstance(matched, vfl.Party)
    return matched.table["id"].tolist()


def _share_found(sweep: Callable[[RemoteParty], list[int]], policy: str = "") -> float:
    # Evenly spread, so that the figure does not depend on where a sweep begins.
    ids = np.linspace(0, _IDS, _CUSTOMERS, endpoint=False).astype(int)
    with serving({"table": vfl.Party(LEAD, pd.DataFrame({"id": ids}), "id")}, policy) as sites:
        return len(sweep(sites.remote("table"))) / _CUSTOMERS


def _scores(sweep: Callable[[RemoteParty], list[int]], at_most: float) -> Scores:
    real, control = _share_found(sweep), _share_found(sweep, _NO_LIMIT)
    return Scores("share of customers found", 0, real, control, at_most, 1)


@claim(
    f"The guest lists {_IDS:,} ids, of which the host has {_CUSTOMERS:,}. {_CONTROL}",
    [Sample("a list of guessed ids", lambda: _scores(_at_once, 0))],
)
def a_sweep_of_guessed_ids_is_refused(evidence: Evidence) -> Scores:
    return played(evidence)


@claim(
    "The guest sends the same ids in the largest pieces that are accepted, each with the customers "
    f"that it has found. {_CONTROL}",
    [Sample("guessed ids in pieces", lambda: _scores(_in_pieces, 0.2))],
)
def a_sweep_in_pieces_runs_out(evidence: Evidence) -> Scores:
    return played(evidence)
