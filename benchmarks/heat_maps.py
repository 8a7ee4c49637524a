"""How often the peak of KDBBN's heat map falls on the lesion, on new phantoms, against chance.

python benchmarks/heat_maps.py MODEL [--patients-per-site N]

Chance is a point drawn evenly from all that KDBBN was shown, which is where a peak may fall.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import typer
from scipy.ndimage import distance_transform_edt
from scipy.stats import binomtest

from shared_models.bundle.model import SavedModel
from shared_models.bundle.predict import explain, score
from shared_models.bundle.workbench import Workbench
from shared_models.ct.lesion import read_lesion
from shared_models.ct.scan import Scan
from shared_models.ct.sheet import read_sheet
from shared_models.errors import InputError
from shared_models.explain.findings import Findings
from shared_models.explain.heat import Activations
from shared_models.preprocess.batch import prepare_cases
from shared_models.terminal import refusals
from shared_models.training.runtime import Runtime
from simulations.phantoms import write_phantoms

NEAR_MM = 10.0
TARGETS = {"on the lesion": 0.0, f"within {NEAR_MM:g} mm": NEAR_MM}


def hits(findings: Findings) -> dict[str, tuple[bool, float]]:
    """For each target, whether the peak is on it, and the chance of that."""
    lesion = read_lesion(findings.case)
    scan, mask = lesion.image, lesion.mask
    assert isinstance(scan, Scan) and mask and findings.activations
    heat = Activations.read(findings.activations).on_slices(scan.shape[1:])
    drawn = mask.voxels[[mask.slices.index(index) for index in heat.slices]]
    away_mm = np.stack([distance_transform_edt(~one, scan.pixel_mm) for one in drawn])[heat.shown]
    peak = heat.levels[heat.shown].argmax()
    return {
        name: (away_mm[peak] <= mm, float(np.mean(away_mm <= mm))) for name, mm in TARGETS.items()
    }


@refusals()
def main(model: Path, patients_per_site: int = 100) -> None:
    saved = SavedModel.load(model)
    study = saved.study
    if "kdbbn" not in study.models:
        raise InputError(model, "it has no KDBBN", "Give a model that has")
    bench, seed = Workbench(study, Runtime.choose()), study.seed + 1
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        phantoms = write_phantoms(
            Path(folder, "scans"), seed=seed, patients_per_site=patients_per_site, public_patients=0
        )
        sheet = read_sheet(phantoms.cases, study.labels)
        cohort = prepare_cases(sheet, study, Path(folder, "cache"))
        cohort.require_complete()
        scores = score(saved, bench, cohort, "phantoms")
        for findings in explain(saved, bench, sheet, cohort, scores):
            for target, hit in hits(findings).items():
                found[target, "all"].append(hit)
                found[target, f"called {findings.answer('kdbbn')}"].append(hit)
    print(f"Phantoms of seed {seed}; the model's study has seed {study.seed}.")
    for (target, which), pairs in sorted(found.items()):
        count, chance = sum(hit for hit, _ in pairs), np.mean([share for _, share in pairs])
        low, high = binomtest(int(count), len(pairs)).proportion_ci()
        print(
            f"peak {target:<14}{which:<12}{count:>4} of {len(pairs):<5}{count / len(pairs):>6.1%}"
            f" ({low:.1%} to {high:.1%}); chance {chance:.1%}"
        )
    flagged = sum(map(bool, scores.flags.values()))
    print(f"Flagged as unlike the training data: {flagged} of {len(scores.flags)}")


if __name__ == "__main__":
    typer.run(main)
