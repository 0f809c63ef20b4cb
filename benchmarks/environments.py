"""Peers cannot share our Python environment, so each runs in its own, as a process group."""

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.errors import InputError

log = logging.getLogger("fedbeam")

_LOG_LINES_SHOWN = 20
#: Not every peer would find a GPU, so none may.
CPU_ONLY = {"CUDA_VISIBLE_DEVICES": ""}


def default_cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "fedbeam", "benchmarks")


def install(pins: Path, python_version: str, cache: Path) -> Path:
    """The interpreter of an environment that holds exactly `pins`, built on first use."""
    digest = hashlib.sha256(python_version.encode() + pins.read_bytes()).hexdigest()[:12]
    folder = cache / f"{pins.parent.name}-{digest}"
    python, finished = folder / "bin" / "python", folder / "finished"
    cache.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and python.exists()):
            log.info("Installing %s into %s", pins.parent.name, folder)
            uv, output = _find_uv(), folder.with_suffix(".log")
            shutil.rmtree(folder, ignore_errors=True)
            run_group([uv, "venv", "--no-project", "--python", python_version, folder], output)
            # The pins are complete, and may overrule what the packages ask for.
            run_group([uv, "pip", "install", "--python", python, "--no-deps", "-r", pins], output)
            finished.touch()
    return python


def _find_uv() -> str:
    uv = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    if uv is None:
        raise InputError("the peers are installed with uv, which is absent. Run: pip install uv")
    return uv


def run_group(
    command: Sequence[str | Path], output: Path, variables: Mapping[str, str] | None = None
) -> None:
    """Runs `command` with its output in a file, and then ends every process that it started.

    TFF leaves its `worker_binary` running, which would hold a pipe open and slow the next peer.
    """
    with output.open("wb") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env={**os.environ, **(variables or {})},
            start_new_session=True,
        )
    try:
        status = process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if status:
        last = output.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        raise ChildProcessError("\n".join([f"{command[0]} ended with status {status}:", *last]))
