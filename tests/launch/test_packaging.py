import re
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]


def test_the_wheel_holds_the_demo_and_the_reports_template(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert names >= {
        "fedbeam_guard.py",
        "launch/demo/README.md",
        "launch/demo/flights.csv.gz",
        "launch/demo/flights.yaml",
        "launch/report/report.css",
        "launch/report/report.html.jinja",
    }
    assert not any(name.startswith(("tests/", "benchmarks/")) for name in names)


@pytest.mark.parametrize("path", ["requirements.txt", "benchmarks/peers/tff/requirements.txt"])
def test_pins_are_exact_and_name_no_index(path):
    text = (ROOT / path).read_text()
    assert "://" not in text
    assert all(re.match(r"#|[\w.-]+==", line) for line in text.splitlines())


def test_the_pins_satisfy_what_the_project_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [project["project"]["dependencies"], *project["dependency-groups"].values()]
    declared = [Requirement(item) for group in groups for item in group if isinstance(item, str)]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE))
    for requirement in declared:
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
