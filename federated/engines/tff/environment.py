"""Builds the Python environment that TFF needs, which cannot be ours."""

import fcntl
import hashlib
import logging
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO

from pipeline.errors import InputError
from pipeline.runtime import processes

log = logging.getLogger("fedbeam")

VARIABLE = "FEDBEAM_TFF_PYTHON"
PINS = Path(__file__).with_name("requirements.txt")
PYTHON_VERSION = "3.11"
_GLIBC = (2, 31)


class BuildError(OSError):
    pass


def tff_python() -> Path:
    """Returns the interpreter that has TFF, which is installed on first use."""
    if own := os.environ.get(VARIABLE):
        if python := shutil.which(os.path.expanduser(own)):
            return Path(python)
        raise InputError(
            f"{VARIABLE}: {own} is not a program. Set it to the bin/python of an environment that "
            "has tensorflow-federated 0.87, or unset it."
        )
    try:
        _check_platform()
        return install(PINS, cache_folder())
    except OSError as error:
        remedy = "" if isinstance(error, BuildError) else ". Set XDG_CACHE_HOME to another folder."
        raise InputError(
            f"federated.engine: TensorFlow Federated cannot be installed: {error}{remedy} Or set "
            f"{VARIABLE} to a Python that has it, or use engine: compiled."
        ) from error


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedbeam").absolute()


def install(pins: Path, cache: Path) -> Path:
    """Returns the interpreter of an environment that holds exactly `pins`, built on first use."""
    digest = hashlib.sha256(PYTHON_VERSION.encode() + pins.read_bytes()).hexdigest()[:12]
    folder = cache / f"{pins.parent.name}-{digest}"
    python, finished = folder / "bin" / "python", folder / "finished"
    if finished.exists() and python.exists():
        return python
    cache.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another run to finish installing into %s.", folder)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and python.exists()):
            log.info("Installing %s into %s. This happens once.", pins.parent.name, folder)
            _build(folder, pins, lock)
            finished.touch()
    return python


def _build(folder: Path, pins: Path, lock: IO[bytes]) -> None:
    (folder / "finished").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    if cause := _uv(lock, "venv", "--no-project", "--python", PYTHON_VERSION, folder):
        raise BuildError(
            f"it needs Python {PYTHON_VERSION}, and none could be found or fetched ({cause}). "
            f"Install Python {PYTHON_VERSION} on the PATH."
        )
    # The pins are complete, and overrule what the packages ask for.
    python = folder / "bin" / "python"
    if cause := _uv(lock, "pip", "install", "--python", python, "--no-deps", "-r", pins):
        raise BuildError(
            f"its packages could not be fetched ({cause}). Check the network and the free disk "
            "space. Behind a mirror, set UV_DEFAULT_INDEX."
        )


def _uv(lock: IO[bytes], *arguments: str | Path) -> str | None:
    """Runs uv and returns any error. It shares the lock, so no other build starts beside it."""
    import uv  # A machine that only trains need not have it.

    with tempfile.TemporaryFile() as output:
        # Away from the working folder, whose own project may have settings for uv.
        options = {"stdout": output, "stderr": subprocess.STDOUT, "cwd": "/"}
        command = [uv.find_uv_bin(), *arguments]
        with processes.guarded(command, pass_fds=[lock.fileno()], **options) as process:
            if not (status := process.wait()):
                return None
        said = " ".join(" ".join(processes.tail(output, 6)).split())
        return f"uv {processes.ending(status)}: {said}"


def _check_platform() -> None:
    system, machine, (libc, version) = platform.system(), platform.machine(), platform.libc_ver()
    new_enough = libc == "glibc" and tuple(map(int, version.split(".")[:2])) >= _GLIBC
    if (system, machine) != ("Linux", "x86_64") or not new_enough:
        here = f"{system} on {machine}" + (f" with {libc} {version}" if libc else "")
        raise BuildError(
            "it is published only for Linux on x86_64 with glibc 2.31 or later, and this is "
            f"{here}. Run in such a container."
        )
