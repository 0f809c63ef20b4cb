"""Talks to `child.py`: starts it, sends it requests, and starts it again if it dies."""

import contextlib
import json
import logging
import os
import pickle
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np

from federated.engines.tff.environment import tff_python
from pipeline.errors import InputError
from pipeline.runtime import processes

log = logging.getLogger("fedbeam")

_PROGRAM = Path(__file__).with_name("child.py")
_LINES_SHOWN, _LINE_LENGTH = 15, 400


class Packet(NamedTuple):
    """Holds a `header` that JSON can encode, and `arrays`.

    An array crosses as its shape, type and bytes, as the two sides' NumPys share no pickle format.
    """

    header: Mapping[str, Any]
    arrays: Mapping[str, Any]


class Link:
    """Connects to the child, which keeps only what `build` tells it, so any request can recur."""

    def __init__(self, max_restarts: int) -> None:
        self._python, self._max_restarts = tff_python(), max_restarts
        self._setup: Packet | None = None
        self._stack = contextlib.ExitStack()
        self._start()

    def close(self) -> None:
        self._stack.close()

    def build(self, setup: Packet) -> Packet:
        self._setup = None
        reply, self._setup = self.ask(setup), setup
        return reply

    def ask(self, request: Packet) -> Packet:
        restarts = 0
        while True:
            try:
                if restarts and self._setup:
                    self._exchange(self._setup)
                return self._exchange(request)
            except (EOFError, OSError, pickle.UnpicklingError):
                death = self._death()
            if restarts == self._max_restarts:
                raise ChildProcessError(death)
            restarts += 1
            log.warning("%s\nRestart %d of %d.", death, restarts, self._max_restarts)
            self._start()

    def _start(self) -> None:
        self.close()
        self._connection, theirs = socket.socketpair()
        self._stack.enter_context(self._connection)
        self._output = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            self._process = self._stack.enter_context(
                processes.guarded(
                    [self._python, "-I", "-u", _PROGRAM, str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdout=self._output,
                    stderr=self._output,
                    env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},  # Its runtime is the CPU's.
                )
            )

    def _exchange(self, request: Packet) -> Packet:
        arrays = {key: np.asarray(x, order="C") for key, x in request.arrays.items()}
        packed: dict[str, Any] = {
            key: (x.shape, x.dtype.str, PickleBuffer(x.data)) for key, x in arrays.items()
        }
        with self._connection.makefile("rwb") as stream:
            pickle.dump((json.dumps(request.header), packed), stream, protocol=5)
            stream.flush()
            text, packed = pickle.load(stream)
        header, arrays = json.loads(text), {key: np.ndarray(*x) for key, x in packed.items()}
        if "refusal" in header:
            raise InputError(header["refusal"])
        return Packet(header, arrays)

    def _death(self) -> str:
        try:
            ending = processes.ending(self._process.wait(timeout=10))
        except subprocess.TimeoutExpired:
            ending = "stopped answering"
        last = processes.tail(self._output, _LINES_SHOWN)
        lines = "".join(f"\n  {line[:_LINE_LENGTH]}" for line in last)
        return f"TensorFlow Federated {ending}." + (f" It last said:{lines}" if lines else "")
