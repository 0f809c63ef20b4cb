"""Counts the examples of a split's clients, with one index in memory at a time."""

import dataclasses
import heapq
from collections import Counter

import numpy as np

from launch.inspection.folder import DatasetFiles

_LARGEST = 5


@dataclasses.dataclass(frozen=True)
class ClientSizes:
    """Summarizes the sizes of all of a split's clients, exactly.

    Attributes:
        percentiles: By 0, 10, 50, 90 and 100: the least size that so many percent do not exceed.
        largest: The examples of the largest few, by id.
    """

    percentiles: dict[int, int]
    largest: dict[str, int]


def client_sizes(folder: DatasetFiles, split: str) -> ClientSizes:
    clients_by_size: Counter[int] = Counter()
    largest: list[tuple[int, str]] = []
    for group in folder.groups(split):
        index = folder.index(group)
        sizes = index["examples"].to_numpy()
        distinct, counts = np.unique(sizes, return_counts=True)
        clients_by_size.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        top = np.argsort(-sizes, kind="stable")[:_LARGEST]
        largest += zip(sizes[top].tolist(), index["id"].take(top).to_pylist(), strict=True)
        largest = heapq.nlargest(_LARGEST, largest, key=lambda client: client[0])
    percents = [0, 10, 50, 90, 100]
    weights = list(clients_by_size.values())
    percentiles = np.percentile(
        list(clients_by_size), percents, weights=weights, method="inverted_cdf"
    )
    return ClientSizes(
        dict(zip(percents, percentiles.tolist(), strict=True)), {id_: size for size, id_ in largest}
    )
