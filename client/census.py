"""A site's part of the census."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shared_models.bundle.networks import as_examples, usable
from shared_models.preprocess.cache import PreparedCase
from shared_models.preprocess.radiomics import feature_names
from shared_models.privacy.counts import noised, patient_shares
from shared_models.study.plan import plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split

Splits = Mapping[Split, Sequence[PreparedCase]]


def take_census(study: Study, splits: Splits, excluded: int) -> dict[str, Any]:
    """Counts in every split, and sums of the radiomic features of training patients alone."""
    values = count_cohort(study, splits) | {"excluded": excluded}
    if branch := plan(study).get("radiomics"):
        examples = as_examples(usable(splits[Split.TRAIN], branch), study, branch)
        features = np.array([example["radiomics"].numpy() for example in examples], np.float64)
        features = features.reshape(-1, len(feature_names(study.preprocess)))
        values |= {"radiomics/sum": features.sum(0), "radiomics/squares": (features**2).sum(0)}
    return values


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
            cases = usable(splits[split], job)
            targets = np.array([e.target for e in as_examples(cases, study, job)], np.int64)
            shares = patient_shares([c.patient_id for c in cases]) if study.is_private else None
            rows.append(np.bincount(targets, shares, len(study.groups(model))))
        tables[f"{model}/lesions"] = np.array(rows)
    return tables
