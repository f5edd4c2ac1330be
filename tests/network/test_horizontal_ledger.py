"""What a party lets its horizontal jobs add up to, as a server and as a coordinator with data."""

import contextlib
import datetime
import json
import math
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dp_accounting
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import vfl
from tests.horizontal.sites import labelled, slow
from tests.horizontal.test_floored_rows import people
from tests.network.sites import port_of
from tests.network.test_resuming import interrupted_fit
from vfl._audit.watching import watching
from vfl._horizontal import accounts, protocol
from vfl._horizontal.guard import Custody, Guard
from vfl._horizontal.membership import Join
from vfl._horizontal.privacy import Budget, Release, share_of
from vfl._horizontal.rules import HorizontalRules
from vfl._horizontal.tabular.learner import TableLearner
from vfl._net.ledger import Ledger
from vfl._serving.server import Server
from vfl.horizontal import Federation, Forgettable, serve

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")
NOT_POOLED = pytest.mark.filterwarnings("ignore:The model may differ from the pooled one")
TABLE = people(1200)
OWN, THEIRS = TABLE[:600], TABLE[600:]
KNOWN = {"bounds": dict.fromkeys("abc", (-4, 4)), "classes": [0, 1], "max_iter": 2}


def party(name, table):
    return vfl.Party(name, table, "id", "y")


@pytest.fixture
def serving(bank, bureau):
    @contextlib.contextmanager
    def started(table=THEIRS, name="loans", own=OWN):
        with Server(bureau.home, {name: party("bureau", table)}, "127.0.0.1:0", 4, 1) as server:
            yield [party("bank", own), bank.connect(bureau, server.port, name)]

    return started


def fit(parties, epsilon=None, **settings):
    if epsilon:
        settings = {"privacy": vfl.DP(epsilon, 1e-5), **KNOWN, **settings}
    return vfl.HomoLogisticRegression(n_jobs=1, **settings).fit(parties)


def guard(ledger, table=THEIRS, budget=None, name="", **rules):
    join = Join("homo-lr", "secure", 2, 2, budget, 2048, 0, "", keep=False)
    custody = Custody(ledger, HorizontalRules(**rules))
    return Guard(custody, join, TableLearner(party("p", table)), name)


@pytest.mark.parametrize(
    ("small", "floor"),
    [
        (THEIRS[:199], "min_rows"),
        (THEIRS.assign(k=[f"k{at % 60}" for at in range(600)]), "rows_per_column"),
        (THEIRS.assign(y=(np.arange(600) < 9) * 1), "rarer_per_column"),
        (THEIRS.assign(y=np.r_[[2] * 9, THEIRS.y[9:]]), "rarer_per_column"),
    ],
)
@pytest.mark.parametrize("served", [True, slow(False)])
def test_each_table_must_clear_the_floors_by_itself(serving, bureau, small, floor, served):
    large = OWN.assign(**{name: "k0" for name in small if name not in OWN})
    tables = {"table": small, "own": large} if served else {"table": large, "own": small}
    with serving(**tables) as parties, pytest.raises(vfl.Error, match=f"{floor}.*by itself"):
        fit(parties)
    with Ledger(bureau.home) as ledger, ledger.transaction() as db:
        assert db.execute("SELECT total(count) FROM exact_sums").fetchone() == (0,)


def test_the_coordinator_is_warned_once_if_the_model_is_not_the_pooled_one(serving):
    def warning(*tables, **own):
        with serving(*tables, **own) as parties, pytest.warns(vfl.PrivacyWarning) as caught:
            fit(parties)
        # The server shares this process, and its own warning begins with its name.
        texts = [str(each.message) for each in caught]
        [text] = [t for t in texts if not t.startswith(("bureau: ", "A sum may have only two"))]
        return text

    pooled = LogisticRegression(C=1e9, tol=1e-10).fit(TABLE[[*"abc"]], TABLE.y).coef_[0]
    with serving() as parties:  # Here a warning would be an error.
        np.testing.assert_allclose(fit(parties, C=np.inf).coef_, pooled, atol=1e-5)

    erased = warning(THEIRS[1:])
    assert re.search(r"'bureau' weighted rows at random.*half a standard error\.$", erased)
    assert "bank" not in erased

    unusual = THEIRS.assign(a=np.r_[np.nan, THEIRS.a[1:]])
    both = warning(unusual, own=OWN.assign(c=np.r_[200, OWN.c[1:]]))
    assert re.search("'bank' left out outlying.*'bureau' merged or replaced rare values", both)
    assert "bank: Its sums leave out 1 outlying" in both
    assert "'a'" not in both


