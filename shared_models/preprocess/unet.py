"""The paper's lung segmenter: lungmask's U-net R231, from a weights file that the study names."""

import hashlib
import io
import pickle
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from shared_models.errors import InputError, LungFedError
from shared_models.preprocess.extras import import_extra

if TYPE_CHECKING:
    from torch import nn

R231_SIDE = 256
R231_WINDOW_HU = (-1024, 600)
R231_CLASSES = 3
"""Background, right lung, left lung."""
FIX = "Use the R231 weights file that the study was written for"


def segment_with_unet(
    hu: NDArray[np.float32], weights: Path | None, sha256: str
) -> NDArray[np.bool_]:
    """The lungs of (n, y, x) slices in LPS order, each judged alone."""
    network = _load(weights, sha256)
    import torch

    utils = import_extra("lungmask.utils", extra="lungmask")
    bodies, boxes = utils.preprocess(hu, resolution=[R231_SIDE, R231_SIDE])
    low_hu, high_hu = R231_WINDOW_HU
    lungs = []
    for body, box in zip(bodies, boxes, strict=True):
        scaled = torch.as_tensor((body - low_hu) / (high_hu - low_hu), dtype=torch.float32)
        with torch.inference_mode():
            classes = network(scaled[None, None])[0].argmax(dim=0).numpy()
        lungs.append(utils.reshape_mask(classes, box, hu.shape[1:]) > 0)
    return np.stack(lungs)


def read_weights(weights: Path | None, sha256: str) -> bytes:
    """The file's bytes, provided that they have the study's digest."""
    if weights is None:
        raise LungFedError(
            'The study sets preprocess.lungs = "unet", but no weights file was given. '
            'Supply the R231 weights from the study package, or set lungs = "rules".'
        )
    try:
        content = weights.read_bytes()
    except OSError as error:
        raise InputError(weights, f"it can't be read ({error.strerror})", FIX) from error
    found = hashlib.sha256(content).hexdigest()
    if found != sha256:
        raise InputError(weights, f"its SHA-256 is {found}, and unet_sha256 is {sha256}", FIX)
    return content


@lru_cache(maxsize=1)
def _load(weights: Path | None, sha256: str) -> "nn.Module":
    """lungmask's own loader checks no digest, so the bytes that were hashed are loaded here."""
    content = read_weights(weights, sha256)
    import torch

    network = import_extra("lungmask.resunet", extra="lungmask").UNet(
        n_classes=R231_CLASSES, padding=True, batch_norm=True, up_mode="upsample"
    )
    try:
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        network.load_state_dict(state)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError) as error:
        raise InputError(weights, "it doesn't hold the tensors of an R231 U-net", FIX) from error
    return network.eval()
