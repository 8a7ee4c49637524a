"""A job's validation and test results, from a round's totals."""

from collections.abc import Mapping
from typing import Any

from shared_models.errors import LungFedError
from shared_models.evaluation.counts import count_shapes
from shared_models.evaluation.metrics import Scores, SiteScore, summarise, summarise_noised
from shared_models.evaluation.results import Validation
from shared_models.exchange.vector import Values
from shared_models.study.plan import Job, Kind
from shared_models.study.schema import Study

# No cohort is this large, and a count whose masks didn't cancel is almost surely larger.
LARGEST_COUNT = 2**40


def check_counts(totals: Values) -> None:
    """Stop before a total that is noise reaches the model."""
    counts = (total for total in totals.values() if total.dtype.name == "int64")
    if any(((total > LARGEST_COUNT) | (total < -LARGEST_COUNT)).any() for total in counts):
        raise LungFedError(
            "The sites' replies add up to noise: training has diverged at a site, or a site is "
            "faulty. Its errors.log says so. Lower the study's learning_rate, or mend the site and "
            "run `flwr server amend`. The checkpoint is as it was before this round."
        )


def validation_of(job: Job, totals: Values) -> Validation:
    """The mean loss and the accuracy."""
    confusion = totals[f"{job.name}/confusion"]
    return Validation(
        loss=totals[f"{job.name}/loss"] / confusion.sum(),
        accuracy=None if job.kind is Kind.AUTOENCODER else confusion.trace() / confusion.sum(),
    )


def scores_of(study: Study, totals: Mapping[str, Any]) -> dict[str, Scores]:
    """From the totals of tests: the federation's scores, and those that sites gave by name."""
    by_task: dict[str, Values] = {}
    for key, total in totals.items():
        name, field = key.split("/")
        by_task.setdefault(name, {})[field] = total
    return {name: _scores(study, name, fields) for name, fields in sorted(by_task.items())}


def _scores(study: Study, name: str, fields: Values) -> Scores:
    groups = list(study.groups("kdbbn" if name.startswith("kdbbn") else "ivista"))
    if study.is_private:
        return summarise_noised(groups, fields["histogram"])
    scores = summarise(groups, **{field: fields[field] for field in count_shapes(len(groups))})
    for field in fields.keys() - count_shapes(len(groups)):
        lesions, weighted_auc = fields[field]
        site = bytes.fromhex(field).decode()
        scores.by_site[site] = SiteScore(lesions=round(lesions), auc=weighted_auc / lesions)
    scores.by_site = dict(sorted(scores.by_site.items()))
    return scores


def by_site_name(study: Study, totals: Values) -> Values:
    """A test's totals, with a field for each site that gave its own score, so that folds can be
    added up though the roster changes between them."""
    found = {key: total for key, total in totals.items() if not key.endswith("/named")}
    for key in totals.keys() - found.keys():
        for member, row in zip(study.roster, totals[key], strict=True):
            if row[0]:
                found[key.removesuffix("named") + member.name.encode().hex()] = row
    return found
