"""A round of three sites: its time on fast and on slow links, and its bytes."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from benchmarks.federations import flare, flower, ours
from benchmarks.federations.parties import SITES, Parties, isolated_parties
from benchmarks.federations.timing import Schedule, Speed, Timings, time_rounds
from benchmarks.row import Comparison, Options


@dataclass(frozen=True)
class Load:
    """A model, and for how many rounds it is exchanged."""

    name: str
    backbone: str
    schedule: Schedule


EMPTY = Load("1 KB", ours.ONE_KILOBYTE, Schedule(warm_up=5, fast=15))
SWIN = Load("Swin-B", "swin_base_patch4_window7_224", Schedule(warm_up=1, fast=3))
NAMES = {
    "ours": "LungFed",
    "flare": "FLARE",
    "flare-float16": "FLARE in float16",
    "flower": "stock Flower",
}
# One launch of a system serves all its rows. It ends with a slow round if one of these is wanted.
WAN_ROWS = {
    "flare": "round_swin_wan",
    "flare-float16": "round_swin_wan_float16",
    "flower": "round_swin_wan_flower",
}


def loopback(peer: str, load: Load, options: Options) -> Comparison:
    """On links that cost only the processor's time."""
    return _compare(peer, load, options, "fast")


def wan(peer: str, options: Options) -> Comparison:
    """On a link of 100 Mbit/s for each site."""
    return _compare(peer, SWIN, options, "slow")


def traffic(options: Options) -> Comparison:
    """What crosses our sites' interfaces, with all headers, against the bare tensors both ways."""
    values = sum(map(math.prod, ours.trainable_shapes(SWIN.backbone)))
    sent = _timings("ours", SWIN, options).bytes_a_round
    return Comparison(ours=sent / 1e6, theirs=2 * len(SITES) * 4 * values / 1e6, unit="MB")


def _compare(peer: str, load: Load, options: Options, speed: Speed) -> Comparison:
    # The peer goes first, so that a missing one costs no time.
    found = {system: _timings(system, load, options) for system in (peer, "ours")}
    theirs, own = (timings.costs[speed] for timings in found.values())
    return Comparison(
        ours=own.seconds,
        theirs=theirs.seconds,
        unit="s",
        note=f"CPU seconds: {own.cpu_seconds:.3g} against {theirs.cpu_seconds:.3g}",
        peaks_mb={f"{NAMES[system]}, {load.name}": one.peaks_mb for system, one in found.items()},
    )


@cache
def _timings(system: str, load: Load, options: Options) -> Timings:
    shapes = ours.trainable_shapes(load.backbone)
    launches: dict[str, Callable[[Parties], None]] = {
        "ours": partial(ours.launch, backbone=load.backbone, shared=options.work),
        "flare": partial(flare.launch, python=options.flare_python, shapes=shapes),
        "flare-float16": partial(
            flare.launch, python=options.flare_python, shapes=shapes, quantisation="float16"
        ),
        "flower": partial(flower.launch, app=flower.nudging_app(shapes)),
    }
    with (
        tempfile.TemporaryDirectory(dir=options.work) as folder,
        isolated_parties(Path(folder)) as parties,
    ):
        return time_rounds(parties, launches[system], _schedule(system, load, options))


def _schedule(system: str, load: Load, options: Options) -> Schedule:
    wan_rows = WAN_ROWS.values() if system == "ours" else [WAN_ROWS[system]]
    schedule = replace(load.schedule, slow=int(load is SWIN and bool(options.rows & {*wan_rows})))
    if system == "flower":
        # Each message starts a process, so nothing gets warm; and Swin-B takes a minute.
        return replace(schedule, warm_up=0, fast=1 if load is SWIN else 2)
    return replace(schedule, fast=0) if system == "flare-float16" else schedule
