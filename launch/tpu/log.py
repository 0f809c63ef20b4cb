"""Prints the trainer's output as `host.sh` sends it, each line once.

When a connection drops, gcloud runs the same command again, so a line may come twice or be cut
short. Hence each has a number, and a mark at both ends.
"""

import re
import sys

from launch.tpu import gcloud
from launch.tpu.commands import Commands

_FRAME = re.compile(rb"\x1e(\d+) (log|out|end) ([^\x1e\x1f]*)\x1f")


class Log:
    """Follows the output of one start of the trainer.

    Attributes:
        seen: How many lines have come.
        end: Once the trainer has ended, its status; or `lost`, if its host has ended it.
    """

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self.seen = 0
        self.end: str | None = None

    def read(self, *, follow: bool) -> None:
        """Prints what is new. With `follow`, raises CloudError unless it gets to the end."""
        try:
            gcloud.stream(self._commands.log(self.seen, follow=follow), self._take)
        except gcloud.CloudError:
            if self.end is None:
                raise
        if follow and self.end is None:
            raise gcloud.CloudError("The log stopped before its end.")

    def _take(self, line: bytes) -> None:
        frame = _FRAME.search(line)
        if not frame or int(frame[1]) != self.seen + 1:
            return
        self.seen += 1
        text = frame[3].decode(errors="backslashreplace")
        if frame[2] == b"end":
            self.end = text
        else:
            print(text, file=sys.stdout if frame[2] == b"out" else sys.stderr, flush=True)
