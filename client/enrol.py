"""`flwr client enrol`: make this site's keys, and its request to join."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import ValidationError

from client.folder import (
    INVITATION_FILE,
    MASKING_KEY_FILE,
    NODE_KEY_FILE,
    POLICY_FILE,
    REQUEST_FILE,
)
from client.policy import Policy
from shared_models.errors import InputError, LungFedError
from shared_models.storage import OWNER_ONLY, write_atomically
from shared_models.study.schema import Member
from shared_models.trust.enrolment import Invitation, JoinRequest
from shared_models.trust.keys import new_signing_key, private_pem, public_text, site_fingerprint


def enrol(invitation_file: Path, folder: Path, name: str | None) -> JoinRequest:
    """Run again with the same coordinator, it keeps the keys and takes any new name or address."""
    invitation = Invitation.read(invitation_file)
    if (folder / REQUEST_FILE).exists():
        known, request = enrolment(folder)
        if known.fingerprint != invitation.fingerprint:
            raise InputError(
                folder, "it is enrolled with another coordinator", "Give another --dir"
            )
        site, keys = request.site, {}
    else:
        node, masking = new_signing_key(), X25519PrivateKey.generate()
        site = Member(name="site", node_key=public_text(node), masking_key=public_text(masking))
        keys = {NODE_KEY_FILE: private_pem(node), MASKING_KEY_FILE: private_pem(masking)}
        name = name or f"site-{site_fingerprint(site)[:4]}"
    try:
        site = Member.model_validate({**site.model_dump(), "name": (name or site.name).strip()})
    except ValidationError as error:
        raise LungFedError("--name must be 1 to 100 printable characters.") from error
    folder.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
    for file, key in keys.items():
        write_atomically(folder / file, key)
    if not (folder / POLICY_FILE).exists():
        Policy().write(folder)
    invitation.write(folder / INVITATION_FILE)
    request = JoinRequest(coordinator=invitation.fingerprint, site=site)
    request.write(folder / REQUEST_FILE)
    return request


def enrolment(folder: Path) -> tuple[Invitation, JoinRequest]:
    """The coordinator that a site has enrolled with, and the site's own public keys."""
    if not (folder / REQUEST_FILE).exists():
        raise InputError(
            folder, "no site is enrolled there", "Run `flwr client enrol INVITATION`, or give --dir"
        )
    return Invitation.read(folder / INVITATION_FILE), JoinRequest.read(folder / REQUEST_FILE)
