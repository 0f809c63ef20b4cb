"""Reads a few train rows of each client. Which ones depends on no other client's data."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from federated.privacy.statistics.mechanisms import Column
from pipeline.encoders.parsing import MISSING, Ragged, RecordParser, Stored, Texts
from pipeline.prepared.clients import Clients

#: Of more clients, each is read with a chance that gives about so many. It earns no epsilon.
MOST_CLIENTS = 200_000
_MOST_ROWS, _MOST_VALUES = 64, 20_000_000
_CHUNK_BYTES = 8 << 20


class Sample:
    """Holds the `columns` of each client's first rows, which the job has shuffled.

    Args:
        width: About how many values those columns have in a row, going by public sizes alone.

    Attributes:
        sizes: Each client's number of train examples.
    """

    def __init__(
        self,
        clients: Clients | tuple[()],
        columns: Mapping[str, Stored],
        width: int,
        rng: np.random.Generator,
    ) -> None:
        numbers = np.flatnonzero(rng.random(len(clients)) * len(clients) < MOST_CLIENTS)
        chosen = [clients[number] for number in numbers.tolist()]
        rows = _MOST_VALUES // max(min(len(clients), MOST_CLIENTS) * width, 1)
        rows = min(max(rows, 1), _MOST_ROWS)
        examples = np.array([client.examples for client in chosen], np.int64)
        self.sizes = Column(examples.astype(np.float64), np.arange(len(chosen)))
        self._owners = self.sizes.owners.repeat(np.minimum(examples, rows))

        firsts = (
            itertools.islice(itertools.chain.from_iterable(c.records()), rows) for c in chosen
        )
        parse, self._parts = RecordParser(columns), collections.defaultdict[str, list](list)
        for records in _chunks(itertools.chain.from_iterable(firsts)) if columns else ():
            for name, values in parse(records).items():
                self._parts[name].append(_plain(values))

    def numbers(self, name: str) -> Column:
        """Returns float64 numbers, or rows of them for a vector. NaN is a missing one."""
        values = np.concatenate(self._parts[name])
        is_missing = values == MISSING["int64"] if values.dtype == np.int64 else False
        return Column(np.where(is_missing, np.nan, values.astype(np.float64)), self._owners)

    def texts(self, name: str) -> Column:
        """Returns a text, or a list of them, for each row. An empty one is missing."""
        return Column(pa.concat_arrays(self._parts[name]), self._owners)

    def converted(self, name: str, convert: Callable[[pa.Array], pa.Array]) -> Column:
        """Returns a value for each text, a few MiB at a time, as tokenizers take under 2 GiB."""
        parts = [convert(part.cast(pa.string())) for part in self._parts[name]]
        return Column(pa.chunked_array(parts), self._owners)


def items(column: Column) -> Column:
    """Returns the texts that are present, each item of a list on its own."""
    values, owners = column
    if pa.types.is_nested(values.type):
        values, owners = pc.list_flatten(values), owners[pc.list_parent_indices(values).to_numpy()]
    values = (
        values.cast(pa.large_string()).combine_chunks()
        if isinstance(values, pa.ChunkedArray)
        else values
    )
    is_present = np.asarray(pc.not_equal(values, "").fill_null(False))
    return Column(values.filter(is_present).cast(pa.large_string()), owners[is_present])


def _chunks(records: Iterator[bytes]) -> Iterator[list[bytes]]:
    chunk: list[bytes] = []
    size = 0
    for record in records:
        chunk.append(record)
        if (size := size + len(record)) > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _plain(values: Any) -> np.ndarray | pa.Array:
    """Returns parsed values as an array that holds on to none of the records' other columns."""
    if isinstance(values, Ragged):
        offsets = np.append(0, np.cumsum(values.lengths))
        return pa.LargeListArray.from_arrays(offsets, _plain(values.values))
    if isinstance(values, Texts):
        distinct, places = values.unique()
        return pa.array(distinct.tolist(), pa.large_binary()).cast(pa.large_string()).take(places)
    return values
