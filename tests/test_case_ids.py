"""The `exhaustive` mark selects the cases that it names, and refuses a name that no case has."""

import subprocess
import sys
from pathlib import Path

import pytest

FILE = """import pytest

@pytest.mark.exhaustive(but={but})
@pytest.mark.parametrize("size", ["small", "medium", "large"])
def test_size(size):
    pass
"""


@pytest.fixture
def run_pytest(tmp_path):
    """Runs pytest with our `conftest.py` on one file. Returns the exit status and the output."""
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = exhaustive\n")
    (tmp_path / "conftest.py").write_text((Path(__file__).parent / "conftest.py").read_text())

    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-qrp", *arguments]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return ended.returncode, ended.stdout

    return run


@pytest.mark.exhaustive(but=["default", "node id"])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param([], {"small", "medium"}, id="default"),
        pytest.param(["--exhaustive"], {"small", "medium", "large"}, id="all"),
        pytest.param(["test_it.py::test_size[small]"], {"small"}, id="node id"),
        pytest.param(["--exhaustive", "-k", "large"], {"large"}, id="keyword"),
    ],
)
def test_the_named_cases_run(run_pytest, arguments, expected):
    status, output = run_pytest(FILE.format(but=["small", "medium"]), *arguments)
    passed = {line for line in output.splitlines() if line.startswith("PASSED")}
    assert status == 0
    assert passed == {f"PASSED test_it.py::test_size[{case}]" for case in expected}


@pytest.mark.exhaustive(but=["default", "workers"])
@pytest.mark.parametrize(
    "arguments", [[], ["--exhaustive"], ["-p", "xdist", "-n1"]], ids=["default", "all", "workers"]
)
def test_a_stale_id_fails_the_collection(run_pytest, arguments):
    status, output = run_pytest(FILE.format(but=["small", "tiny"]), *arguments)
    assert status != 0 and "PASSED" not in output
    assert "names ['tiny'], but its cases are ['small', 'medium', 'large']" in output


def test_every_id_is_stale_for_a_test_without_cases(run_pytest):
    source = "import pytest\n\n@pytest.mark.exhaustive(but=['small'])\ndef test_it():\n    pass\n"
    status, output = run_pytest(source)
    assert status != 0 and "test_it: exhaustive(but=...) names ['small']" in output
