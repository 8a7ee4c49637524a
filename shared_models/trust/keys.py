"""Keys, and the fingerprints by which people compare them."""

import base64
import hashlib
import textwrap
from pathlib import Path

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
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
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
    """The key that a site signs in with. Raises ValueError if either of its keys is unusable."""
    node, masking = (
        serialization.load_der_public_key(base64.b64decode(text, validate=True))
        for text in (member.node_key, member.masking_key)
    )
    if not isinstance(node, ec.EllipticCurvePublicKey):
        raise ValueError("node_key is not an elliptic-curve key")
    if not isinstance(masking, x25519.X25519PublicKey):
        raise ValueError("masking_key is not an X25519 key")
    return node


def fingerprint(content: str) -> str:
    """128 bits of SHA-256, in groups that can be read out on the telephone."""
    digits = hashlib.sha256(content.encode()).hexdigest()[:FINGERPRINT_DIGITS]
    return " ".join(textwrap.wrap(digits, 4))


def site_fingerprint(member: Member) -> str:
    """Of both of a site's keys."""
    return fingerprint(f"{member.node_key} {member.masking_key}")
