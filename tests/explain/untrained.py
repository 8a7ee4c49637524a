"""A saved model that has learnt nothing, and a few phantoms to give it."""

import csv
from pathlib import Path

from shared_models.bundle.model import SavedModel, saved_jobs
from shared_models.bundle.networks import build_network
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.credits import Provenance
from shared_models.exchange.weights import Weights
from shared_models.study.file import make_study
from shared_models.study.plan import plan
from simulations.phantoms import write_phantoms
from tests.made_up import CPU

STUDY = {"recipe": "demo", "preprocess": {"cae_size": 32, "extract_slices": 2}}
STUDY["kdbbn"] = {"pooling": "avg"}


def untrained_model(**stated):
    """KDBBN always answers with its last group. Only a mean density over 600 HU is far."""
    study = make_study(STUDY | stated)
    with CPU.seeded(0):
        arrays = {
            name: dict(Weights.of(build_network(study, plan(study)[name])).arrays)
            for name in saved_jobs(study)
        }
    arrays["kdbbn"]["head.bias"][-1] = 5
    arrays["radiomics"]["sd"][:] = 1e6
    arrays["radiomics"]["mean"][0], arrays["radiomics"]["sd"][0] = -600, 200
    sizes = {model: len(study.groups(model)) for model in study.models}
    plain = {model: Calibration.unfitted([1 / n] * n, [1] * n) for model, n in sizes.items()}
    weights = {name: Weights(own) for name, own in arrays.items()}
    return SavedModel(study, weights, plain, Provenance())


def phantom_rows(folder):
    """A lesion from each scanner, the last stored with flipped axes. Paths are absolute."""
    sheet = write_phantoms(folder, patients_per_site=1, public_patients=0).cases
    return [row | {k: folder / row[k] for k in ("image", "mask")} for row in read_rows(sheet)]


def read_rows(path: Path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path: Path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)
    return path
