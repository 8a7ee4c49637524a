"""Flower's SuperLink, cut down to its Fleet API. It is built on Flower's private API.

The ServerApp runs in this process and reads the SuperLink's state directly, so the Control API
(submitting runs, registering nodes) and the runtime API are never served, on any port.
"""

import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common import constant
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable import inflatable_object
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router as fleet_router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response

from server.link import LIMIT_RECORD
from shared_models.exchange.flower_adapter import inflate_message
from shared_models.exchange.request import Failure

CHUNK_BYTES = constant.FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE
# All that a site needs, each with the most bytes that its request may hold.
FLEET_PATHS = {
    "/v1/fleet/activate-node": 4096,
    "/v1/fleet/send-node-heartbeat": 4096,
    "/v1/fleet/pull-messages": 4096,
    "/v1/fleet/pull-object": 4096,
    "/v1/fleet/push-messages": 1 << 18,
    "/v1/fleet/push-object": CHUNK_BYTES + 4096,
}
# Message, RecordDict, ArrayRecord and Array.
WRAPPER_OBJECTS = 4
# A site's request for work is held open this long, so that work reaches it at once.
LONG_POLL_S = 10.0
GRID_POLL_S = 0.5


class ProcessGrid(Grid):
    """What every Grid in the ServerApp's own process has in common."""

    def __init__(self, run_id: int) -> None:
        self._run = Run.create_empty(run_id)

    def run_app(self, app: ServerApp) -> None:
        """Run `app` to its end."""
        self.identify()
        app(self, Context(self._run.run_id, TaskIdentity.node_id, {}, RecordDict(), {}))

    def identify(self) -> None:
        """Set what `Message` reads when it is made."""
        TaskIdentity.run_id, TaskIdentity.task_id = self._run.run_id, 1
        TaskIdentity.node_id = constant.SUPERLINK_NODE_ID

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        awaited = list(self.push_messages(messages))
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while awaited and time.monotonic() < deadline:
            for reply in self.pull_messages(list(awaited)):
                awaited.remove(reply.metadata.reply_to_message_id)
                yield reply

    @staticmethod
    def name_message(message: Message, message_id: str) -> None:
        """Give a message the id that its reply will quote."""
        message.metadata.__dict__["_message_id"] = message_id


class _LinkState(InMemoryLinkState):
    """Flower's state, changed so that a site can vanish and return at any moment."""

    def __init__(self) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self.changed = threading.Condition(self.lock)
        self.most_chunks: dict[str, int] = {}
        self.settled: dict[str, bool] = {}
        """For each message that has its whole reply, whether that was small enough to keep."""
        self.closing = False

    def state(self) -> "_LinkState":
        """Stands in for Flower's factory."""
        return self

    def _cleanup_expired_task_tokens_locked(self) -> None:
        """The ServerApp lives exactly as long as this state, and so needs no heartbeat."""

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Flower would turn a restarted site away until its old connection timed out."""
        self.deactivate_node(node_id)
        return super().activate_node(node_id, heartbeat_interval)

    def get_message_ins(self, node_id: int, limit: int | None, **_: Any) -> list[Message]:
        """A message is handed out until its whole reply is in; Flower hands it out once."""

        def unanswered() -> list[Message]:
            stored = self.message_ins_store.items()
            return [
                m for i, m in stored if m.metadata.dst_node_id == node_id and i not in self.settled
            ]

        with self.changed:
            # A site that asks for work has given up any reply that it was sending.
            for message in unanswered():
                self.drop_reply(message.metadata.message_id)
            self.changed.wait_for(lambda: self.closing or unanswered(), LONG_POLL_S)
            return unanswered()[-1:]

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Take a site's reply, unless it is stale, repeated or too large."""
        asked = message.metadata.reply_to_message_id
        with self.changed:
            request = self.message_ins_store.get(asked)
            stored, missing = False, list[str]()
            expected = request and request.metadata.dst_node_id == message.metadata.src_node_id
            if expected and asked not in self.settled:
                self.drop_reply(asked)
                count = sum(1 for _ in inflatable_object.iterate_object_tree(object_tree))
                fits = count <= WRAPPER_OBJECTS + self.most_chunks[asked]
                if fits and object_tree.object_id == message.metadata.message_id:
                    stored, missing = super().store_message_and_object_tree(
                        message, object_tree, session_id
                    )
                if not missing:
                    self.settled[asked] = stored
                    self.changed.notify_all()
            if not missing:
                self._cleanup_push_session(session_id, cleanup_messages=False)
            return stored, missing

    def store_object(self, run_id: int, session_id: str, object_id: str, content: bytes) -> bool:
        with self.changed:
            session = self._object_push_sessions.get(session_id)
            stored = super().store_object(run_id, session_id, object_id, content)
            if stored and session and not session.pending_object_ids:
                for reply_id in session.root_object_ids:
                    self.settled[self.message_res_store[reply_id].metadata.reply_to_message_id] = (
                        True
                    )
                self.changed.notify_all()
            return stored

    def drop_reply(self, asked: str) -> None:
        """Forget the reply to a message, whole or partial."""
        if reply_id := self.message_ins_id_to_message_res_id.pop(asked, None):
            del self.message_res_store[reply_id]
            session_id = self._object_push_session_by_root.get(reply_id, "")
            self._cleanup_push_session(session_id, cleanup_messages=False)
            self.object_store.delete(reply_id)

    def drop(self, asked: str) -> None:
        """Forget a message and its reply."""
        self.drop_reply(asked)
        for by_message in (self.message_ins_store, self.most_chunks, self.settled):
            by_message.pop(asked, None)
        self.object_store.delete(asked)


