"""What a site checks of a request before it touches any data."""

from shared_models.exchange.request import DeclinedError, Failure, Request, Task
from shared_models.study.plan import Job, Stage, plan
from shared_models.study.schema import Study


def check_request(request: Request, study: Study) -> None:
    """Decline anything that the site's own copy of the study doesn't call for."""
    if request.study != study.digest:
        raise DeclinedError(Failure.OTHER_STUDY, f"the coordinator runs study {request.study}")
    jobs = plan(study)
    names = [task.job for task in request.tasks]
    if request.fold != 0 or len(set(names)) < len(names):
        raise DeclinedError(Failure.BAD_REQUEST, "another fold, or one job twice")
    if (request.purpose == "tasks") != bool(names):
        raise DeclinedError(Failure.BAD_REQUEST, f"a {request.purpose} with {len(names)} tasks")
    for task in request.tasks:
        if task.job not in jobs or not _fits(task, jobs[task.job], study):
            raise DeclinedError(Failure.BAD_REQUEST, f"not in the study's plan: {task!r}")


def _fits(task: Task, job: Job, study: Study) -> bool:
    rounds = job.training.rounds
    allowed = {
        "train": task.stage is job.stage and task.step < rounds,
        "validate": task.stage is job.stage and task.step <= rounds,
        "test": task.stage is Stage.EVALUATION and job.scored and task.step == 0,
    }
    return (
        allowed[task.action]
        and not job.at_server
        and task.frozen.keys() == job.frozen.keys()
        and len(task.group_counts) == len(study.groups(job.kind.model))
        and all(task.group_counts)
    )
