"""One throw-away training step, which shows before round 1 that the networks fit in memory."""

from client.census import Splits
from shared_models.bundle.networks import as_examples, usable
from shared_models.bundle.workbench import Workbench
from shared_models.training.trainer import train_round


def take_trial_steps(bench: Workbench, splits: Splits) -> None:
    """A step of each network that reads images, on the site's largest batch."""
    jobs = {job.kind: job for job in reversed(bench.jobs.values()) if not job.at_server}
    for job in jobs.values():
        if job.frozen:
            continue
        cases = usable([case for split in job.learns_from for case in splits[split]], job)
        cases.sort(key=lambda case: case.file.stat().st_size, reverse=True)
        examples = as_examples(cases[: job.training.batch_size], bench.study, job)
        network = bench.network(job)
        train_round(
            network,
            examples,
            network.objective(examples, [1] * len(bench.study.groups(job.kind.model))),
            training=job.training.model_copy(update={"rounds": 1, "epochs": 1}),
            step=0,
            runtime=bench.runtime,
            seed=0,
        )
