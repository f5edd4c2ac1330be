"""Each kind of sum against numpy's, with clients that drop out and a coordinator that cheats."""

import functools
import hashlib
import itertools
import os

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import hypergeom

import vfl
from tests.support import run_roles
from vfl._session.recording import recorded_views
from vfl_crypto.channel import Channel
from vfl_crypto.errors import PeerLostError
from vfl_crypto.sums import encrypted, graph, masked, plain, schemes, shamir
from vfl_crypto.sums.rounds import Clients, Round, Signer, TooFewClientsError, pack_clients
from vfl_crypto.workers import Workers

STAGES = ["adverts", "sealed-shares", "vector", "confirmations", "revealed"]
KEYS = [Ed25519PrivateKey.generate() for _ in range(100)]
PUBLIC_KEYS = [key.public_key() for key in KEYS]


def vectors(clients, size=3):
    values = np.random.default_rng(0).integers(-(2**63), 2**63, (clients, size))
    values[:, :2] = [-(2**63), 2**63 - 1]
    return values


def a_round(clients, threshold, size=3):
    return Round(os.urandom(32), os.urandom(32), list(range(clients)), threshold, 1, size)


class Leaving:
    """A client's channel, which hangs up instead of sending the message of some stage."""

    def __init__(self, channel, stage):
        self._channel, self._tag, self.receive = channel, f"sum/{stage}/1", channel.receive

    def send(self, message):
        if message.tag() == self._tag:
            self._channel._link.send(b"")
            raise PeerLostError("gone")
        self._channel.send(message)


class Noticing:
    """The coordinator's link, for which an empty message is a lost connection."""

    def __init__(self, link):
        self._link, self.send = link, link.send

    def receive(self):
        if not (data := self._link.receive()):
            raise PeerLostError("A client is gone.")
        return data


def run_sum(round, values, drops=None, kind=masked, make=None, rounds_seen=None):
    """`drops` gives the stage at which each client leaves, if it does."""
    holder = len(values) - 1

    def coordinator(channels, workers):
        for channel in channels:
            channel._link = Noticing(channel._link)
        options = [holder, functools.partial(make, workers)] if make else []
        try:
            return kind.Coordinator(Clients(channels), *options).collect(round)
        except TooFewClientsError as error:
            for channel in channels:
                channel._link.send(b"")
            return error

    def client(me, channel, workers):
        channel._link = Noticing(channel._link)
        options = [] if kind is plain else [Signer(me, KEYS[me], PUBLIC_KEYS)]
        options += [holder, functools.partial(make, workers)] if make else []
        try:
            own = kind.Client(Leaving(channel, (drops or {}).get(me)), *options)
            own.contribute((rounds_seen or {}).get(me, round), values[me])
        except PeerLostError:
            pass

    return run_roles(coordinator, *(functools.partial(client, me) for me in round.clients))[0]


def tags_received(views):
    return [msgspec.msgpack.decode(c.data)["type"] for c in views["guest"] if c.received]


@pytest.mark.parametrize(
    "leavers", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.full_size) for n in (3, 4, 5))]
)
def test_every_pattern_of_dropouts_among_five_clients(leavers):
    for who in itertools.combinations(range(5), leavers):
        for stages in itertools.product(STAGES, repeat=leavers):
            check_pattern(dict(zip(who, stages, strict=True)))


def test_three_dropouts_at_any_stages_open_nothing():
    for number, stages in enumerate(itertools.product(STAGES, repeat=3)):
        check_pattern({(number + at) % 5: stage for at, stage in enumerate(stages)})


def check_pattern(drops):
    values = vectors(5)
    with recorded_views() as views:
        result = run_sum(a_round(5, 3), values, drops)
    if len(drops) > 2:
        assert isinstance(result, TooFewClientsError)
        # Three shares rebuild a secret, so with fewer no mask can be removed.
        assert tags_received(views).count("sum/revealed/1") < 3
        return
    survivors = [c for c in range(5) if drops.get(c) not in STAGES[:3]]
    assert result[1] == survivors
    assert result[0].tolist() == values[survivors].sum(axis=0).tolist()


def test_a_hundred_clients_use_a_sparse_graph_and_survive_the_most_dropouts():
    values, drops = vectors(100), {c: STAGES[c % 4] for c in range(0, 100, 5)}
    round = a_round(100, 80)
    assert graph.Graph(round).degree < 50
    total, survivors = run_sum(round, values, drops)
    assert len(survivors) == 85
    assert (total == values[survivors].sum(axis=0)).all()


