"""The Flower ClientApp."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime

import torch
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from client.site import Site
from shared_models.exchange.request import DeclinedError, Failure
from shared_models.exchange.wire import buffer_content, parcel_of

ERROR_LOG = "errors.log"


def make_client_app(site: Site) -> ClientApp:
    """An app that answers for `site`."""
    app = ClientApp()

    @app.train()
    def answer(message: Message, context: Context) -> Message:
        try:
            vector = site.answer(parcel_of(message.content))
        # Flower would send an exception's text, paths and all, to the server.
        except Exception as error:
            failure = _failure(error)
            if failure is not Failure.MISSING_WEIGHTS:
                _log(site)
            return Message(Error(failure.value, failure.name), reply_to=message)
        return Message(buffer_content(vector), reply_to=message)

    return app


def _failure(error: Exception) -> Failure:
    match error:
        case DeclinedError():
            return error.failure
        case FloatingPointError():
            return Failure.NOT_FINITE
        case MemoryError() | torch.OutOfMemoryError():
            return Failure.OUT_OF_MEMORY
        case _:
            return Failure.INTERNAL


def _log(site: Site) -> None:
    entry = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC\n{traceback.format_exc()}\n"
    # A full disk must not let an exception, with its path, escape after all.
    with suppress(OSError), (site.folder / ERROR_LOG).open("a", encoding="utf-8") as log:
        log.write(entry)
