"""These run the installed `flwr`, so they also check that the .pth file was installed."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

FLWR = shutil.which("flwr", path=sysconfig.get_path("scripts"))


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def test_flwr_client_is_a_command(tmp_path):
    status, output = run(FLWR, "client", "prepare", "absent.csv", cwd=tmp_path)
    assert status == 2
    assert output.startswith("absent.csv: ")


def test_flowers_own_commands_still_work(tmp_path):
    status, output = run(FLWR, "supernode", "--help", cwd=tmp_path)
    assert (status, "unregister" in output) == (0, True)


@pytest.mark.parametrize(("name", "expected"), [("flwr", "True 0"), ("other", "False None")])
def test_only_flwr_is_hooked_and_its_outside_calls_are_off_from_the_start(tmp_path, name, expected):
    (tmp_path / name).write_text(
        "import os, sys; print('lungfed' in sys.modules, os.getenv('FLWR_TELEMETRY_ENABLED'))"
    )
    env = {key: value for key, value in os.environ.items() if not key.startswith("FLWR_")}
    assert run(sys.executable, name, cwd=tmp_path, env=env) == (0, f"{expected}\n")
