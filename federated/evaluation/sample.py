"""Samples held-out clients from the dataset alone, so that runs can share the sample."""

from typing import Any

import numpy as np

from federated.evaluation.blocks import Blocks
from federated.evaluation.jackknife import MOST_SITES
from pipeline.reader import Reader

MOST_CLIENTS = 50
#: The share of its held-out examples that a client with no others learns from.
SUPPORT = 0.5


def draw_sample(reader: Reader, split: str, share: float = SUPPORT) -> Blocks:
    every, seed = reader.clients(split), reader.manifest.config["seed"]
    count = min(MOST_CLIENTS, len(every))
    numbers = np.random.default_rng([seed, 0, 4]).choice(len(every), count, replace=False)
    clients = [every[number] for number in sorted(numbers.tolist())]
    return Blocks(reader, split, clients, share, is_sample=True)


def describe_sample(sample: Blocks, *, is_private: bool) -> dict[str, Any]:
    """Describes a sample, with how many examples each client has to train on.

    Only the sites of a run without privacy are named. Many clients are likely to be people.
    """
    sizes = [
        own.examples if (own := sample.in_split(client, "train")) else sample.support_size(client)
        for client in sample.clients
    ]
    about = sample.describe() | {"sizes": sizes}
    if sample.unit == "sites" and len(sample.reader.clients()) <= MOST_SITES and not is_private:
        about["names"] = [client.id for client in sample.clients]
    return about
