"""Runs the two Flower apps in one process. The simulation's only use of Flower's private API."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = TASK_ID = SERVER_NODE_ID = 1


class LocalGrid(Grid):
    """A site answers when its reply is pulled, so one reply at a time is in memory."""

    def __init__(self, clients: Sequence[ClientApp]) -> None:
        self._clients = dict(enumerate(clients, SERVER_NODE_ID + 1))
        self._pushed: dict[str, Message] = {}
        self._ids = map(str, count())
        self._run = Run.create_empty(RUN_ID)
        # `Message` reads these when it is made.
        TaskIdentity.run_id, TaskIdentity.task_id = RUN_ID, TASK_ID
        TaskIdentity.node_id = SERVER_NODE_ID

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

    def get_node_ids(self) -> Iterable[int]:
        return list(self._clients)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {next(self._ids): message for message in messages}
        self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message in map(self._pushed.pop, message_ids):
            node = message.metadata.dst_node_id
            yield self._clients[node](message, _context(node))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))


def run_locally(server: ServerApp, clients: Sequence[ClientApp]) -> None:
    """Run `server` to its end."""
    server(LocalGrid(clients), _context(SERVER_NODE_ID))


def _context(node: int) -> Context:
    return Context(RUN_ID, node, node_config={}, state=RecordDict(), run_config={})
