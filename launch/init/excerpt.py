"""The start of a few of a source's inputs, read as the job would read them."""

import codecs
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence

import pyarrow as pa

from launch.init import files
from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources.base import Column, Input, Rejected, Source
from pipeline.sources.encoding import open_text
from pipeline.sources.jsonl.layout import Layout
from pipeline.sources.table import Table

#: These formats pass over a whole file before they yield a piece, so its start is copied.
_COPIED = ("csv", "jsonl", "text")


@dataclasses.dataclass
class Read:
    """The readable rows by column name. `is_whole` if the inputs have no further rows."""

    columns: dict[str, pa.Array]
    rows: int
    rejected: list[tuple[str, Rejected]]
    is_whole: bool

    @property
    def rejected_share(self) -> float:
        return len(self.rejected) / max(self.rows + len(self.rejected), 1)


class Excerpt:
    """About `size` bytes of the inputs, in equal parts. Use it in a `with` block."""

    def __init__(self, source: Source, inputs: Sequence[Input], size: int) -> None:
        self.source = source
        self._scratch = tempfile.TemporaryDirectory(prefix="fedbeam-")
        self._originals = files.spread(inputs)
        self._size = size // len(self._originals)
        self._is_whole = len(self._originals) == len(inputs)
        self._inputs = [self._shorten(input) for input in self._originals]

    def __enter__(self) -> "Excerpt":
        return self

    def __exit__(self, *error: object) -> None:
        self._scratch.cleanup()

    def names(self) -> dict[str, list[str]]:
        """The columns of each input, by its path."""
        with self._naming_originals():
            pairs = zip(self._originals, self._inputs, strict=True)
            return {original.paths[0]: self.source.names(input) for original, input in pairs}

    def read(self, columns: Sequence[Column]) -> Read:
        read = Read({}, 0, [], self._is_whole)
        parts: dict[Column, list[pa.Array]] = {column: [] for column in columns}
        with self._naming_originals():
            table = Table.open(self.source, self._inputs, columns)
            for original, input in zip(self._originals, self._inputs, strict=True):
                size = 0
                for piece in table.cut(input, f"{self._scratch.name}/piece-{input.rank}-"):
                    if size >= self._size and input is original:
                        read.is_whole = False
                        break
                    rows = table.read(piece)
                    read.rows += len(rows.numbers)
                    read.rejected += ((original.paths[0], row) for row in rows.rejected)
                    for column, values in rows.columns.items():
                        parts[column].append(values)
                    size += sum(values.nbytes for values in rows.columns.values())
                    size += 100 * len(rows.rejected) + len(rows.numbers)
        empty = pa.array([], pa.string())
        read.columns = {c.name: pa.concat_arrays(own or [empty]) for c, own in parts.items()}
        return read

    def _shorten(self, input: Input) -> Input:
        path, format = input.paths[0], self.source.format
        if format not in _COPIED or getattr(self.source, "unit", "") == "document":
            return input
        with open_text(path, getattr(self.source, "encoding", None)) as text:
            head = text.peek(self._size)
            if format == "jsonl":
                layout = Layout.detect(head)
                head = layout.framing.peek(text, self._size, 1)
            is_whole = len(text.peek(len(head) + 1)) == len(head)
            if not is_whole and format != "jsonl":
                head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
                # Rows may be so long that the share of this file holds only its header.
                head = head if len(head.splitlines()) > 2 else text.peek(16 << 20)
        self._is_whole &= is_whole
        if format == "jsonl" and layout.in_array and not is_whole:
            head += b"]"
        copy = f"{self._scratch.name}/{input.rank}/{os.path.basename(path)}"
        storage.write(copy, codecs.BOM_UTF8 * text.is_utf8 + head)  # The mark overrides `encoding`.
        return dataclasses.replace(input, paths=(copy,))

    @contextlib.contextmanager
    def _naming_originals(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            message = str(error)
            for original, input in zip(self._originals, self._inputs, strict=True):
                message = message.replace(input.paths[0], original.paths[0])
            raise InputError(message) from None
