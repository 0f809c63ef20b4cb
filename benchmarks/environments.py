"""Runs each peer as a process group in its own Python environment, as it cannot share ours."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from federated.engines.tff import environment
from pipeline.runtime import processes

_LOG_LINES_SHOWN = 20
#: Not every peer would find a GPU, so none may.
CPU_ONLY = {"CUDA_VISIBLE_DEVICES": ""}


def default_cache() -> Path:
    return environment.cache_folder() / "benchmarks"


def run_group(
    command: Sequence[str | Path], output: Path, variables: Mapping[str, str] | None = None
) -> None:
    """Runs `command` with its output in a file, and then ends every process that it started.

    TFF leaves its `worker_binary` running, which would hold a pipe open and slow the next peer.
    """
    environ = {**os.environ, **(variables or {})}
    with output.open("w+b") as file:
        with processes.guarded(command, stdout=file, stderr=file, env=environ) as process:
            status = process.wait()
        if status:
            last = processes.tail(file, _LOG_LINES_SHOWN)
            raise ChildProcessError("\n".join([f"{command[0]} {processes.ending(status)}:", *last]))
