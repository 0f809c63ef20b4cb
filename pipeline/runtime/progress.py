"""Shows progress on standard error: a bar on a terminal, a line now and then elsewhere."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

log = logging.getLogger("fedbeam")

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Follows a count from `done` to `total`. Silent unless the `fedbeam` logger shows INFO."""

    def __init__(self, title: str, unit: str, total: int, done: int = 0) -> None:
        self._title, self._unit, self._total, self._first = title, unit, total, done
        self._started = self._last_line = time.monotonic()
        self._is_warm = False
        shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar = tqdm(desc=title, unit=unit, total=total, initial=done) if shown else None
        self._redirect = logging_redirect_tqdm([log])

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._redirect.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._redirect.__exit__(None, None, None)
            self._bar.close()

    def turn_to(self, title: str, total: int, done: int = 0) -> None:
        """Follows another count from here on, unless it is the one that it follows already."""
        if (title, total) == (self._title, self._total):
            return
        self._title, self._total, self._first = title, total, done
        self._started, self._is_warm = time.monotonic(), False
        if self._bar is not None:
            self._bar.set_description_str(title, refresh=False)
            self._bar.reset(total)
            self._bar.initial = self._bar.n = self._bar.last_print_n = done

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            parts = [f"{self._unit} {done:,} of {self._total:,}", note]
            if self._is_warm and done > self._first:
                left = (now - self._started) / (done - self._first) * (self._total - done)
                parts.append(f"{tqdm.format_interval(left)} left")
            log.info("%s: %s", self._title, ", ".join(filter(None, parts)))
        if not self._is_warm and done > self._first:  # The first part also paid for starting up.
            self._started, self._first, self._is_warm = now, done, True
