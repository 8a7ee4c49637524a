"""Runs the two Flower apps in one process."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client.app import make_client_app
from client.site import Site
from server.app import make_server_app
from server.flower_adapter import ProcessGrid
from server.link import SiteError
from server.outputs import results_of
from server.state import RunState
from shared_models.errors import InputError, LungFedError
from shared_models.evaluation.results import Results
from shared_models.study.file import amend
from shared_models.terminal import OnProgress, Say
from simulations.setup import SITES_FOLDER, Prepared, Setup

RUN_ID = 1
FIRST_NODE_ID = 2


class LocalGrid(ProcessGrid):
    """A site answers when its reply is pulled, so one reply at a time is in memory."""

    def __init__(self, clients: Sequence[ClientApp]) -> None:
        super().__init__(RUN_ID)
        self._clients = dict(enumerate(clients, FIRST_NODE_ID))
        self._pushed: dict[str, Message] = {}
        self._ids = map(str, count())

    def get_node_ids(self) -> Iterable[int]:
        return list(self._clients)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {next(self._ids): message for message in messages}
        for message_id, message in pushed.items():
            self.name_message(message, message_id)
        self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message in map(self._pushed.pop, message_ids):
            node = message.metadata.dst_node_id
            yield self._clients[node](message, Context(RUN_ID, node, {}, RecordDict(), {}))


def client_app_of(site: Site) -> ClientApp:
    """An app for a site that never changes."""
    return make_client_app(lambda: site, site.folder)


def run_locally(
    setup: Setup, prepared: Prepared, state: RunState, on_progress: OnProgress, say: Say
) -> Results:
    """Take `state` to the end of the study."""
    study = amend(prepared.study, {"roster": [{"name": name} for name in prepared.cohorts]})
    if any(period.study_digest != study.digest for period in state.record.participation):
        raise InputError(setup.out, "its run began with other sites", "Give another --out")
    folders = prepared.site_folders(setup.out)
    sites = [
        Site(name=name, study=study, cohort=cohort, folder=folders[name], runtime=setup.runtime)
        for name, cohort in prepared.cohorts.items()
    ]
    server = make_server_app(
        study=study,
        state=state,
        public=prepared.pool,
        folder=setup.out,
        runtime=setup.runtime,
        on_progress=on_progress,
        say=say,
    )
    try:
        LocalGrid([client_app_of(site) for site in sites]).run_app(server)
    except SiteError as error:
        raise LungFedError(f"{error} The sites are in {setup.out / SITES_FOLDER}.") from error
    return results_of(study, state, prepared.pool.cases)
