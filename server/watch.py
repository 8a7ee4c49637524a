"""Watching a deployed run: its status, whom it waits for, and changes to its folder."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

from server import folder as names
from server.state import JobState, Record
from server.status import GOING_ON_WITHOUT, Status
from shared_models.exchange.memory import release_messages
from shared_models.exchange.request import Failure, Request
from shared_models.study.plan import plan
from shared_models.study.schema import Study
from shared_models.terminal import Say

PACE_ROUNDS = 5
# Sites that are merely slow to connect, or to train, are named only after this long.
PATIENCE_S = 5.0
SLOW_ROUND_S = 600.0


class FolderChangedError(Exception):
    """The package or the certificate is new, so the server must start over from its checkpoint."""


def stamps(folder: Path) -> list[int]:
    """Changes whenever the package or the certificate does."""
    return [(folder / name).stat().st_mtime_ns for name in (names.ISSUED_FILE, names.IDENTITY_FILE)]


def rounds_left(study: Study, record: Record) -> int:
    """The most rounds still to be run, the evaluation included."""
    if record.scores:
        return 0
    later_folds = study.split.runs - 1 - record.fold
    calibrations = 0 if study.is_private else later_folds + (not record.calibration)
    chains = _longest_chain(study, record.jobs) + later_folds * _longest_chain(study, {})
    return study.split.runs - record.counted + chains + calibrations + later_folds + 1


def _longest_chain(study: Study, begun: Mapping[str, JobState]) -> int:
    ends: dict[str, int] = {}
    for name, job in plan(study).items():
        progress = begun.get(name) or JobState(current="", best="")
        own = job.training.rounds - progress.step
        if not study.is_private:
            own += 1 + (job.scaled and not progress.set_up)
        waits = job.at_server or job.fixed or progress.done
        ends[name] = (0 if waits else own) + max((ends[need] for need in job.needs), default=0)
    return max(ends.values())


class Watch:
    """The round loop's `OnWait`."""

    def __init__(
        self,
        *,
        folder: Path,
        first_stamps: list[int],
        status: Status,
        study: Study,
        record: Record,
        connected: Callable[[], list[bool]],
        say: Say,
    ) -> None:
        self._folder, self._stamps, self._status = folder, first_stamps, status
        self._study, self._record, self._connected, self._say = study, record, connected, say
        self._written = self._said = ""
        self._request: Request | None = None
        self._opened_at = time.monotonic()
        self._round_times: deque[float] = deque(maxlen=PACE_ROUNDS)

    def __call__(self, request: Request, waiting: Mapping[str, Failure | None]) -> None:
        self._look_for_changes()
        status, now = self._status, time.monotonic()
        if request is not self._request:
            if self._request and self._request.tasks:
                self._round_times.append(now - self._opened_at)
            self._request, self._opened_at = request, now
            status.stage = (
                ", ".join(dict.fromkeys(t.stage for t in request.tasks)) or request.purpose
            )
        for site, connected in zip(status.sites, self._connected(), strict=True):
            failure = waiting.get(site.name)
            site.connected, site.awaited = connected, site.name in waiting
            site.problem = failure.explanation if failure else None
        self.publish()
        self._name_the_awaited(now - self._opened_at)

    def stepped(self) -> None:
        """After each round, and each epoch of the server's own work."""
        release_messages()
        self.publish()
        if self._record.scores is None:
            self._look_for_changes()

    def _look_for_changes(self) -> None:
        if stamps(self._folder) != self._stamps:
            raise FolderChangedError

    def publish(self) -> None:
        """Bring the status file up to date."""
        status, record = self._status, self._record
        status.round, status.rounds_left = record.traffic.rounds, rounds_left(self._study, record)
        if self._round_times:
            status.seconds_left = round(status.rounds_left * median(self._round_times), 1)
        status.validation_loss = {
            name: [validation.loss for validation in job.learning.history]
            for name, job in record.jobs.items()
            if job.learning.history
        }
        if (text := status.model_dump_json()) != self._written:
            status.write(self._folder)
            self._written = text

    def _name_the_awaited(self, waited_s: float) -> None:
        late = [
            f"{site.name} ({site})"
            for site in self._status.sites
            if site.awaited
            and (site.problem or waited_s > (SLOW_ROUND_S if site.connected else PATIENCE_S))
        ]
        line = f"Waiting for {'; '.join(late)}. {GOING_ON_WITHOUT}" if late else ""
        if line and line != self._said:
            self._say(line)
        self._said = line
