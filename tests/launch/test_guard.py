"""A user's own `models` in the working folder, where `python -m` looks first."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def python(folder, *args):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *args]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("module", ["launch", "training.run", "federated.run"])
@pytest.mark.parametrize("own", ["models/__init__.py", "models.py", "pipeline.py"])
def test_a_command_names_the_file_that_hides_ours(tmp_path, module, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("raise SystemExit('it must not be run')")
    done = python(tmp_path, "-m", module, "--help")
    assert done.returncode == 2
    (message,) = done.stderr.splitlines()
    assert message.startswith(f"error: {tmp_path / own} hides fedbeam's own")


def test_an_import_raises_and_the_remedy_works(tmp_path):
    (tmp_path / "models.py").touch()
    assert "ImportError: " in python(tmp_path, "-c", "import training").stderr
    assert python(tmp_path, "-P", "-m", "launch", "--help").returncode == 0


def test_a_folder_of_saved_models_hides_nothing(tmp_path):
    (tmp_path / "models").mkdir()
    assert python(tmp_path, "-c", "import training, models.config").returncode == 0
