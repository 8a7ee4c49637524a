import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import shared_models  # noqa: F401  (switches off Flower's outside calls before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public test data."""
    folder = os.environ.get("LUNGFED_TEST_DATA")
    if not folder:
        pytest.skip("LUNGFED_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def series(data, tmp_path_factory):
    """`series(name)` is the folder of one real series, unpacked once."""
    root = tmp_path_factory.mktemp("series")

    def unpacked(name):
        if not (root / name).exists():
            shutil.unpack_archive(data / "series" / f"{name}.tar.bz2", root, filter="data")
        return root / name

    return unpacked
