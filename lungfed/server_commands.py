"""`flwr server ...`, also known as `lungfed server ...`: what a coordinator types."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from server import folder as names
from server.fetch import catalogue
from shared_models.options import Device, Precision, Unet, Weights
from shared_models.terminal import progress_bars, refusals, say

if TYPE_CHECKING:
    from shared_models.study.schema import Study

app = typer.Typer(help="Coordinate a LungFed study.", no_args_is_help=True)

DEFAULT_PORT = 9092
Folder = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        envvar="LUNGFED_SERVER",
        metavar="FOLDER",
        help="The coordinator's folder. Without it: this one, or the only one within it.",
    ),
]


@app.command()
@refusals()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to make.")],
    host: Annotated[str, typer.Option(metavar="NAME", help="The name or IP that sites will use.")],
    port: Annotated[int, typer.Option(help="The one port to open to them.")] = DEFAULT_PORT,
) -> None:
    """Make the coordinator's keys and certificate, an invitation, and a study to edit."""
    from server.setup import initialise

    invitation = initialise(folder, host, port)
    say(f"The coordinator's fingerprint: {invitation.fingerprint}")
    say(f"Send {folder / names.INVITATION_FILE} to each hospital.")
    say(f"Next: edit {folder / names.STUDY_FILE}, then flwr server admit REQUEST...")


@app.command()
@refusals()
def admit(
    requests: Annotated[
        list[Path] | None, typer.Argument(help="Sites' requests. None: just issue the study again.")
    ] = None,
    folder: Folder = None,
    unet: Unet = None,
) -> None:
    """Put sites on the roster, and write the study package."""
    from server import roster

    folder = names.find_folder(folder)
    _issued(roster.admit(folder, requests or [], unet), folder)


@app.command()
@refusals()
def revoke(
    name: Annotated[str, typer.Argument(help="The site's name on the roster.")],
    folder: Folder = None,
) -> None:
    """Take a site off the roster. The run goes on once the others approve the new package."""
    from server import roster

    folder = names.find_folder(folder)
    _issued(roster.revoke(folder, name), folder)


@app.command()
@refusals()
def amend(folder: Folder = None) -> None:
    """Issue a new package under which sites may change their cohorts, keeping the training."""
    from server import roster

    folder = names.find_folder(folder)
    _issued(roster.reissue(folder), folder)


@app.command()
@refusals()
def renew(
    folder: Folder = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="A new name or IP.")] = None,
    port: Annotated[int | None, typer.Option(help="A new port.")] = None,
) -> None:
    """Make a new certificate, valid for a year. A running server takes it up at once."""
    from server import setup

    folder = names.find_folder(folder)
    say(f"Renewed the certificate for {setup.renew(folder, host, port).address}.")
    if host or port:
        say(f"Each site must enrol again with {folder / names.INVITATION_FILE}; its keys stay.")


@app.command(epilog=f"Collections: {catalogue.NAMES}.")
@refusals()
def fetch(
    collections: Annotated[list[str], typer.Argument(metavar="COLLECTION...")],
    folder: Folder = None,
    public: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where to put them. Without it: the coordinator's public/."
        ),
    ] = None,
    patients: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only these patients: an id on each line.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="At most N patients of each collection.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Accept TCIA's usage policy without being asked.")
    ] = False,
    non_commercial: Annotated[
        bool,
        typer.Option("--non-commercial", help="State that your use is, as some licences require."),
    ] = False,
) -> None:
    """Download public chest CT from The Cancer Imaging Archive (TCIA), or resume doing so."""
    from server.fetch import selection, terms, transfer

    public = public or names.find_folder(folder) / names.PUBLIC_FOLDER
    chosen = selection.select(catalogue.collections_named(collections), patients, limit, say)
    say(terms.describe(chosen, public))
    terms.agree(chosen, yes=yes, non_commercial=non_commercial, ask=typer.confirm)
    with progress_bars() as on_progress:
        transfer.transfer(chosen, public, on_progress, say)
    say(f"The scans are in {public}.")


@app.command()
@refusals()
def start(
    folder: Folder = None,
    public: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Unlabelled scans, or a sheet of them. Without it: public/."
        ),
    ] = None,
    weights: Weights = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. Without it: one in runs/.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="IP", help="Listen on this address, not on all.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run the study, or resume it."""
    folder = names.find_folder(folder)

    from server import start as starting
    from shared_models.evaluation.closing import show_results
    from shared_models.training.runtime import Runtime

    runtime = Runtime.choose(device, precision)
    options = starting.Options(
        folder=folder, runtime=runtime, public=public, weights=weights, out=out, listen=listen
    )
    with progress_bars() as on_progress:
        results, out = starting.start(options, on_progress, say)
    show_results(results, out)


@app.command()
@refusals()
def status(
    folder: Folder = None,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Show the sites, the stage and round, the validation curves and the time left."""
    from server.status import read_status

    found = read_status(names.find_folder(folder))
    say(found.model_dump_json(indent=1) if as_json else str(found))


def _issued(study: "Study", folder: Path) -> None:
    from shared_models.trust.keys import site_fingerprint

    say(f"{study.name}, amendment {study.amendment}. Confirm each fingerprint with its site:")
    for member in study.roster:
        say(f"  {site_fingerprint(member)}  {member.name}")
    say(f"Send {folder / names.PACKAGE_FILE} to each, to approve. Next: flwr server start")
