"""A user's file runs with the modules beside it, as they were read."""

import pickle
import shutil
import subprocess
import sys

import pytest

from pipeline.config import load_config
from pipeline.job.layout import DatasetLayout
from pipeline.job.opening import open_job
from pipeline.plugins.user_code import UserCode, execute, frozen
from pipeline.sections.data_config import data_config

FILES = {
    "main.py": """import json, near.deep, loose.part as part
from near import other

def values():
    from late import LATE
    return json.dumps([near.deep.DEEP, other.OTHER, part.PART, LATE])
""",
    "json.py": "raise ValueError('it must not hide the standard one')",
    "near/__init__.py": "",
    "near/deep.py": "from .other import OTHER\nDEEP = OTHER + 1",
    "near/other.py": "import late\nOTHER = late.LATE + 1",
    "loose/part.py": "PART = 0",
    "unused.py": "",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, late):
        for file, text in (FILES | {"late.py": f"LATE = {late}"}).items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text)
        return str(tmp_path / name / "main.py")

    return write


def test_each_project_and_each_edit_has_its_own_modules(project):
    versions = [("a", 1), ("b", 5), ("a", 7)]
    modules = [execute(UserCode.read(project(name, late), "key")) for name, late in versions]
    assert [each.values() for each in modules] == ["[3, 2, 0, 1]", "[7, 6, 0, 5]", "[9, 8, 0, 7]"]
    assert "late" not in sys.modules


def test_code_runs_where_its_files_are_not(project, tmp_path):
    sent = pickle.dumps(UserCode.read(project("a", 2), "key"))
    shutil.rmtree(tmp_path / "a")
    assert execute(pickle.loads(sent)).values() == "[4, 3, 0, 2]"


def test_a_transform_takes_its_modules_along_in_the_job(project, write_table, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/clean.py").write_text("from main import values\nsame = lambda batch: batch")
    project("a", 3)
    source = {"format": "csv", "files": write_table(x=[1])}
    data = {
        "source": source,
        "features": {"x": "numeric"},
        "transform": f"{tmp_path}/a/clean.py:same",
    }
    job, _ = open_job(
        data_config(load_config({"data": data})), DatasetLayout(str(tmp_path / "out"))
    )
    (tmp_path / "job").write_bytes(pickle.dumps(job))
    shutil.rmtree(tmp_path / "a")
    worker = "import pickle; pickle.load(open('job', 'rb')).steps.transformer.function.get()"
    subprocess.run([sys.executable, "-c", worker], cwd=tmp_path, check=True)


def test_the_modules_are_found_through_a_link_and_from_the_working_folder(project, tmp_path):
    project("a", 1)
    (tmp_path / "link").symlink_to("a")
    sys.path.insert(0, str(tmp_path / "a"))
    names = UserCode.read(str(tmp_path / "link/main.py"), "key").texts().keys()
    assert names == FILES.keys() - {"json.py", "unused.py"} | {"late.py"}


def test_an_edit_does_not_count_while_code_is_frozen(project):
    with frozen():
        first = UserCode.read(path := project("a", 1), "key")
        with frozen():
            assert UserCode.read(project("a", 2), "key") == first
    assert first.differences(UserCode.read(path, "key")) == [path.replace("main", "late")]
