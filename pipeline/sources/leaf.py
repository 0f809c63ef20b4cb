"""Reads the JSON of LEAF (Caldas et al. 2018), which comes with its own clients.

    {"users": [...], "num_samples": [...], "user_data": {"ann": {"x": [...], "y": [...]}, ...}}

`user_data` says all that the other keys do, so it alone is read, a few users at a time.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence

from pipeline.errors import InputError
from pipeline.sources import base, spans
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.encoding import DecodedText
from pipeline.sources.jsonl import brackets, objects
from pipeline.sources.jsonl.columns import add_columns
from pipeline.sources.jsonl.keys import JsonKeys
from pipeline.sources.names import spell
from pipeline.sources.spans import Framing, Span

MAX_USER_BYTES = 64 << 20

_USERS = Framing(
    brackets.whole_objects,
    "Check that its quotes and braces are closed, or write the examples as jsonl.",
    "user's data",
    MAX_USER_BYTES,
)
_HEAD_BYTES = 1 << 18
_USER_DATA = re.compile(rb'"user_data"\s{0,99}:\s{0,99}\{')
_USER = re.compile(rb'\s*,?\s*("(?:[^"\\]|\\.)*+")\s*:\s*')


@dataclasses.dataclass(frozen=True)
class _LeafPiece:
    span: Span
    keys: dict[str, str]


class LeafSource(JsonKeys):
    """Reads one row an example, with the column `user` and a user's lists, as `x` and `y`."""

    def names(self, input: Input) -> list[str]:
        names = (n for each in self._first(input) for n in objects.names(each, leaves=True))
        return list(dict.fromkeys(names))[: base.MAX_COLUMNS]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        self._keys(input, columns)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_LeafPiece]:
        keys = self._keys(input, columns)
        with self._open(input.paths[0]) as text:
            for span in spans.cut(text, _USERS, scratch, _skip_to_users(text)):
                yield _LeafPiece(span, keys)

    def read(self, piece: _LeafPiece, columns: Sequence[Column]) -> Rows:
        span = piece.span
        examples: list[objects.Object] = []
        lines: list[int] = []
        faults: dict[int, str] = {}
        for line, own, fault in _users(span.load(), span.path, span.line, span.is_last):
            if fault:
                faults |= dict.fromkeys(range(len(examples), len(examples) + len(own)), fault)
            examples += own
            lines += [line] * len(own)
        rows = RowBuilder(len(examples), self._spelling(span.path))
        for row, fault in faults.items():
            rows.reject(row, fault)
        add_columns(rows, examples, columns, piece.keys)
        return rows.finish(lines.__getitem__, lambda row: json.dumps(examples[row]))

    def _keys(self, input: Input, columns: Sequence[Column]) -> dict[str, str]:
        rows = (objects.names(each, leaves=False) for each in self._first(input))
        return spell(columns, rows, input.paths[0], self.optional)

    def _first(self, input: Input) -> list[objects.Object]:
        """Returns the examples of the first users that have any."""
        (path,) = input.paths
        with self._open(path) as text:
            line = _skip_to_users(text)
            while data := text.read(len(_USERS.peek(text, _HEAD_BYTES, line))):
                users = _users(data, path, line, is_last=False)
                if examples := [example for _, own, _ in users for example in own]:
                    return examples[: base.HEAD_ROWS]
                line += spans.count_lines(data)
        raise InputError(f"{path} has no examples. Fill it, or leave it out of data.source.files.")


def _skip_to_users(text: DecodedText) -> int:
    """Reads up to the first user, and returns the line there."""
    line = 1
    while not (match := _USER_DATA.search(data := text.peek(_HEAD_BYTES))):
        if len(data) < _HEAD_BYTES:
            raise InputError(
                f"{text.path} is not LEAF's JSON: it has no object under 'user_data'. For JSON "
                "with one object a row, set data.source.format to jsonl."
            )
        line += spans.count_lines(text.read(len(data[: _HEAD_BYTES // 2].removesuffix(b"\r"))))
    return line + spans.count_lines(text.read(match.end()))


def _users(
    data: bytes, path: str, line: int, is_last: bool
) -> Iterator[tuple[int, list[objects.Object], str | None]]:
    """Yields each user's line in `data`, its examples, and any reason to reject them all."""
    previous = 0
    for start, end in zip(*brackets.outer_objects(data), strict=True):
        line += spans.count_lines(gap := data[previous:start])
        if not (match := _USER.fullmatch(gap)):
            raise _malformed(path, line, gap)
        if end - start > _USERS.limit:
            raise _USERS.too_long(path, line)
        try:
            user = objects.parse(b'{"user":%b}' % match[1])["user"]
            lists = objects.parse(data[start:end])
        except ValueError as error:  # How many examples are lost cannot be known, so we stop.
            raise InputError(
                f"{path}, line {line}: the user {match[1][:80].decode(errors='replace')} {error}. "
                "Mend the file."
            ) from None
        yield line, *_examples(user, lists)
        line, previous = line + spans.count_lines(data[start:end]), end
    rest = data[previous:]
    if _USER_DATA.search(rest):
        raise InputError(f"{path} has 'user_data' twice. Keep each LEAF file apart.")
    if is_last and not rest.lstrip().startswith(b"}"):
        raise _malformed(path, line, rest)


def _examples(user: str, lists: objects.Object) -> tuple[list[objects.Object], str | None]:
    """A value that is not a list belongs to every example of the user."""
    lists.pop("user", None)
    shared = {key: value for key, value in lists.items() if type(value) is not list}
    lists = {key: value for key, value in lists.items() if key not in shared}
    lengths = {key: len(value) for key, value in lists.items()}
    if len(set(lengths.values())) > 1:
        counts = " and ".join(f"{length:,} of {key[:40]!r}" for key, length in lengths.items())
        example = {"user": user, **dict.fromkeys(lists)}
        return [example] * max(lengths.values()), f"the user {user[:80]!r} has {counts[:200]}"
    rows = (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    return [{"user": user, **shared, **row} for row in rows], None


def _malformed(path: str, line: int, text: bytes) -> InputError:
    return InputError(
        f"{path}, line {line}: expected a user's name and its whole object, but found "
        f"{spans.shown(text.strip()[:60])!r}. Mend it, or copy the file again if it is cut short."
    )
