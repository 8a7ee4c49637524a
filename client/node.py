"""Staying connected to the coordinator, and passing its messages to the installed ClientApp."""

import random
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp

from client.app import refuse
from client.diagnosis import diagnose
from client.flower_adapter import HEARTBEAT_S, TRANSFER_ERRORS, SuperNode
from shared_models.errors import LungFedError
from shared_models.exchange.memory import release_messages
from shared_models.exchange.request import Failure
from shared_models.exchange.wire import FAREWELL_TYPE, MESSAGE_TYPE, has_finished
from shared_models.terminal import Say
from shared_models.trust.enrolment import Invitation

FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 30.0
CONNECTION_ERRORS = (httpx.HTTPError, *TRANSFER_ERRORS)


def connect(invitation: Invitation, key: ec.EllipticCurvePrivateKey) -> SuperNode:
    """A node that trusts the invitation's authority and no other."""
    return SuperNode(
        invitation.address, ssl.create_default_context(cadata=invitation.authority), key
    )


def serve(
    app: ClientApp, invitation: Invitation, key: ec.EllipticCurvePrivateKey, folder: Path, say: Say
) -> bool:
    """Answer until the coordinator says that the run is over; return whether it finished.

    A fault that needs a person ends a client that has never connected, since that person is
    probably at the keyboard. Later, and for any other fault, it keeps trying.
    """
    delay_s, said, has_connected = FIRST_RETRY_S, "", False
    while True:
        try:
            with closing(connect(invitation, key)) as node:
                node.sign_in()
                has_connected, said = True, ""
                say(f"Connected to {invitation.address}.")
                with _heartbeat(node):
                    while (finished := _take_message(node, app, folder)) is None:
                        delay_s = FIRST_RETRY_S
                        release_messages()
                    return finished
        except CONNECTION_ERRORS as error:
            found = diagnose(error, invitation.address)
            if found.needs_a_person and not has_connected:
                raise LungFedError(found.text) from error
            if found.text != said:
                say(f"{found.text} Trying again until it works.")
            said = found.text
        time.sleep(delay_s * random.uniform(0.75, 1))
        delay_s = min(2 * delay_s, LONGEST_RETRY_S)


def _take_message(node: SuperNode, app: ClientApp, folder: Path) -> bool | None:
    """Answer the waiting message, if any. For a farewell, return whether the run finished."""
    if not (message := node.pull()):
        return None
    if message.metadata.message_type == FAREWELL_TYPE:
        with suppress(*CONNECTION_ERRORS):
            node.push(Message(RecordDict(), reply_to=message))
        return has_finished(message.content)
    if message.metadata.message_type == MESSAGE_TYPE:
        node.push(app(message, node.context(message)))
    else:
        node.push(refuse(message, Failure.BAD_REQUEST, folder))
    return None


@contextmanager
def _heartbeat(node: SuperNode) -> Iterator[None]:
    """Shows the coordinator that a site in a long round is still there."""
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(HEARTBEAT_S / 2):
            # httpx raises RuntimeError if the connection has just been closed.
            with suppress(httpx.HTTPError, RuntimeError):
                node.beat()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
