"""Asks JAX itself about its devices: `python -m benchmarks.accelerator.device FILE [MODULE ...]`.

With a trainer's module and flags it first trains, so that FILE tells where that took memory.
"""

import importlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.environments import CPU_ONLY, run_group
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.runtime import command
from training import backends

#: The environment of every process that trains, by `--device`.
VARIABLES = {"gpu": {}, "cpu": {"JAX_PLATFORMS": "cpu", **CPU_ONLY}}


class Device(NamedTuple):
    """Describes one of JAX's devices. A CPU keeps no count of its `peak_bytes`."""

    platform: str
    id: int
    kind: str
    peak_bytes: int | None


def run(device: str, log: Path, module: str, *arguments: object) -> None:
    run_group([sys.executable, "-m", module, *map(str, arguments)], log, VARIABLES[device])


def ask(device: str, scratch: Path, *training: object) -> list[Device]:
    """Returns the devices of a new process, which first runs the command `training`."""
    scratch.mkdir(parents=True, exist_ok=True)
    file = scratch / "devices.json"
    run(device, scratch / "log", "benchmarks.accelerator.device", file, *training)
    return [Device(*fields) for fields in json.loads(file.read_text())]


def require(device: str, scratch: Path) -> Device:
    """Returns JAX's first device. Refuses another kind than `device`, as JAX would fall back."""
    if (first := ask(device, scratch)[0]).platform != device:
        raise InputError(
            f"--device: JAX finds no {device.upper()} here. Install fedbeam's extra `{device}`, or "
            "try the benchmark out with --device cpu --small."
        )
    return first


def main(argv: Sequence[str]) -> int:
    file, *training = argv
    if training and (status := importlib.import_module(training[0]).command(training[1:])):
        return status

    def write() -> None:
        backends.start(Config({"backend": "jax"}))
        import jax

        devices = [
            Device(
                x.platform, x.id, x.device_kind, (x.memory_stats() or {}).get("peak_bytes_in_use")
            )
            for x in jax.devices()
        ]
        Path(file).write_text(json.dumps(devices))

    return command.execute(write)


if __name__ == "__main__":
    command.launch(main)
