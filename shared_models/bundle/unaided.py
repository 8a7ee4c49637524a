"""Training without a federation: a site alone, its fine-tuning, or a pooled cohort."""

from collections.abc import Sequence
from dataclasses import dataclass

from shared_models.bundle.lesions import Splits, cases_for, targets_of
from shared_models.bundle.scoring import Scored
from shared_models.bundle.workbench import Frozen, Workbench
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.counts import Counts
from shared_models.evaluation.results import Learning, Validation
from shared_models.exchange.weights import Weights
from shared_models.ivista.fusion import starting_mix
from shared_models.study.networks import Training
from shared_models.study.plan import Job
from shared_models.study.splits import Split, derive_seed
from shared_models.training.scaling import measure, starting_arrays
from shared_models.training.trainer import assess, train_round


def validation_histogram(
    bench: Workbench, job: Job, splits: Splits, weights: Frozen, group_counts: Sequence[int]
) -> Counts:
    """What `Calibration.fitted` reads. `weights` are those of `job` and of its frozen jobs."""
    cases, unfitted = cases_for(job, splits, Split.VALIDATION), bench.unfitted(job, group_counts)
    scored = Scored.by(bench, job, cases, weights, unfitted)
    return unfitted.histogram(scored.logits, targets_of(cases, bench.study, job))


@dataclass(frozen=True)
class Unaided:
    """Takes a job through the steps that the round loop would, on `splits` alone."""

    bench: Workbench
    splits: Splits

    def train_and_test(self, job: Job, first: Frozen, name: str) -> Scored:
        """Train `job`, after its frozen jobs, each from its `first` weights."""
        results: dict[str, Weights] = {}
        losses: dict[str, float] = {}
        for part in (*(self.bench.jobs[one] for one in job.frozen), job):
            weights = first[part.name]
            if part.scaled:
                weights = self._scaled(part, weights, results)
            if part.mixed:
                weights = Weights({**weights.arrays, **starting_mix(losses, self._validators)})
            if not part.fixed:
                weights, losses[part.name] = self.train(part, weights, results, part.training)
            results[part.name] = weights
        cases = cases_for(job, self.splits, Split.TEST)
        return Scored.by(self.bench, job, cases, results, self.calibrate(job, results), name)

    def train(
        self, job: Job, weights: Weights, frozen: Frozen, training: Training
    ) -> tuple[Weights, float]:
        """The weights of the round that `training` keeps, and their validation loss."""
        bench, counts = self.bench, self._group_counts(job)
        examples, validation = (
            bench.examples(job, cases_for(job, self.splits, *wanted), frozen)
            for wanted in (job.learns_from, [Split.VALIDATION])
        )
        network = bench.load(job, weights)
        learning = Learning(keeps_last=training.keep == "last" or not validation)
        for step in range(training.rounds + 1):
            loss, _ = assess(network, validation, bench.runtime)
            learning.history.append(Validation(loss=loss / max(1, len(validation))))
            if learning.best_round == step:
                weights = Weights.of(network)
            if step == training.rounds or (validation and learning.has_stalled(training.patience)):
                break
            train_round(
                network,
                examples,
                network.objective(examples, counts, step / training.rounds),
                training=training,
                step=step,
                runtime=bench.runtime,
                seed=derive_seed(bench.study, "unaided", job.name, step),
            )
        return weights, learning.best_loss

    def calibrate(self, job: Job, weights: Frozen) -> Calibration:
        """On these validation patients."""
        counts = self._group_counts(job)
        histogram = validation_histogram(self.bench, job, self.splits, weights, counts)
        return self.bench.unfitted(job, counts).fitted(histogram, self._validators)

    @property
    def _validators(self) -> int:
        return len({case.patient_id for case in self.splits[Split.VALIDATION]})

    def _scaled(self, job: Job, weights: Weights, frozen: Frozen) -> Weights:
        examples = self.bench.examples(job, cases_for(job, self.splits, *job.learns_from), frozen)
        network = self.bench.load(job, weights)
        sums = measure(network, examples, self.bench.runtime)
        return Weights(
            {**weights.arrays, **starting_arrays(network, sums, self._group_counts(job))}
        )

    def _group_counts(self, job: Job) -> list[int]:
        """A group that is missing here counts as one lesion, so that it keeps some probability."""
        study = self.bench.study
        targets = targets_of(cases_for(job, self.splits, *job.learns_from), study, job)
        return [max(1, targets.count(group)) for group in range(len(study.groups(job.kind.model)))]
