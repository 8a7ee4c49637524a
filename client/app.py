"""The Flower ClientApp: the one exit, where every request, refusal and reply is logged."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from client import audit
from client.error_log import log_error
from client.site import Site
from shared_models.exchange.request import DeclinedError, Failure, Request
from shared_models.exchange.wire import buffer_content, buffer_of, parcel_of
from shared_models.terminal import Say
from shared_models.training.runtime import is_out_of_memory


def make_client_app(
    current_site: Callable[[], Site], folder: Path, say: Say = lambda line: None
) -> ClientApp:
    """An app that answers for a site, which `current_site` gives anew for each request."""
    app = ClientApp()
    last_problem = ""

    @app.train()
    def answer(message: Message, context: Context) -> Message:
        nonlocal last_problem
        started = time.monotonic()
        try:
            parcel = parcel_of(message.content)
            kind = _describe(parcel.request)
            audit.record(folder, "request", kind, parcel.request.seal, buffer_of(message.content))
            site = current_site()
            vector = site.answer(parcel)
            if current_site() is not site:
                raise DeclinedError(Failure.OTHER_STUDY, "Its folder changed during the round.")
            audit.record(folder, "reply", kind, vector)
        # Flower would send an exception's text, paths and all, to the server.
        except Exception as error:
            failure = _failure(error)
            detail = error.detail if isinstance(error, DeclinedError) else ""
            problem = f"This site can't answer: {failure.explanation}. {detail}".strip()
            if failure is not Failure.MISSING_WEIGHTS and problem != last_problem:
                say(last_problem := problem)
                log_error(folder)
            return refuse(message, failure, folder)
        last_problem = ""
        if parcel.request.purpose == "check":
            kind = f"Ready: {len(site.cohort.cases)} lesions, on {site.bench.runtime}"
        say(f"{kind} ({time.monotonic() - started:.1f} s)")
        return Message(buffer_content(vector), reply_to=message)

    return app


def refuse(message: Message, failure: Failure, folder: Path) -> Message:
    """A fixed code, and no word more."""
    with suppress(Exception):  # Of a full disk, the server must still hear the code.
        audit.record(folder, "refusal", failure.name)
    return Message(Error(failure.value, failure.name), reply_to=message)


def _describe(request: Request) -> str:
    tasks = (
        f"{task.action} {task.job}" + f" {task.step + 1}" * (task.action == "train")
        for task in request.tasks
    )
    fold = f", fold {request.fold + 1}" * bool(request.fold)
    return f"Round {request.round}{fold}: {', '.join(tasks) or request.purpose}"


def _failure(error: Exception) -> Failure:
    match error:
        case DeclinedError():
            return error.failure
        case _ if is_out_of_memory(error):
            return Failure.OUT_OF_MEMORY
        case OSError():
            return Failure.DISK
        case _:
            return Failure.INTERNAL
