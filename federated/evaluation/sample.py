"""Samples held-out clients from the dataset alone, so that runs can share the sample."""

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
    """Holds a client, the examples that it may `train` on, and the `query` to score models on."""

    client: Client
    train: Iterable[Rows]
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
        """Describes the sample. A digest stands for the ids, as users' ids need not be in a run."""
        ids = json.dumps([client.id for client in self.clients])
        return {
            "split": self.split,
            "sha256": hashlib.sha256(ids.encode()).hexdigest(),
            "sizes": [self._size(client) for client in self.clients],
        }

    def in_split(self, client: Client, split: str) -> Client | None:
        """Returns the same client in another split, if it has examples there."""
        return self.reader.clients(split).get(client.id)

    def members(self, data: ClientData) -> Iterator[Member]:
        for client, query in zip(self.clients, data.windows(self.clients), strict=True):
            if in_train := self.in_split(client, "train"):
                yield Member(client, next(data.windows([in_train])), query)
            else:
                yield Member(client, *support.divide(client, query, SUPPORT, self.seed))

    def _size(self, client: Client) -> int:
        """Returns how many examples a client has to train on."""
        in_train = self.in_split(client, "train")
        return in_train.examples if in_train else int(SUPPORT * client.examples)


def sample_scores(task: Task, by_client: Iterable[Sums]) -> dict[str, Any]:
    """Returns the metrics of `each` client in order, and of all their examples `pooled`."""
    each: list[dict[str, float]] = []
    total: dict[str, Any] = {}
    for sums in by_client:
        each.append(task.metrics(sums))
        total = {name: total.get(name, 0) + value for name, value in sums.items()}
    return {"pooled": task.metrics(total), "each": each}
