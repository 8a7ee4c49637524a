"""What a site has answered in a run, so that nothing is answered twice in two ways.

Rounds only go forward, a round has one request, and that request has one reply, stored before it
is sent: so no mask ever covers two contents. Each of the study's steps is answered for one set of
weights, which bounds what an approval gives the server.
"""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from client.folder import JOURNAL_FOLDER, REPLY_FILE
from shared_models.exchange.request import DeclinedError, Failure, Request
from shared_models.storage import read_json, write_atomically, write_json

JOURNAL_FORMAT = 2


class Journal(BaseModel):
    """One run."""

    studies: list[str] = []
    """The digest of each amendment served, the current one last."""
    cohort: str = ""
    round: int = -1
    seal: str = ""
    """Of that round's request; empty if it came under an earlier amendment."""
    stored: bool = False
    """Whether its reply may have left."""
    steps: dict[str, int] = {}
    """The round in which each step was asked."""

    def enter(self, request: Request, cohort: str) -> None:
        """Note a request, or decline it."""
        if request.study not in self.studies:
            self._amend(request.study, cohort)
        if request.study != self.studies[-1]:
            raise DeclinedError(Failure.OUT_OF_ORDER, "A later amendment has been served.")
        if cohort != self.cohort:
            raise DeclinedError(Failure.COHORT_CHANGED)
        if request.purpose == "check" or request.seal.hex() == self.seal:
            return
        if request.round < self.round or (request.round == self.round and self.seal):
            raise DeclinedError(Failure.OUT_OF_ORDER, f"Round {self.round} has been asked already.")
        # So a step that an amendment repeats comes in a later round, and is another update.
        census = f"census {request.fold}"
        if request.tasks and census not in self.steps:
            raise DeclinedError(Failure.OUT_OF_ORDER, "The census must come first.")
        steps = [f"{t.action} {t.job} {t.step} of fold {request.fold}" for t in request.tasks]
        steps = steps or [census]
        if again := [step for step in steps if step in self.steps]:
            raise DeclinedError(Failure.OUT_OF_ORDER, f"Asked already: {', '.join(again)}.")
        self.round, self.seal, self.stored = request.round, request.seal.hex(), False
        self.steps |= dict.fromkeys(steps, request.round)

    def _amend(self, study: str, cohort: str) -> None:
        """An amendment repeats the census, validations and the round that was in flight."""
        self.studies.append(study)
        self.cohort, self.seal = cohort, ""
        self.steps = {
            step: asked
            for step, asked in self.steps.items()
            if asked < self.round and not step.startswith(("census", "validate"))
        }


def answer_once(folder: Path, request: Request, cohort: str, compute: Callable[[], bytes]) -> bytes:
    """The reply that was stored for this request, or else a new one, stored first."""
    path, reply_file = folder / JOURNAL_FOLDER / f"{request.run}.json", folder / REPLY_FILE
    journal = Journal.model_validate(
        read_json(path, version=JOURNAL_FORMAT) if path.exists() else {}
    )
    journal.enter(request, cohort)
    if request.purpose == "check":
        return compute()
    if journal.stored:
        reply = reply_file.read_bytes() if reply_file.exists() else b""
        if not reply.startswith(request.seal):
            raise DeclinedError(Failure.OUT_OF_ORDER, "This round's stored reply is gone.")
        return reply
    reply = compute()
    write_atomically(reply_file, reply)
    journal.stored = True
    write_json(path, journal.model_dump(mode="json"), version=JOURNAL_FORMAT)
    return reply
