"""The memory and processor time of the parties' processes, sampled from /proc."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

# Shells and launchers are left out of the report.
SMALLEST_MB = 20


class Usage:
    """What has been seen of every process so far."""

    def __init__(self) -> None:
        self._peaks_kb: dict[str, dict[bytes, int]] = {}
        self._ticks: dict[int, int] = {}
        self._ignored: set[int] = set()
        self._times_s: list[float] = []
        self._cpu_s: list[float] = []

    def ignore(self, pid: int) -> None:
        """Leave out a process that only sets things up."""
        self._ignored.add(pid)

    def sample(self, processes: Mapping[str, Sequence[int]]) -> None:
        """Look at each party's processes, any of which may end meanwhile."""
        for party, pids in processes.items():
            peaks = self._peaks_kb.setdefault(party, defaultdict(int))
            for pid in set(pids) - self._ignored:
                with suppress(OSError):
                    self._sample(Path("/proc", str(pid)), peaks)
        self._times_s.append(time.monotonic())
        self._cpu_s.append(sum(self._ticks.values()) / os.sysconf("SC_CLK_TCK"))

    def peaks_mb(self) -> dict[str, list[int]]:
        """For each party, largest first. A program that is started many times counts once."""
        return {
            party: sorted(
                (mb for kb in peaks.values() if (mb := round(kb * 1024 / 1e6)) >= SMALLEST_MB),
                reverse=True,
            )
            for party, peaks in self._peaks_kb.items()
        }

    def cpu_seconds(self, start_s: float, end_s: float) -> float:
        """Of all parties together, between two readings of the monotonic clock."""
        before, after = np.interp([start_s, end_s], self._times_s, self._cpu_s)
        return float(after - before)

    def _sample(self, process: Path, peaks: dict[bytes, int]) -> None:
        user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
        self._ticks[int(process.name)] = int(user) + int(system)
        words = (process / "cmdline").read_bytes().split(b"\0")
        # What the interpreter runs: a script or a module.
        program = next((word for word in words[1:] if not word.startswith(b"-")), b"")
        for peak in re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text()):
            peaks[program] = max(peaks[program], int(peak))
