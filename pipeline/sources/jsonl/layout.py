"""Detects how a file holds its JSON objects, and splits it into them."""

import dataclasses
import itertools
import re
from typing import Self

from pipeline.errors import InputError
from pipeline.sources import spans
from pipeline.sources.jsonl import brackets
from pipeline.sources.spans import Framing

_REMEDY = (
    "Check that its quotes and braces are closed. If it is an object around all the rows, write "
    "them one a line (jq -c '.KEY[]'), or set data.source.format to leaf if it has user_data."
)
_LINES = Framing(spans.whole_lines, _REMEDY)
_BRACES = Framing(brackets.whole_objects, _REMEDY)
_SAMPLE_LINES = 200
_BETWEEN_OBJECTS = re.compile(rb"(?:[\s,\[\]\x1a]|\xef\xbb\xbf)*+")


@dataclasses.dataclass(frozen=True)
class JsonLayout:
    """Splits JSON into objects, by line where possible, as a broken one then spoils no other."""

    by_line: bool
    in_array: bool = False

    @classmethod
    def detect(cls, head: bytes) -> Self:
        if re.match(rb"\s*\[\s*[{\]]", head):
            return cls(by_line=False, in_array=True)
        filled = re.finditer(rb"[^\r\n]+", head)
        lines = [line[0] for line in itertools.islice(filled, _SAMPLE_LINES) if line[0].strip()]
        # A pretty-printed object may hold whole objects on a line, but indents them.
        margin = min((len(line) - len(line.lstrip()) for line in lines), default=0)
        opening = [line.rstrip() for line in lines if line[margin:].startswith(b"{")]
        closed = sum(line.endswith((b"}", b"},")) for line in opening)
        return cls(by_line=not opening or (len(lines) > 1 and 2 * closed >= len(opening)))

    @property
    def framing(self) -> Framing:
        return _LINES if self.by_line else _BRACES

    def split(
        self, data: bytes, path: str, line: int, is_last: bool
    ) -> tuple[list[bytes], list[int]]:
        """Returns the text and the first line of each row in `data`, which starts on `line`."""
        if self.by_line:
            texts, lines = spans.filled(spans.split_lines(data, path, line, _LINES), line)
            return [text.strip(b" \t\f\x1a") for text in texts], lines
        texts, lines, previous = [], [], 0
        for start, end in zip(*brackets.outer_objects(data), strict=True):
            line = _pass_over(data[previous:start], path, line)
            if end - start > _BRACES.limit:
                raise _BRACES.too_long(path, line)
            texts.append(data[start:end])
            lines.append(line)
            line, previous = line + spans.count_lines(texts[-1]), end
        line = _pass_over(data[previous:], path, line)
        if is_last and self.in_array and b"]" not in data[previous:]:
            raise InputError(f"{path}, line {line}: the array is not closed. Copy the file again.")
        return texts, lines


def _pass_over(gap: bytes, path: str, line: int) -> int:
    """Returns the line on which `gap`, the text between two objects, ends."""
    if not (rest := _BETWEEN_OBJECTS.sub(b"", gap, count=1)):
        return line + spans.count_lines(gap)
    line += spans.count_lines(gap[: -len(rest)])
    raise InputError(
        f"{path}, line {line}: {spans.shown(rest[:60])!r} is not a whole JSON object. Mend it, or "
        "copy the file again if it is cut short."
    )
