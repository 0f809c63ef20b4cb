"""Lets the processes of one run tell each other things and end together.

They speak in one way only: all meet, and each hears what every one brought. So a process that
leaves, for whatever reason, can say so at the others' next meeting, whichever that is, and none is
left waiting.
"""

import contextlib
import json
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from models import backend
from pipeline.errors import Diverged, InputError

_LEAVING = "leaving"
_SMALLEST_BLOCK, _LARGEST_BLOCK = 1 << 10, 4 << 20
GO_ON = "Start all the workers again to go on from the last checkpoint."

#: Takes this process's block and the group's size, and returns all blocks as rows of bytes.
GatherBlock = Callable[[bytes, int], np.ndarray]
#: Takes the error for the others to end with, and whether this process will still meet them. It is
#: for a back end on which they could wait for ever in a collective op.
Alarm = Callable[[Exception, bool], None]


class ProcessGroupError(ConnectionError):
    """Signals that the run cannot go on with these processes, so a retry is of no use."""


class ProcessGroup:
    """This process is number `rank` of `size`. Leaving its `with` block ends the others' too."""

    def __init__(
        self,
        rank: int = 0,
        size: int = 1,
        gather: GatherBlock | None = None,
        alarm: Alarm | None = None,
    ) -> None:
        self._alarm = alarm or (lambda error, will_meet: None)
        self.rank, self.size, self._gather_block = rank, size, gather
        self._ended = size == 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self._ended:
            if error:
                self._alarm(_restated(self.rank, *_described(error), is_final=True), True)
            with contextlib.suppress(ProcessGroupError):  # Its own result or error matters more.
                self._meet(_LEAVING, b"", error)

    def gather(self, topic: str, content: bytes = b"") -> list[bytes]:
        """Returns every process's `content`, by rank. All must come with the same `topic`."""
        if self.size == 1:
            return [content]
        notes, contents = self._meet(topic, content)
        # One that leaves comes first: its error is the one to end with.
        for rank, note in sorted(enumerate(notes), key=lambda each: each[1]["topic"] != _LEAVING):
            if note["error"]:
                raise _restated(rank, *note["error"], is_final=self._ended)
        if self._ended:
            topics = "; ".join(f"worker {n}: {note['topic']}" for n, note in enumerate(notes))
            raise ProcessGroupError(f"The workers are out of step ({topics}). {GO_ON}")
        return contents

    def announce(self, topic: str, content: bytes = b"") -> bytes:
        """Returns the chief's `content`."""
        return self.gather(topic, content if self.is_chief else b"")[0]

    @contextlib.contextmanager
    def together(self, topic: str) -> Iterator[None]:
        """If the block fails in one process it fails in all, so that all can try it again."""
        try:
            yield
        except backend.ExecutionError as error:
            if self.size > 1:
                self._meet(topic, b"", error)
                if self._ended:
                    raise ProcessGroupError(f"Another worker has stopped. {GO_ON}") from error
            raise
        self.gather(topic)

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Surrounds collective ops. Once one has failed, every later one does."""
        try:
            yield
        except backend.ExecutionError as error:
            if self.size == 1:
                raise
            self._ended = True
            lost = ProcessGroupError(f"A worker was lost ({_cause(*_described(error))}). {GO_ON}")
            self._alarm(lost, False)
            raise lost from error

    def _meet(
        self, topic: str, content: bytes, error: BaseException | None = None
    ) -> tuple[list[dict[str, Any]], list[bytes]]:
        failure = error and _described(error)
        note = json.dumps({"rank": self.rank, "topic": topic, "error": failure}).encode()
        with self.connected():
            assert self._gather_block is not None
            everyone = _all_gather(self._gather_block, note + b"\n" + content, self.size)
        received = [each.partition(b"\n") for each in everyone]
        by_rank = sorted(((json.loads(n), c) for n, _, c in received), key=lambda x: x[0]["rank"])
        self._ended = topic == _LEAVING or any(note["topic"] != topic for note, _ in by_rank)
        return [note for note, _ in by_rank], [content for _, content in by_rank]


def _restated(rank: int, kind: str, message: str, *, is_final: bool) -> Exception:
    """Restates another process's error as this one's, so that all end with the same status."""
    if kind in (InputError.__name__, Diverged.__name__):
        return InputError(f"worker {rank}: {message}")
    if not is_final:
        return backend.execution_error(kind, f"worker {rank}: {message}")
    return ProcessGroupError(f"Worker {rank} has stopped ({_cause(kind, message)}). {GO_ON}")


def _described(error: BaseException) -> tuple[str, str]:
    return type(error).__name__, getattr(error, "message", None) or str(error)


def _cause(kind: str, message: str) -> str:
    return textwrap.shorten(": ".join([kind, *message.strip().splitlines()[:1]]), 400)


def _all_gather(gather: GatherBlock, content: bytes, size: int) -> list[bytes]:
    """A small block brings each one's length, and mostly all of its content too.

    Blocks have only a few widths, as a back end keeps something for each.
    """

    def gather_block(part: bytes, width: int) -> np.ndarray:
        return gather(part.ljust(width, b"\0"), size)

    framed = len(content).to_bytes(8, "little") + content
    blocks = [gather_block(framed[:_SMALLEST_BLOCK], _SMALLEST_BLOCK)]
    lengths = [8 + int.from_bytes(row[:8].tobytes(), "little") for row in blocks[0]]
    width = min(1 << max(lengths).bit_length(), _LARGEST_BLOCK)
    for start in range(_SMALLEST_BLOCK, max(lengths), width):
        blocks.append(gather_block(framed[start : start + width], width))
    rows = np.concatenate(blocks, axis=1)
    return [row[8:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def pack(arrays: dict[str, Any]) -> bytes:
    """Serializes arrays by name. Nothing is pickled, so nothing that arrives is run."""
    plain = {name: np.asarray(array) for name, array in arrays.items()}
    header = [[name, array.dtype.str, array.shape] for name, array in plain.items()]
    return b"".join([json.dumps(header).encode(), b"\n", *(a.tobytes() for a in plain.values())])


def unpack(content: bytes) -> dict[str, np.ndarray]:
    arrays, start = {}, content.index(b"\n") + 1
    for name, dtype, shape in json.loads(content[:start]):
        arrays[name] = np.frombuffer(content, dtype, int(np.prod(shape)), start).reshape(shape)
        start += arrays[name].nbytes
    return arrays
