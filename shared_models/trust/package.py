"""The study package: a ZIP of the study, the coordinator's signature and any U-net weights."""

import hashlib
import io
import tomllib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from shared_models.errors import InputError
from shared_models.storage import write_atomically
from shared_models.study.file import MAX_FILE_BYTES, make_study, study_text
from shared_models.study.schema import Study
from shared_models.trust.enrolment import Invitation

STUDY, SIGNATURE, UNET = "study.toml", "signature", "unet.pth"
MAX_UNET_BYTES = 1 << 30
# The same key signs certificates, so what it signs here must never look like one.
SIGNED_PREFIX = b"LungFed study package 1\n"
ALGORITHM = ec.ECDSA(hashes.SHA384())


@dataclass(frozen=True)
class Package:
    """What a site approves."""

    study: Study
    unet: bytes | None = None

    def check_unet(self, source: Path) -> None:
        """Refuse U-net weights that are missing, or aren't the ones that the study names."""
        settings = self.study.preprocess
        found = hashlib.sha256(self.unet or b"").hexdigest()
        if settings.lungs == "unet" and found != settings.unet_sha256:
            raise InputError(
                source,
                "the U-net's weights are missing, or don't match preprocess.unet_sha256",
                "Give the right file to `flwr server admit --unet FILE`",
            )


def write_package(path: Path, package: Package, key: ec.EllipticCurvePrivateKey) -> None:
    """Sign and store a package. The study holds the U-net's digest, so the signature covers it."""
    text, content = study_text(package.study).encode(), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(STUDY, text)
        archive.writestr(SIGNATURE, key.sign(SIGNED_PREFIX + text, ALGORITHM))
        if package.unet:
            archive.writestr(UNET, package.unet)
    write_atomically(path, content.getvalue())


def read_package(path: Path, invitation: Invitation) -> Package:
    """Read a package, which must come unchanged from the coordinator who sent `invitation`."""
    fix = "Ask the coordinator for it again"
    key = x509.load_pem_x509_certificate(invitation.authority.encode()).public_key()
    try:
        with zipfile.ZipFile(path) as archive:
            text, signature = (_read(archive, name, MAX_FILE_BYTES) for name in (STUDY, SIGNATURE))
            if not isinstance(key, ec.EllipticCurvePublicKey):
                raise InvalidSignature
            key.verify(signature, SIGNED_PREFIX + text, ALGORITHM)
            study = make_study(tomllib.loads(text.decode()), source=path)
            uses_unet = study.preprocess.lungs == "unet"
            package = Package(study, _read(archive, UNET, MAX_UNET_BYTES) if uses_unet else None)
    except InvalidSignature:
        cause = "it was changed, or is not from the coordinator that this site enrolled with"
        raise InputError(path, cause, fix) from None
    except (OSError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(path, f"it is not a study package ({error})", fix) from error
    package.check_unet(path)
    return package


def _read(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    with archive.open(name) as file:
        return file.read(limit)
