"""Training for a round, and reading out a network without training it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from shared_models.study.networks import Training
from shared_models.training.batches import Batch, Example
from shared_models.training.compiling import compiled, pays_back
from shared_models.training.network import Network, Objective
from shared_models.training.private import Private
from shared_models.training.runtime import Runtime, is_out_of_memory

READING_BATCH = 16
# The scaler starts afresh each round; PyTorch's 65536 would lose the first steps to overflow.
FLOAT16_LOSS_SCALE = 1024.0

# How common each group is, and the weight of each branch in the fusion, have no cause to be 0.
NEVER_DECAYED = ("head.bias", "mix")

Result = TypeVar("Result")


def learning_rate(training: Training, step: int) -> float:
    """The rate in round `step`, counted from 0."""
    if training.schedule == "constant":
        return training.learning_rate
    return training.learning_rate * (1 + math.cos(math.pi * step / training.rounds)) / 2


def train_round(
    network: Network,
    examples: Sequence[Example],
    objective: Objective,
    *,
    training: Training,
    step: int,
    runtime: Runtime,
    seed: int,
    proximal: float = 0.0,
) -> None:
    """Change `network` in place. The result depends on the arguments alone.

    `proximal` is FedProx's mu, which pulls the weights towards those that the round began with.
    """
    runtime = _suiting(network, runtime)
    scaler = torch.amp.GradScaler(
        runtime.device.type, FLOAT16_LOSS_SCALE, enabled=runtime.precision == torch.float16
    )
    steps = training.rounds * training.epochs * math.ceil(len(examples) / training.batch_size)
    compiles = pays_back(runtime, steps)

    def set_gradients(batch: Batch, size: int) -> None:
        optimiser.zero_grad()
        # A replayed graph would write over the gradients that earlier pieces left.
        with compiled(network, compiles and size >= len(batch)):
            for start in range(0, len(batch), size):
                with runtime.autocast():
                    loss = objective.losses(batch[start : start + size]).sum() / len(batch)
                scaler.scale(loss).backward()

    with _learning(network, training, step) as optimiser, runtime.seeded(seed):
        pull = _proximal_term(optimiser, proximal)
        for chosen in _shuffled_batches(len(examples), training):
            batch = objective.draw([examples[index] for index in chosen])
            _within_memory(network, len(batch), partial(set_gradients, batch))
            if proximal:
                scaler.unscale_(optimiser)
                pull()
            scaler.step(optimiser)
            scaler.update()


def train_privately(
    network: Network,
    examples: Sequence[Example],
    objective: Objective,
    private: Private,
    *,
    training: Training,
    step: int,
    runtime: Runtime,
    proximal: float = 0.0,
) -> None:
    """`train_round`, with noised gradients in place of a batch's. No seed can repeat it."""
    # Loss scaling, which float16 needs, skips steps according to the data.
    in_float16 = runtime.precision == torch.float16
    runtime = runtime.in_float32() if in_float16 else _suiting(network, runtime)
    with _learning(network, training, step) as optimiser:
        pull = _proximal_term(optimiser, proximal)
        for _ in range(private.steps):
            private.set_gradients(_trained(optimiser), examples, objective, runtime)
            pull()
            optimiser.step()


def read_out(
    network: Network,
    examples: Sequence[Example],
    runtime: Runtime,
    question: Callable[[Batch], Result],
) -> list[Result]:
    """Ask `question` of each batch in turn, with the network in evaluation mode."""

    def ask(size: int) -> list[Result]:
        starts = range(0, len(examples), size)
        return [question(network.batch(examples[start : start + size])) for start in starts]

    network.eval()
    with torch.no_grad(), _suiting(network, runtime).autocast():
        return _within_memory(network, READING_BATCH, ask)


def assess(
    network: Network, examples: Sequence[Example], runtime: Runtime
) -> tuple[float, list[int]]:
    """The summed loss, and the group that each lesion is assigned to."""
    answers = read_out(network, examples, runtime, network.assess)
    return (
        sum(float(losses.double().sum()) for losses, _ in answers),
        [group for _, groups in answers for group in groups.tolist()],
    )


def logits_of(network: Network, examples: Sequence[Example], runtime: Runtime) -> Tensor:
    """(lesions, groups) on the CPU, always computed in float32. `examples` is not empty."""
    return torch.cat(read_out(network, examples, runtime.in_float32(), network)).cpu()


def _suiting(network: Network, runtime: Runtime) -> Runtime:
    return runtime.in_float32() if network.is_small else runtime


def _within_memory(network: Network, lesions: int, work: Callable[[int], Result]) -> Result:
    """Call `work` with how many lesions to take at once, halved for good until it fits."""
    while True:
        size = min(lesions, network.most_lesions or lesions)
        try:
            return work(size)
        except (RuntimeError, MemoryError) as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            network.most_lesions = size // 2


def _trained(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimiser.param_groups for parameter in group["params"]]


def _proximal_term(optimiser: torch.optim.Optimizer, mu: float) -> Callable[[], None]:
    """What adds the gradient of mu / 2 times the squared distance from today's weights."""
    anchors = [(p, p.detach().clone()) for p in _trained(optimiser) if mu]

    def pull() -> None:
        for parameter, anchor in anchors:
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=mu)

    return pull


def _shuffled_batches(count: int, training: Training) -> Iterator[list[int]]:
    # Sizes differ by one at most: a last batch of one lesion would take a full, noisy step.
    for _ in range(training.epochs if count else 0):
        for chosen in torch.randperm(count).tensor_split(math.ceil(count / training.batch_size)):
            yield chosen.tolist()


@contextmanager
def _learning(network: Network, training: Training, step: int) -> Iterator[torch.optim.Optimizer]:
    """Put a network in training mode, with a new optimiser."""
    trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
    groups = [
        {"params": [p for n, p in trainable.items() if n not in NEVER_DECAYED]},
        {"params": [p for n, p in trainable.items() if n in NEVER_DECAYED], "weight_decay": 0.0},
    ]
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    optimiser = kind[training.optimiser](
        groups, lr=learning_rate(training, step), weight_decay=training.weight_decay, fused=True
    )
    network.train()
    network.augmenting = training.augment
    try:
        yield optimiser
    finally:
        optimiser.zero_grad()
        network.augmenting = False
        network.eval()
