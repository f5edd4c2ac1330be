"""A host serves a table of guessed ids, and the intersection shows it the guest's customers."""

import contextlib

import msgspec
import numpy as np
import pandas as pd

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import Measure, share_found
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.sites import serving
from vfl._audit.tables import GUEST, LEAD, ROWS
from vfl._audit.watching import watching
from vfl._base.arrays import Matrix
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._vertical.job import admission

_GUESSES = 100 * ROWS
_CUSTOMERS = np.random.default_rng(0).permutation(_GUESSES) < ROWS


def _found(cap: int | None) -> Matrix:
    """1 for each guess that the host sees to be shared."""
    everyone, found = pd.DataFrame(index=tables.ids(_GUESSES)), np.zeros(_GUESSES)
    with (
        watching((admission, "host_intersect"), lambda call: np.put(found, call.result, 1)),
        serving({"table": Party(LEAD, everyone, "id")}) as sites,
        contextlib.suppress(*[vfl.Error] * bool(cap)),
    ):
        sites.guest.trust(msgspec.structs.replace(sites.guest.peer(LEAD), max_ids=cap))
        parties: list[AnyParty] = [Party(GUEST, everyone[_CUSTOMERS], "id"), sites.remote("table")]
        vfl.align(parties, n_jobs=1)
    return found


@claim(
    f"A host lists {_GUESSES:,} guessed ids, and the guest has capped its table at a tenth of "
    "that. Control: no cap, which is the default",
    [Sample("a host's table of guessed ids", lambda: _found(_GUESSES // 10))],
)
def a_guests_cap_stops_a_hosts_sweep(evidence: Evidence) -> Scores:
    truth, control = _CUSTOMERS.astype(np.float64), Run.of(lambda: _found(None))
    trials = [(truth, evidence.run.result)], [(truth, control.result)]
    return Measure("share of customers found", share_found).scores(
        *trials, at_most=0.05, at_least=0.99
    )
