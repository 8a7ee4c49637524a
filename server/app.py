"""The Flower ServerApp."""

from collections.abc import Callable, Sequence
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from server.checkpoint import load_checkpoint, save_checkpoint
from server.link import Link, OnWait, give_up
from server.outputs import results_of, write_outputs
from server.public_jobs import check_pool
from server.rounds import RoundLoop
from server.state import RunState
from shared_models.bundle.workbench import Workbench
from shared_models.errors import InputError
from shared_models.evaluation.credits import Credit
from shared_models.evaluation.results import Results
from shared_models.preprocess.cache import Cohort
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say, silent
from shared_models.training.backbones import Pretrained

CHECKPOINT_FOLDER = "checkpoint"


def open_run(study: Study, folder: Path, pretrained: Pretrained) -> RunState:
    """The run that was interrupted in `folder`, or else a new one."""
    return load_checkpoint(folder / CHECKPOINT_FOLDER, study) or RunState.new(study, pretrained)


def make_server_app(
    *,
    bench: Workbench,
    state: RunState,
    public: Cohort,
    folder: Path,
    on_progress: OnProgress = silent,
    say: Say = lambda line: None,
    on_wait: OnWait = give_up,
    on_step: Callable[[], None] = lambda: None,
    credits: Sequence[Credit] = (),
    finish: Callable[[Results], Results] = lambda results: results,
) -> ServerApp:
    """An app that takes `state` to the end of the study and writes the outputs to `folder`.

    `finish` may add to the results before they are written.
    """
    study = bench.study
    check_pool(study, public.cases, "Give a pool of public scans.")
    record = state.record
    if record.censuses and record.public != public.digest:
        raise InputError(
            folder, "its run began with other public scans", "Undo the change, or use a new folder"
        )
    record.public = public.digest
    if not record.censuses:
        record.credits = list(credits)
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        if record.censuses:
            say(f"Resuming at round {record.traffic.rounds}.")
        link = Link(grid, [member.name for member in study.roster], record.traffic, on_wait)
        loop = RoundLoop(state, bench, link, public.cases, on_progress, say)
        for _ in loop.steps():
            save_checkpoint(state, folder / CHECKPOINT_FOLDER)
            on_step()
        write_outputs(study, state, finish(results_of(study, state)), folder)

    return app
