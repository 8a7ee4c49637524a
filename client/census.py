"""A site's part of the census."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shared_models.bundle.networks import as_examples, usable
from shared_models.preprocess.cache import PreparedCase
from shared_models.preprocess.radiomics import feature_names
from shared_models.study.plan import plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split

Splits = Mapping[Split, Sequence[PreparedCase]]


def take_census(study: Study, splits: Splits, excluded: int) -> dict[str, Any]:
    """Counts in every split, and sums of the radiomic features of training patients alone."""
    jobs = plan(study)
    values: dict[str, Any] = {
        "patients": [len({case.patient_id for case in splits[split]}) for split in Split],
        "excluded": excluded,
    }
    for model in study.models:
        job = jobs[model]
        counts = np.zeros((len(Split), len(study.groups(model))), np.int64)
        for row, split in enumerate(Split):
            for example in as_examples(usable(splits[split], job), study, job):
                counts[row, example.target] += 1
        values[f"{model}/lesions"] = counts
    if branch := jobs.get("radiomics"):
        examples = as_examples(usable(splits[Split.TRAIN], branch), study, branch)
        features = np.array([example["radiomics"].numpy() for example in examples], np.float64)
        features = features.reshape(-1, len(feature_names(study.preprocess)))
        values |= {"radiomics/sum": features.sum(0), "radiomics/squares": (features**2).sum(0)}
    return values
