"""Cuts a text file between records."""

import codecs
import dataclasses
from collections.abc import Callable, Iterator
from typing import Self

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import base
from pipeline.sources.encoding import DecodedText


@dataclasses.dataclass(frozen=True)
class Span:
    """Refers to whole records of `path` from `line` on, kept in UTF-8 as a range of `stored`."""

    path: str
    stored: str
    offset: int
    size: int
    line: int
    is_last: bool

    @classmethod
    def take(cls, text: DecodedText, size: int, line: int, scratch: str) -> Self:
        """Reads the next span. It is copied only if the file does not hold it as it is."""
        position, data = text.position, text.read(size)
        stored, offset = text.path, text.offset_of(position, len(data))
        if offset is None:
            stored, offset = f"{scratch}-{position}.txt", 0
            storage.write(stored, data)
        return cls(text.path, stored, offset, len(data), line, is_last=not text.peek(1))

    def load(self) -> bytes:
        return storage.read_range(self.stored, self.offset, self.size)


@dataclasses.dataclass(frozen=True)
class Framing:
    """Describes how a format's records end, and how long they may be.

    Attributes:
        whole: How many bytes of a block, which starts with a record, are whole records.
        record: What to call a record in a message.
        remedy: For a record above the limit.
    """

    whole: Callable[[bytes], int]
    remedy: str
    record: str = "row"
    limit: int = base.MAX_ROW_BYTES

    def too_long(self, path: str, line: int) -> InputError:
        return InputError(
            f"{path}, line {line}: the {self.record} is longer than the limit of "
            f"{self.limit >> 20} MiB. {self.remedy}"
        )

    def peek(self, text: DecodedText, size: int, line: int) -> bytes:
        """Returns about `size` bytes of whole records, at least one; at the end, the rest."""
        while len(data := text.peek(size)) == size:
            if whole := self.whole(data):
                return data[:whole]
            if size > self.limit + 2:  # A line end does not count.
                raise self.too_long(text.path, line)
            size *= 2  # So the time stays linear while a long record is looked at again and again.
        return data


def cut(
    text: DecodedText, framing: Framing, scratch: str, line: int = 1, size: int | None = None
) -> Iterator[Span]:
    """Yields the rest of the text, from `line` on, in spans of about `size` bytes."""
    while data := framing.peek(text, size or base.PIECE_BYTES, line):
        yield Span.take(text, len(data), line, scratch)
        line += count_lines(data)


def shown(data: bytes) -> str:
    """Decodes bytes for a message, which may have been cut within a character."""
    return data.decode(errors="ignore")


def whole_lines(data: bytes) -> int:
    # A CR at the very end may be half of a CRLF.
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


def count_lines(data: bytes) -> int:
    """Counts the line ends: LF, CRLF or CR."""
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns


def split_lines(data: bytes, path: str, line: int, framing: Framing) -> list[bytes]:
    """Splits `data`, which starts on `line`, and refuses a line that is too long."""
    lines = data.splitlines()
    if max(map(len, lines), default=0) > framing.limit:
        first = next(place for place, text in enumerate(lines) if len(text) > framing.limit)
        raise framing.too_long(path, line + first)
    if codecs.BOM_UTF8 in data:  # Joined files bring their marks along.
        lines = [text.removeprefix(codecs.BOM_UTF8) for text in lines]
    return lines


def filled(lines: list[bytes], line: int) -> tuple[list[bytes], list[int]]:
    """Returns the `lines` that are not blank, and their numbers. The first is on `line`."""
    numbers = [number for number, text in enumerate(lines, line) if text.strip(b" \t\f\x1a")]
    return [lines[number - line] for number in numbers], numbers
