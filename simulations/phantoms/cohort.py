"""Three sites of labelled phantoms and an unlabelled pool, with their cases sheets."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shared_models.errors import InputError
from shared_models.storage import write_atomically, write_csv
from shared_models.terminal import OnProgress, silent
from simulations.phantoms.chest import make_chest
from simulations.phantoms.files import write_mask, write_series
from simulations.phantoms.nodules import TYPICAL, sample_nodule
from simulations.phantoms.scanners import SCANNERS, Scanner

# Each site's shares of AAH, AIS, MIA and IAC.
CLASS_MIX = {
    "site-a": (0.10, 0.20, 0.30, 0.40),
    "site-b": (0.20, 0.30, 0.30, 0.20),
    "site-c": (0.05, 0.15, 0.25, 0.55),
}
PUBLIC_MIX = (0.12, 0.22, 0.28, 0.38)
TWO_NODULES_EVERY = 16
COLUMNS = ("case_id", "patient_id", "image", "mask", "label", "site")
PHANTOM_FILES = re.compile(
    r"(public/)?(scans/phantom-[\w-]+/\d+\.dcm|masks/phantom-[\w-]+\.nii\.gz)"
)
NOTE_NAME = "SYNTHETIC.txt"
NOTE = """\
Everything in this folder is synthetic. LungFed drew these chest phantoms from random numbers:
no scan is of a person, and the labels only name the rule by which each nodule was drawn.
Scores on them show that the software works, and say nothing about accuracy on patients.
"""


@dataclass(frozen=True, kw_only=True)
class Phantoms:
    """The two cases sheets."""

    cases: Path
    """Labelled, with a `site` column."""
    public: Path
    """Unlabelled, with masks."""


def write_phantoms(
    folder: Path,
    *,
    seed: int = 0,
    patients_per_site: int = 170,
    public_patients: int = 60,
    on_progress: OnProgress = silent,
) -> Phantoms:
    """Write phantoms into an empty folder, or over earlier ones. A seed fixes every byte."""
    _clear(folder)
    write_atomically(folder / NOTE_NAME, NOTE)
    phantoms = Phantoms(cases=folder / "cases.csv", public=folder / "public" / "cases.csv")
    total = len(CLASS_MIX) * patients_per_site + public_patients
    labelled, unlabelled, done = [], [], 0
    for group, (site, mix) in enumerate([*CLASS_MIX.items(), ("public", PUBLIC_MIX)]):
        public = site not in CLASS_MIX
        patients = _deal_labels(public_patients if public else patients_per_site, mix, seed, group)
        for number, labels in enumerate(patients):
            rows = _write_patient(
                (phantoms.public if public else phantoms.cases).parent,
                f"phantom-{site}-{number + 1:03}",
                labels,
                SCANNERS[number % len(SCANNERS) if public else group],
                np.random.default_rng([seed, group, number + 1]),
            )
            if public:
                unlabelled += rows
            else:
                labelled += [(*row, label, site) for row, label in zip(rows, labels, strict=True)]
            done += 1
            on_progress("Drawing phantoms", done, total)
    write_csv(phantoms.public, COLUMNS[:4], unlabelled)
    write_csv(phantoms.cases, COLUMNS, labelled)
    return phantoms


def _clear(folder: Path) -> None:
    """Remove earlier phantoms, whose extra slices would join the new series."""
    if not folder.exists():
        return
    if not (folder / NOTE_NAME).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(folder, "it holds something other than phantoms", "Choose an empty folder")
    for path in list(folder.rglob("*")):
        if PHANTOM_FILES.fullmatch(path.relative_to(folder).as_posix()):
            path.unlink()


def _deal_labels(patients: int, mix: tuple[float, ...], seed: int, group: int) -> list[list[str]]:
    """Each patient's labels. Dealt rather than drawn, so that even a small site has its mix."""
    nodules = patients + patients // TWO_NODULES_EVERY
    classes = np.searchsorted(np.cumsum(mix), (np.arange(nodules) + 0.5) / max(nodules, 1))
    np.random.default_rng([seed, group, 0]).shuffle(classes)
    return [[list(TYPICAL)[c] for c in classes[number::patients]] for number in range(patients)]


def _write_patient(
    folder: Path, patient_id: str, labels: list[str], scanner: Scanner, rng: np.random.Generator
) -> list[tuple[str, ...]]:
    """Write one scan and its masks; return the first four columns of each nodule's row."""
    chest = make_chest([sample_nodule(label, rng) for label in labels], scanner, rng)
    image = f"scans/{patient_id}"
    write_series(folder / image, chest, scanner, patient_id)
    rows: list[tuple[str, ...]] = []
    for number, voxels in enumerate(chest.masks, start=1):
        case_id = f"{patient_id}-{number}"
        mask = f"masks/{case_id}.nii.gz"
        write_mask(folder / mask, voxels, chest, scanner)
        rows.append((case_id, patient_id, image, mask))
    return rows
