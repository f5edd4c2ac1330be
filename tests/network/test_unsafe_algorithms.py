"""Training that gives rows away needs every party's consent."""

import pytest

import vfl
from tests.support import made_table, parties_of
from vfl._serving.policy import Policy
from vfl._session.recording import recorded_views

TABLE = made_table(400)
RULE = '[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = ["lr", "boost", "refits"]\n'
ALLOWED = 'limits.unsafe_algorithms = ["boost"]\n'
CONSENTING = parties_of(TABLE, 2, unsafe_algorithms=["boost"])


def stump():
    return vfl.HeteroBoostClassifier(n_estimators=1, max_depth=1, max_bins=2, n_jobs=1)


@pytest.fixture
def remote(bank, bureau):
    with bureau.server(customers=CONSENTING[1].table) as server:
        yield bank.connect(bureau, server.port)


@pytest.mark.parametrize("policy", ["", RULE, 'limits.unsafe_algorithms = ["svd"]'])
def test_a_host_refuses_before_any_id_is_sent_also_in_a_cross_validation(bureau, remote, policy):
    bureau.write_policy(policy)
    parties, models = [CONSENTING[0], remote], [vfl.HeteroLogisticRegression(n_jobs=1), stump()]
    told = r"policy \(unsafe_algorithms\).*rank people.*policy.*--unsafe-algorithm boost"
    with recorded_views() as views:
        with pytest.raises(vfl.Error, match=told):
            stump().fit(parties)
        with pytest.raises(vfl.Error, match=told):
            vfl.cross_validate(models, parties, cv=2)
    assert [crossing.received for crossing in views["bank"]].count(False) == 4, "hello, request"


@pytest.mark.parametrize("unwilling", [0, 2])
def test_every_local_party_must_allow_it(bureau, remote, unwilling):
    bureau.write_policy(ALLOWED)
    parties = [CONSENTING[0], remote, CONSENTING[2]]
    parties[unwilling] = parties_of(TABLE, 2)[unwilling]
    with recorded_views() as views:
        with pytest.raises(vfl.Error, match=f"{parties[unwilling].name} has not allowed"):
            stump().fit(parties)
        with pytest.raises(vfl.Error, match="has not allowed"):
            vfl.cross_validate(stump(), parties, cv=2)
    assert not views


def test_the_commands_train_under_one_peers_rule(bank, bureau, remote, capsys):
    bureau.write_policy(RULE + ALLOWED)
    CONSENTING[0].table.to_csv(bank.folder / "bank.csv", index=False)
    job = ["--guest", "bank.csv", "--host", "bureau:customers", "--id", "id", "--label", "y"]
    job += ["--model", "boost", "--jobs", 1]
    train = ["train", *job, "--n-estimators", 1, "--max-depth", 1, "--out", "model"]
    assert bank.cli(*train) == 1
    assert "--unsafe-algorithm boost" in capsys.readouterr().err
    assert bank.cli(*train, "--unsafe-algorithm", "boost") == 0
    bureau.write_policy(RULE)
    assert bank.cli("cross-validate", *job, "--unsafe-algorithm", "boost") == 1
    assert "host's policy (unsafe_algorithms)" in capsys.readouterr().err


def test_mistaken_settings_are_explained(tmp_path):
    (tmp_path / "policy.toml").write_text('limits.unsafe_algorithms = ["trees"]')
    with pytest.raises(vfl.Error, match="has no algorithm 'trees'"):
        Policy.read(tmp_path / "policy.toml")
    with pytest.raises(vfl.Error, match="takes a list of names"):
        parties_of(TABLE, unsafe_algorithms=True)
