"""A job's validation and test results, from a round's totals."""

from shared_models.errors import LungFedError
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


def scores_of(study: Study, job: Job, totals: Values) -> Scores:
    """The federation's scores, and those that sites chose to give by name."""
    groups, histogram = list(study.groups(job.kind.model)), totals[f"{job.name}/histogram"]
    if study.is_private:
        return summarise_noised(groups, histogram)
    scores = summarise(groups, totals[f"{job.name}/confusion"], histogram)
    scores.by_site = {
        member.name: SiteScore(lesions=round(lesions), auc=auc)
        for member, (lesions, auc) in zip(study.roster, totals[f"{job.name}/named"], strict=True)
        if lesions
    }
    return scores
