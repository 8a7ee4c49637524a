"""What one worker does: read a scan once, and write each of its cases' page and exports.

Nothing here imports PyTorch, which would add seconds and memory to each worker.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from shared_models.ct.lesion import read_image, read_lesion
from shared_models.ct.scan import Mask, Picture, Scan
from shared_models.ct.write import write_nifti
from shared_models.errors import LungFedError
from shared_models.evaluation.results import RESEARCH_NOTICE, notices
from shared_models.evaluation.tables import TITLES
from shared_models.explain import drawing, views
from shared_models.explain.findings import INDEX_PAGE, Findings
from shared_models.explain.heat import HIGH_RISK, Activations
from shared_models.pages import render
from shared_models.preprocess.slices import Slices
from shared_models.storage import write_atomically
from shared_models.study.schema import Study

AREA_NAME = "KDBBN high-risk area"


@dataclass
class Outcome:
    """What became of a case's files."""

    has_page: bool = False
    exports: dict[str, str] = field(default_factory=dict)
    """The name of the high-risk area's file in each format."""
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Note any failure to make `what`, and go on."""
        try:
            yield
        except LungFedError as error:
            self.problems.append(f"No {what}: {error}")
        except Exception as error:
            self.problems.append(f"No {what}: {type(error).__name__}: {error}")


def render_page(template: str, study: Study, **values: object) -> str:
    """One of this package's templates, with what they all show."""
    said = notices(synthetic=study.synthetic)
    return render(
        __package__, f"templates/{template}", study=study, notices=said, titles=TITLES, **values
    )


def write_cases(study: Study, folder: Path, of_one_scan: Sequence[Findings]) -> list[Outcome]:
    """Write each case's files into `folder`. Whatever fails costs only itself."""
    first = of_one_scan[0].case
    image = cache(partial(read_image, first.image, first.series))
    return [_write_case(study, folder, findings, image) for findings in of_one_scan]


def _write_case(
    study: Study, folder: Path, findings: Findings, image: Callable[[], Scan | Picture]
) -> Outcome:
    outcome, heat_views, swin_views, is_flat = Outcome(), [], [], False
    with outcome.attempt("pictures or high-risk area"):
        lesion = read_lesion(findings.case, image())
        scan, source = lesion.image, Slices(lesion.image)
        if findings.activations:
            shape = scan.shape[1:] if isinstance(scan, Scan) else scan.grey.shape
            heat = Activations.read(findings.activations).on_slices(shape)
            area = heat.area
            is_flat = area is None
            if area and isinstance(scan, Scan):
                _export(scan, area, folder / f"{findings.stem}-high-risk", outcome)
            with outcome.attempt("heat map"):
                heat_views = views.heat_views(source, lesion.mask, heat)
        if findings.patch_shares and lesion.mask:
            with outcome.attempt("pictures of I-VISTA's slices"):
                swin_views = views.swin_views(source, lesion.mask, findings.patch_shares)
    with outcome.attempt("page"):
        page = render_page(
            "case.html",
            study,
            findings=findings,
            outcome=outcome,
            heat_views=heat_views,
            swin_views=swin_views,
            is_flat=is_flat,
            index_page=INDEX_PAGE,
            high_risk=HIGH_RISK,
            drawing=drawing,
        )
        write_atomically(folder / findings.page, page)
        outcome.has_page = True
    return outcome


def _export(scan: Scan, area: Mask, stem: Path, outcome: Outcome) -> None:
    with outcome.attempt("NIfTI file"):
        volume, path = np.zeros(scan.shape, np.uint8), stem.with_suffix(".nii.gz")
        volume[list(area.slices)] = area.voxels
        write_nifti(scan, volume, path, note=f"{AREA_NAME}. {RESEARCH_NOTICE}")
        outcome.exports["NIfTI"] = path.name
    if scan.dicom_frames:
        with outcome.attempt("DICOM SEG"):
            # Importing highdicom takes longer than drawing many pages does.
            from shared_models.ct.write_seg import write_seg

            path = stem.with_suffix(".dcm")
            write_seg(scan, area, path, label=stem.name, note=f"{AREA_NAME}. {RESEARCH_NOTICE}")
            outcome.exports["DICOM SEG"] = path.name
