"""Pairwise masks that cancel in the sum (Bonawitz et al. 2017, without drop-out recovery)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from shared_models.study.schema import Member
from shared_models.trust.keys import masking_key_of, public_text

LABEL = b"LungFed mask 1 "
# Small enough for the stream to stay in the processor's cache.
PIECE_BYTES = 1 << 18


class Masks:
    """One site's secret with each other site on the roster."""

    def __init__(self, key: X25519PrivateKey, roster: Sequence[Member]) -> None:
        own = public_text(key)
        if own not in {member.masking_key for member in roster}:
            raise ValueError("this site's masking key is not the one on the roster")
        # Of each pair, the site with the lower key adds the stream and the other subtracts it.
        # Both keys go into the secret: a site could choose a key that agrees the same bytes as
        # another's, and so make two of a third site's streams cancel.
        self._pairs = [
            (
                key.exchange(masking_key_of(peer)) + " ".join(sorted([own, other])).encode(),
                np.add if own < other else np.subtract,
            )
            for peer in roster
            if (other := peer.masking_key) != own
        ]

    def masked(self, seal: bytes, segments: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """Each of these unsigned arrays in turn, masked in place, modulo its width.

        The streams follow from the request's `seal`, so replies to unequal requests sum to noise.
        No seal may be used for two different contents.
        """
        zeros = memoryview(bytes(PIECE_BYTES))
        streams = [(_stream(secret, seal), combine) for secret, combine in self._pairs]
        for segment in segments:
            step = PIECE_BYTES // segment.itemsize
            for start in range(0, len(segment), step):
                piece = segment[start : start + step]
                for stream, combine in streams:
                    mask = np.frombuffer(stream.update(zeros[: piece.nbytes]), piece.dtype)
                    combine(piece, mask, out=piece)
            yield segment


def _stream(secret: bytes, seal: bytes) -> CipherContext:
    key = HKDF(SHA256(), 32, None, LABEL + seal).derive(secret)
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
