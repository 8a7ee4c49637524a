"""`flwr client approve`: say what a study would take from this site, and record consent."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from client.enrol import enrolment
from client.folder import APPROVAL_FILE, STUDY_FILE, UNET_FILE
from shared_models.errors import InputError
from shared_models.storage import read_json, write_atomically, write_json
from shared_models.study.file import read_study, study_text
from shared_models.study.plan import plan
from shared_models.study.schema import Member, Study
from shared_models.trust.enrolment import Invitation
from shared_models.trust.keys import site_fingerprint
from shared_models.trust.package import Package, read_package

APPROVAL_FORMAT = 1


@dataclass(frozen=True)
class Proposal:
    """A package that is fit to be approved at the site in `folder`."""

    folder: Path
    invitation: Invitation
    package: Package
    site: Member

    @classmethod
    def read(cls, package_file: Path, folder: Path) -> Self:
        """Check that the package is this coordinator's, and has this site on its roster."""
        invitation, _ = enrolment(folder)
        package = read_package(package_file, invitation)
        return cls(folder, invitation, package, _own_entry(package.study, folder, package_file))

    def describe(self) -> str:
        """What approving it means."""
        study = self.package.study
        rounds = ", ".join(
            f"{job.name} {job.training.rounds}"
            for job in plan(study).values()
            if job.training.rounds and not job.at_server
        )
        radiomics = ", and sums of radiomic features" if "ivista" in study.models else ""
        return "\n".join(
            [
                f"Study: {study.name} (amendment {study.amendment}, digest {study.digest[:16]})",
                f"Classes: {', '.join(study.classes)}",
                "Confirm these fingerprints with their owners, by telephone or in person:",
                f"  {self.invitation.fingerprint}  the coordinator, {self.invitation.address}",
                *(
                    f"  {site_fingerprint(member)}  {member.name}"
                    + (" (this site)" if member == self.site else "")
                    for member in study.roster
                ),
                "What would leave this site:",
                "  - whether it is ready and has a GPU, and a fixed code for any failure;",
                f"  - counts of patients, of lesions by class and of exclusions{radiomics};",
                "  - each round, changes to the weights, with the validation loss and counts,",
                f"    for at most these rounds: {rounds};",
                "  - once, histograms of the test lesions' scores.",
                "No scan, mask, id or path leaves. Replies are encrypted in transit but not masked:",
                "the coordinator could read this site's own, and weights can reveal training data.",
            ]
        )

    def approve(self) -> None:
        """From now on the site serves this study, and no other."""
        study = self.package.study
        if self.package.unet:
            write_atomically(self.folder / UNET_FILE, self.package.unet)
        write_atomically(self.folder / STUDY_FILE, study_text(study))
        approval = {"digest": study.digest, "approved_at": datetime.now(UTC).isoformat()}
        write_json(self.folder / APPROVAL_FILE, approval, version=APPROVAL_FORMAT)


def approved_study(folder: Path) -> tuple[Study, Member]:
    """The study that the site has approved, and its own entry on the roster."""
    fix = "Run `flwr client approve PACKAGE`"
    if not (folder / APPROVAL_FILE).exists():
        raise InputError(folder, "no study has been approved there", fix)
    study = read_study(folder / STUDY_FILE)
    if read_json(folder / APPROVAL_FILE, version=APPROVAL_FORMAT)["digest"] != study.digest:
        raise InputError(folder / STUDY_FILE, "it is not the study that was approved", fix)
    return study, _own_entry(study, folder, folder / STUDY_FILE)


def _own_entry(study: Study, folder: Path, source: Path) -> Member:
    _, request = enrolment(folder)
    for member in study.roster:
        if site_fingerprint(member) == site_fingerprint(request.site):
            return member
    raise InputError(
        source,
        "this site is not admitted: its keys are not on the study's roster",
        "Send the coordinator this site's request.json, and ask for a new package",
    )
