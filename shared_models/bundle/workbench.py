"""One party's networks, kept warm on its device, and the features of the frozen ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shared_models.bundle.networks import as_examples, build_network
from shared_models.evaluation.calibration import Calibration
from shared_models.exchange.codec import Layout
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job, Kind, plan
from shared_models.study.schema import Study
from shared_models.training.batches import Batch, Example
from shared_models.training.network import Network
from shared_models.training.runtime import Runtime
from shared_models.training.store import InputStore
from shared_models.training.trainer import logits_of, read_out

Frozen = Mapping[str, Weights]
"""By job."""
Features = Mapping[str, Tensor]


class Workbench:
    """Sites, the server and `predict` all reach networks through this, and so compute alike."""

    def __init__(self, study: Study, runtime: Runtime) -> None:
        self.study, self.runtime, self.jobs = study, runtime, plan(study)
        self._inputs = InputStore(runtime.device)
        self._networks: dict[tuple[Kind, bool], Network] = {}
        self._features: dict[str, tuple[list[str], dict[Path, Features]]] = {}

    def layout(self, job: Job) -> Layout:
        """The tensors that travel in `job`."""
        return Layout(self.network(job))

    def load(self, job: Job, weights: Weights) -> Network:
        """`job`'s network, which holds `weights` until the next `load` of its kind."""
        network = self.network(job)
        weights.load_into(network)
        return network

    def load_whole(self, job: Job, weights: Frozen) -> Network:
        """The network that reads `job`'s images, with its last layer if that was trained apart."""
        if job.backbone is None:
            return self.load(job, weights[job.name])
        arrays = {**weights[job.backbone].arrays, **weights[job.name].arrays}
        return self.load(self.jobs[job.backbone], Weights(arrays))

    def examples(self, job: Job, cases: Sequence[PreparedCase], frozen: Frozen) -> list[Example]:
        """`cases`, each with the features that `job` reads from the `frozen` networks."""
        examples = [
            replace(e, read_input=self._inputs) for e in as_examples(cases, self.study, job)
        ]
        for name in job.frozen:
            found = self._frozen_features(self.jobs[name], examples, frozen)
            examples = [replace(e, features={**e.features, **found[e.file]}) for e in examples]
        return examples

    def logits(
        self, job: Job, cases: Sequence[PreparedCase], weights: Weights, frozen: Frozen
    ) -> NDArray[np.float64]:
        """(cases, groups): the scores of evaluation, of `predict` and of a teacher."""
        if not cases:
            return np.empty((0, len(self.study.groups(job.kind.model))))
        examples = self.examples(job, cases, frozen)
        return logits_of(self.load(job, weights), examples, self.runtime).double().numpy()

    def unfitted(self, job: Job, group_counts: Sequence[int]) -> Calibration:
        """What `job`'s logits need, having been trained on lesions with these counts."""
        return Calibration.unfitted(self.network(job).trained_shares(group_counts), group_counts)

    def network(self, job: Job) -> Network:
        """`job`'s network, with whatever weights it last had."""
        # The CAE trains other layers at the server than at the sites.
        key = (job.kind, job.at_server if job.kind is Kind.AUTOENCODER else bool(job.backbone))
        if key not in self._networks:
            self._networks[key] = build_network(self.study, job).to(self.runtime.device)
        return self._networks[key]

    def _frozen_features(
        self, job: Job, examples: Sequence[Example], frozen: Frozen
    ) -> Mapping[Path, Features]:
        digests = [frozen[name].digest for name in (job.name, *job.frozen)]
        if job.name not in self._features or self._features[job.name][0] != digests:
            self._features[job.name] = digests, {}
        known = self._features[job.name][1]
        if missing := [example for example in examples if example.file not in known]:
            network = self.load(job, frozen[job.name])
            batches = read_out(
                network, missing, self.runtime.in_float32(), lambda b: _by_lesion(network, b)
            )
            lesions = (features for batch in batches for features in batch)
            known.update(zip((example.file for example in missing), lesions, strict=True))
        return known


def _by_lesion(network: Network, batch: Batch) -> list[Features]:
    features = network.features(batch)
    return [
        {name: values[lesion, :slices].clone() for name, values in features.items()}
        for lesion, slices in enumerate(batch.present.sum(1).tolist())
    ]
