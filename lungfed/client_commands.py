"""`flwr client ...`, also known as `lungfed client ...`: what a hospital types."""

from pathlib import Path
from typing import Annotated

import typer

from shared_models.terminal import console, progress_bars, refusals

app = typer.Typer(help="Take part in a LungFed study as a hospital.", no_args_is_help=True)

DEFAULT_SITE = Path("lungfed-site")
SiteFolder = Annotated[
    Path,
    typer.Option("--dir", envvar="LUNGFED_SITE", metavar="FOLDER", help="This site's own folder."),
]


@app.command()
@refusals()
def prepare(
    cases: Annotated[Path, typer.Argument(metavar="CASES")],
    study: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The study. Without it: the site folder's study.toml, else the default study.",
        ),
    ] = None,
    site: SiteFolder = DEFAULT_SITE,
    unet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The lung U-net's weights, if the study asks for it."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Scans read at once. Without it: one a core, to 8."),
    ] = None,
) -> None:
    """Check and cache the lesions in the sheet CASES (CSV or XLSX), and picture each one."""
    from client.prepare import prepare_site

    with progress_bars() as on_progress:
        prepared = prepare_site(
            cases, site, study_file=study, unet=unet, workers=workers, on_progress=on_progress
        )
    console.print(f"Study: {prepared.study_file or 'the default'}", soft_wrap=True)
    for name, count in prepared.counts.items():
        console.print(f"{count:>7}  {name}")
    console.print(f"Check the pictures: {prepared.page.resolve().as_uri()}", soft_wrap=True)
    prepared.cohort.require_complete()
