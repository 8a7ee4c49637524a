"""What releases cost, by Opacus's Renyi accounting, and the noise that fits a study's epsilon.

Two cohorts are neighbours if one has a patient, with all their lesions, that the other lacks.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from opacus.accountants.analysis import rdp
from pydantic import BaseModel, ConfigDict

from shared_models.errors import LungFedError
from shared_models.study.networks import Training
from shared_models.study.plan import Job, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split

ORDERS = [1 + tenth / 10 for tenth in range(1, 100)] + [*range(11, 65), 96, 128, 256, 512, 1024]
# The census alone would cost this share of epsilon; beside the rest, it adds about 2%.
CENSUS_SHARE = 0.2
NOISE_RANGE = (0.1, 1e4)
BISECTIONS = 24


class Charge(BaseModel):
    """`steps` uses of the Gaussian mechanism on a Poisson sample of the patients in `splits`."""

    model_config = ConfigDict(frozen=True)

    splits: tuple[Split, ...]
    noise: float
    """The noise's standard deviation over one patient's greatest effect."""
    sample_rate: float = 1.0
    steps: int = 1


def epsilon_of(runs: Iterable[Iterable[Charge]], delta: float) -> float:
    """The most that any patient has spent.

    Within a run a patient is in one split, so the dearest split counts. Another run may split
    them otherwise, so runs add up.
    """
    total = np.zeros(len(ORDERS))
    for charges in runs:
        by_split = {split: np.zeros(len(ORDERS)) for split in Split}
        for charge, times in Counter(charges).items():
            for split in charge.splits:
                by_split[split] += times * charge.steps * _renyi(charge.noise, charge.sample_rate)
        total += np.max(list(by_split.values()), axis=0)
    if not total.any():
        return 0.0
    with warnings.catch_warnings(action="ignore"):  # A best order at the end is merely not tight.
        return float(rdp.get_privacy_spent(orders=ORDERS, rdp=total, delta=delta)[0])


def steps_per_round(study: Study, training: Training) -> int:
    """Fixed by the study: a number that followed from the cohort's size would reveal it."""
    return training.epochs * math.ceil(1 / study.privacy.sample_rate)


@dataclass(frozen=True)
class Budget:
    """What each reply of a study costs."""

    census: Charge
    rounds: Mapping[str, Charge]
    """One training round of each job."""
    test: Charge
    whole: tuple[Charge, ...]
    """An undisturbed fold."""

    def amended(self, amendments: int, tests: int) -> list[Charge]:
        """At most, a fold whose amendments each repeat the census and a round, `tests` of those
        rounds being the test."""
        return [
            *self.whole,
            *amendments * [self.census, *self.rounds.values()],
            *tests * [self.test],
        ]

    @staticmethod
    def of(study: Study) -> "Budget":
        """The least noise with which the whole study spends no more than its epsilon."""
        target, delta = study.privacy.epsilon, study.privacy.delta
        jobs = [job for job in plan(study).values() if not job.at_server and job.training.rounds]

        def least(epsilon: float, charges: Callable[[float], list[Charge]]) -> float:
            runs = study.split.runs
            return _least_noise(lambda noise: epsilon_of(runs * [charges(noise)], delta) <= epsilon)

        def round_of(job: Job, noise: float) -> Charge:
            rate, steps = study.privacy.sample_rate, steps_per_round(study, job.training)
            return Charge(splits=job.learns_from, noise=noise, sample_rate=rate, steps=steps)

        def training(noise: float) -> list[Charge]:
            return [one for job in jobs for one in [round_of(job, noise)] * job.training.rounds]

        def once(splits: Iterable[Split], noise: float) -> Charge:
            return Charge(splits=tuple(splits), noise=noise)

        census = once(Split, least(CENSUS_SHARE * target, lambda noise: [once(Split, noise)]))
        test = once([Split.TEST], least(target, lambda noise: [census, once([Split.TEST], noise)]))
        noise = least(target, lambda noise: [census, *training(noise), test])
        rounds = {job.name: round_of(job, noise) for job in jobs}
        return Budget(census, rounds, test, (census, *training(noise), test))


@cache
def _renyi(noise: float, sample_rate: float) -> NDArray[np.float64]:
    return np.asarray(
        rdp.compute_rdp(q=sample_rate, noise_multiplier=noise, steps=1, orders=ORDERS)
    )


def _least_noise(is_enough: Callable[[float], bool]) -> float:
    low, high = NOISE_RANGE
    if not is_enough(high):
        raise LungFedError("privacy.epsilon is too small for any amount of noise. Raise it.")
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
