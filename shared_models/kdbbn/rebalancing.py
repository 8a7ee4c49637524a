"""The rebalancing unit (KDBBN's Figure 4), for a site that holds part of the data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shared_models.training.batches import Example


def group_weights(group_counts: Sequence[int], gamma: Sequence[float]) -> Tensor:
    """Each group's share of the rebalanced data over its share of the plain data."""
    counts = torch.tensor(group_counts, dtype=torch.float64)
    shares = torch.tensor(gamma or [1.0] * len(counts), dtype=torch.float64)
    return (shares / shares.sum()) / (counts / counts.sum())


class RebalancingUnit:
    """Draws lesions so that the federation's groups come in shares gamma, and extractors in beta.

    A site draws only what it has. `weight` is how much more of the rebalanced data than of the
    plain data lies at this site; with losses scaled by it, the sites' sum is the pooled loss.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        *,
        group_counts: Sequence[int],
        beta: Sequence[float],
        gamma: Sequence[float],
    ) -> None:
        targets = torch.tensor([example.target for example in examples], dtype=torch.long)
        self._examples = examples
        self._chances = group_weights(group_counts, gamma)[targets]
        self._beta = torch.tensor(beta, dtype=torch.float64)
        self.weight = float(self._chances.mean())

    def draw(self, count: int) -> tuple[list[Example], Tensor]:
        """`count` lesions, and for each the index of an extractor."""
        chosen = self._chances.multinomial(count, replacement=True).tolist()
        return [self._examples[i] for i in chosen], self._beta.multinomial(count, replacement=True)
