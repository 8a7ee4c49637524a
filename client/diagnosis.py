"""Why the coordinator can't be reached, in plain words."""

import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

# Flower turns away a site whose clock is 5 s fast or 305 s slow; HTTP dates are whole seconds.
SUSPECT_CLOCK_S = 4
X509_NOT_YET_VALID, X509_EXPIRED = 9, 10
X509_WRONG_NAME = (62, 64)


@dataclass(frozen=True)
class Diagnosis:
    """A failed connection."""

    text: str
    needs_a_person: bool = False
    """Waiting for the server, or for the network, won't mend it."""


def diagnose(error: Exception, address: str) -> Diagnosis:
    """Explain an error from the connection to `address`."""
    if isinstance(error, httpx.HTTPStatusError):
        return _turned_away(error.response, address)
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Diagnosis(f"The certificate at {address} {_certificate_fault(cause)}.", True)
        if isinstance(cause, socket.gaierror):
            return Diagnosis(f"The address {address}, or the proxy's, is unknown to DNS.")
    if isinstance(error, httpx.ProxyError):
        return Diagnosis(f"The proxy won't connect to {address} ({error}). Check HTTPS_PROXY.")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return Diagnosis(
            f"Nothing answers at {address}: the server isn't running, the address is wrong, "
            "or a firewall is in the way."
        )
    return Diagnosis(f"The connection to {address} was interrupted.")


def _turned_away(response: httpx.Response, address: str) -> Diagnosis:
    if response.status_code == httpx.codes.PRECONDITION_FAILED:
        return Diagnosis(
            "This site is not admitted: its key is not on the coordinator's roster. "
            "Ask the coordinator to admit its request.json.",
            True,
        )
    if response.status_code == httpx.codes.UNAUTHORIZED and "date" in response.headers:
        ahead_s = (
            datetime.now(UTC) - parsedate_to_datetime(response.headers["date"])
        ).total_seconds()
        if abs(ahead_s) > SUSPECT_CLOCK_S:
            way = "ahead of" if ahead_s > 0 else "behind"
            return Diagnosis(
                f"This machine's clock is {abs(ahead_s):.0f} s {way} the coordinator's. "
                "Set both by NTP.",
                True,
            )
    return Diagnosis(f"The server at {address} answered with status {response.status_code}.")


def _certificate_fault(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in (X509_NOT_YET_VALID, X509_EXPIRED):
        return (
            "is out of date by this machine's clock. Check the clock, then ask the coordinator to "
            "run `flwr server renew`"
        )
    if error.verify_code in X509_WRONG_NAME:
        return "is for another address. Enrol again with the coordinator's newest invitation"
    return (
        "is not the coordinator's. Check the invitation, and that no proxy or firewall opens "
        "TLS connections to this address"
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
