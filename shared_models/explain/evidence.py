"""Asking a saved model's networks what they saw in a case."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch

from shared_models.bundle.model import SavedModel
from shared_models.bundle.networks import usable
from shared_models.bundle.workbench import Workbench
from shared_models.explain.heat import Activations
from shared_models.explain.unlike import Features
from shared_models.ivista.swin import SwinBranch
from shared_models.kdbbn.network import BilateralBranchNetwork
from shared_models.preprocess.cache import PreparedCase
from shared_models.preprocess.extractors import EXTRACTORS
from shared_models.preprocess.radiomics import feature_names
from shared_models.training.batches import Example
from shared_models.training.trainer import read_out

# Added to each feature's weight, so that a head without opinion counts features alike.
LEAST_WEIGHT = 1e-12
BLACK, WHITE = EXTRACTORS.index("SROI black"), EXTRACTORS.index("SROI white")


def radiomics(model: SavedModel, case: PreparedCase) -> Features | None:
    """The case's radiomic features beside the model's scaling. None without a mask."""
    if "radiomics" not in case.inputs:
        return None
    scaling = model.weights["radiomics"].arrays
    return Features(
        what="radiomic features",
        values=_example(case)["radiomics"].numpy(),
        mean=scaling["mean"],
        sd=scaling["sd"],
        names=feature_names(model.study.preprocess),
        far_share=0.015,  # One of the default's 52.
    )


def image_features(
    model: SavedModel, bench: Workbench, cases: Sequence[PreparedCase]
) -> dict[str, Features]:
    """By case id, the features of KDBBN's backbones, if they were frozen and so have a scaling."""
    job = bench.jobs.get("kdbbn")
    if not (job and job.backbone):
        return {}
    cases, scaling = usable(cases, job), model.weights[job.name].arrays
    examples = bench.examples(job, cases, model.weights)
    head = bench.load(job, model.weights[job.name])
    batches = read_out(head, examples, bench.runtime, head.unscaled)
    rows = (row for batch in batches for row in batch.cpu().numpy())
    return {
        case.case_id: Features(
            what="image features", values=row, mean=scaling["mean"], sd=scaling["sd"]
        )
        for case, row in zip(cases, rows, strict=True)
    }


class Evidence:
    """Nothing else may load weights into `bench` while this is in use."""

    def __init__(self, model: SavedModel, bench: Workbench) -> None:
        self._model, self._bench = model, bench

    @torch.no_grad()
    def activations(self, case: PreparedCase, group: int) -> Activations:
        """Where KDBBN finds more for its output number `group` than for its average output.

        What all the outputs' maps share moves no probability, and so is taken away.
        """
        example, network = _example(case), self._kdbbn
        images = example["extracts"][:, network.image]
        maps = network.class_activation_maps(images.to(network.device)).cpu()
        # What an image shows is told by its black surround.
        shown = example["extracts"][:, BLACK if network.image == WHITE else network.image]
        return Activations(
            maps=(maps[:, group] - maps.mean(1)).numpy(),
            images=shown.numpy(),
            slices=example["extract_slices"].numpy(),
            boxes=example["extract_boxes"][:, network.image].numpy(),
        )

    @torch.no_grad()
    def patch_shares(self, case: PreparedCase) -> list[float | None]:
        """Each cached patch's share of the Swin branch's evidence; None if it isn't read.

        Max pooling takes each feature from one slice. That slice is credited with how far the
        feature moves the branch's scores apart.
        """
        example, swin = _example(case), self._swin
        read, stacks = _patches_read(swin, example), ("patches", "patch_masks")
        alone = [
            replace(example, features={name: example[name][[at]] for name in stacks}) for at in read
        ]
        features = swin.describe(swin.batch(alone))
        pooled = features.amax(0)
        leverage = swin.head.weight.amax(0) - swin.head.weight.amin(0)
        weights = (leverage * pooled).abs() + LEAST_WEIGHT
        won = features == pooled
        credit = (won / won.sum(0)) @ weights
        shares = dict(zip(read, (credit / credit.sum()).tolist(), strict=True))
        return [shares.get(at) for at in range(len(example["patches"]))]

    @cached_property
    def _kdbbn(self) -> BilateralBranchNetwork:
        network = self._bench.load_whole(self._bench.jobs["kdbbn"], self._model.weights)
        assert isinstance(network, BilateralBranchNetwork)
        return network.eval()

    @cached_property
    def _swin(self) -> SwinBranch:
        network = self._bench.load_whole(self._bench.jobs["swin"], self._model.weights)
        assert isinstance(network, SwinBranch)
        return network.eval()


def _example(case: PreparedCase) -> Example:
    return Example(file=case.file, patient=0)


def _patches_read(swin: SwinBranch, example: Example) -> list[int]:
    """Found by giving `read` patches that are each filled with their own index."""
    patches = example["patches"]
    numbered = torch.arange(len(patches)).to(patches)[:, None, None].expand_as(patches)
    read = swin.read(replace(example, features={"patches": numbered}))
    return read["patches"][:, 0, 0, 0].tolist()
