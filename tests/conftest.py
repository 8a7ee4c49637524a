import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from simulations.phantoms import write_phantoms
from tests.deployment.parties import Processes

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


@pytest.fixture(scope="session")
def few_phantoms(tmp_path_factory):
    """Just enough for every split of a small study to hold every class."""
    return write_phantoms(tmp_path_factory.mktemp("few"), patients_per_site=30, public_patients=6)


@pytest.fixture
def processes(tmp_path_factory):
    with closing(Processes(tmp_path_factory.mktemp("logs"))) as started:
        yield started
