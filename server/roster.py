"""`flwr server admit`, `revoke` and `amend`: the roster, and issuing the study package."""

from collections.abc import Sequence
from pathlib import Path

from server import folder as names
from server.setup import current_invitation
from shared_models.errors import InputError
from shared_models.storage import read_json, write_atomically, write_json
from shared_models.study.file import amend, make_study, read_stated
from shared_models.study.schema import Member, Study
from shared_models.trust.enrolment import JoinRequest
from shared_models.trust.keys import read_signing_key
from shared_models.trust.package import Package, write_package

ISSUED_FORMAT = 1


def admit(folder: Path, requests: Sequence[Path], unet: Path | None = None) -> Study:
    """Put sites on the roster, and issue the study as its file now stands."""
    issued = issued_study(folder)
    roster = {member.node_key: member for member in (issued.roster if issued else ())}
    coordinator = current_invitation(folder).fingerprint
    for path in requests:
        request = JoinRequest.read(path)
        if request.coordinator != coordinator:
            fix = f"Send the site {folder / names.INVITATION_FILE}, to enrol with in a new folder"
            raise InputError(path, "it answers another coordinator's invitation", fix)
        site = request.site
        others = (member for member in roster.values() if member.node_key != site.node_key)
        if any(member.name.casefold() == site.name.casefold() for member in others):
            fix = "Revoke that one, or have this one enrol again with another --name"
            raise InputError(path, f"another site is already called {site.name}", fix)
        roster[site.node_key] = site
    return _issue(folder, list(roster.values()), unet)


def revoke(folder: Path, name: str) -> Study:
    """Take a site off the roster."""
    roster = study_to_run(folder).roster
    kept = [member for member in roster if member.name.casefold() != name.strip().casefold()]
    if len(kept) == len(roster):
        known = ", ".join(member.name for member in roster)
        raise InputError(name, "no such site is on the roster", f"Name one of {known}")
    return _issue(folder, kept)


def reissue(folder: Path) -> Study:
    """An amendment that changes nothing else, under which the sites' cohorts are counted anew."""
    return _issue(folder, study_to_run(folder).roster, always_new=True)


def issued_study(folder: Path) -> Study | None:
    """The study in the last package, with every key spelled out."""
    if not (path := folder / names.ISSUED_FILE).exists():
        return None
    return make_study(read_json(path, version=ISSUED_FORMAT)["study"], source=path)


def study_to_run(folder: Path) -> Study:
    """The issued study, provided that its file hasn't been edited since."""
    issued = issued_study(folder)
    if issued is None:
        raise InputError(folder, "no site has been admitted", "Run `flwr server admit REQUEST...`")
    if _edited(folder):
        raise InputError(
            folder / names.STUDY_FILE,
            "it has changed since the package was made",
            "Undo the change, or run `flwr server admit` to issue it as a new study",
        )
    return issued


def _edited(folder: Path) -> bool:
    """By its keys and not by its digest, which would move with a later version's recipes."""
    stated = read_json(folder / names.ISSUED_FILE, version=ISSUED_FORMAT)["stated"]
    return bool(stated != read_stated(folder / names.STUDY_FILE))


def _issue(
    folder: Path, roster: Sequence[Member], unet: Path | None = None, *, always_new: bool = False
) -> Study:
    if not roster:
        raise InputError(folder, "its roster would be empty", "Admit a site's request.json first")
    source, issued = folder / names.STUDY_FILE, issued_study(folder)
    stated = read_stated(source)
    study = issued if issued and not _edited(folder) else make_study(stated, source=source)
    if study.simulation.labelled_share < 1:
        cause = "simulation.labelled_share would keep real sites' patients out of training"
        raise InputError(source, cause, "Remove it")
    members = [member.model_dump() for member in sorted(roster, key=lambda member: member.name)]
    study = amend(study, {"roster": members, "amendment": issued.amendment if issued else 0})
    if issued and (always_new or study != issued):
        study = amend(study, {"amendment": issued.amendment + 1})
    package = Package(study)
    if study.preprocess.lungs == "unet":
        unet = unet or folder / names.UNET_FILE
        package = Package(study, unet.read_bytes() if unet.is_file() else None)
        package.check_unet(unet)
        write_atomically(folder / names.UNET_FILE, package.unet or b"")
    key = read_signing_key(folder / names.AUTHORITY_KEY_FILE)
    write_package(folder / names.PACKAGE_FILE, package, key)
    if study != issued or _edited(folder):
        content = {"study": study.model_dump(mode="json"), "stated": stated}
        write_json(folder / names.ISSUED_FILE, content, version=ISSUED_FORMAT)
    return study
