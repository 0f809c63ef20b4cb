"""Applies `min_examples` and `max_examples`, which decide the rows that a client keeps."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import draws
from pipeline.job.by_client import runs
from pipeline.prepared.counters import MAX_EXAMPLES, MIN_EXAMPLES
from pipeline.sections.client import OwnClients


class ClientLimits:
    """Filters rows by their client's size.

    A client that has too many rows keeps those with the smallest draws.

    Attributes:
        counts: The rows and the clients that each limit affects.
    """

    def __init__(self, clients: OwnClients, seed: int, chunks: Iterable[pa.Table]) -> None:
        """Scans all rows of some clients, holding no more of each than its limits can need."""
        self._seed = seed
        least, most = clients.min_examples or 1, clients.max_examples
        smallest = self._smallest(chunks, most or 1)
        firsts = np.flatnonzero(runs.starts(smallest["id"]))
        lasts = np.append(firsts[1:], len(smallest)) - 1
        sizes = np.add.reduceat(smallest["rows"].to_numpy(), firsts)
        self._ids = smallest["id"].combine_chunks().take(firsts)
        self._stays = sizes >= least
        self._largest = smallest["draw"].to_numpy()[lasts] if most else None

        self.counts: Counter[str] = Counter()
        if clients.min_examples:
            self.counts[MIN_EXAMPLES] = int(sizes[~self._stays].sum())
            self.counts[f"{MIN_EXAMPLES}/clients"] = int((~self._stays).sum())
        if most:
            self.counts[MAX_EXAMPLES] = int(np.maximum(sizes - most, 0).sum())
            self.counts[f"{MAX_EXAMPLES}/clients"] = int((sizes > most).sum())

    def passes(self, rows: pa.Table) -> np.ndarray:
        places = pc.index_in(rows["id"], self._ids).to_numpy()
        if self._largest is None:
            return self._stays[places]
        return self._stays[places] & (self._draws(rows) <= self._largest[places])

    def _draws(self, rows: pa.Table) -> np.ndarray:
        rank, numbers = rows["rank"].to_numpy(), rows["number"].to_numpy()
        return draws.for_rows(self._seed, draws.DrawPurpose.LIMIT, rank, numbers)

    def _smallest(self, chunks: Iterable[pa.Table], most: int) -> pa.Table:
        """Returns each client's `most` smallest draws, and how many `rows` each stands for."""
        parts: list[pa.Table] = []
        for rows in chunks:
            ones = np.ones(len(rows), np.int64)
            parts.append(pa.table({"id": rows["id"], "draw": self._draws(rows), "rows": ones}))
            # Pruning only once the rest outgrows the total keeps the time linear.
            if sum(map(len, parts[1:])) >= len(parts[0]):
                parts = [_prune(parts, most)]
        return _prune(parts, most)


def _prune(parts: list[pa.Table], most: int) -> pa.Table:
    rows = pa.concat_tables(parts).sort_by([("id", "ascending"), ("draw", "ascending")])
    kept = np.flatnonzero(np.arange(len(rows)) - runs.last_marked(runs.starts(rows["id"])) < most)
    sizes = np.add.reduceat(rows["rows"].to_numpy(), kept)
    return rows.select(["id", "draw"]).take(kept).append_column("rows", pa.array(sizes))
