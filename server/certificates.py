"""The coordinator's own certificate authority, and the server certificates that it signs."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shared_models.trust.keys import new_signing_key, private_pem

AUTHORITY_LIFE = timedelta(days=20 * 365)
SERVER_LIFE = timedelta(days=365)
# So that a site whose clock is slow doesn't find a new certificate not yet valid.
BACKDATING = timedelta(days=1)
AUTHORITY = "LungFed coordinator"


def authority_certificate(key: ec.EllipticCurvePrivateKey) -> str:
    """A self-signed certificate, in PEM."""
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        _builder(AUTHORITY, key, key, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _signed(builder, key).decode()


def server_identity(host: str, authority: ec.EllipticCurvePrivateKey) -> bytes:
    """A new private key and its certificate for `host`, as one PEM file."""
    key = new_signing_key()
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    builder = (
        _builder("LungFed server", key, authority, SERVER_LIFE)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return private_pem(key) + _signed(builder, authority)


def expiry(identity: bytes) -> datetime:
    """When a `server_identity` stops being valid."""
    return x509.load_pem_x509_certificate(identity).not_valid_after_utc


def _builder(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    issuer: ec.EllipticCurvePrivateKey,
    life: timedelta,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, AUTHORITY)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key()), critical=False
        )
    )


def _signed(builder: x509.CertificateBuilder, issuer: ec.EllipticCurvePrivateKey) -> bytes:
    return builder.sign(issuer, hashes.SHA384()).public_bytes(serialization.Encoding.PEM)
