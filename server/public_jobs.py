"""The jobs that the server runs itself, on unlabelled public scans."""

from collections.abc import Sequence

import torch

from server.state import RunState
from shared_models.bundle.networks import usable
from shared_models.bundle.workbench import Workbench
from shared_models.errors import LungFedError
from shared_models.evaluation.results import Validation
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split, derive_seed, draw, split_of
from shared_models.terminal import OnProgress
from shared_models.training.distillation import distillation_objective
from shared_models.training.scaling import measure
from shared_models.training.trainer import assess, train_round

# I-VISTA, section 3: the pre-trained CAE is chosen on an 80-20 hold-out.
HELD_OUT = 0.2
FEWEST_FOR_SCALING = 5


def needs_public_scaling(study: Study, job: Job) -> bool:
    """Under differential privacy, a branch's features are standardised on public scans."""
    return study.is_private and job.scaled


def pool_for(study: Study, job: Job, pool: Sequence[PreparedCase], fold: int) -> list[PreparedCase]:
    """The scans that `job` may read. Patients whose labels a simulation holds back are in the pool,
    but serve only a student, and only in the folds where they would have trained."""

    def is_allowed(case: PreparedCase) -> bool:
        would_train = split_of(study, case.patient_id, fold) is Split.UNLABELLED
        return not case.held_back or (bool(job.teacher) and would_train)

    return sorted(filter(is_allowed, usable(pool, job)), key=lambda case: case.case_id)


def needs_pool(study: Study) -> bool:
    """Whether the server has any work of its own."""
    return any(job.at_server or needs_public_scaling(study, job) for job in plan(study).values())


def check_pool(study: Study, pool: Sequence[PreparedCase], how_to_give: str) -> None:
    """Refuse a study whose server jobs would have nothing to learn from."""
    problems: dict[str, None] = {}
    for job in plan(study).values():
        model, found = job.kind.model, len(pool_for(study, job, pool, 0))
        scans = "public scans with masks" if model == "ivista" else "public scans"
        if job.teacher and not found:
            problem = f"Distilling {model} needs {scans}, or take it out of distillation.models."
        elif job.at_server and not found:
            problem = "Pre-training needs public scans, or set ivista.cae_pretraining.rounds = 0."
        elif needs_public_scaling(study, job) and found < FEWEST_FOR_SCALING:
            problem = (
                f"Under differential privacy, {model} needs {FEWEST_FOR_SCALING} or more {scans}, "
                "to scale its features on."
            )
        else:
            continue
        problems[problem] = None
    if problems:
        raise LungFedError("\n".join([*problems, how_to_give]))


def scale_on_pool(
    job: Job, state: RunState, bench: Workbench, pool: Sequence[PreparedCase]
) -> None:
    """Standardise a branch's features without asking anything of the sites."""
    cases = pool_for(bench.study, job, pool, state.record.fold)
    examples = bench.examples(job, cases, state.frozen(job))
    network = bench.load(job, state.result(job.name))
    state.scale(job, network, measure(network, examples, bench.runtime))


def run_at_server(
    job: Job,
    state: RunState,
    bench: Workbench,
    pool: Sequence[PreparedCase],
    on_progress: OnProgress,
) -> None:
    """One epoch: of pre-training the CAE, or of a student against its teacher's soft labels."""
    study, progress, frozen = bench.study, state.record.jobs[job.name], state.frozen(job)
    cases, held_out = pool_for(study, job, pool, state.record.fold), []
    if job.teacher:
        logits = bench.logits(job, cases, state.result(job.teacher), frozen)
        labels = dict(zip((case.file for case in cases), torch.tensor(logits).float(), strict=True))
    elif kept := [case for case in cases if draw(study, "public", case.patient_id) >= HELD_OUT]:
        chosen = {case.case_id for case in kept}
        cases, held_out = kept, [case for case in cases if case.case_id not in chosen]
    examples, validation = (bench.examples(job, part, frozen) for part in (cases, held_out))
    network, learning = bench.load(job, state.weights[progress.current]), progress.learning
    if validation:
        loss, _ = assess(network, validation, bench.runtime)
        learning.history.append(Validation(loss=loss / len(validation)))
        if learning.best_round == progress.step:
            progress.best = progress.current
    rounds = job.training.rounds
    if progress.step < rounds and not learning.has_stalled(job.training.patience):
        on_progress(job.name, progress.step, rounds)
        if job.teacher:
            objective = distillation_objective(network, labels, study.distillation.temperature)
        else:
            objective = network.objective(examples, ())
        train_round(
            network,
            examples,
            objective,
            training=job.training,
            step=progress.step,
            runtime=bench.runtime,
            seed=derive_seed(study, "public", state.record.fold, job.name, progress.step),
        )
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise LungFedError(f"{job.name} diverged. Lower its learning_rate in the study.")
        progress.current, progress.step = state.hold(Weights.of(network)), progress.step + 1
        if not validation:
            progress.best = progress.current
        if validation or progress.step < rounds:
            return
    state.finish(job)
    on_progress(job.name, progress.step, progress.step)
