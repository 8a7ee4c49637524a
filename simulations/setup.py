"""What a simulation runs on: from the user's files to each site's cohort and the public pool."""

import re
from dataclasses import dataclass
from pathlib import Path

from client.policy import Policy
from server.pool import prepare_pool
from shared_models.ct.sheet import Sheet, read_sheet
from shared_models.errors import InputError
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import Cohort
from shared_models.preprocess.overlap import load_link_key, shared_patients
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say
from shared_models.training.runtime import Runtime
from simulations import splitting
from simulations.phantoms import write_phantoms

SITES_FOLDER = "sites"
# The sites of a simulation are all the user's own, and so set no conditions.
SIMULATED_POLICY = Policy(min_sites=1, min_patients=0, max_epsilon=1e6)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """`simulations/command.py` describes each field."""

    study: Study
    out: Path
    runtime: Runtime
    engine: str = "local"
    cases: Path | None = None
    public: Path | None = None
    sites: int | None = None
    shuffle_labels: bool = False
    cache: Path | None = None
    weights: Path | None = None
    unet: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A federation that is ready to run."""

    study: Study
    sheet: Sheet
    cohorts: dict[str, Cohort]
    """By site, in the order of their names."""
    pool: Cohort
    public: Path | None
    """Where the pool came from, unless it was set aside from the sheet."""

    def site_folders(self, out: Path) -> dict[str, Path]:
        """Numbered, since a site's name is any text."""
        return {
            name: out / SITES_FOLDER / f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', name)}"
            for number, name in enumerate(self.cohorts, start=1)
        }


def prepare(setup: Setup, study: Study, on_progress: OnProgress, say: Say) -> Prepared:
    """Read and check every scan, then divide them."""
    cases, public, cache = setup.cases, setup.public, setup.cache or setup.out / "cache"
    if cases is None:
        phantoms = write_phantoms(setup.out / "phantoms", seed=study.seed, on_progress=on_progress)
        cases, public = phantoms.cases, public or phantoms.public
    sheet = read_sheet(cases, study.labels)
    sites = splitting.assign_sites(sheet.cases, study, setup.sites, cases)
    key, unet = load_link_key(cache / "link-key.json"), setup.unet
    # As one cohort, so that a scan listed at two sites under two ids is caught.
    cohort = prepare_cases(
        sheet, study, cache / "cohort", unet=unet, link_key=key, on_progress=on_progress
    )
    cohort.require_complete()
    if public:
        pool = prepare_pool(
            public,
            study,
            cache / "public",
            unet=unet,
            link_key=key,
            on_progress=on_progress,
            say=say,
        )
        if shared := shared_patients(pool, cohort, key):
            listed = ", ".join(f"{ours.case_id} and {theirs.case_id}" for ours, theirs in shared)
            raise InputError(
                public,
                f"it shares patients with the cohort: {listed}",
                "Take those scans out of it",
            )
    else:
        cohort, pool = splitting.set_aside(cohort, study)
    pool = splitting.with_held_back(pool, cohort, study)
    if setup.shuffle_labels:
        cohort = splitting.shuffle_labels(cohort, study)
    cohorts = splitting.site_cohorts(cohort, sites)
    if len(cohorts) < (wanted := setup.sites or 1):
        raise InputError(
            cases,
            f"its patients fill {len(cohorts)} of {wanted} sites",
            "Add some, or lower --sites",
        )
    return Prepared(study=study, sheet=sheet, cohorts=cohorts, pool=pool, public=public)
