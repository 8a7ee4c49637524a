"""Training for a round, and reading out a network without training it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from shared_models.study.networks import Training
from shared_models.training.batches import Batch, Example
from shared_models.training.network import Network, Objective
from shared_models.training.private import Private
from shared_models.training.runtime import Runtime

READING_BATCH = 16
# The scaler starts afresh each round; PyTorch's 65536 would lose the first steps to overflow.
FLOAT16_LOSS_SCALE = 1024.0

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
) -> None:
    """Change `network` in place. The result depends on the arguments alone."""
    scaler = torch.amp.GradScaler(
        runtime.device.type, FLOAT16_LOSS_SCALE, enabled=runtime.precision == torch.float16
    )
    with _learning(network, training, step) as optimiser, runtime.seeded(seed):
        for chosen in _shuffled_batches(len(examples), training):
            with runtime.autocast():
                loss = objective([examples[index] for index in chosen]).mean()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()


def train_privately(
    network: Network,
    examples: Sequence[Example],
    objective: Objective,
    private: Private,
    *,
    training: Training,
    step: int,
    runtime: Runtime,
) -> None:
    """`train_round`, with noised gradients in place of a batch's. No seed can repeat it."""
    # Loss scaling, which float16 needs, skips steps according to the data.
    runtime = runtime.in_float32() if runtime.precision == torch.float16 else runtime
    with _learning(network, training, step) as optimiser:
        for _ in range(private.steps):
            private.set_gradients(optimiser.param_groups[0]["params"], examples, objective, runtime)
            optimiser.step()


def read_out(
    network: Network,
    examples: Sequence[Example],
    runtime: Runtime,
    question: Callable[[Batch], Result],
) -> list[Result]:
    """Ask `question` of each batch in turn, with the network in evaluation mode."""
    network.eval()
    with torch.no_grad(), runtime.autocast():
        return [
            question(network.batch(examples[start : start + READING_BATCH]))
            for start in range(0, len(examples), READING_BATCH)
        ]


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


def _shuffled_batches(count: int, training: Training) -> Iterator[list[int]]:
    # Sizes differ by one at most: a last batch of one lesion would take a full, noisy step.
    for _ in range(training.epochs if count else 0):
        for chosen in torch.randperm(count).tensor_split(math.ceil(count / training.batch_size)):
            yield chosen.tolist()


@contextmanager
def _learning(network: Network, training: Training, step: int) -> Iterator[torch.optim.Optimizer]:
    """Put a network in training mode, with a new optimiser."""
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    optimiser = kind[training.optimiser](
        trainable, lr=learning_rate(training, step), weight_decay=training.weight_decay, fused=True
    )
    network.train()
    network.augmenting = training.augment
    try:
        yield optimiser
    finally:
        optimiser.zero_grad()
        network.augmenting = False
        network.eval()
