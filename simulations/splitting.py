"""Dividing one cohort into hospitals and a public pool."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shared_models.ct.case import Case
from shared_models.errors import InputError
from shared_models.preprocess.cache import Cohort
from shared_models.study.schema import Study
from shared_models.study.splits import derive_seed, draw, is_held_back


def assign_sites(
    cases: Sequence[Case], study: Study, count: int | None, sheet: Path
) -> dict[str, str]:
    """Each case id's site: one of `count` by a hash of its patient, or else the sheet's own."""
    if count:
        return {
            case.case_id: f"site-{1 + int(draw(study, 'site', case.patient_id) * count)}"
            for case in cases
        }
    if unplaced := [case.case_id for case in cases if not case.site and not case.exclude]:
        raise InputError(
            sheet,
            f"{len(unplaced)} of its rows have no site (the first is {unplaced[0]})",
            "Fill in the `site` column, or give --sites N",
        )
    spelling: dict[str, str] = {}
    return {
        case.case_id: spelling.setdefault(case.site.casefold(), case.site)
        for case in cases
        if case.site
    }


def set_aside(cohort: Cohort, study: Study) -> tuple[Cohort, Cohort]:
    """The cohort without the study's public share of patients, and those patients, unlabelled."""
    share = study.simulation.public_share
    public = {c.patient_id for c in cohort.cases if draw(study, "pool", c.patient_id) < share}
    return (
        replace(cohort, cases=tuple(c for c in cohort.cases if c.patient_id not in public)),
        Cohort(cases=tuple(replace(c, label=None) for c in cohort.cases if c.patient_id in public)),
    )


def with_held_back(pool: Cohort, cohort: Cohort, study: Study) -> Cohort:
    """The pool and, unlabelled, the patients whose labels the study holds back. The server leaves
    out those that a fold validates or tests."""
    held = (case for case in cohort.cases if is_held_back(study, case.patient_id))
    return replace(
        pool, cases=(*pool.cases, *(replace(c, label=None, held_back=True) for c in held))
    )


def shuffle_labels(cohort: Cohort, study: Study) -> Cohort:
    """A negative control: a model that still scores above chance has found a leak."""
    cases = sorted(cohort.cases, key=lambda case: case.case_id)
    order = np.random.default_rng(derive_seed(study, "shuffle")).permutation(len(cases))
    shuffled = (replace(case, label=cases[i].label) for case, i in zip(cases, order, strict=True))
    return replace(cohort, cases=tuple(shuffled))


def site_cohorts(cohort: Cohort, sites: Mapping[str, str]) -> dict[str, Cohort]:
    """By name, each site that has a case. Only the total of exclusions is ever read."""
    names = sorted({sites[case.case_id] for case in cohort.cases})
    return {
        name: Cohort(
            cases=tuple(case for case in cohort.cases if sites[case.case_id] == name),
            excluded=cohort.excluded if name == names[0] else 0,
        )
        for name in names
    }
