"""Rehearses a deployment on this machine, through the commands that people would type."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import torch

from client.folder import REQUEST_FILE
from server import folder as names
from server.app import CHECKPOINT_FOLDER, open_run
from server.outputs import write_outputs
from server.status import read_status
from shared_models.bundle.model import MODEL_FOLDER, STUDY
from shared_models.bundle.workbench import Workbench
from shared_models.ct.case import Case
from shared_models.errors import LungFedError
from shared_models.evaluation.results import Results, read_results
from shared_models.preprocess.cache import Cohort
from shared_models.storage import write_atomically
from shared_models.study.file import read_study, study_text
from shared_models.terminal import OnProgress
from shared_models.training.backbones import Pretrained
from simulations.pooled import with_pooled
from simulations.setup import SIMULATED_POLICY, Prepared, Setup
from simulations.sheets import write_sheet

HOST = "127.0.0.1"
COORDINATOR_FOLDER = "coordinator"
LOG_FILE = "commands.log"
LOG_LINES_SHOWN = 8
POLL_S = 1.0
STOP_WAIT_S = 10.0

Words = Sequence[object]


def rehearse(setup: Setup, prepared: Prepared, on_progress: OnProgress) -> Results:
    """Run the server and each site as its own process, over TLS on loopback."""
    set_up(setup, prepared, on_progress)
    run_parties(setup, prepared, on_progress)
    return _with_pooled(setup, prepared, on_progress)


def run_parties(setup: Setup, prepared: Prepared, on_progress: OnProgress) -> None:
    """From starting the server and the clients until they have all ended."""
    coordinator, sites = setup.out / COORDINATOR_FOLDER, prepared.site_folders(setup.out)
    start: list[object] = ["server", "start", "--out", setup.out]
    if prepared.pool.cases:
        rows = _rows(prepared, prepared.pool) if prepared.public is None else []
        start += ["--public", prepared.public or write_sheet(coordinator / "public.xlsx", rows)]
    if setup.weights:
        start += ["--weights", setup.weights]
    device = setup.runtime.device
    spread = device.type == "cuda" and device.index is None
    devices = cycle([f"cuda:{i}" for i in range(torch.cuda.device_count())] if spread else [device])
    precision = ["--precision", str(setup.runtime.precision).removeprefix("torch.")]
    commands: dict[Path, Words] = {
        **{folder: ["client"] for folder in sites.values()},
        coordinator: start,
    }
    with ExitStack() as stack:
        processes = {
            folder: stack.enter_context(_running(folder, [*words, "--device", on, *precision]))
            for (folder, words), on in zip(commands.items(), devices, strict=False)
        }
        while not _have_ended(processes, coordinator):
            time.sleep(POLL_S)
            status = read_status(coordinator)
            if stuck := next((site for site in status.sites if site.problem), None):
                raise LungFedError(f"{stuck.name} ({sites[stuck.name]}): {stuck.problem}.")
            if status.rounds_left is not None:
                on_progress("Rounds", status.round, status.round + status.rounds_left)
        for process in processes.values():
            process.wait()  # The sites are writing their own reports.


def _with_pooled(setup: Setup, prepared: Prepared, on_progress: OnProgress) -> Results:
    """No party of a deployment can train on the pooled patients, so that comes afterwards."""
    results, study = read_results(setup.out), read_study(setup.out / MODEL_FOLDER / STUDY)
    if study.simulation.pooled or study.simulation.classifiers:
        state, bench = open_run(study, setup.out, Pretrained()), Workbench(study, setup.runtime)
        results = with_pooled(results, bench, state, prepared.cohorts, on_progress)
        write_outputs(study, state, results, setup.out)
    return results


def set_up(setup: Setup, prepared: Prepared, on_progress: OnProgress) -> None:
    """Every step may be repeated, so an interrupted rehearsal resumes."""
    coordinator, sites = setup.out / COORDINATOR_FOLDER, prepared.site_folders(setup.out)
    with socket.create_server((HOST, 0)) as probe:
        address = ["--host", HOST, "--port", probe.getsockname()[1]]
    if is_repeated := (coordinator / names.ADDRESS_FILE).exists():
        _run(coordinator, ["server", "renew", *address])
    else:
        _run(coordinator, ["server", "init", coordinator, *address])
    write_atomically(coordinator / names.STUDY_FILE, study_text(prepared.study))
    for name, folder in sites.items():
        _run(folder, ["client", "enrol", coordinator / names.INVITATION_FILE, f"--name={name}"])
        SIMULATED_POLICY.write(folder)
    requests = [folder / REQUEST_FILE for folder in sites.values()]
    _run(
        coordinator, ["server", "admit", *requests, *(["--unet", setup.unet] if setup.unet else [])]
    )
    if is_repeated and not (setup.out / CHECKPOINT_FOLDER).exists():
        # The user may have mended the sheet since a census that was refused.
        _run(coordinator, ["server", "amend"])
    excluded = [case for case in prepared.sheet.cases if case.exclude]
    for done, (name, folder) in enumerate(sites.items()):
        on_progress("Setting up sites", done, len(sites))
        cohort = prepared.cohorts[name]
        rows = _rows(prepared, cohort) + (excluded if cohort.excluded else [])
        _run(folder, ["client", "approve", coordinator / names.PACKAGE_FILE, "--yes"])
        _run(folder, ["client", "prepare", write_sheet(folder / "cases.xlsx", rows)])
    on_progress("Setting up sites", len(sites), len(sites))


def _rows(prepared: Prepared, cohort: Cohort) -> list[Case]:
    """The sheet's rows for a cohort, with the cohort's labels: they may be shuffled, or dropped."""
    rows = {case.case_id: case for case in prepared.sheet.cases}
    return [replace(rows[case.case_id], label=case.label) for case in cohort.cases]


def command_line(folder: Path, words: Words) -> list[str]:
    """How the party in `folder` runs a command."""
    return [sys.executable, "-P", "-m", "lungfed", *map(str, words)]


def _run(folder: Path, words: Words) -> None:
    with _running(folder, words) as process:
        if process.wait():
            raise _failure(folder)


@contextmanager
def _running(folder: Path, words: Words) -> Iterator[subprocess.Popen[bytes]]:
    """`lungfed WORDS` for the party in `folder`, ended when the block is left."""
    environment = os.environ | {
        "LUNGFED_SITE": str(folder),
        "LUNGFED_SERVER": str(folder),
        "NO_PROXY": HOST,
        "no_proxy": HOST,
        # As many threads as the local engine, for the same weights; but the parties share cores.
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOG_FILE).open("ab") as log:
        command = command_line(folder, words)
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(STOP_WAIT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _have_ended(processes: dict[Path, subprocess.Popen[bytes]], coordinator: Path) -> bool:
    """Whether the server has finished. Raises if any party has failed, the server's word first."""
    if (status := read_status(coordinator)).state == "failed" and processes[coordinator].poll():
        raise LungFedError(status.failure)
    for folder, process in reversed(processes.items()):
        if process.poll() and status.state != "failed":
            raise _failure(folder)
    return processes[coordinator].poll() == 0


def _failure(folder: Path) -> LungFedError:
    lines = (folder / LOG_FILE).read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
    return LungFedError("\n".join([f"A command failed. The end of {folder / LOG_FILE}:", *lines]))
