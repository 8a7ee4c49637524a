"""`lungfed predict`."""

from pathlib import Path
from typing import Annotated

import typer

from shared_models.options import Device, Unet
from shared_models.terminal import progress_bars, refusals, say

SINGLE = "For a single scan"


@refusals()
def predict(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    cases: Annotated[
        Path, typer.Argument(help="A cases sheet, whose labels are optional, or a single scan.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where predictions.csv and the pages go.")
    ],
    mask: Annotated[
        Path | None,
        typer.Option(help="A DICOM SEG, RTSTRUCT, NIfTI or NRRD.", rich_help_panel=SINGLE),
    ] = None,
    roi: Annotated[
        str | None,
        typer.Option(help="The mask's structure: name or number.", rich_help_panel=SINGLE),
    ] = None,
    series: Annotated[
        str | None,
        typer.Option(
            help="The folder's series: number, description or UID.", rich_help_panel=SINGLE
        ),
    ] = None,
    slices: Annotated[
        str | None,
        typer.Option(
            help="Without a mask, the lesion's slices, counted from the head: '41 to 45'.",
            rich_help_panel=SINGLE,
        ),
    ] = None,
    pages: Annotated[
        bool, typer.Option(help="Write a page and a high-risk area for each case.")
    ] = True,
    unet: Unet = None,
    device: Device = "auto",
) -> None:
    """Score and explain a sheet of cases, or a single scan. Given labels, also write a report."""
    from shared_models.bundle import predict as prediction
    from shared_models.bundle.model import SavedModel
    from shared_models.ct.selection import Selection
    from shared_models.evaluation.closing import show_results
    from shared_models.evaluation.results import notices
    from shared_models.explain.findings import INDEX_PAGE
    from shared_models.training.runtime import Runtime

    saved, runtime = SavedModel.load(model), Runtime.choose(device)
    selection = Selection(cases, mask, roi, series, slices)
    with progress_bars() as on_progress:
        found = prediction.predict(
            saved,
            selection,
            runtime=runtime,
            out=out,
            pages=pages,
            unet=unet,
            on_progress=on_progress,
        )
    if found.results:
        show_results(found.results, out)
    if not selection.is_sheet:
        for column, probability in next(iter(found.probabilities.values())).items():
            say(f"{column}: {'needs a mask' if probability is None else f'{probability:.3f}'}")
        say(" ".join(notices(synthetic=saved.study.synthetic)))
    for case_id, problems in found.problems.items():
        say(f"{case_id}: {' '.join(problems)}")
    count = len(found.probabilities)
    if flagged := sum(map(bool, found.flags.values())):
        say(f"Unlike the training data: {flagged} of {count}. The `flags` column says how.")
    say(f"Scored {count} case{'s' * (count != 1)}: {out / prediction.PREDICTIONS_FILE}")
    if pages:
        say(f"Pages: {out / INDEX_PAGE}")
