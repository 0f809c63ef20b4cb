"""Stores, of each table in a client's memory, only the rows that the client has ever touched."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from federated.memories import Memories
from federated.tables.rows import Ids
from training.tables.layout import leaves, shape_with
from training.trees import Tree


class RowMemories(Memories):
    """A client's vector holds the count and the ids of its rows of each table, and then the leaves.

    With no tables that is the raveled memory.

    Args:
        first: A client's first memory, with whole tables.

    Attributes:
        leaves: Those of `first`. Lists of arrays here go in their order.
    """

    def __init__(self, first: Tree, tables: Collection[str], budget_bytes: int) -> None:
        self.leaves = [x._replace(value=np.asarray(x.value)) for x in leaves(first, tables)]
        self._tables = sorted({leaf.table for leaf in self.leaves if leaf.table})
        none = dict.fromkeys(self._tables, np.zeros(0, np.int32))
        arrays = [x[..., :0, :] if table else x for _, table, x in self.leaves]
        super().__init__(self._encode(none, arrays), budget_bytes)

    def held(self, client_id: str) -> tuple[Ids, list[np.ndarray]]:
        """Returns all that a client holds: the ids of its rows, and its leaves."""
        rest = self[client_id]

        def take(*shape: int) -> np.ndarray:
            nonlocal rest
            taken, rest = rest[: math.prod(shape)], rest[math.prod(shape) :]
            return taken.reshape(shape)

        ids = {name: take(int(take().view(np.int32))).view(np.int32) for name in self._tables}
        return ids, [
            take(*(shape_with(x.shape, len(ids[table])) if table else x.shape))
            for _, table, x in self.leaves
        ]

    def read(self, client_id: str, ids: Ids) -> list[np.ndarray]:
        """Returns a client's memory with the rows of `ids`. A row new to it has its first value."""
        held, arrays = self.held(client_id)
        for number, (_, table, first) in enumerate(self.leaves):
            if table:
                _, here, there = np.intersect1d(ids[table], held[table], True, return_indices=True)
                rows = first.take(ids[table], axis=-2)
                rows[..., here, :] = arrays[number][..., there, :]
                arrays[number] = rows
        return arrays

    def updated(self, client_id: str, ids: Ids, new: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the vector to store for a client that was given `ids`. Its other rows stay."""
        held, _ = self.held(client_id)
        every = {name: np.union1d(held[name], ids[name]) for name in self._tables}
        arrays = self.read(client_id, every)
        for number, (_, table, _) in enumerate(self.leaves):
            if table:
                arrays[number][..., every[table].searchsorted(ids[table]), :] = new[number]
            else:
                arrays[number] = new[number]
        return self._encode(every, arrays)

    def _encode(self, ids: Ids, arrays: Sequence[np.ndarray]) -> np.ndarray:
        listed = [np.append(len(ids[name]), ids[name]).astype(np.int32) for name in self._tables]
        return np.concatenate([*(x.view(np.float32) for x in listed), *map(np.ravel, arrays)])
