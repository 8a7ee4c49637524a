"""Timing any system's rounds from outside, by the marks that its sites leave."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from benchmarks.federations.parties import SITES, UPLINK, Parties
from benchmarks.federations.site_work import ORDERS_VARIABLE, Mark, Orders, read_marks
from benchmarks.federations.usage import Usage

Speed = Literal["fast", "slow"]

STEP = 1e-4
LONGEST_RUN_S = 900.0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Numbers of rounds, in the order in which they are run."""

    warm_up: int
    fast: int
    slow: int = 0
    """On limited links."""


class Cost(NamedTuple):
    """Of a round, which lasts from when the last site starts work until the last does so again."""

    seconds: float
    """The median."""
    cpu_seconds: float
    """The mean, of all parties together."""


@dataclass(frozen=True, kw_only=True)
class Timings:
    """What a schedule's rounds cost."""

    costs: dict[Speed, Cost]
    bytes_a_round: float
    peaks_mb: dict[str, list[int]]


def time_rounds(parties: Parties, launch: Callable[[Parties], None], plan: Schedule) -> Timings:
    """`launch` starts a system whose sites call `site_work.work` in round after round."""
    paths = [parties.folder / f"{site}.marks" for site in SITES]
    for number, (site, path) in enumerate(zip(SITES, paths, strict=True), start=1):
        commands = parties.slowing_commands(site)
        orders = Orders(str(path), UPLINK, number * STEP, commands, plan.warm_up + plan.fast)
        parties.environments[site][ORDERS_VARIABLE] = json.dumps(orders)
    launch(parties)
    count = plan.warm_up + plan.fast + plan.slow + 1
    parties.wait_until(
        lambda: all(len(read_marks(path)) >= count for path in paths),
        limit_s=LONGEST_RUN_S,
    )
    rounds = list(zip(*(read_marks(path)[plan.warm_up : count] for path in paths), strict=True))
    _check_weights_move(rounds)
    starts_s = [max(mark.time_s for mark in marks) for marks in rounds]
    traffic = [sum(mark.traffic for mark in marks) for marks in rounds]
    phases: dict[Speed, list[float]] = {
        "fast": starts_s[: plan.fast + 1],
        "slow": starts_s[plan.fast :],
    }
    return Timings(
        costs={speed: _cost(s, parties.usage) for speed, s in phases.items() if len(s) > 1},
        bytes_a_round=median(after - before for before, after in pairwise(traffic)),
        peaks_mb=parties.usage.peaks_mb(),
    )


def _cost(starts_s: list[float], usage: Usage) -> Cost:
    rounds_s = [end - start for start, end in pairwise(starts_s)]
    return Cost(median(rounds_s), usage.cpu_seconds(starts_s[0], starts_s[-1]) / len(rounds_s))


def _check_weights_move(rounds: list[tuple[Mark, ...]]) -> None:
    for before, after in pairwise(rounds):
        if any(mark.sums != after[0].sums for mark in after):
            raise RuntimeError("The sites were given different weights in one round.")
        if any(old == new for old, new in zip(before[0].sums, after[0].sums, strict=True)):
            raise RuntimeError("A round left a tensor as it was.")
