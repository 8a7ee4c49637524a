"""A server and three sites, each in a network namespace that reaches only the others. Linux."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.federations.usage import Usage
from benchmarks.row import UnavailableError

SERVER, SITES = "server", ("site-1", "site-2", "site-3")
SERVER_ADDRESS, PORT = "192.0.2.1", 8443
UPLINK = "uplink"
SLOW_LINK = "tbf rate 100mbit burst 128kb latency 100ms"
POLL_S = 0.25
START_LIMIT_S = 120.0
LOG_LINES_SHOWN = 25
REPOSITORY = Path(__file__).resolve().parents[2]


class Parties:
    """Starts the parties' programs and watches them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.namespaces = {party: f"lungfed-{os.getpid()}-{party}" for party in (SERVER, *SITES)}
        self.usage = Usage()
        self.failure = folder / "failure"
        """Where code whose failure ends no program can write what went wrong."""
        inherited = {name: v for name, v in os.environ.items() if "proxy" not in name.lower()}
        self.environments = {
            party: inherited
            | {
                "PYTHONPATH": str(REPOSITORY),
                "PYTHONUNBUFFERED": "1",
                # The parties share cores, so threads of their own would only wait for each other.
                "OMP_NUM_THREADS": "1",
                "FLWR_TELEMETRY_ENABLED": "0",
                "FLWR_DISABLE_UPDATE_CHECK": "1",
                "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            }
            for party in self.namespaces
        }
        self._started: list[subprocess.Popen[bytes]] = []

    def start(
        self, party: str, *words: object, environment: Mapping[str, str] = {}
    ) -> subprocess.Popen[bytes]:
        """Start a program, whose output goes to `log(party)`."""
        with self.log(party).open("ab") as log:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self.namespaces[party], *map(str, words)],
                cwd=self.folder,
                env={**self.environments[party], **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._started.append(process)
        return process

    def run(self, party: str, *words: object, environment: Mapping[str, str] = {}) -> None:
        """Run a command of an operator's to its end. It doesn't count in `usage`."""
        process = self.start(party, *words, environment=environment)
        self.usage.ignore(process.pid)
        self.wait_until(lambda: process.poll() == 0, limit_s=START_LIMIT_S)

    def wait_for_line(self, party: str, text: str, *, times: int = 1) -> None:
        """Until a party that is starting has printed `text`."""
        log = self.log(party)
        self.wait_until(lambda: log.read_text().count(text) >= times, limit_s=START_LIMIT_S)

    def log(self, party: str) -> Path:
        """All that a party's programs have printed."""
        return self.folder / f"{party}.log"

    def wait_until(self, condition: Callable[[], object], *, limit_s: float) -> None:
        """Sample `usage` meanwhile. Raises, with the logs, if a program fails or time runs out."""
        deadline = time.monotonic() + limit_s
        while True:
            self.usage.sample(self._processes())
            if condition():
                return
            if any(process.poll() for process in self._started):
                raise RuntimeError(f"A program failed.\n{self._ends_of_logs()}")
            if self.failure.exists():
                raise RuntimeError(f"{self.failure.read_text()}\n{self._ends_of_logs()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"Still waiting after {limit_s:g} s.\n{self._ends_of_logs()}")
            time.sleep(POLL_S)

    def slowing_commands(self, site: str) -> list[str]:
        """Those that limit a site's link, each way."""
        ends = {self.namespaces[site]: UPLINK, self.namespaces[SERVER]: site}
        return [
            f"tc -n {space} qdisc add dev {end} root {SLOW_LINK}" for space, end in ends.items()
        ]

    def stop(self) -> None:
        """End the programs that were started, and all that they started."""
        for process in self._started:
            process.kill()
            process.wait()
        while left := [pid for pids in self._processes().values() for pid in pids]:
            for pid in left:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def _processes(self) -> dict[str, list[int]]:
        return {
            party: [int(pid) for pid in _ip(f"netns pids {space}").split()]
            for party, space in self.namespaces.items()
        }

    def _ends_of_logs(self) -> str:
        logs = [log for log in map(self.log, self.namespaces) if log.exists()]
        return "\n".join(
            f"{log.stem}: {line}"
            for log in logs
            for line in log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        )


@contextmanager
def isolated_parties(folder: Path) -> Iterator[Parties]:
    """Each site has a veth pair to the server, and no party has a route to anywhere else."""
    if not (shutil.which("ip") and shutil.which("tc")) or os.geteuid():
        raise UnavailableError("it needs root on Linux, and: apt-get install iproute2")
    parties = Parties(folder)
    with ExitStack() as stack:
        for space in parties.namespaces.values():
            _ip(f"netns add {space}")
            stack.callback(_ip, f"netns delete {space}")
            _ip(f"-n {space} link set lo up")
        stack.callback(parties.stop)
        hub = parties.namespaces[SERVER]
        for number, site in enumerate(SITES, start=2):
            space, address = parties.namespaces[site], f"192.0.2.{number}"
            _ip(f"-n {hub} link add name {site} up type veth peer name {UPLINK} netns {space}")
            _ip(f"-n {hub} address add {SERVER_ADDRESS} peer {address} dev {site}")
            _ip(f"-n {space} address add {address} peer {SERVER_ADDRESS} dev {UPLINK}")
            _ip(f"-n {space} link set {UPLINK} up")
        yield parties


def _ip(words: str) -> str:
    return subprocess.check_output(["ip", *words.split()], text=True)