@pytest.mark.parametrize(("clients", "threshold"), [(100, 67), (100, 95), (1024, 683)])
def test_the_sparse_graph_meets_bells_bounds_and_is_symmetric(clients, threshold):
    degree, needed = graph.shape(clients, threshold, 1)
    corrupt, dropped = np.ceil(0.05 * clients), clients - threshold
    cut = ((corrupt + dropped) / clients) ** (degree / 2)
    assert hypergeom(clients - 1, corrupt, degree).sf(needed - 1) + cut < 2**-40 / clients
    assert hypergeom(clients - 1, threshold - 1, degree).cdf(needed) < 2**-30 / clients
    ring = graph.Graph(a_round(clients, threshold))
    assert degree < clients - 1
    assert all(7 in ring.holders(other) for other in ring.holders(7))
    assert set(ring.holders(7)) != set(graph.Graph(a_round(clients, threshold)).holders(7))


@given(st.binary(min_size=32, max_size=32), st.permutations(range(6)), st.integers(1, 6))
def test_any_threshold_of_shamir_shares_gives_the_secret_and_fewer_do_not(secret, order, threshold):
    shares = shamir.split(secret, range(6), threshold)
    assert shamir.combine({c: shares[c] for c in order[:threshold]}, threshold) == secret
    if threshold > 1:
        assert shamir.combine({c: shares[c] for c in order[: threshold - 1]}, threshold) != secret


@given(st.binary(min_size=32, max_size=32), st.integers(1, 5), st.integers(0, 1000))
def test_shamir_shares_lie_on_a_polynomial_of_exactly_the_thresholds_degree(secret, threshold, at):
    held = shamir.split(secret, range(at, at + threshold + 1), threshold)
    values = np.array([int.from_bytes(share) for share in held.values()], object)
    # Finite differences, which owe nothing to `combine`.
    assert np.diff(values, threshold)[0] % shamir.PRIME == 0
    assert threshold == 1 or np.diff(values, threshold - 1)[0] % shamir.PRIME != 0


def test_a_graph_is_complete_when_no_sparse_one_is_safe():
    assert graph.shape(40, 21, 19) == (39, 21)


def test_a_dropouts_masks_cancel_in_a_vector_of_several_blocks():
    values = vectors(3, 20_000)
    total, _ = run_sum(a_round(3, 2, 20_000), values, {1: "vector"})
    assert (total == values[0] + values[2]).all()


def test_masks_are_fresh_and_cover_all_64_bits():
    zeros, round, seen = np.zeros((3, 40_000), np.int64), a_round(3, 2, 40_000), []
    for _ in range(2):
        with recorded_views() as views:
            assert not run_sum(round, zeros)[0].any()
        messages = [msgspec.msgpack.decode(c.data) for c in views["guest"] if c.received]
        seen += [np.frombuffer(m["values"], np.uint64) for m in messages if "values" in m]
    everything = np.concatenate(seen)
    assert len(np.unique(everything)) == 6 * 40_000
    assert (
        np.abs(np.unpackbits(everything.view(np.uint8)).reshape(-1, 64).mean(0) - 0.5).max() < 0.01
    )


def test_clients_that_were_sent_different_models_refuse_each_others_keys():
    round = a_round(3, 2)
    other = Round(hashlib.sha256(b"another model").digest(), *list(vars(round).values())[1:])
    with pytest.raises(vfl.Error, match="did not sign for this round and model"):
        run_sum(round, vectors(3), rounds_seen={1: other})


def another_key(message):
    return masked.Adverts(message.records[:-128] + os.urandom(64) + message.records[-64:])


@pytest.mark.parametrize(
    ("kind", "forge", "complaint"),
    [
        (masked.Adverts, another_key, "did not sign"),
        (masked.Adverts, lambda m: masked.Adverts(m.records[:260]), "too few keys"),
        (masked.Adverts, lambda m: masked.Adverts(m.records[:520] + m.records[130:260]), "twice"),
        (masked.SealedShares, lambda m: masked.SealedShares(m.records[:-9] + bytes(9)), "not seal"),
        (masked.Survivors, lambda m: masked.Survivors(pack_clients([0, 1])), "too few survivors"),
        (
            masked.Survivors,
            lambda m: masked.Survivors(pack_clients(range(4))),
            "wrong size|did not sign",  # That client and its neighbours race to refuse.
        ),
        (masked.Confirmations, lambda m: masked.Confirmations(m.records[:132]), "too few conf"),
    ],
)
def test_a_client_reveals_nothing_to_a_coordinator_that_cheats(monkeypatch, kind, forge, complaint):
    def send(self, message, send=Channel.send):
        send(
            self, forge(message) if isinstance(message, kind) and self.peer == "host0" else message
        )

    monkeypatch.setattr(Channel, "send", send)
    with recorded_views() as views, pytest.raises(vfl.Error, match=complaint):
        run_sum(a_round(5, 3), vectors(5))
    assert not any(b"sum/revealed" in crossing.data for crossing in views["host0"])


