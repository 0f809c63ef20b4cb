"""Cuts a text file between records, for formats that need only its encoding to read a part."""

import codecs
import dataclasses
from collections.abc import Callable

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import base
from pipeline.sources.encoding import EncodingEvidence, Text, to_utf8

NOT_TEXT = "has a NUL or a byte that is not {} (data.source.encoding)"


@dataclasses.dataclass(frozen=True)
class Span:
    """Whole records of the file `path` from `line` on, kept as a byte range of `stored`."""

    path: str
    stored: str
    offset: int
    size: int
    line: int
    encoding: str = "utf-8"
    is_last: bool = False

    def load(self) -> bytes:
        """The text as UTF-8, with a NUL for each byte that is not text."""
        return to_utf8(storage.read_range(self.stored, self.offset, self.size), self.encoding)


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a format's records end, and how long they may be.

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

    def peek(self, text: Text, size: int, line: int) -> bytes:
        """The next whole records: about `size` bytes, and at least one. At the end, the rest."""
        while len(data := text.peek(size)) == size:
            if whole := self.whole(data):
                return data[:whole]
            if size > self.limit + 2:  # A line end does not count.
                raise self.too_long(text.path, line)
            size *= 2  # So the time stays linear while a long record is looked at again and again.
        return data


def cut(text: Text, framing: Framing, scratch: str, line: int = 1) -> list[Span]:
    """The rest of the text, from `line` on. Only its end can settle the encoding of all spans."""
    spans: list[Span] = []
    evidence = EncodingEvidence()
    while data := framing.peek(text, base.PIECE_BYTES, line):
        if text.offset is None:
            stored, offset = f"{scratch}-{len(spans):06d}.txt", 0
            storage.write(stored, data)
        else:
            stored, offset = text.path, text.offset + text.position
        spans.append(Span(text.path, stored, offset, len(data), line))
        if not text.is_utf8:
            evidence.add(data, line)
        line += count_lines(text.read(len(data)))
    encoding = evidence.verdict(text.path)
    return [dataclasses.replace(s, encoding=encoding, is_last=s is spans[-1]) for s in spans]


def whole_lines(data: bytes) -> int:
    # A CR at the very end may be half of a CRLF.
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


def count_lines(data: bytes) -> int:
    """The number of line ends: LF, CRLF or CR."""
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns


def filled_lines(
    data: bytes, path: str, line: int, framing: Framing
) -> tuple[list[bytes], list[int]]:
    """The lines that are not blank, trimmed, and their numbers. `data` starts on `line`."""
    lines = data.splitlines()
    if max(map(len, lines), default=0) > framing.limit:
        first = next(place for place, text in enumerate(lines) if len(text) > framing.limit)
        raise framing.too_long(path, line + first)
    if codecs.BOM_UTF8 in data:  # Joined files bring their marks along.
        lines = [text.removeprefix(codecs.BOM_UTF8) for text in lines]
    lines = [text.strip(b" \t\f\x1a") for text in lines]
    return list(filter(None, lines)), [number for number, text in enumerate(lines, line) if text]
