"""`./run`, with one stand-in for Python and all its programs, so that nothing is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STAND_IN = """#!/usr/bin/env bash
if [[ ${0##*/} == fedbeam ]]; then
    printf '%s\\n' "$PWD" "$@"
elif [[ ${0##*/} =~ ruff|mypy|lint-imports|pytest ]]; then
    echo "${0##*/} ran"
    [[ ${0##*/} != "${FAILING:-}" ]]
elif [[ $* == *"-m venv"* ]]; then
    echo "stand-in: venv"
    rm -rf "${!#}" && mkdir -p "${!#}/bin"
    for name in python pip uv fedbeam ruff mypy lint-imports pytest; do
        cp "$0" "${!#}/bin/$name"
    done
elif [[ $* == *"config list" ]]; then
    echo "${PIP_SETTINGS:-}"
elif [[ ${0##*/} == uv && $* == *--requirement* ]]; then
    echo "stand-in: uv"
    exit "${UV_STATUS:-0}"
elif [[ $* == *--requirement* ]]; then
    echo "stand-in: pip"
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
    assert steps(done) == ["venv", "uv"]
    assert done.stdout.splitlines() == [str(checkout.parent), "run", "--config", "my $file.yaml"]


def test_setup_is_redone_only_when_the_pins_or_the_place_change(checkout):
    run(checkout)
    assert run(checkout).stderr == ""
    with open(checkout / "requirements.txt", "a") as pins:
        pins.write("more==1\n")
    assert steps(run(checkout)) == ["uv"]
    assert steps(run(checkout.rename(checkout.with_name("moved")))) == ["venv", "uv"]


def test_a_setup_that_broke_off_starts_afresh(checkout):
    broken = run(checkout, UV_STATUS="1", PIP_STATUS="1")
    assert (broken.returncode, broken.stdout) == (1, "")
    assert steps(run(checkout)) == ["venv", "uv"]


@pytest.mark.parametrize(
    ("variables", "installers"),
    [
        ({"UV_STATUS": "2"}, ["uv", "pip"]),
        ({"PIP_SETTINGS": "global.index-url='file:///mirror'"}, ["pip"]),
        ({"PIP_SETTINGS": ":env:.no-index='1'"}, ["pip"]),
        ({"PIP_SETTINGS": "global.extra-index-url='file:///more'"}, ["uv"]),
    ],
)
def test_pip_installs_where_uv_cannot_or_should_not(checkout, variables, installers):
    done = run(checkout, **variables)
    assert (done.returncode, steps(done)) == (0, ["venv", *installers])


@pytest.mark.parametrize("failing", ["", "ruff", "mypy", "lint-imports", "pytest"])
def test_any_check_that_fails_is_shown_and_fails_the_run(checkout, failing):
    done = run(checkout, "test", FAILING=failing)
    assert done.returncode == bool(failing)
    ran = (
        ["ruff"] if failing == "ruff" else ["ruff", "ruff", *["pytest"] * 3, "lint-imports", "mypy"]
    )
    assert done.stdout.splitlines() == [f"{name} ran" for name in ran]


def test_without_a_suitable_python_it_says_so(checkout):
    done = run(checkout, PYTHON="false")
    assert done.returncode == 2
    assert "Python 3.11 or later" in done.stderr
