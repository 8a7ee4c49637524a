"""A coordinator and hospitals, each in its own folder, driven through their commands."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import tomli_w
from typer.testing import CliRunner

from lungfed.cli import app

FLWR = Path(sys.executable).parent / "flwr"
DEADLINE_S = 240
ONE_ROUND = {"rounds": 1, "epochs": 1}
SMALL_STUDY = {
    "name": "small",
    "recipe": "demo",
    "synthetic": True,
    "split": {"folds": 3, "validation": 0.35},
    "preprocess": {"cae_size": 32, "extract_size": 64, "extract_slices": 1},
    "ivista": {
        "swin": {"rounds": 3},
        "cae_pretraining": ONE_ROUND,
        "cae_finetuning": ONE_ROUND,
        "cae": ONE_ROUND,
        "radiomics": {"rounds": 3},
        "fusion": {**ONE_ROUND, "held_out": 0.0},
    },
    "kdbbn": {"rounds": 8, "epochs": 1},
    "distillation": {"teacher": ONE_ROUND, "student": ONE_ROUND},
}
KDBBN_ONLY = SMALL_STUDY | {"models": ["kdbbn"], "distillation": {"models": []}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def lungfed(*words, status=0, answer=None):
    """A command, in this process. Returns what it printed."""
    result = CliRunner().invoke(app, list(map(str, words)), answer, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write_site_sheet(phantoms, site, path):
    with phantoms.cases.open() as file:
        rows = [row for row in csv.DictReader(file) if row["site"] == site]
    for row in rows:
        row.update({name: phantoms.cases.parent / row[name] for name in ("image", "mask")})
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


class Deployment:
    """Set up as far as `admit`."""

    def __init__(self, root, sites=("north", "south"), study=KDBBN_ONLY):
        self.root, self.server, self.port = root, root / "server", free_port()
        self.package = self.server / "package.zip"
        lungfed("server", "init", self.server, "--host", "127.0.0.1", "--port", self.port)
        (self.server / "study.toml").write_text(tomli_w.dumps(study))
        self.coordinator("admit", *map(self.enrol, sites))

    def coordinator(self, *words, **options):
        return lungfed("server", *words, "--dir", self.server, **options)

    def hospital(self, name, *words, **options):
        return lungfed("client", *words, "--dir", self.root / name, **options)

    def enrol(self, name):
        self.hospital(name, "enrol", self.server / "invitation.json", "--name", name)
        return self.root / name / "request.json"

    def approve(self, *names):
        for name in names:
            self.hospital(name, "approve", self.package, "--yes", "--min-sites", 1)

    def status(self):
        return json.loads(self.coordinator("status", "--json"))


class Processes:
    """Starts `flwr` commands, and kills those that are left when the test ends."""

    def __init__(self, logs):
        self.logs, self.started = logs, []
        kept = {name: value for name, value in os.environ.items() if "FLWR" not in name}
        self.environment = {n: v for n, v in kept.items() if "proxy" not in n.lower()}
        self.environment["OMP_NUM_THREADS"] = "1"

    def start(self, *words, cwd=None, environment=None, program=FLWR, **options):
        log = self.logs / f"{len(self.started)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [program, *map(str, words)],
                cwd=cwd,
                env=self.environment | (environment or {}),
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                **options,
            )
        process.said = log.read_text
        self.started.append(process)
        return process

    def until(self, condition):
        deadline = time.monotonic() + DEADLINE_S
        while not condition():
            assert time.monotonic() < deadline, "\n---\n".join(p.said() for p in self.started)
            time.sleep(0.02)

    def ends(self, process, status=0):
        self.until(lambda: process.poll() is not None)
        assert process.returncode == status, process.said()
        return process.said()

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            process.stdin.close()


def saved_weights(run_folder):
    return json.loads((run_folder / "model" / "model.json").read_text())["weights"]


def send(file, folder, name=None):
    folder.mkdir(exist_ok=True)
    shutil.copy(file, folder / (name or file.name))
