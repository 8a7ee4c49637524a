"""Each command's time and peak memory, on a small cohort of phantoms and on ten times as many.

python benchmarks/commands.py OUT

The study is the demo with two rounds of each job. Memory is that of the command's largest process.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomli_w

from simulations.phantoms import write_phantoms

PATIENTS = (75, 750)
SHORT = {"rounds": 2, "epochs": 1}
JOBS = ("swin", "cae_pretraining", "cae_finetuning", "cae", "radiomics", "fusion")
STUDY = {
    "recipe": "demo",
    "split": {"folds": 3, "validation": 0.35},
    "ivista": dict.fromkeys(JOBS, SHORT),
    "kdbbn": SHORT,
}


def commands(folder: Path, patients: int) -> Iterator[tuple[str, Sequence[object]]]:
    """In order: some need what earlier ones leave."""
    made = write_phantoms(folder, patients_per_site=patients // 3, public_patients=patients // 3)
    study, run, server = folder / "study.toml", folder / "run", folder / "server"
    study.write_text(tomli_w.dumps(STUDY))
    simulate = ["simulate", "--study", study, "--cases", made.cases, "--public", made.public]
    simulate += ["--cache", folder / "cache"]
    scan, mask = (min(folder.glob(f"{kind}/*site-a*")) for kind in ("scans", "masks"))
    yield "--help", ["--help"]
    yield "server init", ["server", "init", server, "--host", "localhost"]
    yield "server status", ["server", "status", "--dir", server]
    yield "inspect", ["inspect", scan, "--mask", mask]
    yield "client prepare", ["client", "prepare", made.cases, "--dir", folder / "site"]
    yield "simulate, from the files", [*simulate, "--out", run]
    longer = ["--set", "distillation.student.rounds=12"]
    yield "simulate, prepared", [*simulate, "--out", folder / "again"]
    yield "  with 10 more epochs of distillation", [*simulate, *longer, "--out", folder / "longer"]
    private = ["--set", "privacy.epsilon=3"]
    yield "  with differential privacy", [*simulate, *private, "--out", folder / "private"]
    predict = ["predict", run, made.cases, "--out"]
    yield "predict and its report", [*predict, folder / "scores", "--no-pages"]
    yield "  with pages and exports", [*predict, folder / "pages"]


def cost(words: Sequence[object]) -> str:
    """Of `lungfed WORDS`."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "lungfed", *map(str, words)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"lungfed {words[0]} failed.")
    return f"{time.perf_counter() - started:7.1f} s {usage.ru_maxrss // 1024:6} MB"


if __name__ == "__main__":
    for count in PATIENTS:
        print(f"{count} patients")
        for name, words in commands(Path(sys.argv[1], str(count)), count):
            print(f"  {name:<40}{cost(words)}", flush=True)
