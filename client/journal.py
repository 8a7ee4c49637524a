"""What a site has answered under its approved study.

The study bounds each job's steps, and the journal lets each step be asked about one set of
weights only. Together they bound what an approval gives the server, across restarts.
"""

from pathlib import Path

from pydantic import BaseModel

from client.folder import JOURNAL_FILE
from shared_models.exchange.request import DeclinedError, Failure, Request, Task
from shared_models.storage import read_json, write_json

JOURNAL_FORMAT = 1


class Journal(BaseModel):
    """One run, on one cohort."""

    study: str
    run: str
    cohort: str
    answered: dict[str, Task] = {}


def record_request(folder: Path, request: Request, cohort: str) -> None:
    """Note a request before it is answered, or decline it. The same one may be asked again."""
    path = folder / JOURNAL_FILE
    journal = Journal(study=request.study, run=request.run, cohort=cohort)
    if path.exists():
        stored = Journal.model_validate(read_json(path, version=JOURNAL_FORMAT))
        # Until something is trained, a refused census may be mended and the run begun anew.
        if stored.study == request.study and (stored.answered or request.purpose == "tasks"):
            journal = stored
    if journal.run != request.run:
        raise DeclinedError(Failure.OTHER_RUN)
    if journal.cohort != cohort:
        raise DeclinedError(Failure.COHORT_CHANGED)
    for task in request.tasks:
        step = f"{task.job} {task.action} {task.step}"
        if journal.answered.setdefault(step, task) != task:
            raise DeclinedError(Failure.BAD_REQUEST, f"{step} was answered for other weights")
    if request.purpose != "check":
        write_json(path, journal.model_dump(mode="json"), version=JOURNAL_FORMAT)
