"""One exchange with every site over a Flower Grid. Only the total comes out."""

from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.serverapp import Grid

from shared_models.errors import LungFedError
from shared_models.evaluation.results import Traffic
from shared_models.exchange.request import Failure, Parcel, Request, Update
from shared_models.exchange.vector import Total, Values, VectorFormat
from shared_models.exchange.weights import Floats, Weights
from shared_models.exchange.wire import MESSAGE_TYPE, buffer_of, parcel_content

ADVICE = {
    Failure.OTHER_STUDY: "it has another version of the study. Give every site the same one",
    Failure.COHORT_CHANGED: "its cases have changed since the run began. Restore them, or start "
    "a new run",
    Failure.NOT_FINITE: "training diverged. Lower the study's learning_rate",
    Failure.OUT_OF_MEMORY: "it ran out of memory. Lower the study's batch_size",
}


class SiteError(LungFedError):
    """A site didn't give its part of a round."""


class Link:
    """Sends each set of weights once, as an update where it can, and whole to a site that asks."""

    def __init__(self, grid: Grid, sites: int, traffic: Traffic) -> None:
        self._grid, self._traffic = grid, traffic
        self._nodes = sorted(grid.get_node_ids())
        if len(self._nodes) != sites:
            raise SiteError(f"{len(self._nodes)} of the study's {sites} sites are connected.")
        self._held: set[str] = set()
        self._updates: dict[str, Update] = {}

    def offer(self, digest: str, update: Update) -> None:
        """Note a short way to the weights with `digest`, for the next exchange."""
        self._updates[digest] = update

    def exchange(
        self,
        request: Request,
        vector_format: VectorFormat,
        weights: Mapping[str, Weights],
        ranges: Mapping[str, Floats],
    ) -> Values:
        """The sum of all the sites' replies to `request`."""
        total, named = Total(vector_format), sorted(request.named_weights)
        updates = {d: update for d, update in self._updates.items() if update.base in self._held}
        news = {d: updates.get(d) or weights[d] for d in named if d not in self._held}
        if behind := self._send(Parcel(request, ranges, news), self._nodes, total):
            whole = Parcel(request, ranges, {digest: weights[digest] for digest in named})
            if self._send(whole, behind, total):
                raise SiteError("A site can't take in the weights. Check its LungFed version.")
        self._held = self._held.intersection(request.keep).union(named)
        self._updates.clear()
        self._traffic.rounds += 1
        return total.read()

    def _send(self, parcel: Parcel, nodes: Iterable[int], total: Total) -> list[int]:
        """Add the nodes' replies to `total`; return the nodes that lack weights."""
        content, waiting, behind = parcel_content(parcel), set(nodes), []
        messages = [Message(content, node, MESSAGE_TYPE) for node in sorted(waiting)]
        self._traffic.bytes_to_sites += len(messages) * len(buffer_of(content))
        for reply in self._grid.send_and_receive(messages):
            node = reply.metadata.src_node_id
            waiting.remove(node)
            if not reply.has_error():
                vector = buffer_of(reply.content)
                total.add(vector)
                self._traffic.bytes_from_sites += len(vector)
            elif reply.error.code == Failure.MISSING_WEIGHTS:
                behind.append(node)
            else:
                raise SiteError(_explain(reply.error.code, parcel.request))
        if waiting:
            raise SiteError(f"{len(waiting)} sites didn't answer round {parcel.request.round}.")
        return behind


def _explain(code: int, request: Request) -> str:
    advice = next((text for failure, text in ADVICE.items() if failure == code), f"code {code}")
    jobs = ", ".join(task.job for task in request.tasks) or "census"
    return f"A site declined round {request.round} ({jobs}): {advice}. Its errors.log says more."
