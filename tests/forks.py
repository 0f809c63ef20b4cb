"""Real processes that are spared the seconds of importing TensorFlow.

A server imports it once, and never starts it. Each program runs in a fork of that server, and ends
as any Python program does.
"""

import contextlib
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path


class Forks:
    def __init__(self, folder):
        self._folder = folder
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "tests.forks"]
        self._started = []
        self._server = subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes)

    def start(self, *arguments, env=None):
        """Like `python ARGUMENTS`, where those begin with `-m` or `-c`."""
        (folder := self._folder / str(len(self._started))).mkdir()
        for name in ("out", "err"):
            (folder / name).touch()
        order = [str(folder), list(arguments), dict(env or os.environ)]
        print(json.dumps(order), file=self._server.stdin, flush=True)
        self._started.append(Process(int(self._server.stdout.readline()), folder))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.kill()
        self._server.communicate()


class Process:
    """What the tests need of a `subprocess.Popen`."""

    def __init__(self, pid, folder):
        self.pid, self._folder = pid, folder

    def poll(self):
        status = self._folder / "status"
        return int(status.read_text()) if status.exists() else None

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout=300):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self._folder), timeout)
            time.sleep(0.02)
        return self.poll()

    def communicate(self, timeout=300):
        self.wait(timeout)
        return tuple((self._folder / name).read_text() for name in ("out", "err"))


def _serve():
    """Returns in each program's process, with its order."""
    gc.disable()
    import training.control.controller  # noqa: F401

    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        folder, arguments, env = json.loads(line)
        if os.fork():
            continue
        if not (program := os.fork()):
            return Path(folder), arguments, env
        print(program, flush=True)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        Path(folder, "draft").write_text(str(status))
        Path(folder, "draft").rename(Path(folder, "status"))
        os._exit(0)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _run(folder, arguments, env):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY), descriptor)
    os.environ.clear()
    os.environ.update(env)
    kind, program, *sys.argv[1:] = arguments
    if kind == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    _run(*_serve())
