"""One of three sites masks 88M values, which both sides have already made into integers."""

import os

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from benchmarks.row import Comparison, Options, import_peer, median_seconds
from shared_models.exchange.masking import Masks
from shared_models.study.schema import Member
from shared_models.trust.keys import public_text

VALUES, SITES = 88_000_000, 3
# SecAgg+ masks tensor by tensor, and Swin-B's mean tensor is about this size.
TENSOR_VALUES = 275_000
SECAGG_MODULUS = 1 << 32
SECAGG = "flwr.common.secure_aggregation"


def measure(options: Options) -> Comparison:
    """SecAgg+ has a mask of the site's own beside the pairwise ones, for drop-out recovery."""
    streams = import_peer(f"{SECAGG}.secaggplus_utils", install="flwr")
    arithmetic = import_peer(f"{SECAGG}.ndarrays_arithmetic", install="flwr")
    keys = [X25519PrivateKey.generate() for _ in range(SITES)]
    roster = [Member(name=str(at), masking_key=public_text(key)) for at, key in enumerate(keys)]
    masks = Masks(keys[0], roster)
    codes = np.random.default_rng(0).integers(0, 1 << 12, VALUES, np.uint16)
    tensors = list(codes.astype(np.int32).reshape(-1, TENSOR_VALUES))

    def secagg() -> None:
        masked, shapes = tensors, arithmetic.get_parameters_shape(tensors)
        for _ in range(SITES):
            mask = streams.pseudo_rand_gen(os.urandom(32), SECAGG_MODULUS, shapes)
            masked = arithmetic.parameters_addition(masked, mask)
        arithmetic.parameters_mod(masked, SECAGG_MODULUS)

    ours, theirs = median_seconds(
        lambda: list(masks.masked(os.urandom(32), [codes])), secagg, repeats=3
    )
    return Comparison(ours=ours, theirs=theirs, unit="s")
