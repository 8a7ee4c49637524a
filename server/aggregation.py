"""From the sum of the sites' changes to a job's next weights."""

import math

import numpy as np

from server.state import RunState
from shared_models.exchange.codec import Change, Layout, Scale
from shared_models.exchange.request import Update
from shared_models.exchange.vector import Values, code_limit
from shared_models.exchange.weights import Floats, Weights
from shared_models.privacy.accounting import steps_per_round
from shared_models.study.plan import Job
from shared_models.study.schema import Study
from shared_models.study.splits import derive_seed
from shared_models.training.trainer import learning_rate

# Reddi et al. 2021. Their tau, which damps the steps of values that hardly move, is here a share
# of the learning rate, so that one setting serves every network.
DECAYS = {"mean": 0.9, "square": 0.99}
TAU_SHARE = 0.1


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
    """The server, too, takes the change as the sites will decode it."""
    progress = state.record.jobs[job.name]
    scale = Scale(layout, state.ranges[job.name], code_limit(len(study.roster)))
    total = scale.decode(totals[f"{job.name}/change"])
    state.ranges[job.name] = scale.next_ranges(total, totals[f"{job.name}/saturated"])
    if study.federation.method == "fedadam":
        total = _adam_step(study, state, job, total)
    seed = derive_seed(study, "rounding", state.record.fold, job.name, progress.step)
    statistics = totals[f"{job.name}/statistics"].astype(np.float32)
    change = Change.encode(total, statistics, layout, np.random.default_rng(seed))
    update = Update(job.name, progress.current, change)
    progress.current = state.hold(change.apply(state.weights[update.base], layout))
    progress.step += 1
    return update


def _adam_step(study: Study, state: RunState, job: Job, total: Floats) -> Floats:
    """FedAdam, with Adam's correction for moments that start at zero."""
    progress = state.record.jobs[job.name]
    before = state.weights[progress.moments].arrays if progress.moments else {}
    moments = {
        name: decay * before.get(name, np.float32(0)) + (1 - decay) * value
        for (name, decay), value in zip(DECAYS.items(), (total, total**2), strict=True)
    }
    progress.moments = state.hold(Weights(moments))
    mean, square = (moments[name] / (1 - d ** (progress.step + 1)) for name, d in DECAYS.items())
    rate = learning_rate(job.training, progress.step)
    step = study.federation.server_rate * rate * mean / (np.sqrt(square) + TAU_SHARE * rate)
    return np.asarray(step, np.float32)
