"""A connection that cannot be made, or soon cannot, is explained by its true cause."""

import contextlib
import datetime
import socket
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import vfl
from tests.network.test_transport import listening
from tests.support import banks_of, made_table, parties_of
from vfl._net import certificates, grpc_link
from vfl._net.handshake import PROTOCOL, Hello
from vfl._net.home import Identity, Peer
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import Channel

GUEST, HOST = parties_of(made_table(200))
FAULTS = {
    "secp521r1": {"curve": ec.SECP521R1()},
    "brainpoolP256r1": {"curve": ec.BrainpoolP256R1()},
    "not valid until": {"days": (2, 400)},
    "expired on": {"days": (-400, -1)},
}


def certified(name, issuer=None, curve=None, days=(-1, 400), ca=False):
    """An identity, which no command has checked."""
    key = ec.generate_private_key(curve or ec.SECP256R1())
    subject, signer = x509.Name.from_rfc4514_string(f"CN={name}"), key
    if issuer:
        signer = serialization.load_pem_private_key(issuer.key.encode(), None)
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        x509.Name.from_rfc4514_string(f"CN={issuer.name}") if issuer else subject,
        *(subject, key.public_key(), x509.random_serial_number()),
        *(now + datetime.timedelta(day) for day in days),
    )
    builder = builder.add_extension(x509.BasicConstraints(ca, None), True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    own = certificates.to_pem([builder.sign(signer, hashes.SHA256())])
    return Identity(name, certificates._key_pem(key), own + (issuer.certificate if issuer else ""))


def give(site, identity, peer, trusted=None):
    site.home.set_identity(identity)
    peer.home.trust(Peer(site.name, (trusted or identity).certificate, None))


def align(bank, port):
    bank.home.trust(Peer("bureau", bank.home.peer("bureau").certificate, f"127.0.0.1:{port}"))
    return len(vfl.align([GUEST, bank.remote("bureau")], n_jobs=1)[0].table)


@pytest.mark.parametrize("cause", FAULTS)
def test_init_and_trust_refuse_what_tls_would(bank, capsys, cause):
    new, old = certified("bank", **FAULTS[cause]), bank.home.identity()
    (bank.folder / "new.key").write_text(new.key)
    (bank.folder / "new.pem").write_text(new.certificate)
    for command in ("init bank --replace --key new.key --certificate new.pem", "trust new.pem"):
        assert bank.cli(*command.split()) == 1
        assert cause in capsys.readouterr().err
    assert (bank.home.identity(), bank.home.peers()) == (old, [])


@pytest.mark.parametrize("cause", FAULTS)
def test_a_stored_certificate_is_blamed_by_its_owner_and_its_peer(bank, bureau, cause):
    bank.trust(bureau)
    give(bank, certified("bank", **FAULTS[cause]), bureau)
    with pytest.raises(vfl.Error, match=f"Your own certificate .*{cause}"), bank.server():
        pass
    with pytest.warns(vfl.DataWarning, match=f"trust for bank .*{cause}"):
        server = bureau.server(customers=HOST.table)
    with server:
        with pytest.raises(vfl.Error, match=f"Your own certificate .*{cause}"):
            align(bank, server.port)
        bureau.home.trust(
            Peer("bank", bank.home.identity().certificate, f"127.0.0.1:{server.port}")
        )
        with pytest.raises(vfl.Error, match=f"trust for bank .*{cause}"):
            vfl.prepare(bureau.remote("bank"), unsafe_linkable_days=1, n_jobs=1)


def test_a_ca_may_have_p521_but_not_brainpool(bank, bureau):
    for site, peer in [(bank, bureau), (bureau, bank)]:
        ca = certified(f"ca-of-{site.name}", curve=ec.SECP521R1(), ca=True)
        give(site, certified(site.name, ca, ec.SECP384R1()), peer, ca)
    with bureau.server(customers=HOST.table) as server:
        assert align(bank, server.port) == 200
        ca = certified("ca", curve=ec.BrainpoolP256R1(), ca=True)
        give(bank, certified("bank", ca), bureau, ca)
        with pytest.raises(vfl.Error, match="an issuer that has a key on the curve brainpool"):
            align(bank, server.port)


@pytest.mark.parametrize(("days", "cause"), [((2, 9), "not valid yet"), ((-9, -1), "must renew")])
def test_a_guest_learns_that_its_hosts_dates_are_wrong(bank, bureau, monkeypatch, days, cause):
    ca = certified("ca", ca=True)
    give(bureau, certified("bureau", ca, days=days), bank, ca)
    with monkeypatch.context() as at_another_time:
        at_another_time.setattr(grpc_link, "check_usable", lambda *_, **__: None)
        server = bureau.server(customers=HOST.table)
    with server, pytest.raises(vfl.Error, match=cause):
        align(bank, server.port)


def test_both_parties_hear_of_a_certificate_near_its_end(bank, bureau):
    give(bureau, certified("bureau", days=(-360, 5)), bank)
    with pytest.warns(vfl.DataWarning, match="Your own certificate expires on"):
        server = bureau.server(customers=HOST.table)
    with server, pytest.warns(vfl.DataWarning, match="expires on") as at_each_job:
        assert align(bank, server.port) == 200
    assert {str(warning.message).partition(" expires")[0] for warning in at_each_job} == {
        "The certificate that you trust for bureau",
        "Your own certificate",
    }


def test_a_fresh_certificate_for_a_few_days_gets_no_warning(bank, bureau):
    give(bureau, certified("bureau", days=(-1, 5)), bank)
    with bureau.server(customers=HOST.table) as server:
        assert align(bank, server.port) == 200


@pytest.fixture
def closed_port():
    with contextlib.ExitStack() as stack:
        yield lambda: bound(stack.enter_context(socket.socket()))


def bound(unused):
    unused.bind(("127.0.0.1", 0))
    return unused.getsockname()[1]


@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy"])
def test_a_dead_proxy_is_blamed_only_when_it_is_used(
    bank, bureau, monkeypatch, closed_port, variable
):
    for name in ("grpc_proxy", "https_proxy", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, f"http://me:hunter2@127.0.0.1:{closed_port()}")
    bank.trust(bureau)
    with bureau.server(customers=HOST.table) as server:
        with pytest.raises(vfl.Error, match=f"proxy that {variable} names") as caught:
            align(bank, server.port)
        assert "hunter2" not in str(caught.value)
        monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
        assert align(bank, server.port) == 200
    with pytest.raises(vfl.Error, match="Nothing listens"):
        align(bank, closed_port())


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_host_names_no_trusted_peer_to_a_stranger(bureau, version):
    context, heard = ssl.create_default_context(cafile=bureau.certificate), {}
    context.maximum_version = version
    # The only public view of a handshake is the ciphertext.
    context._msg_callback = lambda _, way, __, ___, kind, data: heard.update({(way, kind): data})
    with (
        bureau.server(customers=HOST.table) as server,
        socket.create_connection(("127.0.0.1", server.port)) as connection,
        contextlib.suppress(ssl.SSLError, ConnectionError),  # It has no certificate to give.
    ):
        context.wrap_socket(connection, server_hostname="bureau").close()
    assert ("read", ssl._TLSMessageType.CERTIFICATE_REQUEST) in heard
    assert b"bureau" in heard["read", ssl._TLSMessageType.CERTIFICATE]
    assert not [kind for kind, data in heard.items() if b"bank" in data]


def with_another_seal(link):
    Channel(link, "peer").send(Hello(PROTOCOL, f"{vfl.__version__}+seal4.1"))
    link.receive()


def test_a_guest_and_a_coordinator_name_both_seal_versions(bank, bureau):
    both = r"bureau has Microsoft SEAL 4\.1, and its peer has SEAL 4\.3.*tenseal"
    with listening(bank, bureau, with_another_seal):
        with pytest.raises(vfl.Error, match=both):
            vfl.align([GUEST, bank.remote("bureau")], n_jobs=1)
        with pytest.raises(vfl.Error, match=both):
            parties = [*banks_of(made_table(900), 2), bank.remote("bureau")]
            vfl.HomoLogisticRegression(aggregation="ckks", n_jobs=1).fit(parties)


def test_a_host_names_both_seal_versions(bank, bureau):
    with bureau.server(customers=HOST.table) as server:
        credentials = bank.connect(bureau, server.port)._credentials()
        with (
            pytest.raises(vfl.Error, match=r"bank has Microsoft SEAL 4\.1"),
            grpc_link.dial(*credentials, Alarm()) as link,
        ):
            with_another_seal(link)
            link.send(b"a request")
            link.receive()