class _Translation(ProtobufTranslationMiddleware):
    """Starlette leaves each request in a reference cycle, and with it two copies of a chunk."""

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        try:
            return await super().dispatch(request, call_next)
        finally:
            request._body, request.state.protobuf_request = b"", None


class SuperLink(ProcessGrid):
    """The Grid of a real federation. `app` is the Fleet API, which only `keys` can sign in to."""

    def __init__(self, keys: Sequence[ec.EllipticCurvePublicKey]) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self._state = state = _LinkState()
        self._nodes = [state.create_node("", "", public_key_to_bytes(key), 0) for key in keys]
        run_id = state.create_run("", "", "", {}, NOOP_FEDERATION_ID, None, "", TaskType.SERVER_APP)
        task_id = state.run_ids[run_id].run.primary_task_id or 0
        state.claim_task(task_id)
        state.activate_task(task_id)
        super().__init__(run_id)
        middleware = [
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(_Translation),
            Middleware(NodeAuthMiddleware),
        ]
        self.app = FastAPI(openapi_url=None, middleware=middleware)
        self.app.include_router(fleet_router)
        self.app.state.linkstate_factory = state
        self.app.state.enable_supernode_auth = True

    def get_node_ids(self) -> Iterable[int]:
        return list(self._nodes)

    def connected(self) -> list[bool]:
        """For each key, whether its site has been heard from lately."""
        online = self._state.get_nodes(self.run.run_id)
        return [node in online for node in self._nodes]

    def close(self) -> None:
        """End the sites' open requests."""
        with self._state.changed:
            self._state.closing = True
            self._state.changed.notify_all()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        state, store, pushed = self._state, self._state.object_store, []
        with inflatable_object.no_object_id_recompute():
            for message in messages:
                self.name_message(message, message_id := message.object_id)
                objects = inflatable_object.get_all_nested_objects(message)
                tree = inflatable_object.get_object_tree(message)
                for object_id in dict.fromkeys(store.preregister(self.run.run_id, tree)):
                    store.put(object_id, objects[object_id].deflate())
                limit: Any = message.content.get(LIMIT_RECORD, {"bytes": 0})
                with state.changed:
                    state.most_chunks[message_id] = math.ceil(limit["bytes"] / CHUNK_BYTES)
                    state.message_ins_store[message_id] = remove_content_from_message(message)
                    state.changed.notify_all()
                pushed.append(message_id)
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        """The replies that are in, after a short wait for the first."""
        state, awaited = self._state, list(message_ids)
        with state.changed:
            state.changed.wait_for(lambda: state.settled.keys() & awaited, GRID_POLL_S)
        for asked in awaited:
            with state.changed:
                request = state.message_ins_store[asked]
                if asked in state.settled:
                    malformed = Error(Failure.MALFORMED_REPLY.value)
                    reply = self._inflate_reply(asked) or Message(malformed, reply_to=request)
                elif time.time() > request.metadata.created_at + request.metadata.ttl:
                    expired = Error(constant.ErrorCode.MESSAGE_UNAVAILABLE)
                    reply = Message(expired, reply_to=request)
                else:
                    continue
                state.drop(asked)
            yield reply

    def _inflate_reply(self, asked: str) -> Message | None:
        state, store = self._state, self._state.object_store
        try:
            reply_id = state.message_ins_id_to_message_res_id[asked]
            parts = inflatable_object.iterate_object_tree(store.get_object_tree(reply_id))
            contents = {part.object_id: store.get(part.object_id) or b"" for part in parts}
            reply = inflate_message(reply_id, contents, state.most_chunks[asked])
        except Exception:  # The bytes are a site's, and Flower's parsers raise what they like.
            return None
        return reply if reply.metadata.reply_to_message_id == asked else None
