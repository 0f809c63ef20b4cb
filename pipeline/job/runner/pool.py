"""Runs the job's tasks in worker processes, on behalf of Beam's threads.

Beam's own worker processes each import Beam, and outlive a driver that is killed. Those of
`multiprocessing` either run the user's script again or fork a process that holds TensorFlow. These
are fresh interpreters that import only the stages, and end when their socket to the driver closes.
"""

import functools
import logging
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator
from typing import Any, Self

from pipeline.errors import InputError
from pipeline.job.messages import Job, JobStage, Key, Task
from pipeline.job.runner.worker import Reply

log = logging.getLogger("fedbeam")

_START = (
    "import sys; sys.path[:] = {path!r}; "
    "from pipeline.job.runner.worker import serve; serve({socket})"
)
_VARIABLES = {
    # There is a process for each core, so Arrow and NumPy need no threads of theirs.
    "OMP_NUM_THREADS": "1",
    # glibc would hand a task's buffers back to the system, for the next task to fault in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
#: Beam pickles a task even to run it in this process, so a task knows its pool only by name.
_POOLS: dict[str, "Pool"] = {}


class Pool:
    """Starts `size` processes without waiting for them. Leaving its block ends them at once."""

    def __init__(self, size: int) -> None:
        self.size = size
        #: What closed the pool, if a task's crash did.
        self.failure: Exception | None = None
        self._name = uuid.uuid4().hex
        self._processes = [_Process() for _ in range(size)]
        self._idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        _POOLS[self._name] = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, failure: Exception | None = None) -> None:
        """Ends the processes. Tasks then yield nothing, and so Beam soon runs out of work."""
        if _POOLS.pop(self._name, None):  # What fails after the first call, fails because of it.
            self.failure = failure
        for process in self._processes:
            process.stop()

    def adopt(self, stage: JobStage, task: Task) -> Task:
        """Returns `task`, changed to run on whichever process is free."""
        return functools.partial(_run, self._name, task)

    def ask(self, request: tuple[Task, Job, Key, list[Any]]) -> Reply:
        process = self._idle.get()
        try:
            reply = process.ask(request)
        finally:
            self._idle.put(process)
        if reply.crash:
            self.close(reply.crash)  # Raised here, it would be logged by each of Beam's threads.
        return reply


def _run(name: str, task: Task, job: Job, key: Key, inbox: list[Any]) -> Iterator[Any]:
    pool = _POOLS.get(name)
    reply = pool.ask((task, job, key, inbox)) if pool else Reply()
    for level, text in reply.logs:
        log.log(level, "%s", text)
    yield from reply.outputs
    if reply.refusal is not None:
        raise InputError(reply.refusal)


class _Process:
    def __init__(self) -> None:
        self._socket, theirs = multiprocessing.Pipe()
        with theirs:
            path = list(map(str, sys.path))
            code = _START.format(path=path, socket=theirs.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", code],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**_VARIABLES, **os.environ},
                process_group=0,  # Ctrl-C is for the driver to answer.
            )

    def ask(self, request: object) -> Reply:
        try:
            self._socket.send(request)
            return self._socket.recv()
        except (EOFError, OSError):
            status = self._process.wait()
        fate = f"ended with status {status}."
        if status == -signal.SIGKILL:
            fate = (
                "was killed, perhaps for want of memory. Run again with fewer, as in "
                "--direct_num_workers=1."
            )
        return Reply(crash=ChildProcessError(f"A worker process {fate}"))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
