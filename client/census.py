"""A site's part of the census."""

from typing import Any

import numpy as np

from shared_models.bundle.lesions import Splits, cases_for, targets_of
from shared_models.preprocess.scanner import MAKERS, SPACINGS
from shared_models.privacy.counts import noised, patient_shares
from shared_models.study.plan import plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split


def take_census(study: Study, splits: Splits, excluded: int) -> dict[str, Any]:
    """Counts in every split, and of the scanners that all lesions come from."""
    scanners = [case.scanner for cases in splits.values() for case in cases]
    return count_cohort(study, splits) | {
        "excluded": np.array(excluded),
        "spacings": np.array([sum(one.spacing == name for one in scanners) for name in SPACINGS]),
        "makers": np.array([sum(one.maker == name for one in scanners) for name in MAKERS]),
    }


def take_private_census(study: Study, splits: Splits, noise: float) -> dict[str, Any]:
    """The counts alone, noised."""
    tables = count_cohort(study, splits)
    return noised(tables, noise, reach=len(tables))


def count_cohort(study: Study, splits: Splits) -> dict[str, Any]:
    """Patients by split, and each model's lesions by split and group.

    Under differential privacy, a patient's lesions share a weight of 1.
    """
    jobs = plan(study)
    tables: dict[str, Any] = {
        "patients": np.array([len({case.patient_id for case in splits[split]}) for split in Split])
    }
    for model in study.models:
        job, rows = jobs[model], []
        for split in Split:
            cases = cases_for(job, splits, split)
            targets = np.array(targets_of(cases, study, job), np.int64)
            shares = patient_shares([c.patient_id for c in cases]) if study.is_private else None
            rows.append(np.bincount(targets, shares, len(study.groups(model))))
        tables[f"{model}/lesions"] = np.array(rows)
    return tables
