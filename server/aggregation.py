"""From the sum of the sites' changes to a job's next weights."""

import math

import numpy as np

from server.state import RunState
from shared_models.exchange.codec import Change, Layout, Scale
from shared_models.exchange.request import Update
from shared_models.exchange.vector import Values, code_limit
from shared_models.exchange.weights import Floats
from shared_models.privacy.accounting import steps_per_round
from shared_models.study.plan import Job
from shared_models.study.schema import Study
from shared_models.study.splits import derive_seed


def first_ranges(study: Study, job: Job, layout: Layout, lesions: int) -> Floats:
    """Before any total is known: as far as one site with all the lesions would move a weight,
    at one learning rate a step."""
    training = job.training
    if study.is_private:
        reach = study.privacy.clip * steps_per_round(study, training)
    else:
        reach = training.epochs * math.ceil(lesions / training.batch_size)
    return np.full(len(layout.block_sizes), training.learning_rate * reach, np.float32)


def aggregate(study: Study, state: RunState, job: Job, layout: Layout, totals: Values) -> Update:
    """Federated averaging. The server, too, takes the change as the sites will decode it."""
    progress = state.record.jobs[job.name]
    scale = Scale(layout, state.ranges[job.name], code_limit(len(study.roster)))
    total = scale.decode(totals[f"{job.name}/change"])
    state.ranges[job.name] = scale.next_ranges(total, totals[f"{job.name}/saturated"])
    seed = derive_seed(study, "rounding", state.record.fold, job.name, progress.step)
    statistics = totals[f"{job.name}/statistics"].astype(np.float32)
    change = Change.encode(total, statistics, layout, np.random.default_rng(seed))
    update = Update(job.name, progress.current, change)
    progress.current = state.hold(change.apply(state.weights[update.base], layout))
    progress.step += 1
    return update
