"""Runs the two Flower apps in one process."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client.app import make_client_app
from client.folder import MASKING_KEY_FILE
from client.own_report import write_own_report
from client.site import Site
from server.app import make_server_app
from server.flower_adapter import ProcessGrid
from server.link import SiteError
from server.pool import public_credits
from server.state import RunState
from shared_models.bundle.workbench import Workbench
from shared_models.errors import InputError, LungFedError
from shared_models.evaluation.results import Results, read_results
from shared_models.preprocess.cache import Cohort
from shared_models.storage import write_atomically
from shared_models.study.file import amend
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say
from shared_models.training.runtime import Runtime
from shared_models.trust.keys import private_pem, public_text, read_masking_key
from simulations.pooled import with_pooled
from simulations.setup import SIMULATED_POLICY, SITES_FOLDER, Prepared, Setup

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


def simulated_sites(
    study: Study, cohorts: Mapping[str, Cohort], folders: Mapping[str, Path], runtime: Runtime
) -> tuple[Workbench, list[Site]]:
    """The study with its roster, and the sites, each with a masking key in its folder."""
    keys = {}
    for name in cohorts:
        if not (path := folders[name] / MASKING_KEY_FILE).exists():
            write_atomically(path, private_pem(X25519PrivateKey.generate()))
        keys[name] = read_masking_key(path)
    roster = [{"name": name, "masking_key": public_text(key)} for name, key in keys.items()]
    bench = Workbench(amend(study, {"roster": roster}), runtime)
    return bench, [
        Site(
            name=name,
            bench=bench,
            cohort=cohort,
            policy=SIMULATED_POLICY,
            masking_key=keys[name],
            folder=folders[name],
        )
        for name, cohort in cohorts.items()
    ]


def run_locally(
    setup: Setup, prepared: Prepared, state: RunState, on_progress: OnProgress, say: Say
) -> Results:
    """Take `state` to the end of the study."""
    folders = prepared.site_folders(setup.out)
    if not state.record.censuses:
        # The user may have mended the sheet since a census that was refused.
        for folder in folders.values():
            (folder / MASKING_KEY_FILE).unlink(missing_ok=True)
    bench, sites = simulated_sites(prepared.study, prepared.cohorts, folders, setup.runtime)
    study = bench.study
    if any(period.study_digest != study.digest for period in state.record.participation):
        raise InputError(setup.out, "its run began with other sites", "Give another --out")
    server = make_server_app(
        bench=bench,
        state=state,
        public=prepared.pool,
        folder=setup.out,
        on_progress=on_progress,
        say=say,
        credits=public_credits(prepared.public) if prepared.public else (),
        finish=lambda results: with_pooled(results, bench, state, prepared.cohorts, on_progress),
    )
    try:
        LocalGrid([client_app_of(site) for site in sites]).run_app(server)
    except SiteError as error:
        raise LungFedError(f"{error} The sites are in {setup.out / SITES_FOLDER}.") from error
    for done, site in enumerate(sites, start=1):
        write_own_report(site.folder, study, site.cohort)
        on_progress("Sites' own reports", done, len(sites))
    return read_results(setup.out)
