"""Keys, and the fingerprints by which people compare them."""

import base64
import hashlib
import textwrap
from pathlib import Path
from typing import cast

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519

from shared_models.errors import InputError
from shared_models.study.schema import Member

PrivateKey = ec.EllipticCurvePrivateKey | x25519.X25519PrivateKey
FINGERPRINT_DIGITS = 32


def new_signing_key() -> ec.EllipticCurvePrivateKey:
    """On the curve that Flower's node authentication uses."""
    return ec.generate_private_key(ec.SECP384R1())


def private_pem(key: PrivateKey) -> bytes:
    """For `write_atomically`, which lets only the owner read it."""
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def read_signing_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """What `private_pem` made of a `new_signing_key`."""
    return cast(ec.EllipticCurvePrivateKey, _read_key(path, ec.EllipticCurvePrivateKey))


def read_masking_key(path: Path) -> x25519.X25519PrivateKey:
    """What `private_pem` made of an X25519 key."""
    return cast(x25519.X25519PrivateKey, _read_key(path, x25519.X25519PrivateKey))


def _read_key(path: Path, kind: type) -> object:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if not isinstance(key, kind):
            raise ValueError("it is another kind of key")
    except (OSError, ValueError) as error:
        raise InputError(path, f"it can't be read ({error})", "Restore it from a copy") from error
    return key


def public_text(key: PrivateKey) -> str:
    """A key's public half, as the roster holds it: base64 of its DER form."""
    der = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return base64.b64encode(der).decode()


def node_key_of(member: Member) -> ec.EllipticCurvePublicKey:
    """The key that a site signs in with. Raises ValueError if it is unusable."""
    key = serialization.load_der_public_key(base64.b64decode(member.node_key, validate=True))
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("node_key is not an elliptic-curve key")
    return key


def masking_key_of(member: Member) -> x25519.X25519PublicKey:
    """The key with which other sites agree their masks. Raises ValueError if it is unusable."""
    key = serialization.load_der_public_key(base64.b64decode(member.masking_key, validate=True))
    if not isinstance(key, x25519.X25519PublicKey):
        raise ValueError("masking_key is not an X25519 key")
    return key


def fingerprint(content: str) -> str:
    """128 bits of SHA-256, in groups that can be read out on the telephone."""
    digits = hashlib.sha256(content.encode()).hexdigest()[:FINGERPRINT_DIGITS]
    return " ".join(textwrap.wrap(digits, 4))


def site_fingerprint(member: Member) -> str:
    """Of both of a site's keys."""
    return fingerprint(f"{member.node_key} {member.masking_key}")
