"""Loads the values of a client's personal variables for evaluation."""

from collections.abc import Mapping

import numpy as np

from federated.assembly import Assembly
from federated.personal import OFFSETS
from federated.tables.rows import Flat, Ids
from training.tables import layout
from training.tables.layout import Sizes


class OwnValues:
    """Reads clients' values of the variables in `names`, which are sorted.

    Attributes:
        by_rows: The tables of which a client needs only the rows that its examples name. Scoring
            may look up any row of a table that training samples from, so that is not among them.
    """

    def __init__(self, assembly: Assembly, names: list[str]) -> None:
        self.names, self._memories = names, assembly.engine.memories
        rows, sampled = assembly.rows, set(assembly.algorithm.task.sampled)
        tables = {name: rows.tables[name] for name in rows.personal}
        self.by_rows = {name: x for name, x in tables.items() if sampled.isdisjoint(x.features)}
        self._whole = {
            name: np.arange(x.rows, dtype=np.int32)
            for name, x in tables.items()
            if name not in self.by_rows
        }
        leaves = self._memories.leaves if self._memories else []
        self._kept = [n for n, leaf in enumerate(leaves) if leaf.path[:2] == ("algorithm", OFFSETS)]

    def are_held(self, client_id: str) -> bool:
        """Tells whether a client has values of its own yet."""
        if not self._memories:
            return False
        _, arrays = self._memories.held(client_id)
        return any(arrays[number].any() for number in self._kept)

    def flat(self, origin: Mapping[str, np.ndarray], sizes: Sizes) -> Flat:
        return Flat(layout.leaves(layout.resized(origin, sizes), self.by_rows))

    def vector(
        self, origin: Mapping[str, np.ndarray], flat: Flat, client_id: str, ids: Ids
    ) -> np.ndarray:
        """Joins a client's values, with the rows of `ids`. `origin` has the server's values."""
        values = [origin[name][ids[name]] if name in ids else origin[name] for name in self.names]
        if self._memories and self._kept:
            arrays = self._memories.read(client_id, self._whole | ids)
            values = [x + arrays[number] for x, number in zip(values, self._kept, strict=True)]
        return flat.join(values)
