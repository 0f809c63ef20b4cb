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
        "federated/engines/tff/child.py",
        "federated/engines/tff/requirements.txt",
        "launch/demo/README.md",
        "launch/demo/flights.csv.gz",
        "launch/demo/flights.yaml",
        "launch/report/parts/drawing.jinja",
        "launch/report/report.css",
        "launch/report/report.html.jinja",
    }
    assert not any(name.startswith(("tests/", "benchmarks/")) for name in names)


@pytest.mark.parametrize("path", ["requirements.txt", "federated/engines/tff/requirements.txt"])
def test_pins_are_exact_and_name_no_index(path):
    text = (ROOT / path).read_text()
    assert "://" not in text
    assert all(re.match(r"#|[\w.-]+==", line) for line in text.splitlines())


@pytest.mark.parametrize("folder", [".", "federated/engines/tff"])
def test_the_pins_satisfy_what_the_project_declares(folder):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    tff = project["dependency-groups"].pop("tff")
    ours = [project["project"]["dependencies"], *project["dependency-groups"].values()]
    groups, text = (
        ours if folder == "." else [tff],
        (ROOT / folder / "requirements.txt").read_text(),
    )
    declared = [Requirement(item) for group in groups for item in group if isinstance(item, str)]
    pins = dict(re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE))
    for requirement in declared:
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
