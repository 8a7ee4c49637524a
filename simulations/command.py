"""The command line of `simulations/run.py` and `lungfed simulate`."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from shared_models.options import Device, Precision, Unet, Weights
from shared_models.terminal import progress_bars, refusals, say

RUNS = Path("runs")


def _path(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@refusals()
def simulate(
    out: Annotated[
        Path | None,
        _path(
            "DIR", "The run's folder; an interrupted run resumes. Without it: a new one in runs/."
        ),
    ] = None,
    study: Annotated[
        Path | None,
        _path("FILE", "Without it: the demo recipe on phantoms, the default recipe on --cases."),
    ] = None,
    cases: Annotated[
        Path | None, _path("SHEET", "A cases sheet. Without it: synthetic phantoms.")
    ] = None,
    public: Annotated[
        Path | None, _path("DIR", "Unlabelled scans for the server: a folder of them, or a sheet.")
    ] = None,
    public_share: Annotated[
        float | None,
        typer.Option(help="Without --public, set this share of the patients aside as the pool."),
    ] = None,
    sites: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Deal patients to N sites, ignoring `site`."),
    ] = None,
    engine: Annotated[
        Literal["local", "flower"],
        typer.Option(help="flower rehearses a deployment: a process for each party, over TLS."),
    ] = "local",
    seed: Annotated[int | None, typer.Option(help="In place of the study's seed.")] = None,
    cross_validate: Annotated[
        bool, typer.Option("--cross-validate", help="Train for each fold, and test every patient.")
    ] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also train each site alone, and all of them pooled.")
    ] = False,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A key of the study, as kdbbn.alpha=1."),
    ] = None,
    shuffle_labels: Annotated[
        bool, typer.Option("--shuffle-labels", help="A negative control: expect an AUC near 0.5.")
    ] = False,
    cache: Annotated[
        Path | None, _path("DIR", "Keep prepared cases here, for later runs to reuse.")
    ] = None,
    weights: Weights = None,
    unet: Unet = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run a whole federated study on this machine."""
    from shared_models.evaluation.closing import show_results
    from shared_models.study.file import make_study, read_stated, with_keys
    from shared_models.training.runtime import Runtime
    from simulations import simulate as simulation
    from simulations.setup import Setup

    demo = {"name": "demo", "recipe": "demo"}
    keys = [
        *[f"seed={seed}"] * (seed is not None),
        *[f"simulation.public_share={public_share}"] * (public_share is not None),
        *["split.cross_validate=true"] * cross_validate,
        *["baselines.alone=true", "simulation.pooled=true"] * compare,
        *(changes or ()),
    ]
    stated = read_stated(study) if study else {} if cases else demo
    chosen = make_study(with_keys(stated, keys), source=study or "study")
    setup = Setup(
        study=chosen,
        out=out or _new_folder(study.stem if study else chosen.name),
        runtime=Runtime.choose(device, precision),
        engine=engine,
        cases=cases,
        public=public,
        sites=sites,
        shuffle_labels=shuffle_labels,
        cache=cache,
        weights=weights,
        unet=unet,
    )
    say(f"Writing to {setup.out}")
    with progress_bars() as on_progress:
        results = simulation.simulate(setup, on_progress=on_progress, say=say)
    show_results(results, setup.out)


def _new_folder(name: str) -> Path:
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())
