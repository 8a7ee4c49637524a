"""Stock Flower: its SuperLink, SuperNodes and `flwr run`, over TLS, with its FedAvg strategy."""

import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import tomli_w

from benchmarks.federations.parties import PORT, SERVER, SERVER_ADDRESS, SITES, Parties
from server.certificates import authority_certificate, server_identity
from shared_models.trust.keys import new_signing_key

PROGRAMS = Path(sys.executable).parent
FINISHED_FILE = "finished"
BUNDLE = Path(__file__).with_name("flower_bundle.py")


@dataclass(frozen=True, kw_only=True)
class App:
    """What Flower runs. Functions are named as `module:function`, and are given `settings=`.

    A site's number, from 0, is its `context.node_config["partition-id"]`.
    """

    model: str
    """`(settings) -> ArrayRecord`: the first weights."""
    train: str
    """`(message, context, settings) -> Message`, as FedAvg expects of a ClientApp."""
    evaluate: str = ""
    """The same, for validation after each round."""
    on_round: str = ""
    """`(round, arrays, settings) -> MetricRecord | None`, at the server, from round 0."""
    rounds: int
    settings: Mapping[str, object] = field(default_factory=dict)
    """Anything that JSON holds."""


def nudging_app(shapes: Sequence[Sequence[int]]) -> App:
    """Exchanges tensors with these shapes for more rounds than will be timed."""
    module = f"{__package__}.flower_site"
    return App(
        model=f"{module}:model", train=f"{module}:train", rounds=1000, settings={"shapes": shapes}
    )


def launch(parties: Parties, *, app: App) -> None:
    """Start `app`. `has_finished` tells when its rounds are over."""
    folder, address = parties.folder, f"{SERVER_ADDRESS}:{PORT}"
    authority, identity, key = folder / "authority.pem", folder / "server.pem", new_signing_key()
    authority.write_text(authority_certificate(key))
    identity.write_bytes(server_identity(SERVER_ADDRESS, key))
    for party, environment in parties.environments.items():
        # Flower starts its own programs by name.
        environment["PATH"] = f"{PROGRAMS}{os.pathsep}{environment['PATH']}"
        environment["FLWR_HOME"] = str(folder / party)
    connection = {"address": address, "root-certificates": str(authority)}
    _write_toml(folder / SERVER / "config.toml", {"superlink": {"benchmark": connection}})
    tls = ("--ssl-certfile", identity, "--ssl-keyfile", identity, "--ssl-ca-certfile", authority)
    parties.start(SERVER, "flower-superlink", "--host", SERVER_ADDRESS, "--port", PORT, *tls)
    parties.wait_for_line(SERVER, "Uvicorn running")
    for number, site in enumerate(SITES):
        link = ("--superlink", address, "--root-certificates", authority)
        parties.start(site, "flower-supernode", *link, "--node-config", f"partition-id={number}")
    parties.run(SERVER, "flwr", "run", _write_bundle(parties, app), "benchmark")


def has_finished(parties: Parties) -> bool:
    """Whether the app has run all its rounds. Give this to `Parties.wait_until`."""
    return (parties.folder / FINISHED_FILE).exists()


def _write_bundle(parties: Parties, app: App) -> Path:
    folder = parties.folder / "app"
    orders = asdict(app) | {
        "sites": len(SITES),
        "finished": str(parties.folder / FINISHED_FILE),
        "failure": str(parties.failure),
    }
    components = {"serverapp": f"{BUNDLE.stem}:server", "clientapp": f"{BUNDLE.stem}:client"}
    described = {
        "publisher": "lungfed",
        "components": components,
        "config": {"app": json.dumps(orders)},
    }
    project = {"name": "benchmark", "version": "1.0.0"}
    _write_toml(
        folder / "pyproject.toml", {"project": project, "tool": {"flwr": {"app": described}}}
    )
    shutil.copy(BUNDLE, folder)
    return folder


def _write_toml(path: Path, content: Mapping[str, object]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(tomli_w.dumps(content))
