"""NVIDIA FLARE from provisioned kits, with mutual TLS, under an interpreter of its own."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.federations.parties import PORT, SERVER, SERVER_ADDRESS, SITES, Parties
from benchmarks.row import UnavailableError

ADMIN = "admin@example.org"
SERVER_NAME = "coordinator"
BUILDERS = (
    "workspace.WorkspaceBuilder",
    "static_file.StaticFileBuilder",
    "cert.CertBuilder",
    "signature.SignatureBuilder",
)


def launch(
    parties: Parties, *, python: Path, shapes: Sequence[Sequence[int]], quantisation: str = ""
) -> None:
    """Start federated averaging of tensors with these shapes."""
    _require(python, ["nvflare", "torch", *(["bitsandbytes"] if quantisation else [])])
    # The kits' scripts run `python3`.
    environment = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    project = parties.folder / "project.yml"
    project.write_text(json.dumps(_project()))
    parties.run(SERVER, python, "-m", "nvflare.lighter.provision", "-p", project.name, "-w", "kits")
    kits = parties.folder / "kits" / "benchmark" / "prod_00"

    def start(party: str, kit: str) -> None:
        script = kits / kit / "startup" / "sub_start.sh"
        parties.start(party, "bash", script, "--once", environment=environment)

    start(SERVER, SERVER_NAME)
    parties.wait_for_line(SERVER, "Server started")
    for site in SITES:
        start(site, site)
    job = {"shapes": shapes, "quantisation": quantisation, "sites": len(SITES), "admin": ADMIN}
    parties.run(SERVER, python, "-m", "benchmarks.federations.flare_job", json.dumps(job), kits)


def _require(python: Path, modules: Sequence[str]) -> None:
    look = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
    if not python.exists() or subprocess.call([python, "-c", look, *modules]):
        raise UnavailableError(
            "python -m venv DIR; DIR/bin/pip install nvflare~=2.9.0 torch bitsandbytes; "
            "then give --flare-python DIR/bin/python"
        )


def _project() -> dict[str, object]:
    server = {"fed_learn_port": PORT, "default_host": SERVER_ADDRESS}
    participants: list[dict[str, object]] = [
        {"name": SERVER_NAME, "type": "server", **server},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
    ]
    participants += [{"name": site, "type": "client"} for site in SITES]
    return {
        "api_version": 3,
        "name": "benchmark",
        "description": "benchmark",
        "participants": [participant | {"org": "benchmark"} for participant in participants],
        "builders": [{"path": f"nvflare.lighter.impl.{builder}"} for builder in BUILDERS],
    }
