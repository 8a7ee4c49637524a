"""A rehearsal with each party in its own network namespace, through a partition. Linux, as root.

python benchmarks/partition.py OUT [options of simulations/run.py]

The namespaces reach only each other, so give --weights if the study uses pretrained ones.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import typer

from server.status import read_status
from simulations import flower_engine
from simulations.command import simulate

SUBNET = "198.18.0"
CUT_AT_ROUND, CUT_SITES, CUT_FOR_S = 4, (1, 2), 90


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def main(out: Path) -> None:
    namespaces: dict[Path, str] = {}
    plain = flower_engine.command_line

    def in_own_namespace(folder: Path, words: flower_engine.Words) -> list[str]:
        if folder == out / "coordinator":
            return plain(folder, words)
        if folder not in namespaces:
            number = len(namespaces) + 1
            ip(f"netns add {(name := f'lungfed-{os.getpid()}-{number}')}")
            namespaces[folder] = name
            ip(f"link add site{number} type veth peer name uplink netns {name}")
            ip(f"link set site{number} master hub up")
            ip(f"-n {name} address add {SUBNET}.{number + 1}/24 dev uplink")
            ip(f"-n {name} link set uplink up")
        return ["ip", "netns", "exec", namespaces[folder], *plain(folder, words)]

    def partition() -> None:
        status = out / "coordinator" / "status.json"
        while not status.exists() or read_status(status.parent).round < CUT_AT_ROUND:
            time.sleep(0.5)
        # Off the bridge, packets vanish without an error, as they would in a real partition.
        for number in CUT_SITES:
            ip(f"link set site{number} nomaster")
        time.sleep(CUT_FOR_S)
        print(f"After {CUT_FOR_S} s of partition:\n{read_status(status.parent)}", flush=True)
        for number in CUT_SITES:
            ip(f"link set site{number} master hub")

    ip("link add hub type bridge")
    ip(f"address add {SUBNET}.1/24 dev hub")
    ip("link set hub up")
    ip("link set lo up")
    flower_engine.HOST, flower_engine.command_line = f"{SUBNET}.1", in_own_namespace
    threading.Thread(target=partition, daemon=True).start()
    app = typer.Typer()
    app.command()(simulate)
    try:
        app(["--engine", "flower", "--out", str(out), *sys.argv[2:]])
    finally:
        for name in namespaces.values():
            ip(f"netns delete {name}")


if __name__ == "__main__":
    if "LUNGFED_OWN_NETWORK" in os.environ:
        main(Path(sys.argv[1]))
    else:
        environment = os.environ | {"LUNGFED_OWN_NETWORK": "1"}
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], environment)
