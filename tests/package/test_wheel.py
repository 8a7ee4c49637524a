"""The wheel, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PACKAGES = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"benchmarks"}


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_every_package_and_the_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        (metadata,) = (name for name in names if name.endswith("/METADATA"))
        assert b"License-Expression: Apache-2.0" in archive.read(metadata)
    sources = {
        path.relative_to(ROOT).as_posix()
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and path.suffix not in (".pyc", ".pth")
    }
    licence = metadata.replace("METADATA", "licenses/LICENSE")
    assert {*sources, "lungfed_flwr.pth", licence} - names == set()


def test_it_runs_outside_the_checkout(wheel, tmp_path):
    venv.create(home := tmp_path / "venv", symlinks=True)
    python = home / "bin" / "python"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    install = ["install", "--isolated", "--no-index", "--no-deps", "--no-compile", wheel]
    run(sys.executable, "-m", "pip", "--python", python, *install, cwd=tmp_path, env=env)
    # Lends it our dependencies. Python ignores the path files in a folder added by one, so the
    # editable LungFed stays out of sight.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flwr = shutil.copy(Path(sysconfig.get_path("scripts"), "flwr"), tmp_path)

    where = run(python, "-c", "import server; print(server.__file__)", cwd=tmp_path, env=env)
    assert where.startswith(str(packages))
    assert "simulate" in run(home / "bin" / "lungfed", "--help", cwd=tmp_path, env=env)
    run(python, flwr, "server", "init", "study", "--host", "127.0.0.1", cwd=tmp_path, env=env)
    assert "recipe" in (tmp_path / "study" / "study.toml").read_text()
