"""LungFed, set up and started through its own commands, with a study that trains only Swin."""

import csv
import io
import shutil
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w
import torch

from benchmarks.federations import ours_party
from benchmarks.federations.parties import PORT, SERVER, SERVER_ADDRESS, SITES, Parties
from client.folder import REQUEST_FILE
from lungfed.cli import app
from server import folder as names
from shared_models.bundle.networks import build_network
from shared_models.exchange.codec import Layout
from shared_models.storage import write_csv
from shared_models.study.file import make_study
from shared_models.study.plan import plan
from simulations.phantoms import write_phantoms

ONE_KILOBYTE = ours_party.one_kilobyte.__name__
PATIENTS_PER_SITE = 12
UNTRAINED = ("cae_pretraining", "cae_finetuning", "cae", "radiomics")


def trainable_shapes(backbone: str) -> list[tuple[int, ...]]:
    """The tensors that we exchange, and so those that a peer must."""
    study = make_study(_study(backbone))
    with torch.device("meta"):
        return list(Layout(build_network(study, plan(study)["swin"])).parameters.values())


def launch(parties: Parties, *, backbone: str, shared: Path) -> None:
    """`shared` keeps the phantoms and their prepared cohorts from one launch to the next."""
    server, sites = parties.folder / SERVER, [parties.folder / site for site in SITES]
    _command("server", "init", server, "--host", SERVER_ADDRESS, "--port", PORT)
    (server / names.STUDY_FILE).write_text(tomli_w.dumps(_study(backbone)))
    for site, prepared in zip(sites, _prepared_sites(shared), strict=True):
        shutil.copytree(prepared, site)
        invitation = server / names.INVITATION_FILE
        _command("client", "enrol", invitation, "--name", site.name, "--dir", site)
    _command("server", "admit", *(site / REQUEST_FILE for site in sites), "--dir", server)
    for site in sites:
        _command("client", "approve", server / names.PACKAGE_FILE, "--yes", "--dir", site)
    program = (sys.executable, "-m", ours_party.__name__)
    parties.start(SERVER, *program, "server", "start", "--dir", server, "--device", "cpu")
    for site in sites:
        parties.start(site.name, *program, "client", "--dir", site, "--device", "cpu")


def _study(backbone: str) -> dict[str, Any]:
    swin = {"backbone": backbone, "pretrained": False, "trainable": "all", "stride": 32}
    return {
        "recipe": "demo",
        "synthetic": True,
        "models": ["ivista"],
        "split": {"folds": 3, "validation": 0.35},
        "preprocess": {"patch_size": 224, "cae_size": 32},
        "distillation": {"models": []},
        "federation": {"method": "fedavg"},
        "baselines": {"size": False},
        "ivista": {
            "swin": swin | {"rounds": 1000, "patience": 0, "learning_rate": 1e-3},
            **{name: {"rounds": 0} for name in UNTRAINED},
            "fusion": {"rounds": 0, "held_out": 0},
        },
    }


@cache
def _prepared_sites(shared: Path) -> list[Path]:
    cases = write_phantoms(
        shared / "phantoms", patients_per_site=PATIENTS_PER_SITE, public_patients=0
    ).cases
    with cases.open() as file:
        header, *rows = csv.reader(file)
    study, folders = shared / "phantoms.toml", [shared / f"prepared-{site}" for site in SITES]
    study.write_text(tomli_w.dumps(_study(ONE_KILOBYTE)))
    column = header.index("site")
    for folder, origin in zip(folders, sorted({row[column] for row in rows}), strict=True):
        sheet = cases.with_name(f"{origin}.csv")
        write_csv(sheet, header, [row for row in rows if row[column] == origin])
        _command("client", "prepare", sheet, "--study", study, "--dir", folder, "--workers", 1)
    return folders


def _command(*words: object) -> None:
    with redirect_stdout(io.StringIO()) as said:
        if app([str(word) for word in words], standalone_mode=False):
            raise RuntimeError(f"lungfed {words[0]} {words[1]} failed.\n{said.getvalue()}")
