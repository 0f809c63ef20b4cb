"""Cuts a held-out split into the blocks of the jackknife, by the dataset alone.

Clients and rows are stored in a random order, so a block is a run of consecutive ones.
"""

import dataclasses
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from federated.client_data import Rows
from federated.evaluation import jackknife, support
from pipeline.prepared import dataset
from pipeline.prepared.clients import Client, Clients
from pipeline.reader import Reader


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Describes the blocks of some clients' examples, or else of the split's shuffled rows.

    Attributes:
        clients: Whose examples these are. It is empty for the shuffled rows.
        share: The part of its examples that a client with no train examples learns from, and so is
            not scored on.
        is_sample: Whether each client is scored by itself.
    """

    reader: Reader
    split: str
    clients: Clients | Sequence[Client] = ()
    share: float = 0.0
    is_sample: bool = False

    @classmethod
    def of(cls, reader: Reader, split: str, share: float = 0.0) -> Self:
        """Returns the blocks of a whole split."""
        return cls(reader, split, reader.clients(split), share)

    @property
    def seed(self) -> int:
        return self.reader.manifest.config["seed"]

    @property
    def unit(self) -> Literal["rows", "sites", "clients"]:
        """Says what is resampled: rows, rows within each of a few sites, or whole clients."""
        if not self.clients:
            return "rows"
        return "clients" if len(self.reader.clients(self.split)) > jackknife.MOST_SITES else "sites"

    @functools.cached_property
    def sizes(self) -> list[list[int]]:
        """Lists how many examples each block of each stratum has."""
        if self.unit == "rows":
            return jackknife.blocks_of_rows([self.reader.manifest.splits[self.split].examples])
        scored = self._scored
        if self.unit == "sites":
            return jackknife.blocks_of_rows(scored)
        if self.is_sample:
            return [[size] for size in scored]
        return [jackknife.blocks_of_clients(scored)]

    @property
    def strata(self) -> list[int]:
        return list(map(len, self.sizes))

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """Holds how many examples there are up to the end of each block."""
        return np.cumsum([size for stratum in self.sizes for size in stratum])

    def describe(self) -> dict[str, Any]:
        """Describes the blocks. Of the same held-out rows, those with one digest are the same."""
        digest = hashlib.sha256(repr(self.sizes).encode())
        for client in self.clients:
            digest.update(client.key.to_bytes(9, "little", signed=True))
        about = {"split": self.split, "unit": self.unit, "count": len(self.clients)}
        return about | {"sha256": digest.hexdigest()}

    def in_split(self, client: Client, split: str) -> Client | None:
        """Returns the same client in another split, if it has examples there."""
        return self.reader.clients(split).get(client.id)

    def support_size(self, client: Client) -> int:
        is_new = self.share and not self.in_split(client, "train")
        return support.support_size(client, self.share) if is_new else 0

    def records(self) -> Iterator[bytes]:
        """Yields the records of each block in turn."""
        split = self.reader.manifest.splits[self.split]
        if not (self.is_sample or self.share):  # Whole files are far quicker than many small reads.
            grouped = [group.file for group in split.client_groups if group]
            for file in grouped if self.clients else split.files:
                path = posixpath.join(self.reader.data or "", file)
                yield from itertools.chain.from_iterable(dataset.read_records(path))
            return
        for client in self.clients:
            records: Iterable[bytes] = itertools.chain.from_iterable(client.records())
            if self.support_size(client):
                is_query = ~support.is_support(client, self.share, self.seed)
                records = itertools.compress(records, is_query)
            yield from records

    def first_block(self, client: Client) -> int:
        return self._first_blocks[client.id]

    def parts(self, client: Client) -> int:
        """Returns how many parts `cut` gives."""
        return len(self.sizes[list(self.clients).index(client)]) if self.unit == "sites" else 1

    def cut(self, client: Client, query: Iterable[Rows]) -> list[Iterable[Rows]]:
        """Returns a client's scored examples in parts, one for each block from its first on."""
        if self.unit != "sites":
            return [query]
        sizes = self.sizes[list(self.clients).index(client)]
        blocks = np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)
        windows = list(query)  # Or a large site would be decoded anew for each block.
        return [support.Selection(windows, blocks == block) for block in range(len(sizes))]

    @functools.cached_property
    def _scored(self) -> list[int]:
        return [client.examples - self.support_size(client) for client in self.clients]

    @functools.cached_property
    def _first_blocks(self) -> dict[str, int]:
        scored = self._scored
        firsts = np.searchsorted(self.ends, np.cumsum(scored) - scored, side="right").tolist()
        return {client.id: first for client, first in zip(self.clients, firsts, strict=True)}
