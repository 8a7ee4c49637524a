"""`flwr server status`: what the running server last wrote down about itself."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from server import folder as names
from server.certificates import expiry
from server.roster import issued_study
from server.setup import current_invitation
from shared_models.errors import InputError
from shared_models.storage import locked, read_json, write_json
from shared_models.trust.keys import site_fingerprint

STATUS_FORMAT = 1
CURVE_POINTS_SHOWN = 12
GOING_ON_WITHOUT = (
    "To go on without a site: run `flwr server revoke NAME`, and have the others approve the new "
    "package."
)


class SiteStatus(BaseModel):
    """A site on the roster."""

    name: str
    fingerprint: str
    connected: bool = False
    awaited: bool = False
    problem: str | None = None

    def __str__(self) -> str:
        if not self.connected:
            return "not connected"
        return self.problem or ("working" if self.awaited else "connected")


class Status(BaseModel):
    """Where a study stands."""

    state: Literal["not started", "running", "stopped", "failed", "finished"] = "not started"
    study: str | None = None
    study_digest: str | None = None
    coordinator_fingerprint: str
    sites: list[SiteStatus] = []
    stage: str | None = None
    round: int = 0
    rounds_left: int | None = None
    """If no job stops early."""
    seconds_left: float | None = None
    """At the pace of the last rounds."""
    validation_loss: dict[str, list[float]] = {}
    run_folder: str | None = None
    failure: str | None = None
    certificate_expires: datetime | None = None

    def write(self, folder: Path) -> None:
        """For `read_status`."""
        write_json(folder / names.STATUS_FILE, self.model_dump(mode="json"), version=STATUS_FORMAT)

    def __str__(self) -> str:
        lines = [f"{self.study or 'No study has been issued'}: {self.state}"]
        if self.failure:
            lines.append(self.failure)
        if self.stage and self.state != "finished":
            left = f", at most {self.rounds_left} to go"
            if self.seconds_left is not None and self.state == "running":
                left += f", about {timedelta(seconds=round(self.seconds_left))}"
            lines.append(f"Round {self.round} ({self.stage}){left}")
        lines.append(f"  {self.coordinator_fingerprint}  the coordinator")
        for site in self.sites:
            doing = f": {site}" if self.state == "running" else ""
            lines.append(f"  {site.fingerprint}  {site.name}{doing}")
        if self.state == "running" and any(s.problem or not s.connected for s in self.sites):
            lines.append(GOING_ON_WITHOUT)
        if self.validation_loss:
            lines.append(f"Validation loss, the last {CURVE_POINTS_SHOWN} rounds of each job:")
        for job, losses in self.validation_loss.items():
            lines.append(
                f"  {job:<16}" + " ".join(f"{x:.3f}" for x in losses[-CURVE_POINTS_SHOWN:])
            )
        if self.run_folder:
            lines.append(f"Run folder: {self.run_folder}")
        if expires := self.certificate_expires:
            tense = "expires" if expires > datetime.now(UTC) else "EXPIRED"
            lines.append(f"The certificate {tense} on {expires:%Y-%m-%d} (`flwr server renew`).")
        return "\n".join(lines)


def new_status(folder: Path) -> Status:
    """The issued study, before anything has happened."""
    status = Status(
        coordinator_fingerprint=current_invitation(folder).fingerprint,
        certificate_expires=expiry((folder / names.IDENTITY_FILE).read_bytes()),
    )
    if study := issued_study(folder):
        status.study, status.study_digest = study.name, study.digest
        status.sites = [
            SiteStatus(name=m.name, fingerprint=site_fingerprint(m)) for m in study.roster
        ]
    return status


def read_status(folder: Path) -> Status:
    """A server that was killed couldn't say so, but it no longer holds the folder's lock."""
    fresh = new_status(folder)
    if not (folder / names.STATUS_FILE).exists():
        return fresh
    status = Status.model_validate(read_json(folder / names.STATUS_FILE, version=STATUS_FORMAT))
    status.certificate_expires = fresh.certificate_expires
    try:
        with locked(folder, taken="running", fix=""):
            if status.state == "running":
                status.state = "stopped"
    except InputError:
        return status
    if status.study_digest != fresh.study_digest:
        return fresh.model_copy(update={"state": "stopped"})
    status.sites = fresh.sites
    return status
