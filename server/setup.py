"""`flwr server init` and `renew`: the coordinator's keys, certificate and invitation."""

from importlib.resources import files
from pathlib import Path

from pydantic import ValidationError

from server import folder as names
from server.certificates import authority_certificate, server_identity
from shared_models.errors import InputError, LungFedError
from shared_models.storage import OWNER_ONLY, write_atomically
from shared_models.trust.enrolment import Invitation
from shared_models.trust.keys import new_signing_key, private_pem, read_signing_key


def initialise(folder: Path, host: str, port: int) -> Invitation:
    """Make a coordinator's folder. A study file that is already there is kept."""
    if (folder / names.ADDRESS_FILE).exists():
        raise InputError(
            folder,
            "it is a coordinator's folder already",
            "Choose another, or change its address with `flwr server renew --host NAME`",
        )
    key = new_signing_key()
    invitation = _invitation(host, port, authority_certificate(key))
    folder.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
    write_atomically(folder / names.AUTHORITY_KEY_FILE, private_pem(key))
    if not (folder / names.STUDY_FILE).exists():
        template = files(__package__) / "study_template.toml"
        write_atomically(folder / names.STUDY_FILE, template.read_bytes())
    _publish(folder, invitation)
    return invitation


def renew(folder: Path, host: str | None, port: int | None) -> Invitation:
    """A new server key and certificate under the same authority, which sites already trust."""
    old = current_invitation(folder)
    invitation = _invitation(host or old.host, port or old.port, old.authority)
    _publish(folder, invitation)
    return invitation


def current_invitation(folder: Path) -> Invitation:
    """The coordinator's address and authority."""
    return Invitation.read(folder / names.ADDRESS_FILE)


def _invitation(host: str, port: int, authority: str) -> Invitation:
    try:
        return Invitation(host=host, port=port, authority=authority)
    except ValidationError as error:
        raise LungFedError(
            f"{host!r} with port {port} is not an address. Give --host a bare DNS name or IP "
            "address, without https:// or a port, and --port a number from 1 to 65535."
        ) from error


def _publish(folder: Path, invitation: Invitation) -> None:
    key = read_signing_key(folder / names.AUTHORITY_KEY_FILE)
    write_atomically(folder / names.IDENTITY_FILE, server_identity(invitation.host, key))
    invitation.write(folder / names.INVITATION_FILE)
    invitation.write(folder / names.ADDRESS_FILE)
