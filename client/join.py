"""`flwr client`: take part in the approved study until it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from client.app import make_client_app
from client.approval import approved_study
from client.enrol import enrolment
from client.folder import (
    APPROVAL_FILE,
    COHORT_FOLDER,
    MASKING_KEY_FILE,
    NODE_KEY_FILE,
    POLICY_FILE,
    STUDY_FILE,
)
from client.node import serve
from client.own_report import report_on
from client.policy import Policy
from client.site import Site
from shared_models.bundle.workbench import Workbench
from shared_models.errors import LungFedError
from shared_models.exchange.request import DeclinedError, Failure
from shared_models.preprocess.cache import INDEX_NAME, open_cohort
from shared_models.storage import locked, remove_partial_files
from shared_models.terminal import Say
from shared_models.training.runtime import Runtime
from shared_models.trust.keys import read_masking_key, read_signing_key


class CurrentSite:
    """The site as its folder stands now: a new approval or cohort needs no restart."""

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self._folder, self._runtime = folder, runtime
        self._site: Site | None = None
        self._stamps: list[object] = []

    def __call__(self) -> Site:
        folder = self._folder
        watched = (APPROVAL_FILE, STUDY_FILE, POLICY_FILE, f"{COHORT_FOLDER}/{INDEX_NAME}")
        paths = [folder / name for name in watched]
        stamps: list[object] = [path.exists() and path.stat().st_mtime_ns for path in paths]
        if self._site is None or stamps != self._stamps:
            self._site = None  # Frees the old networks before new ones are made.
            with _declining(Failure.OTHER_STUDY):
                study, member = approved_study(folder)
            with _declining(Failure.POLICY):
                policy = Policy.read(folder)
            with _declining(Failure.NOT_PREPARED):
                self._site = Site(
                    name=member.name,
                    bench=Workbench(study, self._runtime),
                    cohort=open_cohort(folder / COHORT_FOLDER, study),
                    policy=policy,
                    masking_key=read_masking_key(folder / MASKING_KEY_FILE),
                    folder=folder,
                )
            self._stamps = stamps
        return self._site


@contextmanager
def _declining(failure: Failure) -> Iterator[None]:
    try:
        yield
    except LungFedError as error:
        raise DeclinedError(failure, str(error)) from error


def join(folder: Path, runtime: Runtime, say: Say) -> None:
    """Raises `LungFedError` if the site isn't ready, or the run fails."""
    invitation, _ = enrolment(folder)
    with locked(folder, taken="another `flwr client` is using it", fix="Stop that one first"):
        remove_partial_files(folder)
        current = CurrentSite(folder, runtime)
        try:
            site = current()
        except DeclinedError as declined:
            raise LungFedError(declined.detail) from declined
        say(f"{site.name} serves the study {site.study.name}.")
        del site
        key = read_signing_key(folder / NODE_KEY_FILE)
        if not serve(make_client_app(current, folder, say), invitation, key, folder, say):
            raise LungFedError("The run has failed. The coordinator can say why.")
    say("The study has finished.")
    try:
        say(report_on(folder))
    except LungFedError as error:
        say(f"This site's own report was not written. {error} `flwr client report` tries again.")