@pytest.mark.full_size
@NOT_POOLED
def test_tuning_and_monthly_erasures_stay_near_the_pooled_model(serving):
    x = TABLE[[*"abc"]]
    pooled = LogisticRegression(C=1e9, tol=1e-10).fit(x, TABLE.y).coef_[0]
    with serving() as parties:
        for strength in (0.01, 0.1, 1, 10):
            fit(parties, C=strength)
        np.testing.assert_allclose(fit(parties, C=np.inf).coef_, pooled, atol=1e-5)
    fits = []
    for erased in (*range(1, 7), 6):
        with serving(THEIRS[erased:]) as parties:
            fits.append(fit(parties, C=np.inf).coef_.to_numpy())
    gaps = np.abs(fits - pooled).max(axis=1)
    # A weight's standard error is 0.08, and the dithering's is under half of that.
    assert 0.005 < np.median(gaps) < gaps.max() < 0.2
    np.testing.assert_array_equal(fits[-1], fits[-2])


@NOT_POOLED
def test_exact_sums_stop_at_half_of_the_cells_until_they_expire(serving, bureau, monkeypatch):
    bureau.write_policy("floors = {cells_per_sum = 20}")
    with serving() as parties:
        first = fit(parties)
        assert fit(parties).coef_.equals(first.coef_)  # The same questions cost nothing.
    with serving(THEIRS[1:], "renamed") as parties:
        with pytest.raises(vfl.Error, match=r"cells_per_sum.*Train with a privacy budget"):
            [fit(parties, C=strength) for strength in (2, 3, 4)]
        fit(parties, 1)
        later = time.time() + 366 * 86_400
        monkeypatch.setattr(accounts.time, "time", lambda: later)
        fit(parties, C=5)


@NOT_POOLED
def test_other_readings_of_a_table_are_dithered_and_few(serving, monkeypatch):
    def coefficients(**settings):
        return fit(parties, max_iter=1, **settings).coef_.to_numpy()

    with serving() as parties, pytest.warns(ConvergenceWarning):
        with pytest.raises(vfl.Error, match="Use wider bounds"):  # A mistake uses up nothing.
            fit(parties, bounds={"a": (2, 9)})
        with watching((TableLearner, "prepare"), (calls := []).append):
            for high in (50, 51, 52, 53, 51):
                coefficients(bounds={"a": (-50, high)})
        assert len({call.arguments[1] for call in calls if call.party is None}) == 4
        with pytest.raises(vfl.Error, match="other bounds or categories 3 times"):
            coefficients()
        later = time.time() + 366 * 86_400
        monkeypatch.setattr(accounts.time, "time", lambda: later)
        coefficients()


@pytest.mark.parametrize("continuous", [False, slow(True)])
@pytest.mark.filterwarnings("ignore:bureau. Further exact gradients")
def test_a_discrete_table_fits_exactly_at_first_and_then_from_groups(serving, continuous):
    cells = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (1200, 7)), columns=[*"bcdefgh"])
    cells = cells.assign(a=TABLE.a) if continuous else cells
    table = labelled(cells, cells.to_numpy() @ np.linspace(-2, 2, len(cells.T)))

    def gap(strength, rows=table):
        pooled = LogisticRegression(C=strength, tol=1e-10)
        pooled.fit((cells - cells.mean()) / cells.std(ddof=0), table.y)
        with serving(rows[600:], own=rows[:600]) as parties:
            found = fit(parties, C=strength).coef_
        return np.abs(found - pooled.coef_[0] / cells.std(ddof=0)).max()

    with pytest.warns(vfl.PrivacyWarning, match="'bureau' answered from groups of similar rows"):
        gaps = gap(1), gap(0.05), gap(1, table[:-1])
    print("Greatest gaps from the pooled weights: first, tuned, retrained:", np.round(gaps, 5))
    # A weight's standard error is about 0.16.
    assert np.less(gaps, [1e-3, 0.08, 0.4]).all()


