"""`lungfed predict`."""

from pathlib import Path
from typing import Annotated

import typer

from shared_models.errors import InputError
from shared_models.options import Device, Unet
from shared_models.terminal import progress_bars, refusals, say


@refusals()
def predict(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    cases: Annotated[Path, typer.Argument(help="A cases sheet. Labels are optional.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where predictions.csv goes.")],
    unet: Unet = None,
    device: Device = "auto",
) -> None:
    """Score each case with a trained model. Given labels, also write a report."""
    from shared_models.bundle import predict as prediction
    from shared_models.bundle.model import SavedModel
    from shared_models.evaluation.closing import show_results
    from shared_models.evaluation.results import METRICS_FILE, REPORT_FILE
    from shared_models.training.runtime import Runtime

    for name in (prediction.PREDICTIONS_FILE, METRICS_FILE, REPORT_FILE):
        if (out / name).exists():
            raise InputError(out, f"it already holds {name}", "Give another --out")
    saved, runtime = SavedModel.load(model), Runtime.choose(device)
    with progress_bars() as on_progress:
        found = prediction.predict(
            saved, cases, runtime=runtime, unet=unet, on_progress=on_progress
        )
    found.write(out)
    if found.results:
        show_results(found.results, out)
    written = out / prediction.PREDICTIONS_FILE
    say(f"Scored {len(found.probabilities)} cases: {written}")
