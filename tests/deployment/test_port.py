"""The coordinator's port and a site's connection to it, over TLS on loopback."""

import gc
import http.client
import os
import ssl
import time
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.superlink.main import create_app
from starlette.responses import RedirectResponse

import client.diagnosis
import server.certificates
import server.flower_adapter
from client.diagnosis import diagnose
from client.enrol import enrolment
from client.node import connect, serve
from server.flower_adapter import CHUNK_BYTES, FLEET_PATHS
from server.link import LIMIT_RECORD
from server.port import listening
from server.roster import issued_study
from server.start import open_port
from shared_models.errors import LungFedError
from shared_models.exchange.request import Failure
from shared_models.exchange.wire import buffer_content, buffer_of
from shared_models.trust.keys import new_signing_key, read_signing_key
from tests.deployment.parties import Deployment


@pytest.fixture
def parties(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setattr(server.flower_adapter, "LONG_POLL_S", 0.05)
    monkeypatch.setattr(server.flower_adapter, "GRID_POLL_S", 0.05)
    return Deployment(tmp_path)


@pytest.fixture
def grid(parties):
    with open_port(parties.server, issued_study(parties.server)) as opened:
        opened.identify()
        yield opened


def credentials(parties, name="north"):
    return enrolment(parties.root / name)[0], read_signing_key(
        parties.root / name / "keys/node.key"
    )


@pytest.fixture
def node(parties, grid):
    with closing(connect(*credentials(parties))) as north:
        north.sign_in()
        yield north


def ask(grid, content=b"question", reply_bytes=100, **options):
    records = buffer_content(content)
    records[LIMIT_RECORD] = ConfigRecord({"bytes": reply_bytes})
    return grid.push_messages([Message(records, grid.get_node_ids()[0], "train", **options)])


def is_empty(grid):
    state = grid._state
    held = (state.message_ins_store, state.message_res_store, state.settled, state.most_chunks)
    return not any(map(len, (*held, state.object_store, state._object_push_sessions)))


def test_a_message_of_many_chunks_goes_there_and_back_and_leaves_nothing(grid, node):
    content = b"".join(bytes([i]) * CHUNK_BYTES for i in (1, 2, 1)) + b"end"
    asked = ask(grid, content, len(content))
    message = node.pull()
    node.push(Message(buffer_content(buffer_of(message.content)[::-1]), reply_to=message))
    (reply,) = grid.pull_messages(asked)
    assert buffer_of(reply.content) == content[::-1]
    assert grid.connected() == [True, False]
    assert is_empty(grid)


def test_no_chunk_waits_for_the_garbage_collector(grid, node):
    def exchange(size):
        asked = ask(grid, os.urandom(size), size)
        message = node.pull()
        node.push(Message(buffer_content(buffer_of(message.content)[::-1]), reply_to=message))
        assert [len(buffer_of(reply.content)) for reply in grid.pull_messages(asked)] == [size]

    exchange(1)
    gc.disable()
    tracemalloc.start()
    try:
        exchange(6 * CHUNK_BYTES)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    # The server's threads may not yet have let go of the last two.
    assert held < 3 * CHUNK_BYTES


def test_a_site_that_restarts_mid_reply_gets_its_message_again(parties, grid, node, monkeypatch):
    asked, message = ask(grid), node.pull()
    monkeypatch.setattr(node.fleet, "PushObject", lambda request: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        node.push(Message(buffer_content(b"half"), reply_to=message))
    assert not list(grid.pull_messages(asked))
    with closing(connect(*credentials(parties))) as restarted:
        restarted.sign_in()
        restarted.push(Message(buffer_content(b"whole"), reply_to=restarted.pull()))
    assert [buffer_of(reply.content) for reply in grid.pull_messages(asked)] == [b"whole"]
    assert is_empty(grid)


def test_repeated_and_stale_replies_are_dropped(grid, node):
    first, message = ask(grid), node.pull()
    for content in (b"first", b"repeated"):
        node.push(Message(buffer_content(content), reply_to=message))
    assert [buffer_of(reply.content) for reply in grid.pull_messages(first)] == [b"first"]
    second = ask(grid)
    node.push(Message(buffer_content(b"stale"), reply_to=message))
    assert not list(grid.pull_messages(second))


@pytest.mark.parametrize("fault", ["too many chunks", "one chunk many times", "too many arrays"])
def test_an_oversized_reply_is_rejected(grid, node, fault):
    asked, message = ask(grid), node.pull()
    if fault == "too many arrays":
        arrays = {str(i): Array("uint8", (1,), "bytes", bytes([i])) for i in range(9)}
        content = RecordDict({"arrays": ArrayRecord(arrays)})
    else:
        fills = (1, 2, 3) if fault == "too many chunks" else (1, 1, 1)
        content = buffer_content(b"".join(bytes([fill]) * CHUNK_BYTES for fill in fills))
    node.push(Message(content, reply_to=message))
    assert [reply.error.code for reply in grid.pull_messages(asked)] == [Failure.MALFORMED_REPLY]
    assert is_empty(grid)


def test_an_expired_request_comes_back_to_be_sent_again(grid):
    asked = ask(grid, ttl=0.01)
    time.sleep(0.02)
    (reply,) = grid.pull_messages(asked)
    assert reply.error.code not in set(Failure)
    assert is_empty(grid)


def test_a_site_gets_only_its_own_messages(parties, grid, node):
    ask(grid)
    with closing(connect(*credentials(parties, "south"))) as south:
        south.sign_in()
        assert south.pull() is None
        south.node = node.node
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            south.pull()


def post(parties, path, headers=(), method="POST"):
    tls = ssl.create_default_context(cadata=credentials(parties)[0].authority)
    with closing(http.client.HTTPSConnection("127.0.0.1", parties.port, context=tls)) as connection:
        headers = {"Content-Type": "application/protobuf", **dict(headers)}
        connection.request(method, path, b"", headers)
        return connection.getresponse().status


def test_nothing_but_the_sites_api_is_reached_however_the_path_is_spelled(parties, grid):
    stock = set(create_app().openapi()["paths"])
    others = sorted(stock - FLEET_PATHS.keys())
    assert FLEET_PATHS.keys() < stock
    assert {"/v1/control/start-run", "/v1/fleet/register-node", "/v1/fleet/get-fab"} <= set(others)
    spellings = [
        spelled.format(path[1:])
        for path in ("/v1/control/start-run", "/v1/fleet/register-node")
        for spelled in (
            "//{}",
            "/{}/",
            "/v1/fleet/../../{}",
            "/v1/fleet/%2e%2e/%2e%2e/{}",
            "/v1/fleet/pull-messages/..%2f..%2f..%2f{}",
            "/v1/fleet/pull-messages;/{}",
            "/v1/fleet/pull-messages?/{}",
            "https://127.0.0.1/{}",
        )
    ]
    assert {post(parties, path) for path in (*others, *spellings, "/docs")} == {404}
    assert post(parties, "/v1/fleet/pull-messages", method="GET") == 404


@pytest.mark.parametrize("path", FLEET_PATHS)
def test_the_sites_api_wants_a_signature_and_a_modest_length(parties, grid, path):
    assert post(parties, path) == 401
    assert post(parties, path, {"Host": "127.0.0.1/health?"}) == 401
    assert post(parties, path, {"Content-Length": str(FLEET_PATHS[path] + 1)}) == 413
    assert post(parties, path, {"Transfer-Encoding": "chunked"}) == 411


def test_the_port_speaks_only_tls(parties, grid):
    with pytest.raises(httpx.TransportError):
        httpx.post(f"http://127.0.0.1:{parties.port}/v1/fleet/pull-messages")


def refusal(invitation, key):
    with pytest.raises(LungFedError) as refused:
        serve(None, invitation, key, None, say=pytest.fail)
    return str(refused.value)


def test_an_unregistered_key_is_turned_away(parties, grid):
    assert "not admitted" in refusal(credentials(parties)[0], new_signing_key())


def test_another_server_at_the_address_is_not_trusted(parties, grid, tmp_path):
    invitation, key = credentials(Deployment(tmp_path / "other"))
    moved = invitation.model_copy(update={"port": parties.port})
    assert "is not the coordinator's" in refusal(moved, key)


def test_a_certificate_for_another_address_is_named(parties, grid):
    invitation, key = credentials(parties)
    assert "another address" in refusal(invitation.model_copy(update={"host": "localhost"}), key)


def test_an_expired_certificate_is_named_and_renewing_needs_nothing_of_a_site(parties, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(server.certificates, "SERVER_LIFE", timedelta(hours=-1))
        parties.coordinator("renew")
    with open_port(parties.server, issued_study(parties.server)):
        assert "flwr server renew" in refusal(*credentials(parties))
    assert "EXPIRED" in parties.coordinator("status")
    parties.coordinator("renew")
    with open_port(parties.server, issued_study(parties.server)) as grid:
        with closing(connect(*credentials(parties))) as node:
            node.sign_in()
        assert grid.connected() == [True, False]


@pytest.mark.parametrize(("offset_s", "way"), [(60, "ahead of"), (-600, "behind")])
def test_a_wrong_clock_is_named(parties, grid, monkeypatch, offset_s, way):
    class Clock:
        @staticmethod
        def now(zone=UTC):
            return datetime.now(zone) + timedelta(seconds=offset_s)

    monkeypatch.setattr("flwr.supernode.node_auth_http_interceptor.now", Clock.now)
    monkeypatch.setattr(client.diagnosis, "datetime", Clock)
    assert f"s {way} the coordinator's" in refusal(*credentials(parties))


def test_a_client_backs_off_while_nothing_answers(parties, monkeypatch):
    said, pauses = [], []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 9:
            raise InterruptedError

    monkeypatch.setattr("client.node.time.sleep", pause)
    with pytest.raises(InterruptedError):
        serve(None, *credentials(parties), None, say=said.append)
    assert len(said) == 1
    assert f"Nothing answers at 127.0.0.1:{parties.port}" in said[0]
    assert pauses[:6] == sorted(pauses[:6])
    assert pauses[0] < 1 and 20 < pauses[-1] <= 30


def test_a_site_follows_no_redirect(parties):
    paths = []

    async def redirecting(scope, receive, send):
        paths.append(scope["path"])
        await RedirectResponse("/elsewhere")(scope, receive, send)

    with (
        listening(redirecting, "127.0.0.1", parties.port, parties.server / "keys/server.pem"),
        closing(connect(*credentials(parties))) as node,
        pytest.raises(httpx.HTTPStatusError) as error,
    ):
        node.sign_in()
    assert paths == ["/v1/fleet/activate-node"]
    assert "status 307" in diagnose(error.value, "there").text


def test_a_port_in_use_is_named(parties, grid):
    assert f"Port {parties.port} can't be opened" in parties.coordinator("start", status=2)
