"""Packs the modules that FILE imports: `python -m launch.cloud.neighbours_wheel FILE FOLDER`."""

import sys
from pathlib import Path

from launch.cloud import wheel
from pipeline import neighbours

_NAME, _VERSION = "fedbeam_neighbours", "0"
WHEEL = wheel.file_name(_NAME, _VERSION)


def pack(file: Path, folder: Path) -> Path:
    files = {path.relative_to(file.parent).as_posix(): path for path in neighbours.of(file)}
    return wheel.write(folder, _NAME, _VERSION, files)


if __name__ == "__main__":
    pack(Path(sys.argv[1]), Path(sys.argv[2]))
