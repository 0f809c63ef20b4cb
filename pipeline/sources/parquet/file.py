"""Opens a Parquet file, and reads the columns that are asked of it."""

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import base
from pipeline.sources.base import Column
from pipeline.sources.files import partitions
from pipeline.sources.names import locate
from pipeline.sources.parquet import fields
from pipeline.sources.parquet.fields import ParquetField

MAX_ROW_BYTES = 64 << 20

_SAMPLE_ROWS = 16


class File:
    """Reads only the asked columns of an open Parquet file."""

    def __init__(self, path: str, parquet: pq.ParquetFile, columns: Sequence[Column]) -> None:
        self.path, self._parquet = path, parquet
        if (width := parquet.metadata.num_columns) > base.MAX_COLUMNS:
            raise InputError(
                f"{path}: {width:,} columns are more than the limit of {base.MAX_COLUMNS:,}. "
                "Drop those that are not needed."
            )
        self.schema = own = parquet.schema_arrow
        self._folders = {k: v for k, v in partitions(path).items() if k not in own.names}
        self.fields = [
            *fields.walk(own),
            *(ParquetField((name,), (), True) for name in self._folders),
        ]
        places = locate(columns, [field.name for field in self.fields], path)
        self._asked = {name: self.fields[place] for name, place in places.items()}
        self._stored = sorted({".".join(f.stored) for f in self._asked.values() if f.stored})

    def groups(self) -> Iterator[tuple[int, int, int]]:
        """Yields the number, the rows and the rough decoded size of each non-empty row group."""
        metadata, prefixes = self._parquet.metadata, tuple(f"{name}." for name in self._stored)
        paths = (f"{metadata.schema.column(leaf).path}." for leaf in range(metadata.num_columns))
        leaves = [leaf for leaf, path in enumerate(paths) if path.startswith(prefixes)]
        for group in range(metadata.num_row_groups):
            about = metadata.row_group(group)
            if not (count := about.num_rows):
                continue
            chunks = map(about.column, leaves)
            size = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks)
            if size <= count * MAX_ROW_BYTES:
                # A dictionary stores a long string once, and the metadata does not tell of that.
                first = next(self.batches(group, _SAMPLE_ROWS))
                size = max(size, 8 * count, count * first.nbytes // len(first))
            if size > count * MAX_ROW_BYTES:
                raise InputError(
                    f"{self.path}: the rows of row group {group} are larger than the limit of "
                    f"{MAX_ROW_BYTES >> 20} MiB. Shorten them, or ask for fewer columns."
                )
            yield group, count, size

    def batches(self, group: int, rows: int) -> Iterator[pa.RecordBatch]:
        batches = self._parquet.iter_batches(rows, [group], self._stored, use_threads=False)
        return map(_decoded, batches)

    def read(self, groups: Sequence[int]) -> pa.Table:
        return self._parquet.read_row_groups(groups, self._stored, use_threads=False)

    def cells(self, table: pa.Table) -> dict[str, pa.Array]:
        """Returns the asked columns of rows that were read."""
        return {
            name: field.cells(table)
            if field.stored
            else pa.repeat(pa.scalar(self._folders[field.name], pa.string()), len(table))
            for name, field in self._asked.items()
        }


@contextlib.contextmanager
def open_file(path: str, columns: Sequence[Column]) -> Iterator[File]:
    if storage.is_compressed(path):
        raise InputError(f"{path} is compressed, and Parquet cannot be read that way. Unpack it.")
    with storage.open_binary(path) as stream:
        try:
            parquet = pq.ParquetFile(
                stream,
                buffer_size=1 << 16,  # Else Arrow loads a whole row group to stream it.
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            yield File(path, parquet, columns)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, UnicodeDecodeError) as error:
            if storage.read_range(path, 0, 4) != b"PAR1":
                raise InputError(f"{path} is not Parquet. Check data.source.format.") from None
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(
                f"{path} is damaged or cut short ({cause[:200]}). Copy the file again."
            ) from None


def _decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decodes the dictionaries, which every batch would otherwise carry whole."""
    for place, column in enumerate(batch.columns):
        if pa.types.is_dictionary(column.type):
            batch = batch.set_column(place, batch.schema.names[place], column.dictionary_decode())
    return batch
