"""Packs the running copy of fedbeam as a wheel for other machines.

A build tool would need a source tree, which an installed copy lacks. And each kind of machine needs
requirements of its own. The launchers run it as `python -m launch.cloud.wheel TARGET FOLDER`.
"""

import base64
import csv
import hashlib
import importlib.metadata
import io
import re
import sys
import tomllib
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import fedbeam_guard
from fedbeam_guard import PACKAGES

Target = Literal["tpu-jax", "tpu-tensorflow", "dataflow", "dataflow-tfds"]

ROOT = Path(fedbeam_guard.__file__).resolve().parent
#: The last release of `tensorflow-tpu`, which installs the same modules as `tensorflow`.
TPU_TENSORFLOW = "2.20.0"
#: All that Beam's workers import, but for the `tfds` source.
_FOR_WORKERS = (
    *("absl-py", "apache-beam", "chardet", "google-crc32c", "numpy", "obstore", "pillow"),
    *("protobuf", "ptars", "pyarrow", "pydantic", "python-calamine", "pyyaml", "tqdm"),
)


class _Project(NamedTuple):
    version: str
    python: str
    requirements: list[str]
    files: list[str]


def file_name() -> str:
    return f"fedbeam-{_project().version}-py3-none-any.whl"


def build(target: Target, folder: Path) -> Path:
    """Writes fedbeam's wheel into `folder`, and returns its path."""
    project = _project()
    if target == "tpu-jax":
        requirements = project.requirements
    elif target == "tpu-tensorflow":
        requirements = [
            f"tensorflow-tpu=={TPU_TENSORFLOW}" if re.match(r"tensorflow(?![\w.-])", each) else each
            for each in project.requirements
        ]
    else:
        # A worker unpickles the driver's objects, so it gets the driver's versions.
        requirements = [f"{name}=={importlib.metadata.version(name)}" for name in _FOR_WORKERS]
        if target == "dataflow-tfds":
            requirements += [each for each in project.requirements if each.startswith("tensorflow")]
    extras = sorted(set(re.findall(r"extra == ['\"]([\w-]+)", "\n".join(requirements))))
    fields = [
        f"Requires-Python: {project.python}",
        *(f"Requires-Dist: {each}" for each in requirements),
        *(f"Provides-Extra: {each}" for each in extras),
    ]
    files = {name: ROOT / name for name in project.files}
    return _write(folder / file_name(), project.version, files, fields)


def _write(path: Path, version: str, files: Mapping[str, Path], fields: Iterable[str]) -> Path:
    """Writes a wheel. The same files always give the same bytes."""
    info = f"fedbeam-{version}.dist-info"
    contents = {inside: files[inside].read_bytes() for inside in sorted(files)}
    about = {
        "METADATA": ["Metadata-Version: 2.1", "Name: fedbeam", f"Version: {version}", *fields],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
    }
    for title, lines in about.items():
        contents[f"{info}/{title}"] = "".join(f"{line}\n" for line in lines).encode()
    record = io.StringIO()
    rows = [(inside, _digest(content), len(content)) for inside, content in contents.items()]
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
    contents[f"{info}/RECORD"] = record.getvalue().encode()

    with zipfile.ZipFile(path, "w") as archive:
        for inside, content in contents.items():
            entry = zipfile.ZipInfo(inside)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return path


def _digest(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.rstrip(b'=').decode()}"


def _project() -> _Project:
    """Reads the project's metadata, from a checkout's own files if there is one.

    The metadata of an editable install may be stale.
    """
    settings = ROOT / "pyproject.toml"
    project = tomllib.loads(settings.read_text("utf-8")) if settings.exists() else {}
    project = project.get("project", {})
    if project.get("name") != "fedbeam":
        installed = importlib.metadata.distribution("fedbeam")
        # By its record, since another distribution may have put files in a folder called `models`.
        names = _shipped(path.as_posix() for path in installed.files or ())
        python = installed.metadata["Requires-Python"]
        return _Project(installed.version, python, installed.requires or [], names)
    requirements = project["dependencies"] + [
        f"{requirement}; extra == '{extra}'"
        for extra, own in project["optional-dependencies"].items()
        for requirement in own
    ]
    paths = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    names = _shipped(path.relative_to(ROOT).as_posix() for path in paths)
    return _Project(project["version"], project["requires-python"], requirements, names)


def _shipped(names: Iterable[str]) -> list[str]:
    ours = (name for name in names if name.partition("/")[0] in PACKAGES)
    return ["fedbeam_guard.py", *(name for name in ours if not re.search(r"/\.|\.pyc", name))]


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))  # type: ignore[arg-type]
