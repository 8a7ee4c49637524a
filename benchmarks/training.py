"""Training speed beside the plain timm loop, on this machine's GPU if it has one.

python -m benchmarks.training [ROW...]

It needs torch, timm, pydantic and tomli-w, and no data: images and weights are random.
"""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.plain import PlainKdbbn, PlainSwin, train_plainly
from benchmarks.row import Comparison
from shared_models.ivista.linear import LinearBranch
from shared_models.ivista.swin import SwinBranch
from shared_models.kdbbn.head import BilateralHead
from shared_models.kdbbn.network import BilateralBranchNetwork
from shared_models.study.file import make_study
from shared_models.study.networks import Classifier
from shared_models.training.batches import Example
from shared_models.training.network import Network
from shared_models.training.runtime import Runtime
from shared_models.training.trainer import read_out, train_round

# A LIDC-IDRI nodule has seven slices on average.
SLICE_COUNTS = (3, 5, 8, 12)
LESIONS = {"cpu": 64, "cuda": 512}
# The plain loop is timed on fewer.
PLAIN_NODULES = {"cpu": 8, "cuda": 128}


def swin(stated: Mapping[str, Any], runtime: Runtime) -> Comparison:
    """Milliseconds for one nodule in one epoch. Both sides read the same number of slices."""
    study = make_study(stated)
    settings, canvas = study.ivista.swin, study.preprocess.patch_size
    stacks = [_grey(SLICE_COUNTS[at % 4], canvas, canvas) for at in range(_lesions(runtime))]
    examples = _examples([{"patches": one, "patch_masks": one} for one in stacks], runtime)
    network = SwinBranch(settings, canvas=canvas, groups=2, pretrained=None)
    width = network.head.in_features
    head = LinearBranch("swin", source="swin.vector", width=width, groups=2)
    nodules = [one[: settings.slices] for one in stacks[: PLAIN_NODULES[runtime.device.type]]]
    return Comparison(
        ours=_ours(network, head, examples, settings, runtime),
        theirs=_plain(PlainSwin(settings.backbone), nodules, settings.batch_size, runtime),
        unit="ms",
        note=str(runtime),
    )


def kdbbn(stated: Mapping[str, Any], runtime: Runtime) -> Comparison:
    """Milliseconds for one pair of images in one epoch."""
    study = make_study(stated)
    settings, size = study.kdbbn, study.preprocess.extract_size
    extracts = [_grey(1, 6, size, size) for _ in range(_lesions(runtime))]
    network = BilateralBranchNetwork(settings, groups=3, pretrained=None)
    head = BilateralHead(settings, widths=network.widths, groups=3)
    plain = PlainKdbbn([settings.representation, settings.rebalance])
    pairs = [one[0, :2] for one in extracts[: len(extracts) // 2]]
    examples = _examples([{"extracts": one} for one in extracts], runtime)
    return Comparison(
        ours=_ours(network, head, examples, settings, runtime),
        theirs=_plain(plain, pairs, settings.batch_size, runtime),
        unit="ms",
        note=str(runtime),
    )


WHOLE = {"trainable": "all", "stride": 32}
COMPARISONS: dict[str, Callable[[Runtime], Comparison]] = {
    "swin_train": partial(swin, {}),
    "swin_train_all": partial(swin, {"ivista": {"swin": WHOLE}}),
    "swin_train_paper": partial(swin, {"recipe": "paper"}),
    "kdbbn_train": partial(kdbbn, {"kdbbn": WHOLE}),
    "kdbbn_train_head": partial(kdbbn, {}),
    "kdbbn_train_paper": partial(kdbbn, {"recipe": "paper"}),
}


def _ours(
    whole: Network, head: Network, examples: list[Example], settings: Classifier, runtime: Runtime
) -> float:
    """A last layer is charged with computing its features, spread over all of its epochs."""

    def train(network: Network, lesions: Sequence[Example], rounds: int) -> None:
        objective = network.objective(lesions, (1, 1, 1))
        # As long as a study, for the trainer to decide whether compiling pays.
        training = settings.model_copy(update={"rounds": 10_000})
        for step in range(rounds):
            train_round(
                network, lesions, objective, training=training, step=0, runtime=runtime, seed=step
            )

    def train_head() -> None:
        batches = read_out(whole, examples, runtime.in_float32(), whole.features)
        rows = (
            dict(zip(b, row, strict=True)) for b in batches for row in zip(*b.values(), strict=True)
        )
        lesions = [replace(e, features=row) for e, row in zip(examples, rows, strict=True)]
        train(head, lesions, settings.rounds)

    whole.to(runtime.device), head.to(runtime.device)
    if settings.trainable == "head":
        passes, work = settings.rounds * settings.epochs, train_head
    else:
        passes, work = settings.epochs, partial(train, whole, examples, 1)
    return _milliseconds(work, runtime) / (passes * len(examples))


def _plain(network: nn.Module, lesions: list[Tensor], batch_size: int, runtime: Runtime) -> float:
    targets = torch.arange(len(lesions)) % 2
    work = partial(
        train_plainly, network.to(runtime.device), lesions, targets, batch_size=batch_size
    )
    # PyTorch's own default, which `Runtime` turns off.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        return _milliseconds(work, runtime) / len(lesions)


def _milliseconds(work: Callable[[], None], runtime: Runtime) -> float:
    """The second time, once kernels have been chosen."""
    for _ in range(2):
        started = time.perf_counter()
        work()
        if runtime.device.type == "cuda":
            torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - started)


def _lesions(runtime: Runtime) -> int:
    return LESIONS[runtime.device.type]


def _grey(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8)


def _examples(inputs: Sequence[Mapping[str, Tensor]], runtime: Runtime) -> list[Example]:
    """On the device, where a site's input store keeps them."""
    return [
        Example(
            file=Path(str(number)),
            patient=number,
            target=number % 2,
            features={name: array.to(runtime.device) for name, array in arrays.items()},
        )
        for number, arrays in enumerate(inputs)
    ]


if __name__ == "__main__":
    for name in sys.argv[1:] or COMPARISONS:
        found = COMPARISONS[name](Runtime.choose())
        costs = f"{found.ours:9.2f} ms against {found.theirs:9.2f}"
        print(f"{name:<20}{costs}: {found.ratio:.1f}x, {found.note}")