def test_an_fm_without_a_budget_needs_everyones_consent(serving, bureau):
    model = vfl.HomoFMClassifier(rounds=2, random_state=0, n_jobs=1)
    own = vfl.Party("bank", OWN, "id", "y", unsafe_algorithms=["homo-fm"])
    with serving() as (unwilling, remote):
        with pytest.raises(vfl.Error, match=r"policy \(unsafe_algorithms\).*privacy budget"):
            model.fit([own, remote])
        bureau.write_policy('limits.unsafe_algorithms = ["homo-fm"]\nfloors.cells_per_sum = 999')
        with pytest.raises(vfl.Error, match=r"own data is kept back \(unsafe_algorithms\)"):
            model.fit([unwilling, remote])
        factors = model.fit([own, remote]).factors_
    np.testing.assert_allclose(factors, model.fit([own, party("b", THEIRS)]).factors_, atol=1e-6)


@pytest.mark.parametrize(
    "again",
    [
        slow({}),
        slow({"name": "renamed"}),
        {"name": "renamed", "table": THEIRS.assign(id=range(600))[1:]},
        slow({"name": "renamed", "table": THEIRS.assign(a=THEIRS.a + 1)}),
        slow({"table": people(1800)[1200:]}),
    ],
    ids=["restarted", "renamed", "new ids", "new values", "new rows"],
)
def test_max_epsilon_is_a_total_until_it_is_raised(serving, bureau, again):
    bureau.write_policy("horizontal = {max_epsilon = 5}")
    with serving() as parties:
        fit(parties, 4)
    precision = [dp_accounting.get_sigma_gaussian(e, 1e-5) ** -2 for e in (5, 4)]
    left = dp_accounting.get_epsilon_gaussian(np.subtract(*precision) ** -0.5, 1e-5)
    with serving(**again) as parties:
        with pytest.raises(
            vfl.Error, match=f"covers a job of epsilon {left // 0.1 / 10:.1f}.*raise"
        ):
            fit(parties, 4)
        bureau.write_policy("horizontal = {max_epsilon = 7}")
        fit(parties, 4)
    assert [entry["event"] for entry in bureau.log()].count("refused") == 1


@pytest.mark.full_size
def test_another_table_has_a_total_of_its_own(serving, bureau):
    bureau.write_policy("horizontal = {max_epsilon = 5}")
    for table, name in [(THEIRS, "loans"), (people(1800)[1200:], "cards")]:
        with serving(table, name) as parties:
            assert fit(parties, 4).epsilon_ > 3.9


@pytest.mark.full_size
def test_the_default_total_binds_the_coordinators_own_table_too(serving, bureau):
    bureau.write_policy("horizontal = {max_epsilon = 50}")
    with serving() as parties:
        fit(parties, 8)
        with pytest.raises(vfl.Error, match=r"coordinator's own data.*together spend epsilon 10"):
            fit(parties, 8)


@pytest.mark.filterwarnings("ignore:Resuming", "ignore:Training ended early")
def test_a_resumed_job_pays_once(serving, bureau):
    bureau.write_policy("horizontal = {max_epsilon = 4}")
    with serving() as parties:
        interrupted_fit(parties, 2 * 6, protocol.Task, lambda p: fit(p, 4, max_iter=8))
        assert fit(parties, 4, max_iter=8).n_iter_ >= 7
        with pytest.raises(vfl.Error, match="max_epsilon"):
            fit(parties, 2)


def test_jobs_side_by_side_cannot_both_spend_the_last_of_it(bureau):
    budget, ready = Budget(1, 1e-5, "record", None, 1), threading.Barrier(2)

    def spend(_):
        with Ledger(bureau.home) as ledger:
            own = guard(ledger, budget=budget, max_epsilon=1)
            own.approve_start()
            ready.wait()
            with contextlib.suppress(vfl.Error):
                return own.charge(None, share_of(budget, 0.6)) or 1
        return 0

    Ledger(bureau.home).__exit__()
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(spend, range(2))) == 1


