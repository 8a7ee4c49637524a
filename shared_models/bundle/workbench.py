"""One party's networks, kept warm on its device, and the features of the frozen ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shared_models.bundle.networks import as_examples, build_network
from shared_models.exchange.codec import Layout
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job, Kind, plan
from shared_models.study.schema import Study
from shared_models.training.batches import Batch, Example
from shared_models.training.network import Network
from shared_models.training.runtime import Runtime
from shared_models.training.trainer import logits_of, read_out

Frozen = Mapping[Kind, Weights]
Features = Mapping[str, Tensor]


class Workbench:
    """Sites, the server and `predict` all reach networks through this, and so compute alike."""

    def __init__(self, study: Study, runtime: Runtime) -> None:
        self.study, self.runtime, self.jobs = study, runtime, plan(study)
        self._networks: dict[tuple[Kind, bool], Network] = {}
        self._features: dict[tuple[str, ...], dict[Path, Features]] = {}

    def layout(self, job: Job) -> Layout:
        """The tensors that travel in `job`."""
        return Layout(self.network(job))

    def load(self, job: Job, weights: Weights) -> Network:
        """`job`'s network, which holds `weights` until the next `load` of its kind."""
        network = self.network(job)
        weights.load_into(network)
        return network

    def examples(self, job: Job, cases: Sequence[PreparedCase], frozen: Frozen) -> list[Example]:
        """`cases`, each with the features that `job` reads from the `frozen` networks."""
        examples = as_examples(cases, self.study, job)
        for name in job.frozen.values():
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

    def network(self, job: Job) -> Network:
        """`job`'s network, with whatever weights it last had."""
        # The CAE trains other layers at the server than at the sites.
        key = (job.kind, job.at_server and job.kind is Kind.AUTOENCODER)
        if key not in self._networks:
            self._networks[key] = build_network(self.study, job).to(self.runtime.device)
        return self._networks[key]

    def _frozen_features(
        self, job: Job, examples: Sequence[Example], frozen: Frozen
    ) -> Mapping[Path, Features]:
        key = tuple(frozen[kind].digest for kind in (job.kind, *job.frozen))
        known = self._features.setdefault(key, {})
        if missing := [example for example in examples if example.file not in known]:
            network = self.load(job, frozen[job.kind])
            batches = read_out(
                network, missing, self.runtime.in_float32(), lambda b: _by_lesion(network, b)
            )
            lesions = (features for batch in batches for features in batch)
            known.update(zip((example.file for example in missing), lesions, strict=True))
        return known


def _by_lesion(network: Network, batch: Batch) -> list[Features]:
    features = {name: values.cpu() for name, values in network.features(batch).items()}
    return [
        {name: values[lesion, :slices] for name, values in features.items()}
        for lesion, slices in enumerate(batch.present.sum(1).tolist())
    ]
