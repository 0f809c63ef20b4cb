"""Carries a process group's messages through JAX's coordinator, and ends a cluster that has failed.

Messages use no device, so a worker can wait for as long as the chief evaluates. But nothing frees
a process that waits on its devices for another, and JAX aborts one that has lost another. Either
is ended here, with a message and a status.
"""

import atexit
import contextlib
import ctypes
import json
import os
import signal
import sys
import threading
import time
from typing import ClassVar, NoReturn

import jax
import numpy as np
from jax._src import distributed

from models import backend
from pipeline.errors import InputError
from training.distribution.process_group import GO_ON, ProcessGroup, pack, unpack

_POLL_SECONDS = 0.5
#: After a failure, how long the others have to come to a meeting and hear of it.
_GRACE_SECONDS = 20.0
#: How long the chief's process keeps the coordinator up, for the others to read why it ends.
_LINGER_SECONDS = 4 * _POLL_SECONDS
_ALARMS, _GONE, _MEETINGS = "fedbeam/alarms", "fedbeam/gone", "fedbeam/meetings"
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)


class Ending:
    """Ends this process at once, from any thread, and does so if JAX aborts it."""

    _handler: ClassVar[object] = None  # The C library holds no reference that keeps it alive.

    def __init__(self, message: str) -> None:
        self.message, self.status = message, 1
        self._once = threading.Lock()
        # Python's own handlers wait for the main thread, and `abort` waits for nothing.
        Ending._handler = _Handler(lambda _: self.now())
        self._libc = ctypes.CDLL(None)
        self._libc.signal(signal.SIGABRT, self._handler)

    def now(self, *, quietly: bool = False) -> NoReturn:
        with self._once, contextlib.suppress(OSError, ValueError):
            if not quietly:  # The log may be silenced, as it is during trials.
                os.write(2, f"error: {self.message}\n".encode(errors="replace"))
            elif sys.stdout:
                sys.stdout.flush()
            os._exit(self.status)
        os._exit(self.status)

    def cancel(self) -> None:
        self._libc.signal(signal.SIGABRT, None)


class Coordinator:
    """Serves this process from when it has joined until it exits, for any number of groups."""

    def __init__(self, ending: Ending) -> None:
        self._rank, self._size = jax.process_index(), jax.process_count()
        self._store, self._ending = distributed.global_state.client, ending
        ending.message = f"A worker was lost, or JAX has aborted this one. {GO_ON}"
        self._meetings = 0
        self._alarmed_at: int | None = None
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="fedbeam-watch", daemon=True)
        self._watcher.start()
        atexit.register(self._close)  # It runs before JAX's own, which would wait for the lost.

    def group(self) -> ProcessGroup:
        return ProcessGroup(self._rank, self._size, self._gather, self._alarm)

    def _gather(self, block: bytes, size: int) -> np.ndarray:
        """The chief collects the blocks and passes them on, less the zeros that fill them."""
        folder, own = f"{_MEETINGS}/{self._meetings}", block.rstrip(b"\0")
        if self._rank:
            self._store.key_value_set_bytes(f"{folder}/{self._rank}", own)
            joined = self._await(f"{folder}/all", 0)
        else:
            blocks = [own, *(self._await(f"{folder}/{rank}", rank) for rank in range(1, size))]
            joined = pack({str(n): np.frombuffer(x, np.uint8) for n, x in enumerate(blocks)})
            self._store.key_value_set_bytes(f"{folder}/all", joined)
            self._store.key_value_delete(f"{_MEETINGS}/{self._meetings - 1}")
        self._meetings += 1
        rows = np.zeros((size, len(block)), np.uint8)
        for row, content in zip(rows, unpack(joined).values(), strict=True):
            row[: len(content)] = content
        return rows

    def _await(self, key: str, sender: int) -> bytes:
        has_left = False
        while True:
            try:  # In short waits, between which Python hears signals.
                return self._store.blocking_key_value_get_bytes(key, int(1000 * _POLL_SECONDS))
            except backend.ExecutionError as error:
                if not str(error).startswith("DEADLINE_EXCEEDED"):
                    raise
            if has_left:  # Only now, as it may have written just before it left.
                raise backend.execution_error("", f"worker {sender} has exited")
            has_left = sender in self._gone()

    def _alarm(self, error: Exception, will_meet: bool) -> None:
        """Says that `error` ends all, unless they hear of it at their next meeting."""
        self._alarmed_at = self._meetings
        status = 2 if isinstance(error, InputError) else 1
        grace = _GRACE_SECONDS if will_meet else _POLL_SECONDS
        alarm = json.dumps([self._meetings, grace, status, str(error)])
        with contextlib.suppress(backend.ExecutionError):
            self._store.key_value_set(f"{_ALARMS}/{self._rank}", alarm, allow_overwrite=True)

    def _watch(self) -> None:
        since: dict[int, float] = {}
        while not self._closing.wait(_POLL_SECONDS):
            with contextlib.suppress(backend.ExecutionError):  # Then JAX is about to abort.
                alarms = [json.loads(x) for _, x in self._store.key_value_dir_get(_ALARMS)]
                for meeting, grace, status, message in alarms:
                    if meeting < self._meetings:
                        continue
                    waited = time.monotonic() - since.setdefault(meeting, time.monotonic())
                    # One that raised its error has time to report that itself.
                    if waited >= (_GRACE_SECONDS if self._has_failed else grace):
                        self._ending.message, self._ending.status = message, status
                        self._abandon(quietly=False)

    @property
    def _has_failed(self) -> bool:
        return self._alarmed_at == self._meetings

    def _gone(self) -> set[int]:
        return {int(rank) for _, rank in self._store.key_value_dir_get(_GONE)}

    def _leave(self, seconds: float) -> None:
        """Says that this process is done, and waits so long for all to be."""
        deadline = time.monotonic() + seconds
        self._store.key_value_set(f"{_GONE}/{self._rank}", str(self._rank), allow_overwrite=True)
        while len(self._gone()) < self._size and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 5)

    def _abandon(self, *, quietly: bool) -> NoReturn:
        with contextlib.suppress(backend.ExecutionError):
            self._leave(_LINGER_SECONDS if distributed.global_state.service else 0)
        self._ending.now(quietly=quietly)

    def _close(self) -> None:
        if self._has_failed:
            self._abandon(quietly=True)
        try:
            self._leave(float("inf"))  # The chief may have a report to write.
            self._closing.set()
            self._watcher.join()
            jax.distributed.shutdown()
        except (backend.ExecutionError, KeyboardInterrupt):
            self._ending.now()
        self._ending.cancel()
