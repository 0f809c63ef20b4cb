"""Decodes clients, keeps them in memory within a budget, and reads ahead beyond it."""

import collections
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from federated.packing import Packing
from pipeline.prepared.clients import Client, Clients
from pipeline.preprocess import Preprocessor

#: Examples, as the matrices of a `Packing`.
Rows = list[np.ndarray]

#: A larger client is read, and shuffled, in windows of this size.
WINDOW_BYTES = 64 << 20
# Small clients are decoded together up to this size, because each call has a fixed cost.
_DECODE_BYTES = 2 << 20
_AHEAD_BYTES = 16 << 20
ENTRY_BYTES = 850  # What Python spends on one cached client, beside its values.


class ClientData:
    """Gives each client's examples as windows that hold whole batches, but for the last.

    Cohorts are random, so no client is likelier than another to return: the cache keeps the
    first that fit and evicts none. The windows do not depend on the budget, nor then do results.
    Clients of every split share the cache, so an id alone is no key.
    """

    def __init__(self, preprocessor: Preprocessor, batch_size: int, budget_bytes: int) -> None:
        self._preprocessor = preprocessor
        self.packing = Packing(preprocessor.example_spec, preprocessor.layout)
        self.window = max(1, WINDOW_BYTES // self.packing.row_bytes // batch_size) * batch_size
        self._free_bytes = budget_bytes
        self._cache: dict[Client, list[Rows]] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(1, "fedbeam-prefetch")
        # Holds the running round's clients and the next one's.
        self._ahead: collections.deque[tuple[set[Client], Future[dict[Client, list[Rows]]]]]
        self._ahead = collections.deque(maxlen=2)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def prefetch(self, clients: Sequence[Client]) -> None:
        """Starts to read, in the background, some of the clients that the cache lacks."""
        if wanted := self._next_missing(clients, _AHEAD_BYTES):
            self._ahead.append((set(wanted), self._pool.submit(self._load, wanted)))

    def read_all(self, clients: Clients, examples: int) -> bool:
        """Starts to read every client if all their `examples` are few, and says whether it has."""
        size = examples * self.packing.row_bytes + len(clients) * ENTRY_BYTES
        if size > min(self._free_bytes, WINDOW_BYTES) or examples > self.window:
            return False
        everyone = list(clients)
        self._ahead.append((set(everyone), self._pool.submit(self._load_all, everyone)))
        return True

    def windows(self, clients: Sequence[Client]) -> Iterator[Iterable[Rows]]:
        """Yields each client's windows in turn, which can be gone through many times."""
        loaded: dict[Client, list[Rows]] = {}
        for number, client in enumerate(clients):
            windows = self._cache.get(client) or loaded.get(client) or self._prefetched(client)
            if windows:
                yield windows
            elif client.examples > self.window:
                yield self._keep(client, _Stream(self, client))
            else:
                rest = itertools.islice(clients, number, None)
                loaded = self._load(self._next_missing(rest, _DECODE_BYTES, coming=client))
                yield loaded[client]

    def stream(self, client: Client) -> Iterator[Rows]:
        records = itertools.chain.from_iterable(client.records())
        while window := list(itertools.islice(records, self.window)):
            yield self._rows(window)

    def _prefetched(self, client: Client) -> list[Rows] | None:
        for coming, future in list(self._ahead):
            # After a failure the caller reads for itself, and so meets any lasting error.
            if client in coming and future.exception() is None:
                return future.result()[client]
        return None

    def _next_missing(
        self, clients: Iterable[Client], budget: int, coming: Client | None = None
    ) -> list[Client]:
        """Returns `coming` and the first small clients that are neither cached nor on their way."""
        wanted: list[Client] = []
        pending = [some for some, _ in list(self._ahead)] if coming else []
        for client in clients:
            elsewhere = client in self._cache or any(client in some for some in pending)
            if client is coming or not (elsewhere or client.examples > self.window):
                budget -= self._bytes(client)
                if wanted and budget < 0:
                    break
                wanted.append(client)
        return wanted

    def _load(self, clients: list[Client]) -> dict[Client, list[Rows]]:
        rows = self._rows([record for c in clients for some in c.records() for record in some])
        loaded, start = {}, 0
        for client in clients:
            loaded[client] = [[m[start : start + client.examples].copy() for m in rows]]
            self._keep(client, loaded[client])
            start += client.examples
        return loaded

    def _load_all(self, clients: list[Client]) -> dict[Client, list[Rows]]:
        loaded: dict[Client, list[Rows]] = {}
        ends = itertools.accumulate(map(self._bytes, clients))
        for _, some in itertools.groupby(clients, lambda _: next(ends) // _DECODE_BYTES):
            loaded |= self._load(list(some))
        return loaded

    def _keep(self, client: Client, windows: Iterable[Rows]) -> Iterable[Rows]:
        with self._lock:
            if client in self._cache or self._bytes(client) > self._free_bytes:
                return windows
            self._free_bytes -= self._bytes(client)
        kept = self._cache[client] = list(windows)
        return kept

    def _rows(self, records: list[bytes]) -> Rows:
        return self.packing.pack(self._preprocessor(records))

    def _bytes(self, client: Client) -> int:
        return client.examples * self.packing.row_bytes + ENTRY_BYTES


class _Stream:
    """Reads a large client's windows anew on each pass."""

    def __init__(self, data: ClientData, client: Client) -> None:
        self._data, self._client = data, client

    def __iter__(self) -> Iterator[Rows]:
        return self._data.stream(self._client)
