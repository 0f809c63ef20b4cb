"""Runs gcloud. No call is in the terminal's process group, so Ctrl-C reaches only the launcher."""

import contextlib
import logging
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

from launch.cloud import shell
from pipeline.errors import InputError
from pipeline.runtime import processes

log = logging.getLogger("fedbeam")

POLL_SECONDS = 15.0


class CloudError(OSError):
    """Signals that gcloud has failed, or that the cloud has not done what was asked."""

    #: gcloud's exit status. Over ssh, it is that of the remote command.
    status: int | None = None


class NotFound(CloudError):
    """Signals that the cloud has no such resource or object."""


def require() -> None:
    if not shutil.which("gcloud"):
        raise InputError(
            "gcloud is not on the PATH. Install the Google Cloud CLI and run `gcloud auth login`."
        )


def pause() -> None:
    time.sleep(POLL_SECONDS)


def stream(
    command: Sequence[str],
    take: Callable[[bytes], object],
    *,
    folder: str | None = None,
    outlive: bool = False,
) -> None:
    """Hands each line of its output to `take`. With `outlive`, it goes on if we are killed."""
    logging.getLogger(__name__).info("%s", shell.line(command))  # Shown with --verbose.
    with contextlib.ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": errors, "cwd": folder}
        process = (
            subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
            if outlive
            else stack.enter_context(processes.guarded(command, **options))
        )
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                take(line)
        if status := process.wait():
            said = "\n".join(processes.tail(errors, 30)) or f"gcloud {processes.ending(status)}"
            is_absent = re.search(r"\bNOT_FOUND\b|not found: 404|matched no objects", said)
            error = (NotFound if is_absent else CloudError)(said.removeprefix("ERROR: "))
            error.status = status
            raise error


def call(command: Sequence[str], *, folder: str | None = None, outlive: bool = False) -> bytes:
    """Returns a command's output. Raises CloudError with what it said, if it fails."""
    lines: list[bytes] = []
    stream(command, lines.append, folder=folder, outlive=outlive)
    return b"".join(lines)


def ask(command: Sequence[str], *, patient: bool) -> bytes | None:
    """Returns a query's output, or None if there is no such thing.

    With `patient` it waits out any other failure.
    """
    warned = False
    while True:
        try:
            return call(command)
        except NotFound:
            return None
        except CloudError as error:
            if not patient:
                raise
            if not warned:
                log.warning("tpu: no answer from the cloud. Trying until there is one. %s", error)
            warned = True
        pause()
