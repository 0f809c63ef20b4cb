"""Reads the files of a prepared TFDS dataset in spans, whichever format they have."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared import tfrecord
from pipeline.sources import base

FORMATS = ("tfrecord", "array_record", "parquet")


@dataclasses.dataclass(frozen=True)
class RecordRange:
    """Refers to the records of a file that have the places `rows`.

    Attributes:
        extent: Where they are: in bytes, records or row groups, as the format counts.
    """

    path: str
    format: str
    rows: range
    extent: range

    def records(self) -> list[bytes]:
        start, stop = self.extent.start, self.extent.stop
        if self.format == "array_record":
            return list(_array_records(self.path).read(start, stop))
        with storage.open_binary(self.path) as file:
            if self.format == "parquet":
                return list(pq.ParquetFile(file).read_row_groups(self.extent)["data"].to_pylist())
            file.seek(start)
            batches = tfrecord.read_records(file.read, self.path, start, stop - start)
            return list(itertools.chain.from_iterable(batches))


def cut(path: str, format: str, count: int) -> Iterator[RecordRange]:
    """Yields ranges of about a piece each. The dataset says that the file has `count` records."""
    first = rows = start = stop = size = 0
    try:
        for unit_rows, unit_extent, unit_bytes in _units(path, format):
            rows, stop, size = rows + unit_rows, stop + unit_extent, size + unit_bytes
            if size >= base.PIECE_BYTES:
                yield RecordRange(path, format, range(first, rows), range(start, stop))
                first, start, size = rows, stop, 0
    except tfrecord.CorruptRecordError as error:
        raise _damaged(path, f"the record at offset {error.offset} is corrupt") from None
    except (pa.ArrowException, RuntimeError) as error:
        raise _damaged(path, str(error).rstrip(".")) from None
    if rows != count:
        raise _damaged(path, f"it holds {rows:,} records, and should hold {count:,}")
    if rows > first:
        yield RecordRange(path, format, range(first, rows), range(start, stop))


def _units(path: str, format: str) -> Iterator[tuple[int, int, int]]:
    """Yields the rows, extent and bytes of each least part that can be read alone."""
    if format == "array_record":
        count = _array_records(path).num_records()
        yield from itertools.repeat((1, 1, storage.size(path) // max(count, 1)), count)
        return
    with storage.open_binary(path) as file:
        if format == "parquet":
            metadata = pq.ParquetFile(file).metadata
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                yield group.num_rows, 1, group.total_byte_size
            return
        for record in itertools.chain.from_iterable(tfrecord.read_records(file.read, path)):
            yield 1, len(record) + tfrecord.FRAME_BYTES, len(record)


def _array_records(path: str) -> Any:
    from array_record.python import array_record_module  # type: ignore[import-untyped]

    return array_record_module.ArrayRecordReader(path)


def _damaged(path: str, cause: str) -> InputError:
    return InputError(f"{path}: {cause}. Copy the dataset again, or have TFDS prepare it again.")
