"""One exchange with every site over a Flower Grid. Only the total comes out."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from server.reading import check_counts
from shared_models.errors import LungFedError
from shared_models.evaluation.results import Traffic
from shared_models.exchange import wire
from shared_models.exchange.request import Failure, Parcel, Request, Update
from shared_models.exchange.vector import Total, Values, VectorFormat
from shared_models.exchange.weights import Floats, Weights

# Far longer than any round. A request that does expire is sent again.
REQUEST_LIFE_S = 30 * 24 * 3600.0
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 30.0
# Longer than a client waits between tries to connect.
FAREWELL_WAIT_S = 40.0
# Beside each request, for the grid: the most bytes that a reply may hold.
LIMIT_RECORD = "reply"

# Called about twice a second while a round is open, with each site that it waits for and that
# site's last failure, if any. It may raise, to stop waiting.
OnWait = Callable[[Request, Mapping[str, Failure | None]], None]


class SiteError(LungFedError):
    """A site can't give its part of a round."""

    def __init__(self, site: str, failure: Failure, request: Request) -> None:
        super().__init__(f"{site} declined round {request.round}: {failure.explanation}.")


def give_up(request: Request, waiting: Mapping[str, Failure | None]) -> None:
    """For a simulation, where nobody will mend a site."""
    for site, failure in waiting.items():
        if failure:
            raise SiteError(site, failure, request)


@dataclass
class _Awaited:
    """A site whose reply isn't in the total yet."""

    message_id: str | None = None
    failure: Failure | None = None
    has_had_whole_weights: bool = False
    retry_at: float = 0.0
    delay_s: float = FIRST_RETRY_S


class Link:
    """Waits for every site. Sends each set of weights once, as an update where it can, and whole
    to a site that asks. The grid lists its nodes in the order of `sites`, connected or not."""

    def __init__(self, grid: Grid, sites: Sequence[str], traffic: Traffic, on_wait: OnWait) -> None:
        self._grid, self._traffic, self._on_wait = grid, traffic, on_wait
        self._nodes = dict(zip(sites, grid.get_node_ids(), strict=True))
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
        total, seal, named = Total(vector_format), request.seal, sorted(request.named_weights)
        size = len(seal) + vector_format.nbytes
        bare = Parcel(request, ranges)
        updates = {d: update for d, update in self._updates.items() if update.base in self._held}
        news = {d: updates.get(d) or weights[d] for d in named if d not in self._held}
        whole = cache(
            lambda: _content(replace(bare, deliveries={d: weights[d] for d in named}), size)
        )
        waiting = {site: _Awaited() for site in self._nodes}
        self._send(_content(replace(bare, deliveries=news), size), waiting)
        while waiting:
            self._on_wait(request, {site: state.failure for site, state in waiting.items()})
            for site, state in waiting.items():
                if state.message_id is None and time.monotonic() >= state.retry_at:
                    self._send(_content(bare, size), {site: state})
            asked = {state.message_id: site for site, state in waiting.items() if state.message_id}
            for reply in self._grid.pull_messages(list(asked)):
                site = asked.pop(reply.metadata.reply_to_message_id)
                found, state = _vector_of(reply, seal, size), waiting[site]
                if isinstance(found, memoryview):
                    total.add(found)
                    self._traffic.bytes_from_sites += size
                    del waiting[site]
                elif found is Failure.MISSING_WEIGHTS and not state.has_had_whole_weights:
                    state.has_had_whole_weights, state.failure = True, None
                    self._send(whole(), {site: state})
                else:
                    waiting[site] = _Awaited(
                        failure=found,
                        retry_at=time.monotonic() + state.delay_s,
                        delay_s=min(2 * state.delay_s, LONGEST_RETRY_S),
                    )
        self._held = self._held.intersection(request.keep).union(named)
        self._updates.clear()
        self._traffic.rounds += request.purpose != "check"
        totals = total.read()
        check_counts(totals)
        return totals

    def _send(self, content: RecordDict, sites: Mapping[str, _Awaited]) -> None:
        messages = [
            Message(content, self._nodes[site], wire.MESSAGE_TYPE, ttl=REQUEST_LIFE_S)
            for site in sites
        ]
        for state, message_id in zip(
            sites.values(), self._grid.push_messages(messages), strict=True
        ):
            state.message_id = message_id
        self._traffic.bytes_to_sites += len(messages) * len(wire.buffer_of(content))


def say_farewell(grid: Grid, *, finished: bool) -> None:
    """Let the sites' clients end. One that is away is waited for only briefly."""
    content = wire.farewell_content(finished=finished)
    messages = [Message(content, node, wire.FAREWELL_TYPE) for node in grid.get_node_ids()]
    list(grid.send_and_receive(messages, timeout=FAREWELL_WAIT_S))


def _content(parcel: Parcel, reply_size: int) -> RecordDict:
    content = wire.parcel_content(parcel)
    content[LIMIT_RECORD] = ConfigRecord({"bytes": reply_size})
    return content


def _vector_of(reply: Message, seal: bytes, size: int) -> memoryview | Failure | None:
    """The reply's vector or its failure; None if Flower says that the request has expired."""
    if reply.has_error():
        return next((failure for failure in Failure if failure == reply.error.code), None)
    try:
        buffer = wire.buffer_of(reply.content)
    except KeyError:
        return Failure.MALFORMED_REPLY
    if len(buffer) != size or not buffer.startswith(seal):
        return Failure.MALFORMED_REPLY
    return memoryview(buffer)[len(seal) :]
