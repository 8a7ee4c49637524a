"""Small made-up cohorts, cached without any scan, and a federation to run them on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from safetensors.numpy import save_file

from client.site import Site
from server.app import make_server_app, open_run
from server.state import RunState
from shared_models.bundle.scoring import Scored
from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.calibration import Calibration
from shared_models.exchange.masking import Masks
from shared_models.preprocess.cache import Cohort, PreparedCase
from shared_models.preprocess.radiomics import feature_names
from shared_models.study.file import amend, make_study
from shared_models.study.plan import plan
from shared_models.study.schema import Member
from shared_models.training.backbones import Pretrained
from shared_models.training.runtime import Runtime
from shared_models.trust.keys import public_text
from simulations.local_engine import LocalGrid, client_app_of, simulated_sites

CPU = Runtime.choose("cpu", "float32")
PUBLISHED = Pretrained()
ONE_ROUND = {"rounds": 1, "epochs": 1}
TINY = {
    "recipe": "demo",
    "split": {"folds": 4, "validation": 0.3},
    "preprocess": {"patch_size": 32, "cae_size": 32, "extract_size": 64},
    "ivista": {
        "swin": {"rounds": 2, "epochs": 1},
        "cae_pretraining": {"rounds": 2},
        "cae_finetuning": ONE_ROUND,
        "cae": ONE_ROUND,
        "radiomics": {"rounds": 3},
        "fusion": {**ONE_ROUND, "held_out": 0.3},
    },
    "kdbbn": {"rounds": 2, "epochs": 1},
    "distillation": {"teacher": ONE_ROUND, "student": ONE_ROUND},
}


def tiny_study(sites=("a", "b"), **changes):
    return amend(make_study(TINY), {"roster": [{"name": name} for name in sites], **changes})


def private_study(sites=("a", "b"), **changes):
    stated = TINY | {"privacy": {"epsilon": 3}, "distillation": {}}
    return amend(make_study(stated), {"roster": [{"name": name} for name in sites], **changes})


def make_cases(folder, study, prefix, patients, *, labels=None, seed=0):
    """Every fifth patient has two lesions. Brightness and radiomics rise with the class."""
    rng, sizes = np.random.default_rng([seed, *prefix.encode()]), study.preprocess
    labels = labels or ("AIS", "MIA", "IAC")
    folder.mkdir(parents=True, exist_ok=True)
    cases = []
    for number in range(patients):
        for lesion in range(1 + (number % 5 == 0)):
            label = labels[(number + lesion) % len(labels)]
            level, slices = study.classes.index(label), rng.integers(1, 5)

            def images(*shape, level=level):
                return rng.integers(40 * level, 40 * level + 100, shape, np.uint8)

            arrays = {
                "patches": images(slices, sizes.patch_size, sizes.patch_size),
                "patch_masks": images(slices, sizes.patch_size, sizes.patch_size),
                "lung_slices": images(slices, sizes.cae_size, sizes.cae_size),
                "radiomics": 100 + 10 * rng.normal(level / 4, size=len(feature_names(sizes))),
                "log_diameter": np.array([2 + level / 4 + 0.3 * rng.normal()]),
                "extracts": images(min(slices, 2), 6, sizes.extract_size, sizes.extract_size),
            }
            case_id = f"{prefix}{number}-{lesion}"
            save_file(arrays, folder / f"{case_id}.safetensors")
            cases.append(
                PreparedCase(
                    case_id=case_id,
                    patient_id=f"{prefix}{number}",
                    label=label,
                    file=folder / f"{case_id}.safetensors",
                    inputs=frozenset(arrays),
                    fingerprint=case_id,
                )
            )
    return tuple(cases)


def make_cohorts(folder, study, patients=40):
    """A cohort for each site on the roster, and a public pool."""
    cohorts = {
        member.name: Cohort(cases=make_cases(folder, study, member.name, patients))
        for member in study.roster
    }
    public = make_cases(folder, study, "public", 8)
    return cohorts, Cohort(cases=tuple(replace(case, label=None) for case in public))


@dataclass
class Federation:
    bench: Workbench
    state: RunState
    sites: list[Site]
    public: Cohort
    folder: Path

    @property
    def study(self):
        return self.bench.study

    def run(self, clients=None, **options):
        server = make_server_app(
            bench=self.bench,
            state=self.state,
            public=self.public,
            folder=self.folder,
            **options,
        )
        LocalGrid(clients or [client_app_of(site) for site in self.sites]).run_app(server)
        return self

    def digests(self):
        return {name: job.best for name, job in self.state.record.jobs.items()}


def federation(folder, study, cohorts, public=None):
    folders = {name: folder / "sites" / name for name in cohorts}
    bench, sites = simulated_sites(study, cohorts, folders, CPU)
    state = open_run(bench.study, folder, PUBLISHED)
    return Federation(bench, state, sites, public or Cohort(cases=()), folder)


def scored_as(study, cases, logits):
    """KDBBN's scores, with a calibration that changes nothing."""
    plain = Calibration.unfitted([1 / 3] * 3, [1] * 3)
    return Scored(study, "kdbbn", plan(study)["kdbbn"], cases, logits, plain)


def masked_roster(count):
    """Each site's masks, for a roster with new keys."""
    keys = [X25519PrivateKey.generate() for _ in range(count)]
    roster = [Member(name=str(i), masking_key=public_text(key)) for i, key in enumerate(keys)]
    return [Masks(key, roster) for key in keys]
