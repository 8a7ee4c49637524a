"""The Flower ServerApp."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from server.checkpoint import load_checkpoint, save_checkpoint
from server.link import Link, OnWait, give_up
from server.outputs import write_outputs
from server.public_jobs import check_pool
from server.rounds import RoundLoop
from server.state import RunState
from shared_models.bundle.workbench import Workbench
from shared_models.errors import InputError
from shared_models.preprocess.cache import Cohort
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say, silent
from shared_models.training.backbones import Pretrained
from shared_models.training.runtime import Runtime

CHECKPOINT_FOLDER = "checkpoint"


def open_run(study: Study, folder: Path, pretrained: Pretrained) -> RunState:
    """The run that was interrupted in `folder`, or else a new one."""
    return load_checkpoint(folder / CHECKPOINT_FOLDER, study) or RunState.new(study, pretrained)


def make_server_app(
    *,
    study: Study,
    state: RunState,
    public: Cohort,
    folder: Path,
    runtime: Runtime,
    on_progress: OnProgress = silent,
    say: Say = lambda line: None,
    on_wait: OnWait = give_up,
    on_step: Callable[[], None] = lambda: None,
) -> ServerApp:
    """An app that takes `state` to the end of the study and writes the outputs to `folder`."""
    check_pool(study, public.cases, "Give a pool of public scans.")
    record = state.record
    if record.census and record.public != public.digest:
        raise InputError(
            folder, "its run began with other public scans", "Undo the change, or use a new folder"
        )
    record.public = public.digest
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        if record.census:
            say(f"Resuming at round {record.traffic.rounds}.")
        link = Link(grid, [member.name for member in study.roster], record.traffic, on_wait)
        loop = RoundLoop(state, Workbench(study, runtime), link, public.cases, on_progress, say)
        for _ in loop.steps():
            save_checkpoint(state, folder / CHECKPOINT_FOLDER)
            on_step()
        write_outputs(study, state, public.cases, folder)

    return app
