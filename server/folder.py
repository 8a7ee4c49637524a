"""What lies where in the coordinator's folder."""

from pathlib import Path

from shared_models.errors import InputError

AUTHORITY_KEY_FILE = "keys/authority.key"
IDENTITY_FILE = "keys/server.pem"
INVITATION_FILE = "invitation.json"
ADDRESS_FILE = "server.json"
"""The invitation again: people move the file that they send."""
STUDY_FILE = "study.toml"
ISSUED_FILE = "issued.json"
PACKAGE_FILE = "package.zip"
UNET_FILE = "unet.pth"
STATUS_FILE = "status.json"
PUBLIC_FOLDER = "public"
CACHE_FOLDER = "cache"
RUNS_FOLDER = "runs"


def find_folder(given: Path | None) -> Path:
    """The given folder, else the current one, else the only coordinator's folder within it."""
    if (given or Path()).joinpath(ADDRESS_FILE).is_file():
        return given or Path()
    within = (
        [] if given else sorted(key.parents[1] for key in Path().glob(f"*/{AUTHORITY_KEY_FILE}"))
    )
    if len(within) == 1:
        return within[0]
    raise InputError(
        given or Path.cwd(),
        f"it holds {len(within)} coordinators' folders"
        if within
        else "it is not a coordinator's folder",
        "Give --dir, or make one with `flwr server init DIR --host NAME`",
    )
