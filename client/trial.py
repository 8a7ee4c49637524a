"""One throw-away training step, which shows before round 1 that the networks fit in memory."""

from shared_models.bundle.lesions import Splits, cases_for
from shared_models.bundle.networks import as_examples
from shared_models.bundle.workbench import Workbench
from shared_models.training.trainer import read_out, train_round


def take_trial_steps(bench: Workbench, splits: Splits) -> None:
    """A step of each network that reads images, on the site's largest batch."""
    first = (job for job in reversed(bench.jobs.values()) if not (job.at_server or job.frozen))
    for job in {job.kind: job for job in first}.values():
        cases = cases_for(job, splits, *job.learns_from)
        cases.sort(key=lambda case: case.file.stat().st_size, reverse=True)
        examples = as_examples(cases[: job.training.batch_size], bench.study, job)
        network = bench.network(job)
        if job.fixed:
            read_out(network, examples[:1], bench.runtime.in_float32(), network.features)
            continue
        train_round(
            network,
            examples,
            network.objective(examples, [1] * len(bench.study.groups(job.kind.model))),
            training=job.training.model_copy(update={"rounds": 1, "epochs": 1}),
            step=0,
            runtime=bench.runtime,
            seed=0,
        )
