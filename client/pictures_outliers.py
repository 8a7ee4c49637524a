"""Which prepared cases deserve a look first, and why. None of this refuses a case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from scipy.stats import median_abs_deviation

from client.pictures import Measures
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.schema import Study

MIN_SHARE_IN_LUNGS = 0.5
MIN_LUNG_SHARE = 0.01
MIN_CONTRAST_HU = 100.0
MIN_CASES_TO_COMPARE = 10
# Distance from the cohort's median, in standard deviations estimated from the median deviation.
FAR_SD = 3.5


@dataclass(frozen=True, kw_only=True)
class Yardstick:
    """A measure on which cases are compared with the rest of their cohort."""

    field: str
    name: str
    style: str
    min_sd: float
    """Keeps a uniform cohort from making every small difference an outlier."""
    logarithmic: bool = True


YARDSTICKS = (
    Yardstick(field="diameter_mm", name="diameter", style="{:.1f} mm", min_sd=0.2),
    Yardstick(
        field="mean_hu", name="mean density", style="{:.0f} HU", min_sd=60, logarithmic=False
    ),
    Yardstick(field="lung_share", name="lung area", style="{:.0%} of the slice", min_sd=0.2),
    Yardstick(field="pixel_mm", name="pixel size", style="{:.2f} mm", min_sd=0.15),
)


@dataclass(frozen=True, kw_only=True)
class Reviewed:
    """A prepared case, and what is odd about it."""

    case: PreparedCase
    figures: tuple[str, ...]
    reasons: tuple[str, ...]


def rank(
    cases: Sequence[PreparedCase], measures: Sequence[Measures], study: Study
) -> list[Reviewed]:
    """Cases with likely faults, then those far from the rest, then the others in sheet order."""
    reasons = [list(_faults(c, m, study)) for c, m in zip(cases, measures, strict=True)]
    faults = [len(found) for found in reasons]
    furthest_sd = [0.0] * len(cases)
    for yardstick in YARDSTICKS:
        for at, distance_sd, reason in _far_from_the_rest(measures, yardstick):
            reasons[at].append(reason)
            furthest_sd[at] = max(furthest_sd[at], distance_sd)
    return [
        Reviewed(case=cases[at], figures=_figures(measures[at]), reasons=tuple(reasons[at]))
        for at in sorted(range(len(cases)), key=lambda at: (-faults[at], -furthest_sd[at]))
    ]


def _faults(case: PreparedCase, measures: Measures, study: Study) -> Iterator[str]:
    if measures.lung_share is not None and measures.lung_share < MIN_LUNG_SHARE:
        yield "Hardly any lung was found on this slice."
    if measures.share_in_lungs is not None and measures.share_in_lungs < MIN_SHARE_IN_LUNGS:
        yield f"Only {measures.share_in_lungs:.0%} of the mask lies inside the lungs' outline."
    if measures.contrast_hu is not None and measures.contrast_hu < MIN_CONTRAST_HU:
        yield (
            f"What the mask covers is hardly denser than its surroundings "
            f"({measures.contrast_hu:+.0f} HU): it may be in the wrong place."
        )
    if measures.pieces is not None and measures.pieces > 1:
        yield f"The mask is in {measures.pieces} pieces: it may hold more than one lesion."
    if "ivista" in study.models and "patches" not in case.inputs:
        yield "I-VISTA can't use this case, since it needs a CT volume with a mask."


def _far_from_the_rest(
    measures: Sequence[Measures], yardstick: Yardstick
) -> Iterator[tuple[int, float, str]]:
    values = {
        at: value
        for at, value in enumerate(map(attrgetter(yardstick.field), measures))
        if value is not None and (value > 0 or not yardstick.logarithmic)
    }
    if len(values) < MIN_CASES_TO_COMPARE:
        return
    plain = np.array(list(values.values()))
    scaled = np.log(plain) if yardstick.logarithmic else plain
    sd = max(median_abs_deviation(scaled, scale="normal"), yardstick.min_sd)
    usual = yardstick.style.format(np.median(plain))
    for at, distance_sd in zip(values, np.abs(scaled - np.median(scaled)) / sd, strict=True):
        if distance_sd > FAR_SD:
            own = yardstick.style.format(values[at])
            yield at, distance_sd, f"Its {yardstick.name} is {own}; the cohort's median is {usual}."


def _figures(measures: Measures) -> tuple[str, ...]:
    return tuple(
        f"{yardstick.name} {yardstick.style.format(value)}"
        for yardstick in YARDSTICKS
        if (value := getattr(measures, yardstick.field)) is not None
    )
