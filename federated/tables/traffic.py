"""Counts the bytes that a round's clients receive and send."""

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from federated.aggregators.base import Wire
from federated.aggregators.chain import Chain
from federated.tables.rows import Ids
from training.tables import layout
from training.trees import Tree

ID_BYTES = 4


class Traffic:
    """Counts bytes. Of `tables`, only a client's rows count, and their ids once each way."""

    def __init__(
        self, down: Tree, up: Tree, plain: Tree, chain: Chain, tables: Collection[str] = ()
    ) -> None:
        self._chain, self._down = chain, _Payload(down, tables)
        self._plain = _Payload(plain, tables)
        self._parts = [_Payload(part, tables) for part in up.values()]
        self._sent = {table for part in self._parts for table in part.tables}

    def __call__(self, clients: Sequence[Ids]) -> dict[str, int]:
        return {
            "bytes_down": sum(map(self.down, clients)),
            "bytes_up": sum(map(self.up, clients)),
        }

    @functools.cached_property
    def of_one(self) -> dict[str, int]:
        """Returns the bytes of one client, if every table goes whole."""
        return self([{}])

    def down(self, ids: Ids) -> int:
        return self._down.bytes(ids) + ID_BYTES * sum(len(ids[name]) for name in self._down.tables)

    def up(self, ids: Ids) -> int:
        packed = self._chain.bytes_up([part.wire(ids) for part in self._parts])
        return packed + self._plain.bytes(ids) + ID_BYTES * sum(len(ids[x]) for x in self._sent)


class _Payload:
    def __init__(self, tree: Tree, tables: Collection[str]) -> None:
        #: For each leaf its table, its numbers in a row of that or else in all, and their bytes.
        self._leaves = [
            (
                table,
                math.prod(layout.shape_with(x.shape, 1) if table else x.shape),
                np.dtype(x.dtype.name).itemsize,
            )
            for _, table, x in layout.leaves(tree, tables)
        ]
        self.tables = {table for table, *_ in self._leaves if table}

    def bytes(self, ids: Ids) -> int:
        return sum(n * each * (len(ids[table]) if table else 1) for table, n, each in self._leaves)

    def wire(self, ids: Ids) -> Wire:
        entries = sum(n * (len(ids[table]) if table else 1) for table, n, _ in self._leaves)
        return Wire(len(self._leaves), entries, entries)
