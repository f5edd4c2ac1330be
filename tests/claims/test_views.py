"""What each party's recorded view of a real run shows. Each check has a control that fails it."""

import contextlib
import hashlib
import re

import msgspec
import numpy as np
import phe
import pytest

import vfl
from tests.claims.jobs import EVERYTHING, JOBS, TABLE
from tests.support import ROOT, fit, parties_of
from vfl._transport.recording import recorded_views
from vfl._vertical import fitting
from vfl._vertical.protocols import (
    declared,
    fm_gradients,
    fm_scores,
    host_streams,
    residuals,
    scoring,
    svd_training,
)
from vfl_crypto import bfv, column_products, padded_sums, randomness, row_products, shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.paillier.batches import PaillierKey
from vfl_crypto.paillier.keys import unpack_integers
from vfl_crypto.paillier.packing import Packing

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def received(view):
    return [msgspec.msgpack.decode(crossing.data) for crossing in view if crossing.received]


def undeclared(views, declaration):
    """Reads the bytes alone: each message's tag and fields must be those of a declared type."""
    found = set()
    for party, view in views.items():
        kinds = declaration.to_guest if party in ("bank", "coordinator") else declaration.to_host
        allowed = {(kind.tag(), *kind.__struct_fields__) for kind in kinds}
        assert received(view)
        found |= {(m["type"], *list(m)[1:]) for m in received(view)} - allowed
    return found


@pytest.mark.parametrize("name", JOBS)
def test_only_declared_messages_cross(name):
    job = JOBS[name]
    with recorded_views() as views:
        model = job.fit()
    assert len(views) == job.hosts + 1
    assert undeclared(views, job.training) == set()
    with recorded_views() as views:
        job.predict(model)
    assert undeclared(views, job.scoring) == set()


def test_the_traffic_that_is_reported_is_what_crossed():
    with recorded_views() as views:
        model = JOBS["taylor"].fit()
    assert model._bytes_crossed == sum(len(crossing.data) for crossing in views["bank"])


def test_the_manual_describes_exactly_the_declared_messages():
    manual = "".join(page.read_text() for page in (ROOT / "docs" / "protocols").iterdir())
    tags = {kind.tag() for kind in EVERYTHING.to_host + EVERYTHING.to_guest}
    assert set(re.findall(r"`(\w+/[\w-]+/\d+)`", manual)) == tags


def test_control_an_undeclared_message_is_caught(monkeypatch):
    class PlainScores(Message, tag="leak/1"):
        scores: bytes

    def finish_and_leak(guest, part):
        finish(guest, part)
        guest.send(PlainScores(b"per-row"))

    def finish_and_read(hosts, solution):
        return (read(hosts, solution), hosts[0].receive(PlainScores))[0]

    finish, read = fitting.host_finish, fitting.guest_finish
    monkeypatch.setattr(fitting, "host_finish", finish_and_leak)
    monkeypatch.setattr(fitting, "guest_finish", finish_and_read)
    with recorded_views() as views:
        fit(parties_of(TABLE), sigmoid="taylor")
    assert undeclared(views, declared.TRAIN_QUADRATIC) == {("leak/1", "scores")}


def test_no_id_or_column_name_crosses():
    table = TABLE.assign(id="customer-" + TABLE.id).rename(
        columns=lambda c: c + "-name" * (c[0] in "ghk")
    )
    with recorded_views() as views:
        fit(parties_of(table), max_iter=1).predict(parties_of(table))
    everything = b"".join(crossing.data for crossing in views["bank"])
    for secret in (b"customer-", b"0-name", b"1-name", hashlib.sha256(b"customer-c0").digest()[:8]):
        assert secret not in everything


