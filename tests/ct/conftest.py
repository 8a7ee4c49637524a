import pytest

from tests.ct.exports import CHEST, LESION, ct_slices, save_series, save_volume


@pytest.fixture
def ct(tmp_path):
    """The folder of the clean series."""
    return save_series(ct_slices(), tmp_path / "ct")


@pytest.fixture
def mask(tmp_path):
    """The lesion's mask, on the clean series' grid."""
    return save_volume(CHEST.holding(LESION), tmp_path / "mask.nii.gz")
