"""Each party's memory, and the time of a round, over 200 rounds of a rehearsal. Linux.

python benchmarks/memory.py OUT

Every round trains and exchanges the whole CAE-Transformer, on a few phantoms.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import tomli_w

from server.status import read_status
from simulations.phantoms import write_phantoms

SAMPLED_ROUNDS = (20, 60, 100, 150, 200)
UNUSED = ("swin", "cae_pretraining", "cae_finetuning", "radiomics")
STUDY = {
    "recipe": "demo",
    "models": ["ivista"],
    "distillation": {"models": []},
    "ivista": {
        **{name: {"rounds": 0} for name in UNUSED},
        "cae": {"rounds": max(SAMPLED_ROUNDS) + 10},
        "fusion": {"rounds": 0, "held_out": 0},
    },
}


def resident_megabytes(parent: int) -> list[int]:
    """Of the clients and then the server, in the order in which they were started."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    folders = [Path("/proc", child) for child in children]
    parties = [one for one in folders if b"\0lungfed\0" in (one / "cmdline").read_bytes()]
    statuses = [(party / "status").read_text() for party in parties]
    return [int(kb) // 1024 for text in statuses for kb in re.findall(r"VmRSS:\s+(\d+)", text)]


def main(out: Path) -> None:
    cases = write_phantoms(out / "phantoms", patients_per_site=25, public_patients=0).cases
    (out / "study.toml").write_text(tomli_w.dumps(STUDY))
    words = ["--study", out / "study.toml", "--cases", cases, "--out", out / "run"]
    command = [sys.executable, "-m", "lungfed", "simulate", "--engine", "flower", *map(str, words)]
    status, started = out / "run" / "coordinator" / "status.json", time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as rehearsal:
        for sampled in SAMPLED_ROUNDS:
            while not status.exists() or read_status(status.parent).round < sampled:
                if rehearsal.poll() is not None:
                    sys.exit("The rehearsal ended early.")
                time.sleep(0.2)
            seconds = time.monotonic() - started
            print(f"round {sampled}, {seconds:.0f} s: {resident_megabytes(rehearsal.pid)} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
