"""X.509 for mutual TLS. A party's name is a DNS name in its certificate."""

import datetime
import warnings
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from vfl._base.errors import DataWarning, InputError
from vfl._base.storage import read_limited

_VALID_DAYS = 3650
_NOTICE = datetime.timedelta(days=30)
_MAX_FILE_BYTES = 1 << 20
# gRPC's BoringSSL checks a CA's signature on more curves than it accepts in a handshake.
_PARTY_CURVES = (ec.SECP256R1, ec.SECP384R1)
_ISSUER_CURVES = (*_PARTY_CURVES, ec.SECP224R1, ec.SECP521R1)
MALFORMED = (ValueError, x509.InvalidVersion, x509.DuplicateExtension, UnsupportedAlgorithm)
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def self_signed(name: str) -> tuple[str, str]:
    """Return a new key and its certificate, in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now = datetime.datetime.now(datetime.UTC)
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # Clocks differ.
        .not_valid_after(now + datetime.timedelta(days=_VALID_DAYS))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .sign(key, hashes.SHA256())
    )
    return _key_pem(key), to_pem([certificate])


def issued_pair(name: str, key_file: Path, certificate_file: Path) -> tuple[str, str]:
    """Check a key and a certificate chain from an organisation's own CA, and return them in PEM."""
    chain = read_chain(certificate_file, own=True)
    try:
        key = serialization.load_pem_private_key(read_limited(key_file, _MAX_FILE_BYTES), None)
    except InputError:
        raise
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InputError(f"{key_file} is not an unencrypted private key in PEM.") from None
    if not isinstance(key, _Key) or key.public_key() != chain[0].public_key():
        raise InputError(f"{key_file} is not the RSA or ECDSA key of {certificate_file}.")
    if name not in dns_names(chain[0]):
        raise InputError(f"{certificate_file} must list {name!r} among its DNS names.")
    return _key_pem(key), to_pem(chain)


def check_usable(pem: str, *, as_server: bool) -> None:
    """TLS would fail too, but only the peer would hear of it, and not why."""
    chain, remedy = parse(pem), "Set another with `vfl init --replace`."
    use = ExtendedKeyUsageOID.SERVER_AUTH if as_server else ExtendedKeyUsageOID.CLIENT_AUTH
    uses = [e.value for e in chain[0].extensions if isinstance(e.value, x509.ExtendedKeyUsage)]
    if uses and use not in uses[0]:
        raise InputError(
            f"Your own certificate does not allow {'server' if as_server else 'client'} "
            f"authentication. {remedy}"
        )
    _check(chain, "Your own certificate", remedy, own=True)


def check_trusted(pem: str, name: str) -> None:
    remedy = "Ask for another, and run `vfl trust --replace` on it."
    _check(parse(pem), f"The certificate that you trust for {name}", remedy, own=False)


def _check(chain: list[x509.Certificate], subject: str, remedy: str, *, own: bool) -> None:
    """Refuse a chain that TLS cannot use, and warn of one that it soon cannot."""
    now = datetime.datetime.now(datetime.UTC)
    for position, certificate in enumerate(chain):
        which = f"{subject} has an issuer that" if position else subject
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        is_party = not position and (own or not is_authority(certificate))
        if kind := _unusable_key(certificate, is_party=is_party):
            raise InputError(
                f"{which} has {kind}, which gRPC's TLS cannot use. It takes RSA, P-256 and P-384. "
                f"{remedy}"
            )
        if now < start:
            fault = f"is not valid until {_time(start)}, and this machine's clock says {_time(now)}"
            advice = "Wait, or correct the clock."
        # Some CAs issue for days at a time, and renew with a third left.
        elif end - now < min(_NOTICE, (end - start) / 3):
            fault, advice = f"{'expired' if end < now else 'expires'} on {_time(end)}", remedy
        else:
            continue
        # A peer may hold a renewed copy of our issuer's certificate.
        if not start <= now <= end and not (own and position):
            raise InputError(f"{which} {fault}. {advice}")
        warnings.warn(f"{which} {fault}. {advice}", DataWarning, stacklevel=1)


def _unusable_key(certificate: x509.Certificate, *, is_party: bool) -> str | None:
    try:
        key = certificate.public_key()
    except (ValueError, UnsupportedAlgorithm):
        return "a key of an unknown kind"
    if isinstance(key, ec.EllipticCurvePublicKey):
        usable = isinstance(key.curve, _PARTY_CURVES if is_party else _ISSUER_CURVES)
        return None if usable else f"a key on the curve {key.curve.name}"
    if isinstance(key, rsa.RSAPublicKey) or (
        isinstance(key, ed25519.Ed25519PublicKey) and not is_party
    ):
        return None
    return f"a key of the kind {type(key).__name__.removesuffix('PublicKey')}"


def _time(time: datetime.datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def has_expired(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_after_utc < datetime.datetime.now(datetime.UTC)


def read_chain(path: Path, *, own: bool) -> list[x509.Certificate]:
    data = read_limited(path, _MAX_FILE_BYTES)
    try:
        chain = x509.load_pem_x509_certificates(data)
        dns_names(chain[0])
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension):
        raise InputError(f"{path} is not a certificate in PEM.") from None
    _check(chain, str(path), "Have another issued.", own=own)
    return chain


def parse(pem: str) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(pem.encode())


def to_pem(chain: list[x509.Certificate]) -> str:
    return b"".join(link.public_bytes(serialization.Encoding.PEM) for link in chain).decode()


def fingerprint(pem: str) -> str:
    """Of each certificate, as `openssl x509 -fingerprint -sha256` prints it. All are trusted."""
    digests = (link.fingerprint(hashes.SHA256()).hex(":").upper() for link in parse(pem))
    return ", issued by ".join(f"SHA-256 {digest}" for digest in digests)


def dns_names(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return names.value.get_values_for_type(x509.DNSName)


def is_authority(certificate: x509.Certificate) -> bool:
    return any(
        isinstance(extension.value, x509.BasicConstraints) and extension.value.ca
        for extension in certificate.extensions
    )


def is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def sign(key_pem: str, data: bytes) -> bytes:
    key = serialization.load_pem_private_key(key_pem.encode(), None)
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(data, _PSS, hashes.SHA256())
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def has_signed(pem: str, signature: bytes, data: bytes) -> bool:
    certificate = parse(pem)[0]
    key = certificate.public_key()
    try:
        if isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, data, _PSS, hashes.SHA256())
        elif isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, data, ec.ECDSA(hashes.SHA256()))
        else:
            return False
    except InvalidSignature:
        return False
    return not has_expired(certificate)


def _key_pem(key: _Key) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
