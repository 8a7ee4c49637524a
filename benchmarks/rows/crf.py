"""The dense CRF on real 224 x 224 slices, with the kernels of KDBBN's extractor."""

from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from benchmarks.row import Comparison, Options, import_peer, median_seconds
from shared_models.preprocess.crf import Field, Kernels, dense_crf
from shared_models.preprocess.extractors import DOUBTFUL

SIDE, SLICES = 224, 10
ROUGH_SIGMA_PX = 4
LEAST_AGREEMENT = 0.99


def measure(options: Options) -> Comparison:
    """Every pixel is in doubt, so that the CRF, and not the prior, decides what agrees."""
    peer = import_peer("pydensecrf.densecrf", install="pydensecrf2")
    files = sorted(options.data_path("iq-slices").rglob("*.jpg"))
    slices = []
    for file in files[:: len(files) // SLICES][:SLICES]:
        grey = np.array(Image.open(file).convert("L").resize((SIDE, SIDE)))
        rough = ndimage.gaussian_filter(grey, ROUGH_SIGMA_PX) < grey.mean()
        slices.append((grey, np.where(rough, DOUBTFUL, 1 - DOUBTFUL).astype(np.float32)))

    def ours() -> list[Field]:
        return [dense_crf(grey, prior, Kernels()) for grey, prior in slices]

    def theirs() -> list[Field]:
        return [_peer_crf(peer, grey, prior, Kernels()) for grey, prior in slices]

    agreement = ((np.array(ours()) > 0.5) == (np.array(theirs()) > 0.5)).mean(axis=(1, 2)).min()
    if agreement < LEAST_AGREEMENT:
        raise RuntimeError(f"Only {agreement:.1%} of one slice's pixels agree.")
    ours_ms, theirs_ms = (1000 * s / SLICES for s in median_seconds(ours, theirs, repeats=5))
    note = f"{agreement:.1%} of pixels agree in the worst slice"
    return Comparison(ours=ours_ms, theirs=theirs_ms, unit="ms", note=note)


def _peer_crf(peer: ModuleType, grey: NDArray[np.uint8], prior: Field, kernels: Kernels) -> Field:
    """With one grey channel, which is quicker than the three of `addPairwiseBilateral`."""
    crf = peer.DenseCRF(grey.size, 2)
    crf.setUnaryEnergy(-np.log([1 - prior, prior]).reshape(2, -1))
    places = np.indices(grey.shape, np.float32).reshape(2, -1)
    levels = grey.reshape(1, -1) / np.float32(kernels.appearance_grey)
    crf.addPairwiseEnergy(places / kernels.smoothness_px, kernels.smoothness_weight)
    appearance = np.concatenate([places / kernels.appearance_px, levels])
    crf.addPairwiseEnergy(appearance, kernels.appearance_weight)
    return np.array(crf.inference(kernels.iterations))[1].reshape(grey.shape)
