"""A SuperNode's side of Flower's Fleet API. It is built on Flower's private API.

Flower's own SuperNode fetches the server's app bundle and opens a local port for whatever runs
it. This one does neither: messages go straight to the installed ClientApp.
"""

import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from shared_models.exchange.flower_adapter import inflate_message

HEARTBEAT_S = HEARTBEAT_MIN_INTERVAL
# A write's limit covers a whole 5 MB chunk, so it sets the slowest uplink: about 0.5 Mbit/s.
# The server drops an upload that has stood still for 180 s.
TIMEOUT = httpx.Timeout(30, write=170)
# One chunk travels while the other is hashed or stored.
TRANSFERS = 2
# Raised when the server has dropped a message that was being sent or fetched.
TRANSFER_ERRORS = (inflatable_utils.ObjectPullError, inflatable_utils.ObjectPushError)


class _BodyReleaser:
    """httpx ties a response to its stream and back, which keeps both bodies until a collection."""

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        response = call_next(context)
        response.stream = httpx.ByteStream(response.content)
        return response


class SuperNode:
    """One authenticated connection. Its methods raise httpx's errors and `TRANSFER_ERRORS`."""

    def __init__(self, address: str, tls: ssl.SSLContext, key: ec.EllipticCurvePrivateKey) -> None:
        self._public_key = public_key_to_bytes(key.public_key())
        signer = NodeAuthHttpInterceptor(key, key.public_key())
        self.fleet = FleetHttpClient(
            f"https://{address}", interceptors=[signer, _BodyReleaser()], verify=tls
        )
        # A site talks to the coordinator's port, wherever that may tell it to go.
        self.fleet._client.follow_redirects = False
        self.fleet._client.timeout = TIMEOUT
        self.node = Node()

    def sign_in(self) -> None:
        """Needed again whenever the server has restarted."""
        request = ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=HEARTBEAT_S)
        self.node = Node(node_id=self.fleet.ActivateNode(request).node_id)

    def beat(self) -> None:
        """Tell the server that this site is alive."""
        request = SendNodeHeartbeatRequest(node=self.node, heartbeat_interval=HEARTBEAT_S)
        self.fleet.SendNodeHeartbeat(request)

    def pull(self) -> Message | None:
        """The message that awaits a reply, if one comes within a few seconds."""
        response = self.fleet.PullMessages(PullMessagesRequest(node=self.node))
        if not response.messages_list:
            return None
        tree, run_id = response.message_object_trees[0], response.messages_list[0].metadata.run_id
        fetch = inflatable_protobuf_utils.make_pull_object_fn_protobuf(
            self.fleet.PullObject, self.node, run_id
        )
        # Receipt isn't confirmed: the server keeps a message until it has the whole reply.
        object_ids = {part.object_id: None for part in inflatable_object.iterate_object_tree(tree)}
        contents = inflatable_utils.pull_objects(
            list(object_ids), fetch, max_concurrent_pulls=TRANSFERS
        )
        message = inflate_message(tree.object_id, contents)
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def push(self, reply: Message) -> None:
        """Send a reply."""
        with inflatable_object.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            request = PushMessagesRequest(
                node=self.node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[inflatable_object.get_object_tree(reply)],
            )
            objects = inflatable_object.get_all_nested_objects(reply)
            response = self.fleet.PushMessages(request)
            upload = inflatable_protobuf_utils.make_push_object_fn_protobuf(
                self.fleet.PushObject, self.node, reply.metadata.run_id, response.session_id
            )
        # Flower's `push_objects` would make a copy of every chunk before it sent the first.
        with ThreadPoolExecutor(TRANSFERS) as pool:
            wanted = objects.keys() & response.objects_to_push
            list(pool.map(lambda name: upload(name, objects[name].deflate()), wanted))

    def context(self, message: Message) -> Context:
        """What a ClientApp is called with. Ours keeps nothing in it."""
        return Context(message.metadata.run_id, self.node.node_id, {}, RecordDict(), {})

    def close(self) -> None:
        """Drop the connection."""
        self.fleet.close()
