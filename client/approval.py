"""`flwr client approve` and `withdraw`: the one study that a site consents to serve."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from client import audit, consent
from client.enrol import enrolment
from client.folder import APPROVAL_FILE, POLICY_FILE, STUDY_FILE, UNET_FILE
from client.policy import Policy
from shared_models.errors import InputError, LungFedError
from shared_models.storage import read_json, write_atomically, write_json
from shared_models.study.file import read_study, study_text
from shared_models.study.schema import Member, Study
from shared_models.trust.keys import site_fingerprint
from shared_models.trust.package import Package, read_package

APPROVAL_FORMAT = 1


@dataclass(frozen=True)
class Proposal:
    """A package that is fit to be approved at the site in `folder`."""

    folder: Path
    package: Package
    policy: Policy
    description: str
    """What approving it means."""

    @classmethod
    def read(cls, package_file: Path, folder: Path, min_sites: int | None = None) -> Self:
        """Check that the package is this coordinator's, names this site, and meets its policy."""
        invitation, _ = enrolment(folder)
        package, policy = read_package(package_file, invitation), Policy.read(folder)
        study = package.study
        site = _own_entry(study, folder, package_file)
        if min_sites:
            policy = policy.model_copy(update={"min_sites": min_sites})
        lines = [*consent.parties(study, invitation, site), *consent.what_leaves(study, policy)]
        objections = policy.objections(study)
        if study.is_private:
            spent, after = _spending(folder, study, policy)
            lines.append(
                f"This site has spent epsilon {spent:.2f}, and would have spent up to {after:.2f}. "
                f"Its limit is {policy.max_epsilon:g}."
            )
            if after > policy.max_epsilon:
                objections.append(f"It would bring epsilon to {after:.2f}, past max_epsilon.")
        if objections:
            heading = f"This study is against the site's policy, {folder / POLICY_FILE}:"
            raise LungFedError("\n".join([heading, *objections]))
        if (folder / STUDY_FILE).exists() and (before := read_study(folder / STUDY_FILE)) != study:
            _refuse_swapped_keys(before, study, package_file)
            lines += consent.changes(before, study)
        return cls(folder, package, policy, "\n".join(lines))

    def approve(self) -> None:
        """From now on the site serves this study, and no other."""
        study, text = self.package.study, study_text(self.package.study)
        audit.record(self.folder, "approval", _title(study), text.encode())
        if self.policy != Policy.read(self.folder):
            self.policy.write(self.folder)
        if self.package.unet:
            write_atomically(self.folder / UNET_FILE, self.package.unet)
        write_atomically(self.folder / STUDY_FILE, text)
        write_json(self.folder / APPROVAL_FILE, {"digest": study.digest}, version=APPROVAL_FORMAT)


def withdraw(folder: Path) -> None:
    """Serve nothing more, from a running client either, until a package is approved again."""
    if not (folder / APPROVAL_FILE).exists():
        raise InputError(folder, "no study is approved there", "Check --dir")
    (folder / APPROVAL_FILE).unlink()
    audit.record(folder, "withdrawal", "of the last approval")


def approved_study(folder: Path) -> tuple[Study, Member]:
    """The study that the site has approved, and its own entry on the roster."""
    fix = "Run `flwr client approve PACKAGE`"
    if not (folder / APPROVAL_FILE).exists():
        raise InputError(folder, "no study has been approved there", fix)
    study = read_study(folder / STUDY_FILE)
    if read_json(folder / APPROVAL_FILE, version=APPROVAL_FORMAT)["digest"] != study.digest:
        raise InputError(folder / STUDY_FILE, "it is not the study that was approved", fix)
    return study, _own_entry(study, folder, folder / STUDY_FILE)


def _title(study: Study) -> str:
    protection = f"epsilon {study.privacy.epsilon:g}" if study.is_private else "no DP"
    return f"{study.name}, amendment {study.amendment}, {len(study.roster)} sites, {protection}"


def _spending(folder: Path, study: Study, policy: Policy) -> tuple[float, float]:
    """Epsilon now, and at most after the study."""
    # Opacus loads PyTorch, which no other approval should wait for.
    from client.ledger import Ledger

    ledger = Ledger.read(folder)
    return ledger.epsilon(policy.delta), ledger.epsilon_after(study, policy.delta)


def _refuse_swapped_keys(before: Study, after: Study, source: Path) -> None:
    """Whoever holds the keys of all of a site's peers can take off its masks."""
    known = {member.name: member for member in before.roster}
    swapped = [member.name for member in after.roster if known.get(member.name, member) != member]
    if swapped and before.protocol_digest == after.protocol_digest:
        raise InputError(
            source,
            f"it gives {', '.join(swapped)} other keys in the middle of a run",
            "A site with new keys must join under a new name, and confirm its fingerprint with you",
        )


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
