import numpy as np
import pytest

import vfl
from tests.network.sites import Site
from tests.support import fit, made_table, parties_of
from vfl._serving.policy import Policy
from vfl._session.recording import recorded_views
from vfl._vertical.linear import training

TABLE = made_table(300).assign(id=lambda t: "person-" + t.id)
GUEST, HOST = parties_of(TABLE)


@pytest.fixture
def remote(bank, bureau):
    dirty = HOST.table.rename(columns={"h0": "h_secret"}).assign(h_secret=np.inf)
    with bureau.server(customers=HOST.table, dirty=dirty, private=HOST.table) as server:
        yield bank.connect(bureau, server.port)


def first(rows):
    return vfl.Party("bank", GUEST.table[:rows], "id", "y")


def train(remote, guest=GUEST):
    return fit([guest, remote], sigmoid="taylor")


def align(remote, guest=GUEST):
    return len(vfl.align([guest, remote], n_jobs=1)[0].table)


def refused(rule):
    return pytest.raises(vfl.Error, match=rf"bureau stopped the job: Refused.*\({rule}\)")


def test_a_peer_gets_only_its_tables_and_algorithms(bank, bureau, remote, tmp_path):
    assert align(bank.remote("bureau", "private")) == 300
    bureau.write_policy('[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = ["align"]')
    messages = set()
    for table in ("private", "unknown"):
        with refused("allow.tables") as caught:
            align(bank.remote("bureau", table))
        messages.add(str(caught.value).replace(table, ""))
    assert len(messages) == 1
    with refused("allow.algorithms"):
        train(remote)
    other = Site(tmp_path / "other", "other")
    bureau.trust(other)
    with refused("allow.tables"):
        align(other.connect(bureau, int(remote._credentials()[1].address.split(":")[1])))
    assert align(remote) == 300


def test_a_small_intersection_is_refused_before_the_guest_learns_it(bureau, remote):
    with recorded_views() as views, refused("min_shared_ids"):
        align(remote, first(199))
    assert not any(b"psi/matches" in crossing.data for crossing in views["bank"])
    bureau.write_policy("[limits]\nmin_shared_ids = 5")
    assert align(remote, first(5)) == 5


def test_a_small_joint_intersection_is_refused_and_other_hosts_hear_no_details(
    bank, bureau, remote, tmp_path, capsys
):
    few = vfl.Party("few", HOST.table[:5], id="id")
    with refused("min_shared_ids"):
        vfl.align([GUEST, remote, few], n_jobs=1)
    telco = Site(tmp_path / "telco", "telco")
    telco.trust(bank)
    with telco.server(customers=HOST.table) as server, refused("allow.tables"):
        vfl.align([GUEST, bank.connect(telco, server.port), bank.remote("bureau", "mistyped")])
    [told] = [line for line in capsys.readouterr().err.splitlines() if "bank stopped" in line]
    assert told.endswith("bureau stopped the job, or could not be reached.")
    assert "mistyped" not in str(bureau.log())


def test_ids_probed_add_up_across_jobs_and_restarts(bank, bureau):
    bureau.write_policy("[limits]\nmax_ids_probed = 500")
    with bureau.server(customers=HOST.table) as server:
        assert align(bank.connect(bureau, server.port)) == 300
    (bureau.home.path / "log.jsonl").unlink()
    with bureau.server(customers=HOST.table) as server:
        remote = bank.connect(bureau, server.port)
        with refused("max_ids_probed"):
            align(remote, first(201))
        assert align(remote, first(200)) == 200


@pytest.mark.usefixtures("exact_scores")
def test_limits_on_trainings_rows_scored_and_models_scored(bureau, remote):
    bureau.write_policy(
        "[limits]\nmax_trainings = 3\nmax_rows_scored = 1\nmax_models_scored = 2\n"
        '[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = ["lr"]\n'
        "limits = { max_rows_scored = 25 }"
    )
    three_classes = parties_of(TABLE.assign(y=np.arange(300) % 3))[0]
    one, two, three = train(remote), train(remote), train(remote, three_classes)
    with refused("max_trainings"):
        train(remote)
    assert len(one.predict([first(10), remote])) == 10
    with refused("max_models_scored"):
        three.predict([first(1), remote])
    assert len(two.predict([first(10), remote])) == 10
    with refused("max_rows_scored"):
        one.predict([first(6), remote])
    assert len(one.predict([first(5), remote])) == 5


def test_the_policy_sets_the_hosts_floors(bureau, remote):
    bureau.write_policy("[floors]\nmin_rows = 301")
    with pytest.raises(vfl.Error, match=r"floor is 301 \(min_rows\)"):
        train(remote)
    bureau.write_policy("[limits]\nmin_shared_ids = 50\n[unsafe_floors]\nmin_rows = 50")
    guest = vfl.Party("bank", GUEST.table[:100], "id", "y", unsafe_floors={"min_rows": 50})
    assert len(train(remote, guest).coef_) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[limit]", "unknown field `limit`"),
        ("[limits]\nmax_ids_probed = -1", "max_ids_probed"),
        ("[floors]\nmin_rows = 10", "unsafe_floors"),
        ("[floors]\nmax_leverage = 1", "unsafe_floors"),
        ("[floors]\nrows = 10", "unknown field `rows`"),
        ('[[allow]]\npeer = "bank"', "tables"),
        ('[[allow]]\npeer = "b"\ntables = []\nalgorithms = ["all"]', "'all'"),
        ('[[allow]]\npeer = "b"\ntables = []\nalgorithms = []\nlimits = {x = 1}', "field `x`"),
        ("version = 2", "version"),
        ("peer = ", "Invalid value"),
    ],
)
def test_a_bad_policy_stops_the_server_from_starting(bureau, text, cause):
    bureau.write_policy(text)
    with pytest.raises(vfl.Error, match=f"policy.toml.*{cause}"):
        bureau.server(customers=HOST.table)


