"""`./run`, with one stand-in for Python, pip and fedbeam, so that nothing is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STAND_IN = """#!/usr/bin/env bash
if [[ ${0##*/} == fedbeam ]]; then
    printf '%s\\n' "$PWD" "$@"
elif [[ $* == *"-m venv"* ]]; then
    echo "stand-in: venv"
    rm -rf "${!#}" && mkdir -p "${!#}/bin"
    for name in python pip fedbeam; do cp "$0" "${!#}/bin/$name"; done
elif [[ $* == *--requirement* ]]; then
    echo "stand-in: install"
    exit "${PIP_STATUS:-0}"
fi
"""


@pytest.fixture
def checkout(tmp_path):
    (folder := tmp_path / "a checkout").mkdir()
    for name in ("run", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    (tmp_path / "python").write_text(STAND_IN)
    (tmp_path / "python").chmod(0o755)
    return folder


def run(checkout, *args, **variables):
    environment = {**os.environ, "PYTHON": str(checkout.parent / "python"), **variables}
    command = [f"{checkout.name}/run", *args]
    return subprocess.run(
        command, cwd=checkout.parent, env=environment, capture_output=True, text=True
    )


def steps(done):
    return [line[10:] for line in done.stderr.splitlines() if line.startswith("stand-in: ")]


def test_fedbeam_gets_the_users_folder_arguments_and_standard_output(checkout):
    done = run(checkout, "run", "--config", "my $file.yaml")
    assert steps(done) == ["venv", "install"]
    assert done.stdout.splitlines() == [str(checkout.parent), "run", "--config", "my $file.yaml"]


def test_setup_is_redone_only_when_the_pins_or_the_place_change(checkout):
    run(checkout)
    assert run(checkout).stderr == ""
    with open(checkout / "requirements.txt", "a") as pins:
        pins.write("more==1\n")
    assert steps(run(checkout)) == ["install"]
    assert steps(run(checkout.rename(checkout.with_name("moved")))) == ["venv", "install"]


def test_a_setup_that_broke_off_starts_afresh(checkout):
    broken = run(checkout, PIP_STATUS="1")
    assert (broken.returncode, broken.stdout) == (1, "")
    assert steps(run(checkout)) == ["venv", "install"]


def test_without_a_suitable_python_it_says_so(checkout):
    done = run(checkout, PYTHON="false")
    assert done.returncode == 2
    assert "Python 3.11 or later" in done.stderr
