"""What one worker does: read a scan once, and cache each of its lesions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shared_models.ct.case import Case
from shared_models.ct.identity import fingerprint
from shared_models.ct.lesion import read_image, read_lesion
from shared_models.ct.scan import Lesion, Scan
from shared_models.errors import InputError, LungFedError
from shared_models.preprocess.cache_files import picture_file, write_entry
from shared_models.preprocess.inputs import model_inputs
from shared_models.preprocess.overlap import patient_token
from shared_models.preprocess.scanner import UNKNOWN_SCANNER, Scanner
from shared_models.storage import unwritable, write_atomically
from shared_models.study.preprocessing import Preprocess
from shared_models.study.schema import Study

# Makes a JPEG of a lesion and its model inputs.
Draw = Callable[[Lesion, Mapping[str, np.ndarray], Preprocess], bytes]
# Cases of one scan, each under the file that it is to be cached in.
Job = dict[Path, Case]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all the jobs of a run have in common."""

    study: Study
    public: bool
    unet: Path | None
    link_key: bytes | None
    draw: Draw | None


def cache_scan(settings: Settings, job: Job) -> dict[Path, InputError]:
    """Write the job's files, and return the refusals of those that can't be made."""
    first = next(iter(job.values()))
    try:
        image = read_image(first.image, first.series)
        scan_fingerprint = fingerprint(image)
    except Exception as error:
        return dict.fromkeys(job, _refusal(first, error))
    token = patient_token(image.patient_id if isinstance(image, Scan) else None, settings.link_key)
    study, scanner = settings.study, UNKNOWN_SCANNER
    if isinstance(image, Scan):
        scanner = Scanner.of(image.spacing_mm[0], image.manufacturer)
    refusals = {}
    for file, case in job.items():
        try:
            lesion = read_lesion(case, image)
            inputs = model_inputs(
                lesion, study.preprocess, study.models, public=settings.public, unet=settings.unet
            )
            picture = settings.draw and settings.draw(lesion, inputs, study.preprocess)
        except Exception as error:
            refusals[file] = _refusal(case, error)
            continue
        try:
            if picture:
                write_atomically(picture_file(file), picture)
            write_entry(
                file, inputs, fingerprint=scan_fingerprint, patient_token=token, scanner=scanner
            )
        except OSError as error:
            raise unwritable(file.parent, error) from error
    return refusals


def _refusal(case: Case, error: Exception) -> InputError:
    if isinstance(error, InputError):
        # A fresh error, since the traceback of the raised one keeps the scan in memory.
        return InputError(error.source, error.cause, error.fix)
    if isinstance(error, LungFedError):
        raise error
    return InputError(
        case.image,
        f"it couldn't be processed ({type(error).__name__}: {error})",
        "Export it again; if that doesn't help, report this message to LungFed's maintainers",
    )
