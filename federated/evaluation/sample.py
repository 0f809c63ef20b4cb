"""A sample of held-out clients that depends on the dataset alone, so that runs can share it."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from federated.client_data import ClientData, Rows
from federated.evaluation import support
from models.heads import Sums
from models.task import Task
from pipeline.prepared.clients import Client
from pipeline.reader import Reader

MOST_CLIENTS = 50
#: The share of its held-out examples that a client with no others learns from.
SUPPORT = 0.5


class Member(NamedTuple):
    """A client, the examples that it may `learn` from, and the `query` to score models on."""

    client: Client
    learn: Iterable[Rows]
    query: Iterable[Rows]


@dataclasses.dataclass(frozen=True)
class Sample:
    reader: Reader
    split: str
    seed: int
    clients: list[Client]

    @classmethod
    def draw(cls, reader: Reader, split: str) -> Self:
        every, seed = reader.clients(split), reader.manifest.config["seed"]
        count = min(MOST_CLIENTS, len(every))
        numbers = np.random.default_rng([seed, 0, 4]).choice(len(every), count, replace=False)
        return cls(reader, split, seed, [every[number] for number in sorted(numbers.tolist())])

    def describe(self) -> dict[str, Any]:
        """The digest stands for the ids, which are users' and need not travel with a run."""
        ids = json.dumps([client.id for client in self.clients])
        return {
            "split": self.split,
            "sha256": hashlib.sha256(ids.encode()).hexdigest(),
            "sizes": [self._size(client) for client in self.clients],
        }

    def twin(self, client: Client, split: str) -> Client | None:
        """The same client's examples of another split."""
        return self.reader.clients(split).get(client.id)

    def members(self, data: ClientData) -> Iterator[Member]:
        for client, query in zip(self.clients, data.windows(self.clients), strict=True):
            if twin := self.twin(client, "train"):
                yield Member(client, next(data.windows([twin])), query)
            else:
                yield Member(client, *support.divide(client, query, SUPPORT, self.seed))

    def _size(self, client: Client) -> int:
        """How many examples it has to learn from."""
        twin = self.twin(client, "train")
        return twin.examples if twin else int(SUPPORT * client.examples)


def sample_scores(task: Task, by_client: Iterable[Sums]) -> dict[str, Any]:
    """The metrics of `each` client in order, and of all their examples `pooled`."""
    each: list[dict[str, float]] = []
    total: dict[str, Any] = {}
    for sums in by_client:
        each.append(task.metrics(sums))
        total = {name: total.get(name, 0) + value for name, value in sums.items()}
    return {"pooled": task.metrics(total), "each": each}
