"""Cuts a source's piece again where it has images, whose pixels can dwarf the cells.

A piece of 8 MB may hold 200,000 paths. So it is first read with its images undecoded, and its rows
are spilled in parts. A task then decodes one part, and the source need know nothing of this.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline import storage
from pipeline.sources import base
from pipeline.sources.base import Column, Rejected, Rows, Source
from pipeline.sources.kinds import images

#: Bounds a task's time where large files become small images.
MAX_ROWS = 4096

#: For an image column: why cells could not be decoded, by their `data`.
_Broken = Mapping[Column, Mapping[bytes, str]]


@dataclasses.dataclass(frozen=True)
class ImagePart:
    """Refers to the data rows of `piece` that have the given `numbers`, spilled to `path`."""

    piece: Any
    numbers: range
    path: str


def undecoded(columns: Sequence[Column], broken: _Broken | None = None) -> list[Column]:
    """Returns the columns to ask the source for, with images left undecoded."""
    return [
        images.Undecoded.of(column, (broken or {}).get(column))
        if column.kind in images.KINDS
        else column
        for column in columns
    ]


def cut(source: Source, piece: Any, columns: Sequence[Column], scratch: str) -> Iterator[ImagePart]:
    asked = undecoded(columns)
    rows = source.read(piece, asked)
    shapes = [column.shape or () for column in columns if column.kind == "image"]
    pixel_bytes = sum(math.prod(size or 1 for size in shape) for shape in shapes)
    step = min(max(2 * base.PIECE_BYTES // max(pixel_bytes, 1), 1), MAX_ROWS)
    arrays = [pa.array(rows.numbers, pa.int64()), *(rows.columns[column] for column in asked)]
    batch = pa.record_batch(arrays, [str(place) for place in range(len(arrays))])
    rejected = _by_number(rows)
    for start in range(0, rows.count, step):
        part = ImagePart(piece, range(start, min(start + step, rows.count)), f"{scratch}-{start}")
        first, last = np.searchsorted(rows.numbers, [part.numbers.start, part.numbers.stop])
        notes = json.dumps([dataclasses.astuple(row) for row in _within(rejected, part)])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema.with_metadata({"rejected": notes})) as writer:
            writer.write_batch(batch[first:last])
        storage.write(part.path, memoryview(sink.getvalue()))
        yield part


def read(source: Source, part: ImagePart, columns: Sequence[Column]) -> Rows:
    batch = pa.ipc.open_stream(storage.read(part.path)).read_next_batch()
    numbers = batch.column(0).to_numpy() - part.numbers.start
    arrays = dict(zip(columns, batch.columns[1:], strict=True))
    readable = np.ones(len(numbers), bool)
    broken: dict[Column, dict[bytes, str]] = {}
    for column, cells in arrays.items():
        if column.kind in images.KINDS:
            decoded = images.decode(cells, column)
            arrays[column] = decoded.values
            readable[list(decoded.failures)] = False
            failures = decoded.failures.items()
            broken[column] = {cells[row]["data"].as_py(): reason for row, reason in failures}
    whole = functools.cache(lambda: source.read(part.piece, undecoded(columns, broken)))

    def line(row: int) -> int:
        return whole().line(part.numbers[row])

    if readable.all():
        notes = json.loads(batch.schema.metadata[b"rejected"])
        return Rows(arrays, numbers, [Rejected(*fields) for fields in notes], line)
    # Only the source knows a row's line and text, and it tells them only of a row that fails.
    rejected = _by_number(whole())
    arrays = {column: array.filter(readable) for column, array in arrays.items()}
    return Rows(arrays, numbers[readable], _within(rejected, part), line)


def _by_number(rows: Rows) -> dict[int, Rejected]:
    is_rejected = np.ones(rows.count, bool)
    is_rejected[rows.numbers] = False
    return dict(zip(np.flatnonzero(is_rejected).tolist(), rows.rejected, strict=True))


def _within(rejected: Mapping[int, Rejected], part: ImagePart) -> list[Rejected]:
    return [rejected[number] for number in part.numbers if number in rejected]
