"""Lets a signal stop the launcher, but not while that would leave a TPU behind."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator
from typing import Self

log = logging.getLogger("fedbeam")

#: This many stop the launcher wherever it is. Two may be one impatient Ctrl-C.
_INSISTENT = 3


class Signals:
    """Makes SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt in its block, unless `held`."""

    def __init__(self) -> None:
        self.held = False
        self._heard = 0
        self._restore = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Only that may take signals.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # As under nohup.
                    self._restore.callback(signal.signal, number, signal.signal(number, self._hear))
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """Defers a signal until this block has ended."""
        self.held = True
        try:
            yield
        finally:
            self.held = bool(self._heard)
            if self._heard:
                raise KeyboardInterrupt

    def _hear(self, *_: object) -> None:
        self._heard += 1
        if self.held and self._heard < _INSISTENT:
            left = _INSISTENT - self._heard
            log.warning("tpu: stopping once the TPU is deleted. %d more to stop at once.", left)
            return
        self.held = True  # For the deletion that follows.
        raise KeyboardInterrupt
