"""Sites behind servers agree on their columns as those in one process do."""

import contextlib

import pytest

import vfl
from tests.horizontal.sites import dealt, fit, parties, slow
from tests.horizontal.test_changed_tables import LATER, with_code
from tests.horizontal.test_codings import written
from tests.network.sites import Site
from tests.support import in_one_process
from vfl._serving.server import Server


def fit_served(folder, tables, **settings):
    """The first table is the coordinator's own."""
    own, *others = parties(tables)
    bank, *sites = everyone = [Site(folder / p.name, p.name) for p in [own, *others]]
    with contextlib.ExitStack() as stack:
        members = [own]
        for site in everyone:
            for peer in everyone:
                if peer is not site:
                    site.trust(peer)
        for site, party in zip(sites, others, strict=True):
            server = stack.enter_context(Server(site.home, {"loans": party}, "127.0.0.1:0", 4, 1))
            members.append(bank.connect(site, server.port, "loans"))
        return in_one_process(vfl.HomoLogisticRegression, members, **settings)


@pytest.mark.parametrize(
    ("column", "coding", "privacy"), [("y", [1, 2], None), ("sex", "FM", vfl.DP(5))]
)
def test_two_codings_are_refused(tmp_path, column, coding, privacy):
    with pytest.raises(vfl.Error, match=f"code .*'{column}' in two ways"):
        fit_served(tmp_path, written(column, [0, 1], coding)[:3], privacy=privacy)


@pytest.mark.filterwarnings("ignore:.*-999 stands apart")
@pytest.mark.parametrize("privacy", [None, slow(vfl.DP(10))])
def test_every_site_keeps_a_model_that_knows_codes_and_units(tmp_path, privacy):
    tables = dealt(with_code(every=20), 3)
    fit_served(tmp_path, tables, privacy=privacy, max_iter=20)
    [kept] = (vfl.load(path) for path in (tmp_path / "site-2").rglob("parts/*/*.json"))
    assert "age is -999" in kept.coef_
    gaps = (kept.predict_proba(LATER) - fit(tables).predict_proba(LATER)).abs()
    assert gaps.mean().max() <= (0.02 if privacy else 1e-8)
    with pytest.raises(vfl.Error, match="Column 'income' has values about"):
        kept.predict_proba(LATER.assign(income=100 * LATER.income))
