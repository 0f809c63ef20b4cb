"""Defines the `tfrecord` source."""

import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema, storage
from pipeline.errors import InputError
from pipeline.sources import base, kinds
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import Group, RowBuilder
from pipeline.sources.files import FileSource
from pipeline.sources.kinds import scalars
from pipeline.sources.names import spell
from pipeline.sources.tfrecord import frames
from pipeline.sources.tfrecord.examples import Examples

_HEAD_BYTES = 1 << 18
_MOST_HEAD_BLOCKS = 32


@dataclasses.dataclass(frozen=True)
class _TfrecordPiece:
    """Refers to the records of `path` after the first `before`, as a range of `stored`."""

    path: str
    stored: str
    offset: int
    size: int
    before: int
    keys: dict[str, str]


class TfrecordSource(FileSource):
    """Reads one row a tf.train.Example.

    Attributes:
        missing: Further values that stand for no value.
        optional: Columns that the first rows of a file may all lack.
    """

    missing: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)
    optional: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)

    def names(self, input: Input) -> list[str]:
        """Returns the names sorted, as the features of a record have no order."""
        return sorted({n for names in _head(input.paths[0]) for n in names})[: base.MAX_COLUMNS]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        self._keys(input.paths[0], columns)

    def cut(
        self, input: Input, columns: Sequence[Column], scratch: str
    ) -> Iterator[_TfrecordPiece]:
        (path,) = input.paths
        keys, in_place = self._keys(path, columns), frames.is_plain(path)
        offset = before = 0
        for data, count in frames.blocks(path, base.PIECE_BYTES):
            if in_place:
                yield _TfrecordPiece(path, path, offset, len(data), before, keys)
            else:
                storage.write(copy := f"{scratch}-{before}.records", data)
                yield _TfrecordPiece(path, copy, 0, len(data), before, keys)
            offset, before = offset + len(data), before + count

    def read(self, piece: _TfrecordPiece, columns: Sequence[Column]) -> Rows:
        data = storage.read_range(piece.stored, piece.offset, piece.size)
        records, intact = frames.payloads(data, piece.path, piece.before)
        examples = Examples(records)
        groups = {name: list(examples.feature(key)) for name, key in piece.keys.items()}

        spelling = kinds.typed_spelling(self, piece.path)
        rows = RowBuilder(len(records), spelling)
        for row in np.flatnonzero(~intact).tolist():
            rows.reject(row, "fails its checksum")
        for row, reason in examples.faults.items():
            rows.reject(row, reason)
        for column in columns:
            cells = (each for group in groups[column.name] for each in _cells(group, column, rows))
            rows.add_groups(column, list(cells))
        return rows.finish(
            lambda row: piece.before + row + 1, lambda row: repr(records[row][:1000])
        )

    def _keys(self, path: str, columns: Sequence[Column]) -> dict[str, str]:
        with contextlib.closing(_head(path)) as head:
            return spell(columns, head, path, self.optional)


def _head(path: str) -> Generator[list[str], None, None]:
    """Yields the names of the features in the first records, a block at a time."""
    before = readable = 0
    for number, (data, count) in enumerate(frames.blocks(path, _HEAD_BYTES), 1):
        records, intact = frames.payloads(data, path, before)
        examples = Examples(list(itertools.compress(records, intact)))
        before, readable = before + count, readable + intact.sum() - len(examples.faults)
        if not readable and examples.faults:
            raise InputError(f"{path}: a record {examples.faults[0]}. Check data.source.format.")
        yield examples.names
        if before >= base.HEAD_ROWS or number == _MOST_HEAD_BLOCKS:
            return


def _cells(group: Group, column: Column, rows: RowBuilder) -> Iterator[Group]:
    """Every feature is a list, and all text is bytes. Undoes both where the column needs it."""
    members, lists = group
    is_image = column.kind in ("image", "image_shape")
    is_bytes = pa.types.is_binary(lists.type.value_type)
    if is_bytes and not is_image:
        text = scalars.decode(lists.values)
        for item, reason in text.failures.items():
            place = np.searchsorted(lists.offsets, item, "right") - 1
            rows.reject(members[place], reason, column)
        lists = pa.ListArray.from_arrays(lists.offsets, text.values)

    lengths = pc.list_value_length(lists).to_numpy()
    if column.kind == "texts":
        is_single = is_bytes and column.separator is not None
    else:
        is_single = is_bytes or not (is_image or column.kind == "numbers")
    single = (lengths == 1) & is_single
    if single.any():
        yield members[single], lists.filter(single).flatten()
    if (several := ~single & (lengths > 0)).any():
        yield members[several], lists.filter(several)
