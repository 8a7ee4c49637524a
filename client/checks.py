"""What a site checks of a study, and of each request, before it touches any data."""

from collections.abc import Mapping

from client.folder import POLICY_FILE
from client.policy import Policy
from shared_models.bundle.networks import usable
from shared_models.exchange.request import DeclinedError, Failure, Parcel, Task
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import Cohort
from shared_models.study.plan import Job, Stage, plan, undistilled
from shared_models.study.schema import Study


def check_policy(policy: Policy, study: Study, cohort: Cohort) -> None:
    """Decline a study that the site's policy doesn't allow on this cohort."""
    objections, jobs = policy.objections(study), plan(study)
    for model in study.models:
        patients = len({case.patient_id for case in usable(cohort.cases, jobs[model])})
        if patients < policy.min_patients:
            objections.append(
                f"{patients} patients can serve {model}, and min_patients is {policy.min_patients}."
            )
    if objections:
        raise DeclinedError(Failure.POLICY, " ".join([*objections, f"See {POLICY_FILE}."]))


def check_request(parcel: Parcel, study: Study) -> None:
    """Decline anything that the site's own copy of the study doesn't call for."""
    request, jobs = parcel.request, plan(study)
    if request.study != study.digest:
        raise DeclinedError(Failure.OTHER_STUDY, f"The coordinator runs {request.study[:16]}.")
    names = [task.name for task in request.tasks]
    tested = {task.job for task in request.tasks if task.action == "test"}
    alone = any(task.action == "alone" for task in request.tasks)
    faults = {
        "another run or fold": request.run != study.run_id or request.fold >= study.split.runs,
        "one job twice": len(set(names)) < len(names),
        "tasks that don't suit its purpose": (request.purpose == "tasks") != bool(names),
        "a task outside the plan": not all(
            task.job in jobs and _fits(task, jobs, study) for task in request.tasks
        ),
        "a test of some models only": (tested or alone)
        and tested != {name for name in jobs if jobs[name].scored},
        # With a huge range, a site's codes would all be 0, and the total would be the others'.
        "ranges that its seal doesn't cover": Weights(parcel.ranges).digest != request.ranges,
    }
    if found := [fault for fault, present in faults.items() if present]:
        raise DeclinedError(Failure.BAD_REQUEST, f"It has {', '.join(found)}.")


def _fits(task: Task, jobs: Mapping[str, Job], study: Study) -> bool:
    job, exact = jobs[task.job], not study.is_private
    rounds, groups = job.training.rounds, len(study.groups(job.kind.model))
    learns = task.stage is job.stage and not job.at_server and not job.fixed
    is_tested = task.stage is Stage.EVALUATION
    allowed = {
        "measure": learns and job.scaled and exact,
        "train": learns and task.step < rounds,
        "validate": learns and task.step <= rounds and exact,
        "calibrate": task.stage is Stage.CALIBRATION and job.scored and exact,
        "test": is_tested and job.scored and task.calibration and task.calibration.suits(groups),
        "alone": is_tested and study.baselines.alone and job is undistilled(jobs, job.kind.model),
    }
    return (
        bool(allowed[task.action])
        and (task.action in ("train", "validate") or task.step == 0)
        and tuple(task.frozen) == job.frozen
        and len(task.group_counts) == groups
        and all(task.group_counts)
    )
