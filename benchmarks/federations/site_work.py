"""What every system's sites do in place of training. It imports only the standard library."""

import json
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

ORDERS_VARIABLE = "LUNGFED_BENCHMARK_ORDERS"
DECAY = 0.999


class Orders(NamedTuple):
    """What the benchmark tells a site, through its environment."""

    marks: str
    interface: str
    step: float
    commands: list[str]
    commands_at: int
    """The commands are run as the site starts work on this round, counted from 0."""


class Mark(NamedTuple):
    """The moment when a site has a round's weights and starts work."""

    time_s: float
    traffic: int
    """The bytes that have crossed its interface so far, both ways."""
    sums: list[float]
    """Of the first and the last tensor, to show that the weights move."""


def read_marks(path: Path) -> list[Mark]:
    """A site's marks so far."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [Mark(*json.loads(line)) for line in lines]


def work(tensors: Sequence[Any]) -> None:
    """Leave a mark, then change every value of these NumPy or PyTorch tensors in place."""
    orders = Orders(*json.loads(os.environ[ORDERS_VARIABLE]))
    path, counters = Path(orders.marks), Path("/sys/class/net", orders.interface, "statistics")
    traffic = sum(int((counters / name).read_text()) for name in ("rx_bytes", "tx_bytes"))
    mark = Mark(time.monotonic(), traffic, [float(tensors[at].sum()) for at in (0, -1)])
    if len(read_marks(path)) == orders.commands_at:
        for command in orders.commands:
            subprocess.run(command.split(), check=True)
    with path.open("a") as file:
        file.write(json.dumps(mark) + "\n")
    for tensor in tensors:
        tensor *= DECAY
        tensor += orders.step
