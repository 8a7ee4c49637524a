"""One simulated study, from files to the run's folder."""

from pathlib import Path

from server.app import CHECKPOINT_FOLDER, open_run
from server.public_jobs import check_pool
from shared_models.bundle.model import MODEL_FOLDER
from shared_models.errors import LungFedError
from shared_models.evaluation.report import RESULT_FILES
from shared_models.evaluation.results import METRICS_FILE, Results
from shared_models.storage import check_unused, locked
from shared_models.study.file import amend
from shared_models.terminal import OnProgress, Say, silent
from shared_models.training.backbones import Pretrained
from simulations.flower_engine import rehearse
from simulations.local_engine import run_locally
from simulations.phantoms.cohort import NOTE_NAME
from simulations.setup import Setup, prepare

HOW_TO_GIVE_A_POOL = (
    "Give --public FOLDER, or --public-share 0.1 to set aside a tenth of the patients, unlabelled."
)


def simulate(setup: Setup, *, on_progress: OnProgress = silent, say: Say = print) -> Results:
    """Run the study, or go on with the one that was interrupted in `setup.out`."""
    study = setup.study
    if setup.cases is None or (setup.cases.parent / NOTE_NAME).exists():
        study = amend(study, {"synthetic": True})
    if setup.shuffle_labels:
        study = amend(study, {"name": f"{study.name}, labels shuffled"})
    holds_back = study.simulation.labelled_share < 1
    if setup.cases and not (setup.public or study.simulation.public_share or holds_back):
        check_pool(study, (), HOW_TO_GIVE_A_POOL)
    if holds_back and setup.engine == "flower":
        raise LungFedError("simulation.labelled_share needs --engine local.")
    _refuse_to_overwrite(setup.out)
    with locked(setup.out, taken="another run is using it", fix="Give another --out"):
        state = open_run(study, setup.out, Pretrained(setup.weights))
        prepared = prepare(setup, study, on_progress, say)
        check_pool(study, prepared.pool.cases, HOW_TO_GIVE_A_POOL)
        sizes = ", ".join(f"{name} {len(one.cases)}" for name, one in prepared.cohorts.items())
        say(f"Lesions: {sizes}; public {len(prepared.pool.cases)}. Training on {setup.runtime}.")
        if setup.engine == "flower":
            del state
            return rehearse(setup, prepared, on_progress)
        return run_locally(setup, prepared, state, on_progress, say)


def _refuse_to_overwrite(out: Path) -> None:
    resumable = (out / CHECKPOINT_FOLDER).exists() and not (out / METRICS_FILE).exists()
    if not resumable:
        check_unused(out, (*RESULT_FILES, MODEL_FOLDER))
