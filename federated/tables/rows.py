"""A client gets only some rows of a table, padded to one of a few sizes."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from models.layers.tables import Table
from training.tables.layout import Leaf, Sizes

#: Some rows of each table, as their ids in rising order.
Ids = dict[str, np.ndarray]

_SMALLEST, _GROWTH = 64, 4


@dataclasses.dataclass(frozen=True)
class RowTables:
    """Names the `tables` that go by rows.

    Attributes:
        personal: Those that stay on the clients, and so never change on the server.
        by_client: Those that go by the client's own id, and so need no more than one row for it.
    """

    tables: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    personal: Collection[str] = ()
    by_client: Collection[str] = ()

    @property
    def least(self) -> Sizes:
        """Returns sizes of one row, for trees of which only the structure matters."""
        return tuple((name, 1) for name in self.tables)

    def sizes(self, ids: Ids) -> Sizes:
        """Returns padded sizes for `ids`. Each costs a compilation, so the tables grow together."""
        size = _SMALLEST
        while any(len(some) > size for some in ids.values()):
            size *= _GROWTH
        single = [name for name in self.by_client if len(ids.get(name, ())) == 1]
        return tuple(
            (name, 1 if name in single else min(size, self.tables[name].rows)) for name in ids
        )


def union(ids: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the distinct ids in any number of arrays, in rising order."""
    return np.unique(np.concatenate([np.zeros(0, np.int32), *map(np.ravel, ids)], dtype=np.int32))


class Flat:
    """Lays out `leaves` end to end in a vector, on the host. Rows that are missing are zeros."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self.tables = [leaf.table for leaf in leaves]
        self._shapes = [tuple(leaf.value.shape) for leaf in leaves]
        edges = [0, *itertools.accumulate(map(math.prod, self._shapes))]
        self._spans = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._size = edges[-1]

    def views(self, vector: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._spans, self._shapes, strict=True)
        return [vector[span].reshape(shape) for span, shape in pairs]

    def join(self, arrays: Iterable[np.ndarray], places: Ids | None = None) -> np.ndarray:
        """Returns `arrays` as one vector. A table's rows go to their `places`, or else first."""
        vector = np.zeros(self._size, np.float32)
        for table, view, array in zip(self.tables, self.views(vector), arrays, strict=True):
            if table:
                view[..., places[table] if places else slice(array.shape[-2]), :] = array
            else:
                view[...] = array
        return vector

    def split(self, vector: np.ndarray, ids: Ids) -> list[np.ndarray]:
        """Undoes `join`, for the rows of `ids`."""
        return [
            view[..., : len(ids[table]), :] if table else view
            for table, view in zip(self.tables, self.views(vector), strict=True)
        ]
