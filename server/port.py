"""The one public port: TLS, and a gate that lets only the sites' own requests through."""

import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import anyio.to_thread
import uvicorn
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shared_models.errors import LungFedError
from shared_models.study.schema import MAX_SITES

# Each site has a request for work, a heartbeat and two transfers open at most.
MOST_REQUESTS = 4 * MAX_SITES
# Longer than httpx keeps an idle connection, so that the site is the one to close it.
KEEP_ALIVE_S = 30


def gate(app: ASGIApp, most_bytes: Mapping[str, int]) -> ASGIApp:
    """Pass on a POST to one of these paths, spelled exactly so, whose stated length is allowed."""
    limits = {path.encode(): limit for path, limit in most_bytes.items()}

    async def gated(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        length = headers.get("content-length", "")
        if scope["method"] != "POST" or scope["raw_path"] not in limits or scope["query_string"]:
            answer: ASGIApp = Response(status_code=404)
        elif not length.isdecimal() or "transfer-encoding" in headers:
            answer = Response(status_code=411)
        elif int(length) > limits[scope["raw_path"]]:
            answer = Response(status_code=413)
        else:
            # Flower's authentication reads the path from a URL that Starlette builds from Host.
            kept = [header for header in scope["headers"] if header[0] != b"host"]
            scope, answer = {**scope, "headers": kept}, app
            anyio.to_thread.current_default_thread_limiter().total_tokens = MOST_REQUESTS
        await answer(scope, receive, send)

    return gated


@contextmanager
def listening(app: ASGIApp, address: str, port: int, identity: Path) -> Iterator[None]:
    """Serve `app` from a thread. `identity` holds a private key and its certificate.

    An empty `address` means every interface.
    """
    everywhere = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if everywhere or ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=everywhere)
    except OSError as error:
        raise LungFedError(
            f"Port {port} can't be opened ({error.strerror}). Stop what uses it, or check --listen."
        ) from error
    config = uvicorn.Config(
        app,
        ssl_certfile=identity,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        log_level="critical",
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        config.load()
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
