"""`flwr server start`: run the issued study, or resume it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from server import folder as names
from server.app import make_server_app, open_run
from server.flower_adapter import FLEET_PATHS, SuperLink
from server.link import say_farewell
from server.outputs import results_of
from server.pool import prepare_pool, public_credits
from server.port import gate, listening
from server.public_jobs import check_pool, needs_pool
from server.roster import issued_study, study_to_run
from server.setup import current_invitation
from server.status import new_status
from server.watch import FolderChangedError, Watch, stamps
from shared_models.bundle.workbench import Workbench
from shared_models.errors import LungFedError
from shared_models.evaluation.results import Results
from shared_models.preprocess.cache import Cohort
from shared_models.storage import locked
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say
from shared_models.training.backbones import Pretrained
from shared_models.training.runtime import Runtime
from shared_models.trust.keys import node_key_of

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# `flwr server status` holds the lock for an instant.
LOCK_WAIT_S = 1.0


@dataclass(frozen=True, kw_only=True)
class Options:
    """`lungfed/server_commands.py` describes each field."""

    folder: Path
    runtime: Runtime
    public: Path | None = None
    weights: Path | None = None
    out: Path | None = None
    listen: str | None = None


def start(options: Options, on_progress: OnProgress, say: Say) -> tuple[Results, Path]:
    """The finished run's results and folder. A new package or certificate is taken up at once."""
    taken = "another `flwr server start` is using it"
    with locked(options.folder, taken=taken, fix="Stop that one first", wait_s=LOCK_WAIT_S):
        study_to_run(options.folder)
        while True:
            with suppress(FolderChangedError):
                return _run(options, on_progress, say)
            say("The package or the certificate has changed. Starting again from the checkpoint.")


@contextmanager
def open_port(folder: Path, study: Study, listen: str | None = None) -> Iterator[SuperLink]:
    """Serve the study's sites. A coordinator that calls itself localhost is not made public."""
    invitation = current_invitation(folder)
    if listen is None:
        listen = invitation.host if invitation.host in LOOPBACK_HOSTS else ""
    grid = SuperLink([node_key_of(member) for member in study.roster])
    app = gate(grid.app, FLEET_PATHS)
    with listening(app, listen, invitation.port, folder / names.IDENTITY_FILE), closing(grid):
        yield grid


def _run(options: Options, on_progress: OnProgress, say: Say) -> tuple[Results, Path]:
    folder, first_stamps = options.folder, stamps(options.folder)
    study = issued_study(folder)
    assert study is not None
    out = options.out or folder / names.RUNS_FOLDER / study.run_id
    status = new_status(folder)
    status.state, status.run_folder = "running", str(out.resolve())
    status.write(folder)
    state = open_run(study, out, Pretrained(options.weights))
    pool = _public_pool(options, study, on_progress, say)
    with open_port(folder, study, options.listen) as grid:
        say(f"Listening for {len(study.roster)} sites at {current_invitation(folder).address}.")
        watch = Watch(
            folder=folder,
            first_stamps=first_stamps,
            status=status,
            study=study,
            record=state.record,
            connected=grid.connected,
            say=say,
        )
        app = make_server_app(
            bench=Workbench(study, options.runtime),
            state=state,
            public=pool,
            folder=out,
            on_progress=on_progress,
            say=say,
            on_wait=watch,
            on_step=watch.stepped,
            credits=public_credits(options.public or folder / names.PUBLIC_FOLDER)
            if pool.cases
            else (),
        )
        try:
            grid.run_app(app)
            status.state = "finished"
        except LungFedError as error:
            status.state, status.failure = "failed", str(error)
            raise
        finally:
            if status.state != "running":
                watch.publish()
                say("Telling the sites that the run is over.")
                say_farewell(grid, finished=status.state == "finished")
    return results_of(study, state), out


def _public_pool(options: Options, study: Study, on_progress: OnProgress, say: Say) -> Cohort:
    folder, pool = options.folder, Cohort(cases=())
    source = options.public or folder / names.PUBLIC_FOLDER
    if needs_pool(study) and (options.public or source.exists()):
        unet = folder / names.UNET_FILE if study.preprocess.lungs == "unet" else None
        cache = folder / names.CACHE_FOLDER
        pool = prepare_pool(source, study, cache, unet=unet, on_progress=on_progress, say=say)
    check_pool(study, pool.cases, f"Put them in {folder / names.PUBLIC_FOLDER}, or give --public.")
    return pool
