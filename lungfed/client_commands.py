"""`flwr client ...`, also known as `lungfed client ...`: what a hospital types."""

import os
from pathlib import Path
from typing import Annotated

import typer

from client.folder import LEDGER_FILE, REQUEST_FILE
from shared_models.errors import LungFedError
from shared_models.options import Device, Precision, Unet
from shared_models.terminal import progress_bars, refusals, say

app = typer.Typer()

DEFAULT_SITE = Path("lungfed-site")
SiteFolder = Annotated[
    Path,
    typer.Option("--dir", envvar="LUNGFED_SITE", metavar="FOLDER", help="This site's own folder."),
]


@app.callback(invoke_without_command=True)
@refusals()
def join(
    context: typer.Context,
    site: SiteFolder = DEFAULT_SITE,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Take part in a LungFed study as a hospital. With no command: join it, and train."""
    if context.invoked_subcommand:
        # So that --dir means the same before a command as after it.
        os.environ["LUNGFED_SITE"] = str(site)
        return
    from client import join as joining
    from shared_models.training.runtime import Runtime

    joining.join(site, Runtime.choose(device, precision), say)


@app.command()
@refusals()
def enrol(
    invitation: Annotated[Path, typer.Argument(help="The coordinator's invitation.json.")],
    name: Annotated[str | None, typer.Option(help="What the study will call this site.")] = None,
    site: SiteFolder = DEFAULT_SITE,
) -> None:
    """Make this site's keys, and write its request to join."""
    from client import enrol as enrolling
    from shared_models.trust.keys import site_fingerprint

    request = enrolling.enrol(invitation, site, name)
    say(f"  {request.coordinator}  the coordinator: confirm this with them")
    say(f"  {site_fingerprint(request.site)}  {request.site.name} (this site)")
    say(f"Send {site / REQUEST_FILE} to the coordinator. Next: flwr client approve PACKAGE")


@app.command()
@refusals()
def approve(
    package: Annotated[Path, typer.Argument(help="The coordinator's package.zip.")],
    yes: Annotated[bool, typer.Option("--yes", help="Approve without being asked.")] = False,
    min_sites: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Set the policy's fewest sites in a total (at first 3)."
        ),
    ] = None,
    site: SiteFolder = DEFAULT_SITE,
) -> None:
    """Say what the study would take from this site, then record consent."""
    from client.approval import Proposal

    proposal = Proposal.read(package, site, min_sites)
    say(proposal.description)
    if not yes and not typer.confirm("Approve this study?"):
        raise LungFedError("Not approved. Nothing has changed.")
    proposal.approve()
    say("Approved. Next: flwr client prepare CASES.csv, then flwr client")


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
    unet: Unet = None,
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
    say(f"Study: {prepared.study_file or 'the default'}")
    for name, count in prepared.counts.items():
        say(f"{count:>7}  {name}")
    say(f"Check the pictures: {prepared.page.resolve().as_uri()}")
    prepared.cohort.require_complete()


@app.command()
@refusals()
def report(site: SiteFolder = DEFAULT_SITE) -> None:
    """Write the report on this site's own test patients again. It stays at the site."""
    from client.own_report import report_on

    say(report_on(site))


@app.command()
@refusals()
def finetune(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the model and its report.")],
    rounds: Annotated[int, typer.Option(min=1, max=1000, help="Passes over the lesions.")] = 10,
    site: SiteFolder = DEFAULT_SITE,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Adapt the finished model to this site's own patients. Nothing leaves the site."""
    from client.finetune import fine_tune
    from shared_models.evaluation.closing import show_results
    from shared_models.training.runtime import Runtime

    show_results(fine_tune(site, out, rounds, Runtime.choose(device, precision)), out)


@app.command()
@refusals()
def withdraw(site: SiteFolder = DEFAULT_SITE) -> None:
    """Withdraw approval. Nothing more leaves, even from a client that is running."""
    from client import approval

    approval.withdraw(site)
    say("Approval is withdrawn. What has already been sent stays in the totals.")


@app.command()
@refusals()
def audit(site: SiteFolder = DEFAULT_SITE) -> None:
    """Show and verify the log of every approval, request, refusal and reply."""
    from client.audit import read_verified
    from client.enrol import enrolment
    from client.policy import Policy

    enrolment(site)
    count, last = 0, "none"
    for entry, digest in read_verified(site):
        say(str(entry))
        count, last = count + 1, digest
    say(f"The chain of {count} entries is intact. Keep its last digest elsewhere: {last}")
    if (site / LEDGER_FILE).exists():
        from client.ledger import Ledger

        policy = Policy.read(site)
        spent = Ledger.read(site).epsilon(policy.delta)
        say(f"Epsilon spent: {spent:.3f} of {policy.max_epsilon:g}, at delta {policy.delta:g}.")