SCHEMES = {
    "paillier": functools.partial(schemes.Paillier, 2048),
    "ckks": lambda workers, key: schemes.Ckks(key),
}


@pytest.mark.parametrize(("name", "size"), [("plain", 9), ("paillier", 28), ("ckks", 1025)])
def test_the_other_sums_are_exact_and_outlive_a_client(name, size):
    options = {"kind": plain} if name == "plain" else {"kind": encrypted, "make": SCHEMES[name]}
    values, stage = vectors(4, size), "vector" if name == "plain" else "encrypted"
    total, counted = run_sum(a_round(4, 3, size), values, {1: stage}, **options)
    assert counted == [0, 2, 3]
    assert (total == values[counted].sum(axis=0)).all()
    result = run_sum(a_round(4, 3, size), values, {0: stage, 1: stage}, **options)
    assert isinstance(result, TooFewClientsError)


def test_ckks_stays_exact_for_the_most_clients_and_shares_no_secret():
    holder = schemes.Ckks(None)
    public, values = schemes.Ckks(holder.public_key()), vectors(1, 1024)[0]
    assert not public._context.has_secret_key()
    total = public.load(public.encrypt(values), 1024)
    for _ in range(10):  # The same noise 1,024 times, which is worse than independent noises.
        total = public.add(total, public.load(public.save(total), 1024))
    assert (holder.decrypt(holder.load(public.save(total), 1024), 1024) == values * 1024).all()


def test_a_coordinator_cannot_swap_the_key_for_its_own(monkeypatch):
    def send(self, message, send=Channel.send):
        if isinstance(message, encrypted.SumKey) and self.peer == "host0":
            message = encrypted.SumKey(schemes.Ckks(None).public_key(), message.signature)
        send(self, message)

    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(vfl.Error, match="did not sign"):
        run_sum(a_round(3, 2), vectors(3), kind=encrypted, make=SCHEMES["ckks"])


@pytest.mark.parametrize("name", SCHEMES)
def test_encrypted_vectors_add_as_integers_modulo_2_to_the_64(name):
    scheme = SCHEMES[name](Workers(), None)
    edges = st.sampled_from([-(2**63), 2**63 - 1, -(2**31), 2**31, -1])

    @settings(max_examples=5 if name == "paillier" else 20)
    @given(arrays(np.int64, (2, 5), elements=edges | st.integers(-(2**63), 2**63 - 1)))
    def check(values):
        total = scheme.add(*(scheme.load(scheme.encrypt(row), 5) for row in values))
        expected = (values.astype(object).sum(axis=0) + 2**63) % 2**64 - 2**63
        assert scheme.decrypt(total, 5).tolist() == expected.tolist()

    check()


def test_no_encrypted_sum_opens_without_the_key_holder():
    with pytest.raises(PeerLostError, match="A client is gone"):
        run_sum(a_round(3, 2), vectors(3), {2: "encrypted"}, encrypted, SCHEMES["ckks"])


def test_a_lost_client_is_never_asked_again():
    asked, clients = [], Clients(["a", "b", "c"])

    def step(client, channel):
        asked.append(channel)
        if client == 1:
            raise PeerLostError("gone")

    for _ in range(2):
        assert [client for client, _ in clients.each(range(3), step)] == clients.live() == [0, 2]
    assert asked == ["a", "b", "c", "a", "c"]


def test_a_signed_key_of_low_order_is_refused(monkeypatch):
    def send(self, message, send=Channel.send):
        if isinstance(message, masked.Adverts) and message.records[:2] == bytes(2):
            keys = bytes(32) + message.records[34:66]
            advert = keys + Signer(0, KEYS[0], []).sign(b"advert", round.context, keys)
            if self.peer == "host1":
                message = masked.Adverts(bytes(2) + advert + message.records[130:])
        send(self, message)

    round = a_round(3, 2)
    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(vfl.Error, match="invalid X25519 key"):
        run_sum(round, vectors(3))
