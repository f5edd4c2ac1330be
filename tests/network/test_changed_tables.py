"""A host restarts with a table that is not as it was when its guest trained."""

import numpy as np
import pytest

import vfl
from tests.network.sites import port_of
from tests.support import made_table, split

GUEST, HOST = split(made_table())
CODED = HOST.assign(h0=HOST.h0.mask(HOST.index % 9 == 0, -999))


def guest():
    return vfl.Party("bank", GUEST, id="id", label="y")


def trained(host):
    return vfl.HeteroLinearRegression(gradients="bfv", n_jobs=1).fit([guest(), host])


def test_a_host_in_cents_refuses_and_names_the_column_to_its_operator_alone(bank, bureau, capsys):
    with bureau.server(customers=HOST) as server:
        model = trained(bank.connect(bureau, server.port))
    with (
        bureau.server(customers=HOST.assign(k1=100 * HOST.k1)) as server,
        pytest.raises(vfl.Error, match="no longer fits the model") as refusal,
    ):
        model.predict([guest(), bank.connect(bureau, server.port)])
    assert "k1" not in str(refusal.value)
    assert "Column 'k1' has values about" in capsys.readouterr().err


@pytest.mark.full_size
def test_a_host_that_restarts_without_its_gap_word_gives_the_same_scores(bank, bureau, started):
    CODED.to_csv(bureau.folder / "customers.csv", index=False)
    first = started(bureau.spawn_server("customers.csv", "--jobs", 1, "--gap", "-999"))
    model = trained(host := bank.connect(bureau, port_of(first)))
    expected = model.predict([guest(), host])
    first.kill()
    second = started(bureau.spawn_server("customers.csv", "--jobs", 1))
    found = model.predict([guest(), bank.connect(bureau, port_of(second))])
    np.testing.assert_allclose(found, expected, atol=1e-6)
