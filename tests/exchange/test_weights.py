import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from shared_models.exchange.weights import Weights
from shared_models.storage import remove_partial_files

OLD, LARGE = (Weights({"x": np.ones(size, np.float32)}) for size in (3, 1 << 20))
LIMIT_BYTES = 1 << 20


def test_a_failed_write_names_the_file_and_leaves_the_old_one_to_its_owner(tmp_path):
    OLD.write(path := tmp_path / "weights")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT_BYTES, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*weights"):
            LARGE.write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(Weights.read(path, OLD.digest).arrays["x"], [1, 1, 1])


@pytest.mark.slow
def test_what_a_killed_write_leaves_is_cleared(tmp_path):
    OLD.write(path := tmp_path / "weights")
    program = f"""
import pathlib, resource, signal, numpy
from shared_models.exchange.weights import Weights
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({LIMIT_BYTES}, {LIMIT_BYTES}))
Weights({{"x": numpy.ones({LIMIT_BYTES}, "f4")}}).write(pathlib.Path({str(path)!r}))
"""
    assert subprocess.call([sys.executable, "-c", program]) == -signal.SIGXFSZ
    assert len(list(tmp_path.iterdir())) > 1
    remove_partial_files(tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    Weights.read(path, OLD.digest)
