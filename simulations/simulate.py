"""One simulated study, from files to the run's folder."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from client.app import make_client_app
from client.site import Site
from server.app import CHECKPOINT_FOLDER, make_server_app, open_run
from server.link import SiteError
from server.outputs import results_of
from server.pool import prepare_pool
from server.public_jobs import check_pool
from shared_models.bundle.model import MODEL_FOLDER
from shared_models.ct.sheet import read_sheet
from shared_models.errors import InputError, LungFedError
from shared_models.evaluation.report import METRICS_FILE, REPORT_FILE
from shared_models.evaluation.results import Results
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import Cohort
from shared_models.preprocess.overlap import load_link_key, shared_patients
from shared_models.study.file import amend
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, silent
from shared_models.training.backbones import Pretrained
from shared_models.training.runtime import Runtime
from simulations import splitting
from simulations.local_engine import run_locally
from simulations.phantoms import write_phantoms
from simulations.phantoms.cohort import NOTE_NAME

HOW_TO_GIVE_A_POOL = (
    "Give --public FOLDER, or --public-share 0.1 to set aside a tenth of the patients, unlabelled."
)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a simulation runs on; `simulations/command.py` describes each field."""

    study: Study
    out: Path
    runtime: Runtime
    cases: Path | None = None
    public: Path | None = None
    sites: int | None = None
    shuffle_labels: bool = False
    cache: Path | None = None
    weights: Path | None = None
    unet: Path | None = None


def simulate(
    setup: Setup, *, on_progress: OnProgress = silent, say: Callable[[str], None] = print
) -> Results:
    """Run the study, or go on with the one that was interrupted in `setup.out`."""
    study = setup.study
    if setup.cases is None or (setup.cases.parent / NOTE_NAME).exists():
        study = amend(study, {"synthetic": True})
    if setup.shuffle_labels:
        study = amend(study, {"name": f"{study.name}, labels shuffled"})
    if setup.cases and not setup.public and not study.simulation.public_share:
        check_pool(study, (), HOW_TO_GIVE_A_POOL)
    with _own(setup.out):
        state = open_run(study, setup.out, Pretrained(setup.weights))
        if state.record.census:
            say(f"Resuming after round {state.record.traffic.rounds}.")
        cohorts, pool = _prepare(setup, study, on_progress, say)
        check_pool(study, pool.cases, HOW_TO_GIVE_A_POOL)
        study = amend(study, {"roster": [{"name": name} for name in cohorts]})
        sizes = ", ".join(f"{name} ({len(cohort.cases)})" for name, cohort in cohorts.items())
        say(f"Lesions: {sizes}; public pool ({len(pool.cases)}). Training on {setup.runtime}.")
        folders = setup.out / "sites"
        sites = [
            Site(
                name=name,
                study=study,
                cohort=cohort,
                folder=folders / f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', name)}",
                runtime=setup.runtime,
            )
            for number, (name, cohort) in enumerate(cohorts.items(), start=1)
        ]
        server = make_server_app(
            study=study,
            state=state,
            public=pool,
            folder=setup.out,
            runtime=setup.runtime,
            on_progress=on_progress,
        )
        try:
            run_locally(server, [make_client_app(site) for site in sites])
        except SiteError as error:
            raise LungFedError(f"{error} The sites' folders are in {folders}.") from error
        return results_of(study, state, pool.cases)


@contextmanager
def _own(out: Path) -> Iterator[None]:
    """Keep other runs out of the folder, and never write over results."""
    resumable = (out / CHECKPOINT_FOLDER).exists() and not (out / METRICS_FILE).exists()
    results = [name for name in (METRICS_FILE, REPORT_FILE, MODEL_FOLDER) if (out / name).exists()]
    if results and not resumable:
        raise InputError(out, f"it already holds {results[0]}", "Give another --out")
    lock = FileLock(out / ".lock", timeout=0)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(out, "another run is using it", "Give another --out") from None
    except OSError as error:
        raise InputError(
            out, f"it can't be written ({error.strerror})", "Give another --out"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _prepare(
    setup: Setup, study: Study, on_progress: OnProgress, say: Callable[[str], None]
) -> tuple[dict[str, Cohort], Cohort]:
    """Each site's cohort, and the public pool."""
    cases, public, cache = setup.cases, setup.public, setup.cache or setup.out / "cache"
    if cases is None:
        phantoms = write_phantoms(setup.out / "phantoms", seed=study.seed, on_progress=on_progress)
        cases, public = phantoms.cases, public or phantoms.public
    sheet = read_sheet(cases, study.labels)
    sites = splitting.assign_sites(sheet.cases, study, setup.sites, cases)
    key = load_link_key(cache / "link-key.json")
    # As one cohort, so that a scan listed at two sites under two ids is caught.
    cohort = prepare_cases(
        sheet, study, cache / "cohort", unet=setup.unet, link_key=key, on_progress=on_progress
    )
    cohort.require_complete()
    if public:
        pool = prepare_pool(
            public, study, cache / "public", unet=setup.unet, link_key=key, on_progress=on_progress
        )
        for refusal in pool.refused:
            say(f"Skipped the public scan {refusal}")
        if shared := shared_patients(pool, cohort, key):
            listed = ", ".join(f"{ours.case_id} and {theirs.case_id}" for ours, theirs in shared)
            raise InputError(
                public,
                f"it shares patients with the cohort: {listed}",
                "Take those scans out of it",
            )
    else:
        cohort, pool = splitting.set_aside(cohort, study)
    if setup.shuffle_labels:
        cohort = splitting.shuffle_labels(cohort, study)
    cohorts = splitting.site_cohorts(cohort, sites)
    if len(cohorts) < (setup.sites or 1):
        wanted = setup.sites or 1
        raise InputError(
            cases,
            f"its patients fill {len(cohorts)} of {wanted} sites",
            "Add some, or lower --sites",
        )
    return cohorts, pool
