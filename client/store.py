"""The weights that a site holds between rounds."""

from collections.abc import Callable

from shared_models.exchange.codec import Layout
from shared_models.exchange.request import DeclinedError, Failure, Parcel, Update
from shared_models.exchange.weights import Weights


class WeightStore:
    """Only a cache, keyed by digest: a site that has lost it asks for whole weights again."""

    def __init__(self) -> None:
        self._held: dict[str, Weights] = {}

    def __getitem__(self, digest: str) -> Weights:
        return self._held[digest]

    def receive(self, parcel: Parcel, layout: Callable[[str], Layout]) -> None:
        """Take in a parcel's deliveries, and forget what is no longer wanted."""
        named, deliveries = parcel.request.named_weights, parcel.deliveries.values()
        wanted = named.union(parcel.request.keep)
        # First too, so that the new weights can take the memory of the old.
        self._keep(wanted | {sent.base for sent in deliveries if isinstance(sent, Update)})
        for sent in deliveries:
            if isinstance(sent, Update):
                if sent.base not in self._held:
                    continue
                sent = sent.change.apply(self._held[sent.base], layout(sent.job))
            self._held[sent.digest] = sent
        self._keep(wanted)
        if missing := named - self._held.keys():
            raise DeclinedError(Failure.MISSING_WEIGHTS, ", ".join(sorted(missing)))

    def _keep(self, wanted: set[str]) -> None:
        self._held = {digest: held for digest, held in self._held.items() if digest in wanted}