def test_releases_compose_at_each_level_as_the_accountant_says(bureau):
    record, client = (Budget(3, 1e-5, level, None, 1) for level in ("record", "client"))
    with Ledger(bureau.home) as ledger:
        guard(ledger, budget=client).charge(None, Release(8))
        own, steps = guard(ledger, budget=record, max_epsilon=2), 0
        with contextlib.suppress(vfl.Error):
            while steps < 1000:
                own.charge(None, Release(2, 0.1, 20))
                steps += 20
        # A row's releases promise a client nothing, and so take nothing from its total.
        guard(ledger, budget=client, max_epsilon=1, level="client").charge(None, Release(8))

    def epsilon(count):
        step = dp_accounting.PoissonSampledDpEvent(0.1, dp_accounting.GaussianDpEvent(2))
        accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
        accountant.compose(dp_accounting.GaussianDpEvent(4)).compose(step, count)
        return accountant.get_epsilon(1e-5)

    assert epsilon(steps) <= 2 < epsilon(steps + 20)


@pytest.mark.parametrize("weak", [vfl.DP(11), vfl.DP(1, 0.01)])
def test_a_token_budget_does_not_lift_the_floors(serving, bureau, bank, weak):
    bank.write_policy(
        "horizontal = {unsafe_weak_budgets = true, max_epsilon = 99, max_delta = 0.1}"
    )
    bureau.write_policy("horizontal = {max_epsilon = 99, max_delta = 0.1}")
    with serving(THEIRS[:20]) as parties, pytest.raises(vfl.Error, match="unsafe_weak_budgets"):
        fit(parties, privacy=weak, **KNOWN)


def test_a_released_logs_jobs_count_at_max_epsilon(serving, bureau):
    when = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC).isoformat()
    entry = {"time": when, "peer": "bank", "event": "started", "action": "train", "table": "loans"}
    lines = [json.dumps(entry | {"job": job, "algorithm": "homo-lr"}) + "\n" for job in "ab"]
    (bureau.home.path / "log.jsonl").write_text("".join(lines))
    bureau.write_policy("horizontal = {max_epsilon = 2}")
    for name in ("loans", "renamed"):
        with serving(name=name) as parties, pytest.raises(vfl.Error, match="job of epsilon 0\\."):
            fit(parties, 1)
    bureau.write_policy(f"horizontal = {{max_epsilon = {2.2 * math.sqrt(3)}}}")
    with serving() as parties:
        fit(parties, 2)
        with pytest.raises(vfl.Error, match="max_epsilon"):
            fit(parties, 2)


def test_a_coordinators_own_examples_need_a_budget_too(serving):
    examples = torch.zeros(4, 2), torch.tensor([0, 1, 0, 1])
    with serving() as (_, remote), pytest.raises(vfl.Error, match=r"own data.*unsafe_share_models"):
        Federation(torch.nn.Linear(2, 2)).fit([examples, remote])
    with pytest.raises(vfl.Error, match="unsafe_share_models"):
        serve(
            torch.nn.Linear(2, 2), Forgettable(examples, label=1), table="t", listen="127.0.0.1:0"
        )


@pytest.mark.full_size
def test_a_server_that_is_killed_as_it_answers_has_paid_for_that_answer(bank, bureau, started):
    THEIRS.to_csv(bureau.folder / "loans.csv", index=False)
    fault = ["KILL", "sum/vector/1", 3, bureau.folder / "fault"]
    server = started(bureau.spawn_server("loans.csv", "--label", "y", fault=fault))
    with pytest.raises(vfl.Error):
        fit([party("bank", OWN), bank.connect(bureau, port_of(server))], 4)
    assert server.wait() == -9
    with Ledger(bureau.home) as ledger, ledger.transaction() as db:
        assert db.execute("SELECT sum(count) FROM dp_releases").fetchone() == (3,)


@pytest.mark.full_size
def test_several_classes_reach_the_pooled_model_though_a_party_lacks_one(serving):
    table = TABLE.assign(y=np.where((TABLE.c > 0.8) & (TABLE.index % 4 > 0), 2, TABLE.y))
    own, theirs = table[:600], table[600:].query("y != 2")
    with serving(theirs, own=own) as parties:
        model = fit(parties)
    expected = fit([party("bank", own), party("bureau", theirs)])
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
