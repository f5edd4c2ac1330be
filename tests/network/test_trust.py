import datetime

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import vfl
from tests.network.sites import Site
from tests.support import made_table, parties_of

GUEST, HOST = parties_of(made_table(200))


@pytest.fixture
def server(bureau):
    with bureau.server(customers=HOST.table) as server:
        yield server


def shared_rows(remote):
    return len(vfl.align([GUEST, remote], n_jobs=1)[0].table)


def issue(folder, file, name, issuer=None, *, ca=False, days=30, uses=None):
    """Write a key and its certificate chain, and return what is needed to issue under them."""
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name.from_rfc4514_string(f"CN={name},O={file}")
    signer, signer_name, above = issuer or (key, subject, b"")
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        signer_name, subject, key.public_key(), x509.random_serial_number()
    ).add_extension(x509.BasicConstraints(ca, None), critical=True)
    builder = builder.not_valid_before(now - datetime.timedelta(9))
    builder = builder.not_valid_after(now + datetime.timedelta(days))
    if not ca:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    if uses:
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), False)
    pem = serialization.Encoding.PEM
    chain = builder.sign(signer, hashes.SHA256()).public_bytes(pem) + above
    (folder / f"{file}.pem").write_bytes(chain)
    (folder / f"{file}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return key, subject, chain


def certified_site(folder, file, name, issuer, **options):
    issue(folder, file, name, issuer, **options)
    files = ["--key", folder / f"{file}.key", "--certificate", folder / f"{file}.pem"]
    return Site(folder / file, name, *files)


@pytest.mark.parametrize("name", ["stranger", "bank"])
def test_an_untrusted_certificate_is_turned_away(bank, bureau, server, tmp_path, name):
    stranger = Site(tmp_path / "stranger", name)
    with pytest.raises(vfl.Error, match=r"bureau.*may not trust your certificate"):
        shared_rows(stranger.connect(bureau, server.port))
    assert bureau.log() == []
    assert shared_rows(bank.connect(bureau, server.port)) == 200


@pytest.mark.parametrize("tls", [True, False])
def test_no_certificate_and_no_tls_are_turned_away(bank, bureau, server, tls):
    address, options = f"127.0.0.1:{server.port}", [("grpc.ssl_target_name_override", "bureau")]
    credentials = grpc.ssl_channel_credentials(bureau.certificate.read_bytes())
    channel = (
        grpc.secure_channel(address, credentials, options)
        if tls
        else grpc.insecure_channel(address)
    )
    with channel, pytest.raises(grpc.RpcError) as caught:
        next(channel.stream_stream("/vfl.Host/Job")(iter([b"\1hello"]), timeout=30))
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    assert shared_rows(bank.connect(bureau, server.port)) == 200


@pytest.mark.parametrize("name", ["bureau", "other"])
def test_the_guest_turns_away_a_host_that_it_does_not_trust(bank, bureau, tmp_path, name):
    impostor = Site(tmp_path / "impostor", name)
    impostor.trust(bank)
    if name == "other":  # Trusted too, but as someone else.
        bank.trust(impostor)
    with impostor.server(customers=HOST.table) as server:
        remote = bank.connect(bureau, server.port)
        with pytest.raises(vfl.Error, match="not the one that you trust"):
            shared_rows(remote)
    assert impostor.log() == []


def test_untrusting_takes_effect_without_a_restart(bank, bureau, server):
    remote = bank.connect(bureau, server.port)
    assert shared_rows(remote) == 200
    assert bureau.cli("untrust", "bank") == 0
    with pytest.raises(vfl.Error, match="may not trust"):
        shared_rows(remote)


def test_a_damaged_peer_file_locks_out_that_peer_alone(bank, bureau, server):
    (bureau.home.path / "peers" / "other.json").write_text("{")
    with pytest.warns(vfl.DataWarning, match="other.json is damaged"):
        assert shared_rows(bank.connect(bureau, server.port)) == 200
        assert bureau.cli("untrust", "other") == 0


def test_the_hosts_own_certificate_admits_nobody(bureau):
    assert bureau.cli("untrust", "bank") == 0
    with bureau.server(customers=HOST.table) as server:
        remote = bureau.connect(bureau, server.port)
        credentials = remote._credentials()
        assert bureau.cli("untrust", "bureau") == 0
        with pytest.MonkeyPatch.context() as patch, pytest.raises(vfl.Error, match="not trusted"):
            patch.setattr(type(remote), "_credentials", lambda self: credentials)
            shared_rows(remote)


def test_organisations_use_their_own_cas(bank, tmp_path):
    root = issue(tmp_path, "root", "root", ca=True)
    issuing = issue(tmp_path, "issuing", "issuing", root, ca=True)
    host = certified_site(tmp_path, "host", "vfl.bureau.example", root)
    lender = certified_site(tmp_path, "lender", "lender", issuing)
    assert host.cli("trust", tmp_path / "issuing.pem", "--name", "lender") == 0
    host.trust(bank)

    def remote_for(site):
        options = ["--name", host.name, "--address", f"127.0.0.1:{server.port}"]
        assert site.cli("trust", tmp_path / "root.pem", *options) == 0
        return site.remote(host.name)

    with host.server(customers=HOST.table) as server:
        assert shared_rows(remote_for(lender)) == shared_rows(remote_for(bank)) == 200
        # A CA that is trusted for one name cannot vouch for another, even a known one.
        for name in ("colleague", "bank"):
            with pytest.raises(vfl.Error, match="not trusted"):
                shared_rows(remote_for(certified_site(tmp_path, f"false-{name}", name, issuing)))
    assert {entry["peer"] for entry in host.log()} == {"lender", "bank"}


def test_a_certificate_for_clients_alone_cannot_serve(tmp_path):
    site = certified_site(tmp_path, "client", "client", None, uses=[x509.OID_CLIENT_AUTH])
    with pytest.raises(vfl.Error, match="does not allow server authentication"):
        site.server(customers=HOST.table)


def test_trust_shows_the_fingerprint_that_init_showed(bank, bureau, capsys):
    capsys.readouterr()
    key = bank.home.identity().key
    assert (
        bank.cli("init", "bank")
        == bureau.cli("trust", bank.certificate)
        == bureau.cli("peers")
        == 0
    )
    digest = x509.load_pem_x509_certificate(bank.certificate.read_bytes()).fingerprint(
        hashes.SHA256()
    )
    output = capsys.readouterr().out
    assert output.count(digest.hex(":").upper()) == 3
    assert bank.home.identity().key == key
    assert "PRIVATE" not in output + bank.certificate.read_text() + repr(bank.home.identity())


def test_a_new_key_for_a_known_name_needs_consent(bank, bureau, capsys):
    assert bank.cli("init", "bank", "--replace") == 0
    assert bureau.cli("trust", bank.certificate) == 1
    assert "--replace" in capsys.readouterr().err
    assert bureau.cli("trust", bank.certificate, "--replace") == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("init other", "already holds the key of 'bank'"),
        ("init ../up", "cannot name a party"),
        ("init bank --key leaf.key", "both --key and --certificate"),
        ("init leaf --replace --key ca.key --certificate leaf.pem", "not the RSA or ECDSA key"),
        ("init leaf --replace --key leaf.pem --certificate leaf.pem", "not an unencrypted"),
        ("init other --replace --key leaf.key --certificate leaf.pem", "must list 'other'"),
        ("trust absent.crt", "Cannot read"),
        ("trust leaf.key", "not a certificate"),
        ("trust leaf.pem", "issued by a CA"),
        ("trust ca.pem", "--name"),
        ("trust padded.pem --name leaf", "do not form one chain"),
        ("trust old.pem", "expired"),
        ("trust bank.crt --name other", "not for 'other'"),
        ("trust bank.crt --address unix:/socket", "not an address"),
        ("untrust nobody", "No peer named"),
        ("parts show 123", "no model"),
        ("serve --table t --id id --listen 127.0.0.1:0", "NAME=FILE"),
    ],
)
def test_mistakes_get_one_message(bank, capsys, command, cause):
    if ".pem" in command or ".key" in command:
        issue(bank.folder, "leaf", "leaf", issue(bank.folder, "ca", "ca", ca=True))
        issue(bank.folder, "old", "old", days=-1)
        padded = (bank.folder / "ca.pem").read_text() + bank.certificate.read_text()
        (bank.folder / "padded.pem").write_text(padded)
    identity = bank.home.identity()
    assert bank.cli(*command.split()) == 1
    assert cause in capsys.readouterr().err
    assert (bank.home.identity(), bank.home.peers()) == (identity, [])


def test_connect_explains_what_is_missing(bank, bureau):
    with pytest.raises(vfl.Error, match="vfl init"):
        vfl.connect("bureau", table="customers")
    with pytest.raises(vfl.Error, match="No peer named 'bureau'"):
        bank.remote("bureau")
    bank.trust(bureau)
    with pytest.raises(vfl.Error, match="no address"):
        bank.remote("bureau")
    with pytest.raises(vfl.Error, match="cannot name a table"):
        bank.remote("bureau", "/etc/passwd")


def test_a_port_in_use_and_a_stopped_server_are_explained(bank, bureau):
    with bureau.server(customers=HOST.table) as server, pytest.raises(vfl.Error, match="in use"):
        type(server)(bureau.home, {}, f"127.0.0.1:{server.port}", 1, 1)
    with pytest.raises(vfl.Error, match=r"bureau at 127\.0\.0\.1.*Nothing listens"):
        shared_rows(bank.connect(bureau, server.port))