@contextlib.contextmanager
def repeatable_job():
    """Fix the row order and rotations, so that only masks can differ, and note each key."""
    keys = {"columns": {}, "pads": {}, "bfv": []}

    def encrypt(layout, *arguments, encrypt=column_products.Owner.encrypt):
        owner, messages = encrypt(layout, *arguments)
        keys["columns"][messages[0].modulus] = (owner._key, layout.packing.slot_bits)
        return owner, messages

    def holder(self, layout, *arguments, make=padded_sums.Holder.__init__):
        make(self, layout, *arguments)
        keys["pads"][self.offer.modulus] = (self._key, layout.packing.slot_bits)

    def lattice_key(make=bfv.SecretKey):
        keys["bfv"].append(make())
        return keys["bfv"][-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(randomness, "permutation", np.arange)
        patch.setattr(randomness, "rotation", np.eye)
        patch.setattr(column_products.Owner, "encrypt", encrypt)
        patch.setattr(padded_sums.Holder, "__init__", holder)
        patch.setattr(bfv, "SecretKey", lattice_key)
        yield keys


def paillier_slots(data, key, slot_bits):
    reference = phe.PaillierPrivateKey(phe.PaillierPublicKey(key.p * key.q), key.p, key.q)
    for ciphertext in unpack_integers(data, 512):
        plaintext = reference.raw_decrypt(int(ciphertext))
        if plaintext.bit_length() <= 2047 // slot_bits * slot_bits:
            yield from (
                (plaintext >> at) % 2**slot_bits for at in range(0, 2048 - slot_bits, slot_bits)
            )


OPEN_BY_DESIGN = {"train/intercept-share/1", "svd/user-total/1"}
UNDER_PAILLIER = {
    column_products.MaskedProducts.tag(): "columns",
    padded_sums.MaskedPadSums.tag(): "pads",
}


def masked_values(name):
    """Everything that a party can decrypt or read and that should be masked, by kind."""
    job = JOBS[name]
    with repeatable_job() as keys, recorded_views() as views:
        model = job.fit()
        # With one host, a linear model's terms are the declared output.
        if job.hosts > 1 or "fm" in name:
            job.predict(model)
    values = {}
    for party, view in views.items():
        messages = [(msgspec.msgpack.decode(c.data), c.received) for c in view]
        theirs = {m["modulus"] for m, came in messages if came and "modulus" in m}
        own = {m["modulus"] for m, came in messages if not came and "modulus" in m} - theirs
        lattice_keys = iter(keys["bfv"])
        for message, came in messages:
            kind = message["type"]
            if kind == row_products.LatticeKey.tag():
                lattice = next(lattice_keys)
            if not came:
                continue
            if kind in UNDER_PAILLIER:
                held = [key for n, key in keys[UNDER_PAILLIER[kind]].items() if n in own]
                found = [s for key in held for s in paillier_slots(message["ciphertexts"], *key)]
            elif kind == row_products.MaskedRowProducts.tag():
                found = lattice.decrypt(message["ciphertext"]).tolist()
            elif "share" in message and kind not in OPEN_BY_DESIGN:
                found = np.frombuffer(message["share"], "<i8").tolist()
            else:
                continue
            values.setdefault((party, kind), []).extend(found)
    return values


def kinds_that_repeat(job):
    first, second = masked_values(job), masked_values(job)
    assert first.keys() == second.keys()
    assert first
    assert all(values for (party, _), values in first.items() if party != "bank")
    both = {place: first[place] + second[place] for place in first}
    return {kind for (_, kind), values in both.items() if len(set(values)) < len(values)}


@pytest.mark.fresh_keys
@pytest.mark.parametrize("job", [job for job in JOBS if "two hosts" in job or "weighted" in job])
def test_no_masked_value_repeats_when_a_job_runs_twice(job):
    assert kinds_that_repeat(job) == set()


def constant_paillier_masks(self):
    return [self.bound + (1 << 70)] * self.slots


def one_constant_slot(self, draw=Packing.draw_masks):
    return [*draw(self)[:-1], self.bound]


def reused_lattice_mask(*shape, uniform=shares.uniform, **source):
    return uniform(*shape, **(source or {"source": randomness.key_stream(b"same", b"")}))


@pytest.mark.parametrize(
    ("job", "sabotage", "exposed"),
    [
        (
            "taylor",
            (Packing, "draw_masks", constant_paillier_masks),
            column_products.MaskedProducts,
        ),
        ("taylor", (Packing, "draw_masks", one_constant_slot), column_products.MaskedProducts),
        ("exact", (shares, "uniform", reused_lattice_mask), row_products.MaskedRowProducts),
        ("exact, two hosts", (host_streams, "key_stream", lambda *_: bytes), residuals.ScoreShare),
        ("taylor, two hosts", (host_streams, "key_stream", lambda *_: bytes), scoring.ScoreTerms),
        ("fm", (shares, "uniform", reused_lattice_mask), fm_gradients.PaddedShare),
        ("fm, two hosts", (host_streams, "key_stream", lambda *_: bytes), fm_scores.TermShare),
        ("svd, two hosts", (host_streams, "key_stream", lambda *_: bytes), svd_training.UserShare),
    ],
)
def test_control_a_missing_or_reused_mask_is_caught(monkeypatch, job, sabotage, exposed):
    monkeypatch.setattr(*sabotage)
    assert exposed.tag() in kinds_that_repeat(job)


def test_a_hosts_coordinates_are_fresh_in_each_run():
    finals = []
    for _ in range(2):
        with recorded_views() as views:
            fit(parties_of(TABLE), sigmoid="taylor")
        finals.append(np.frombuffer(received(views["bureau"])[-2]["weights"]))
    assert np.linalg.norm(finals[0]) == pytest.approx(np.linalg.norm(finals[1]), rel=1e-3)
    assert np.abs(finals[0] - finals[1]).max() > 1e-3


@pytest.mark.parametrize("sender", ["bank", "bureau"])
def test_a_peers_1024_bit_key_is_refused(monkeypatch, sender):
    weak = phe.generate_paillier_keypair(n_length=1024)[0].n.to_bytes(128)

    def send(self, message, send=Channel.send):
        swap = isinstance(message, PaillierKey) and self.peer != sender
        send(self, PaillierKey(weak) if swap else message)

    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(vfl.Error, match="1024 bits is refused"):
        fit(parties_of(TABLE))
