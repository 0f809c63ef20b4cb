"""Prints the trainers' output as `host.sh` sends it, each line once, and tells how they have ended.

When a connection drops, gcloud runs the same command again, so a line may come twice or be cut
short. And the hosts of a pod share one pipe, where one's line may cut into another's. Hence each
line has its host, a number, its length, and a mark at both ends.
"""

import contextlib
import logging
import re
import sys
from typing import NamedTuple

from launch.tpu import gcloud
from launch.tpu.commands import Commands

log = logging.getLogger("fedbeam")

#: How long one connection lasts. gcloud tells of a host that is gone only once all others return.
FOLLOW_SECONDS = 300
#: How many more connections a trainer has in which to end, once another has finished.
PATIENCE = 2
_NAME = re.compile(rb"\x1e([^ \x1e\x1f]+)\x1f")
_FRAME = re.compile(rb"\x1e([^ \x1e]+) (\d+) (log|out|end) (\d+) ([^\x1e\x1f]*)\x1f")


class _End(NamedTuple):
    """Says how and when a trainer has ended. It has no status if its host has ended it."""

    status: int | None
    nanoseconds: int = 0

    def blame(self) -> tuple[bool, bool, int]:
        """Sorts a failure's cause before its effects, none of which is a lost host or bad input."""
        return self.status is not None, self.status != 2, self.nanoseconds


class _Enough(Exception):
    """Ends a connection early."""


class Log:
    """Follows the output of one start of the trainers.

    Attributes:
        is_over: Whether all have finished, or one has failed.
        status: The job's exit status, once it is over.
        is_lost: Whether a host has shut down under its trainer.
    """

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._seen: dict[str, int] = {}
        self._ends: dict[str, _End] = {}
        self._speaker: str | None = None
        self._overdue = 0
        self._may_hang_up = False
        self.is_over, self.status, self.is_lost = False, 0, False

    @property
    def lines(self) -> int:
        return sum(self._seen.values())

    def show(self) -> None:
        """Prints what is new so far."""
        self._read(0)

    def follow(self) -> None:
        """Prints what comes in one connection. Raises CloudError if that fails before the end."""
        is_overdue = bool(self._ends)
        try:
            self._read(FOLLOW_SECONDS)
        except _Enough:
            is_overdue = False
        except gcloud.CloudError:
            if not self._has_outcome():
                raise
        self._overdue += is_overdue
        if self._has_outcome() or self._overdue == PATIENCE:
            self._conclude()

    def _has_outcome(self) -> bool:
        statuses = [end.status for end in self._ends.values()]
        return any(status != 0 for status in statuses) or 0 < len(statuses) == len(self._seen)

    def _conclude(self) -> None:
        if self._ends.keys() != self._seen.keys():
            gcloud.pause()  # The cause may lie with a host that has yet to say so.
            with contextlib.suppress(gcloud.CloudError):
                self.show()
        self.is_over = True
        if failed := [host for host, end in self._ends.items() if end.status != 0]:
            host = min(failed, key=lambda host: self._ends[host].blame())
            status = self._ends[host].status
            self.status, self.is_lost = status or 1, status is None
            if status and len(self._seen) > 1:
                log.error("tpu: worker %s ended with status %d, so all are ended.", host, status)
        elif left := [host for host in self._seen if host not in self._ends]:
            self.status = 1
            log.error("tpu: worker %s does not end, though others have finished.", left[0])

    def _read(self, seconds: int) -> None:
        if not self._seen:
            names = _NAME.findall(gcloud.call(self._commands.hosts()))
            self._seen = dict.fromkeys(sorted(name.decode() for name in names), 0)
            if not self._seen:
                raise gcloud.CloudError("No host has said its name.")
        self._may_hang_up = seconds > 0
        gcloud.stream(self._commands.log(self._seen, seconds=seconds), self._take)

    def _take(self, line: bytes) -> None:
        frame = _FRAME.search(line)
        if not frame or int(frame[4]) != len(frame[5]):
            return
        host, number, kind = frame[1].decode(errors="replace"), int(frame[2]), frame[3]
        if host not in self._seen or number <= self._seen[host]:
            return
        has_gap = number > self._seen[host] + 1
        if not has_gap:
            self._seen[host] = number
            self._act(host, kind, frame[5].decode(errors="backslashreplace"))
        if self._may_hang_up and (has_gap or self._has_outcome()):
            raise _Enough

    def _act(self, host: str, kind: bytes, text: str) -> None:
        if kind == b"end":
            self._ends[host] = _End(None) if text == "lost" else _End(*map(int, text.split()))
        elif kind == b"log":
            print(f"[worker {host}] " * (len(self._seen) > 1) + text, file=sys.stderr, flush=True)
        else:
            self._speaker = self._speaker or host  # Each trainer prints the chief's result.
            if host == self._speaker:
                print(text, flush=True)
