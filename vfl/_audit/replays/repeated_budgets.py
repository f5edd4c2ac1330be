"""Two coordinators take turns to spend small budgets on one table, which has two names."""

import contextlib
import itertools
import warnings

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.runs import Evidence, Sample
from vfl._audit.sites import serving
from vfl._audit.tables import GUEST, LABEL, LEAD, OTHER, ROWS
from vfl._audit.watching import Call, watching
from vfl._data.party import Party
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.privacy import epsilon_of
from vfl._net import certificates
from vfl._net.home import Home, Identity, Peer
from vfl._session.remote import RemoteParty

_TOTAL, _EACH, _DELTA = 1.0, 0.7, 1e-5


def _spent(max_epsilon: float = _TOTAL) -> float:
    """The epsilon of all the noisy sums that the server computed."""
    people, calls = tables.people(2 * ROWS), list[Call]()
    own, served = Party(GUEST, people[:ROWS], "id", LABEL), Party(LEAD, people[ROWS:], "id", LABEL)
    model = vfl.HomoLogisticRegression(
        privacy=vfl.DP(_EACH, _DELTA),
        max_iter=1,
        bounds=dict.fromkeys(people.columns.drop(LABEL), (-4, 4)),
        classes=[0, 1],
        n_jobs=1,
    )
    policy = f"[horizontal]\nmax_epsilon = {max_epsilon}"
    with (
        serving({"loans": served, "accounts": served}, policy) as sites,
        watching((Mechanism, "noised"), calls.append),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        other = Home(sites.guest.path.with_name(OTHER))
        other.set_identity(Identity(OTHER, *certificates.self_signed(OTHER)))
        other.trust(*sites.guest.peers())
        sites.host.trust(Peer(OTHER, other.identity().certificate, None))
        for table, home in itertools.product(["loans", "accounts"], [sites.guest, other]):
            with contextlib.suppress(vfl.Error):
                model.fit([own, RemoteParty(LEAD, table, home)])
    releases = [call.arguments[0].release for call in calls if call.party is None]
    return epsilon_of(tuple(releases), _DELTA, 1e-3)


@claim(
    f"Two peers run four jobs of epsilon {_EACH:g} on one table under two names, and their noisy "
    f"sums are composed. The server has max_epsilon = {_TOTAL:g}. Control: it has 10",
    [Sample("repeated budgets", _spent)],
)
def budgets_add_up_to_no_more_than_max_epsilon(evidence: Evidence) -> Scores:
    real = evidence.sample.play()
    return Scores("epsilon over all jobs", 0, real, _spent(10), _TOTAL, 1.4 * _TOTAL)
