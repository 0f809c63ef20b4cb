"""Parses serialized tf.train.Examples into Arrow lists, a whole feature at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from pipeline.prepared import example_proto
from pipeline.sources.base import MAX_COLUMNS
from pipeline.sources.cells import Group

_MALFORMED = "is not a tf.train.Example"


class Examples:
    """Parses a batch of records, and gives out one feature at a time.

    Attributes:
        names: The names of the features that any record has.
        faults: Why a record is unreadable, by its row. Reading a feature may add to them.
    """

    def __init__(self, records: Sequence[bytes]) -> None:
        sound = list(map(_sound, records))
        self.faults = {row: _MALFORMED for row, record in enumerate(sound) if record is None}
        serialized = pa.array(sound, pa.binary()).fill_null(b"")
        features = example_proto.converter("Example").array_to_record_batch(serialized)["features"]
        entries = features.flatten().field("feature")
        self._rows = features.value_parent_indices().take(entries.value_parent_indices()).to_numpy()
        for row in np.flatnonzero(np.bincount(self._rows) > MAX_COLUMNS).tolist():
            self.faults[row] = f"has more than the limit of {MAX_COLUMNS:,} features"

        keys, self._values = entries.flatten().flatten()
        keys = keys.dictionary_encode()
        self.names: list[str] = keys.dictionary.to_pylist()
        # Sorted by name, a feature's entries are one slice, however many features there are.
        codes = keys.indices.to_numpy()
        by_name = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
        self._places = dict(zip(self.names, by_name, strict=False))

    def feature(self, name: str) -> Iterator[Group]:
        """Yields the rows that have a feature, and their lists, for each type of list."""
        places = self._places.get(name, np.zeros(0, np.int64))
        places = places[np.diff(self._rows[places], append=-1) != 0]  # A key's last value counts.
        rows, kinds = self._rows[places], self._values.take(places).flatten()
        has_kind = [np.asarray(lists.is_valid()) for lists in kinds]
        self.faults |= dict.fromkeys(rows[sum(has_kind) > 1].tolist(), _MALFORMED)
        for lists, has in zip(kinds, has_kind, strict=True):
            if has.any():
                yield rows[has], lists.filter(has).field("value")


def _sound(record: bytes) -> bytes | None:
    """Returns the record as protobuf's runtime writes it, or None if it is no example.

    ptars would fail a whole batch for one bad record, and some make it panic.
    """
    try:
        example = example_proto.message("Example").FromString(record)
    except DecodeError:
        return None
    example.DiscardUnknownFields()
    # Any other protobuf would pass for an example in which every feature is missing.
    return example.SerializeToString() or (None if record else b"")