_RULES = '[[allow]]\npeer = "b"\ntables = []\nalgorithms = ["lr"]\n' * 2


@pytest.mark.parametrize(
    ("start", "place"), [("", "limits"), (_RULES, "allow[1].limits")], ids=["top", "rule"]
)
@pytest.mark.parametrize("key", ["max_trainings", "max_models_scored"])
@pytest.mark.parametrize("value", ["-1", "1.5", '"3"', "true"])
def test_a_bad_limit_is_named_with_its_place(tmp_path, start, place, key, value):
    error = policy_error(tmp_path, f"{start}limits = {{{key} = {value}}}")
    assert error.endswith(f"at `$.{place}.{key}`.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("limits = {max_training = 3}", "field `max_training` - at `$.limits`"),
        (_RULES + "limits = {max_training = 3}", "field `max_training` - at `$.allow[1].limits`"),
        (_RULES.replace("lr", "ridge"), "algorithm 'ridge' - at `$.allow[0].algorithms`"),
        ('floors = {min_rows = "300"}', "got `str` - at `$.floors.min_rows`"),
        ("unsafe_floors = {min_rows = 0}", ">= 1 - at `$.unsafe_floors.min_rows`"),
    ],
)
def test_another_typo_is_named_with_its_place(tmp_path, text, cause):
    assert cause in policy_error(tmp_path, text)


def policy_error(folder, text):
    (folder / "policy.toml").write_text(text)
    with pytest.raises(vfl.Error) as caught:
        Policy.read(folder / "policy.toml")
    return str(caught.value)


def test_a_policy_broken_while_serving_refuses_every_job(bureau, remote):
    bureau.write_policy("secret_setting = ")
    with pytest.raises(vfl.Error, match="policy file is not valid"):
        align(remote)


def test_a_failure_reaches_the_guest_without_private_data(
    bank, bureau, remote, monkeypatch, capsys
):
    with pytest.raises(vfl.Error, match="bureau stopped the job: Its data") as bad_cell:
        train(bank.remote("bureau", "dirty"))
    with monkeypatch.context() as patch:
        patch.setattr(training, "host_regress", lambda *arguments: {}["h_" + "secret"])
        with pytest.raises(vfl.Error, match=r"internal error \(KeyError\)") as crash:
            train(remote)
    assert align(remote) == 300
    assert "h_secret" not in f"{bad_cell.value} {crash.value} {bureau.log()}"
    assert capsys.readouterr().err.count("h_secret") == 1  # The operator sees the bad column.


def test_the_guests_failure_reaches_the_host_without_private_data(bank, bureau, capsys):
    guest = vfl.Party(
        "bank", GUEST.table.drop(columns="y").assign(fraud=TABLE.index < 7), "id", "fraud"
    )
    with bureau.server(customers=HOST.table) as server, pytest.raises(vfl.Error, match="'fraud'"):
        train(bank.connect(bureau, server.port), guest)
    told = capsys.readouterr().err
    assert "bank stopped the job: The label has too few" in told
    assert "fraud" not in told


def test_the_log_says_who_ran_what_and_holds_no_personal_data(bureau, remote):
    model = train(remote)
    before = (bureau.home.path / "log.jsonl").read_text()
    model.predict([first(7), remote])
    finished = [entry for entry in bureau.log() if entry["event"] == "finished"]
    assert [[e[k] for k in ("peer", "action", "table", "model", "rows")] for e in finished] == [
        ["bank", "train", "customers", model._part.run, 300],
        ["bank", "score", "customers", model._part.run, 7],
    ]
    after = (bureau.home.path / "log.jsonl").read_text()
    assert after.startswith(before)
    assert "person-" not in after


def test_a_guest_can_neither_name_a_file_nor_replace_a_model(bureau, remote, monkeypatch):
    model = train(remote)
    [stored] = bureau.home.path.glob("parts/bank/*")
    before = stored.read_bytes()
    monkeypatch.setattr("secrets.token_hex", lambda size: stored.stem)
    with pytest.raises(vfl.Error, match="never replaced"):
        train(remote)
    assert stored.read_bytes() == before
    assert bureau.cli("parts", "delete", model.id_) == 0
    with pytest.raises(vfl.Error, match="never used again"):
        train(remote)
    model._part.run = f"../bank/{stored.stem}"
    with pytest.raises(vfl.Error, match="not a valid job/request"):
        model.predict([GUEST, remote])


def test_a_host_must_score_where_it_trained(remote):
    with pytest.raises(vfl.Error, match=r"needs bureau as it was in training: vfl\.connect"):
        train(remote).predict([GUEST, HOST])
