"""Starts child processes that cannot outlive this one, whatever they start and however it ends."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from typing import IO, Any

# Its input ends only when we do, even by SIGKILL. It then kills its own group.
_GUARD = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read -r line; kill -s KILL 0']
_TAIL_BYTES = 1 << 16


@contextlib.contextmanager
def guarded_group() -> Iterator[int]:
    """Yields the id of a new process group, all of which is killed when the block ends."""
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0, **quiet) as guard:
        try:
            yield guard.pid
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(guard.pid, signal.SIGKILL)


@contextlib.contextmanager
def guarded(command: Sequence[Any], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts `command` in a guarded group of its own."""
    with contextlib.ExitStack() as afterwards, guarded_group() as group:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, process_group=group, **options
        )
        afterwards.callback(process.wait)
        yield process


def tail(output: IO[bytes], count: int) -> list[str]:
    """Returns the last lines of a file that a child writes to."""
    size = os.fstat(output.fileno()).st_size
    text = os.pread(output.fileno(), _TAIL_BYTES, max(0, size - _TAIL_BYTES))
    return [line for line in text.decode(errors="replace").splitlines() if line.strip()][-count:]


def ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
