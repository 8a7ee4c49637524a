"""`lungfed inspect`: what LungFed reads from one scan and its mask."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shared_models.errors import InputError
from shared_models.terminal import console, refusals

if TYPE_CHECKING:
    from shared_models.ct.scan import Lesion
    from shared_models.study.preprocessing import Preprocess


@refusals()
def inspect(
    image: Annotated[
        Path, typer.Argument(help="A DICOM folder or file, NIfTI, NRRD, PNG or JPEG.")
    ],
    mask: Annotated[Path | None, typer.Option(help="A DICOM SEG, RTSTRUCT, NIfTI or NRRD.")] = None,
    roi: Annotated[str | None, typer.Option(help="The mask's structure: name or number.")] = None,
    series: Annotated[
        str | None, typer.Option(help="The folder's series: number, description or UID.")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="Use this study's preprocessing.")] = None,
    save_lungs: Annotated[
        Path | None, typer.Option(help="Segment the lungs into this .nii.gz file.")
    ] = None,
    unet: Annotated[
        Path | None, typer.Option(help="The U-net's weights, if the study segments with it.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a scan's geometry and, with a mask, the lesion's size and radiomic features."""
    from shared_models.ct.case import Case
    from shared_models.ct.lesion import read_lesion
    from shared_models.ct.scan import Scan
    from shared_models.study.file import read_study
    from shared_models.study.preprocessing import Preprocess

    settings = read_study(study).preprocess if study else Preprocess()
    case = Case(case_id="", patient_id="", image=image, mask=mask, roi=roi, series=series)
    lesion = read_lesion(case)
    facts = _facts(lesion, settings)
    if save_lungs:
        from shared_models.ct.write import write_nifti
        from shared_models.preprocess.lungs import segment_scan

        if not isinstance(lesion.image, Scan):
            raise InputError(image, "a picture has no geometry to save lungs in", "Give the scan")
        write_nifti(lesion.image, segment_scan(lesion.image, settings, unet), save_lungs)
    if as_json:
        print(json.dumps(facts, indent=1))
    else:
        _show(facts)


def _facts(lesion: "Lesion", settings: "Preprocess") -> dict[str, Any]:
    from shared_models.ct.scan import Picture

    scan, mask = lesion.image, lesion.mask
    if isinstance(scan, Picture):
        return {"shape": [1, *scan.grey.shape], "spacing_mm": None}
    facts: dict[str, Any] = {
        "shape": list(scan.shape),
        "spacing_mm": [round(size, 6) for size in scan.spacing_mm],
        "gaps": int(scan.gaps.sum()),
    }
    if mask:
        from shared_models.preprocess.radiomics import radiomic_features
        from shared_models.preprocess.shape import SHAPE_NAMES

        counts = mask.voxels.sum(axis=(1, 2))
        pixel_mm2 = scan.pixel_mm[0] * scan.pixel_mm[1]
        facts["lesion"] = {
            "voxels": int(counts.sum()),
            "volume_mm3": float(counts @ scan.thickness_mm[list(mask.slices)] * pixel_mm2),
            "mean_hu": float(scan.read_hu(mask.slices)[mask.voxels].mean(dtype=float)),
            "slices": f"{scan.shape[0] - mask.slices[-1]} to {scan.shape[0] - mask.slices[0]}",
        }
        features = facts["radiomics"] = radiomic_features(scan, mask, settings)
        if settings.shape:
            facts["shape_features"] = {name: features.pop(name) for name in SHAPE_NAMES}
    return facts


def _show(facts: dict[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict):
            console.print(name)
            _show(value, "  ")
        elif value is not None:
            parts = value if isinstance(value, list) else [value]
            shown = " x ".join(f"{p:.6g}" if isinstance(p, float) else str(p) for p in parts)
            console.print(f"{indent + name:<32}{shown}")
