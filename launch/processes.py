"""Runs a group of processes that cannot outlive this one, and labels each line of their output."""

import contextlib
import queue
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import IO, Self

from pipeline.runtime.processes import guarded_group


class LabelledProcesses:
    """Runs processes, and ends them and their descendants when its `with` block is left.

    Attributes:
        ended: The label and status of each process, as it ends.
    """

    def __init__(self) -> None:
        self.ended: queue.SimpleQueue[tuple[str, int]] = queue.SimpleQueue()
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._relays: list[threading.Thread] = []
        self._printing = threading.Lock()

    def __enter__(self) -> Self:
        self._guard = contextlib.ExitStack()
        self._id = self._guard.enter_context(guarded_group())
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.close()
        for process in self.processes.values():
            process.kill()  # It may have left the group.
            process.wait()
        for relay in self._relays:
            relay.join(5)

    def start(
        self, label: str, command: Sequence[str], env: Mapping[str, str], output: str
    ) -> None:
        """Starts `command`. Its standard `output` is `ours`, `dropped`, or `labelled`.

        Its standard error is always labelled.
        """
        process = self.processes[label] = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if output == "dropped" else subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=self._id,
        )
        self._relay(process.stderr, f"[{label}] ", sys.stderr)
        if output == "ours":
            self._relay(process.stdout, "", sys.stdout)
        elif output == "labelled":
            self._relay(process.stdout, f"[{label}] ", sys.stderr)
        threading.Thread(
            target=lambda: self.ended.put((label, process.wait())), daemon=True
        ).start()

    def _relay(self, pipe: IO[bytes] | None, prefix: str, to: IO[str]) -> None:
        def relay() -> None:
            assert pipe is not None
            with pipe:
                for line in pipe:
                    text = line.decode(errors="backslashreplace").removesuffix("\n")
                    # With no one to read us, go on draining, or the process would block.
                    with self._printing, contextlib.suppress(OSError):
                        to.write(f"{prefix}{text}\n")
                        to.flush()

        self._relays.append(threading.Thread(target=relay, daemon=True))
        self._relays[-1].start()
