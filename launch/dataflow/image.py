"""`python -m launch.dataflow.image FOLDER`: writes what Docker needs to build a worker's image."""

import importlib.metadata
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from launch.cloud import shell, wheel
from pipeline.errors import InputError
from pipeline.runtime import command


def write_context(folder: Path, *, tfds: bool = False) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Give a new or empty folder.")
    versions = {
        "PYTHON_VERSION": "{}.{}".format(*sys.version_info),
        "BEAM_VERSION": importlib.metadata.version("apache-beam"),
    }
    text = Path(__file__).with_name("Dockerfile").read_text()
    text = re.sub(r"(?m)^ARG (\w+)$", lambda line: f"{line[0]}={versions[line[1]]}", text)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "Dockerfile").write_text(text)
    wheel.build("dataflow-tfds" if tfds else "dataflow", folder)


def main(argv: Sequence[str]) -> int:
    parser = command.Parser(
        prog="python -m launch.dataflow.image",
        description="Writes the Dockerfile and the wheel for an image of Dataflow's workers.",
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty folder")
    parser.add_argument("--tfds", action="store_true", help="add what the tfds source needs")
    flags = parser.parse_args(argv)

    def action() -> None:
        write_context(flags.folder, tfds=flags.tfds)
        build = ["docker", "build", "--platform=linux/amd64", "--tag=IMAGE", str(flags.folder)]
        print(f"To build it: {shell.line(build)}")

    return command.execute(action)


if __name__ == "__main__":
    command.launch(main)
