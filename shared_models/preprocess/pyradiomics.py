"""The shape, first-order and texture features that a study may add from pyradiomics."""

from shared_models.ct.scan import Mask, Scan

PYRADIOMICS_NAMES: tuple[str, ...] = ()


def pyradiomics_features(scan: Scan, mask: Mask, bin_width_hu: float) -> list[float]:
    """The values of `PYRADIOMICS_NAMES`."""
    raise NotImplementedError
