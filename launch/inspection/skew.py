"""Measures how far the labels of a train client lie from those of all train, judged by a sample."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from launch.inspection import records
from launch.inspection.folder import DatasetFiles
from pipeline.prepared.manifest import LabelInfo

MOST_CLIENTS, MOST_EXAMPLES, MOST_BYTES = 1000, 100_000, 256 << 20


@dataclasses.dataclass(frozen=True)
class LabelSkew:
    """Holds the label skew of the `clients` that were read, from `examples` of theirs.

    Attributes:
        distance: The mean over clients of, for classes, the total variation distance between the
            client's mix and train's; for a number, the gap between their means, in train's
            standard deviations.
        by_chance: What `distance` would be if the same clients drew their labels at random. Small
            clients are far from the whole by chance alone.
        classes: The median number of classes that a client has; None for a number.
    """

    clients: int
    examples: int
    distance: float
    by_chance: float
    classes: int | None


def label_skew(folder: DatasetFiles) -> LabelSkew | None:
    label = folder.manifest.label
    if not label or not folder.manifest.splits["train"].clients:
        return None
    held = [
        [example[label.column][0] for example in records.decode(sample, label.column)]
        for sample in _samples(folder)
    ]
    sizes = np.array(list(map(len, held)))
    classes = None
    if label.statistics:
        mean, std = label.statistics.mean, label.statistics.std
        gaps = [abs(np.mean(values) - mean) / std if std else 0 for values in held]
        # The mean of n random labels is about normal, with 1 / n of the variance.
        chance = np.sqrt(2 / np.pi / sizes) * bool(std)
    else:
        shares = np.array(label.counts) / folder.manifest.splits["train"].examples
        drawn = np.random.default_rng(0).choice(len(shares), sizes.sum(), p=shares)
        ends = np.cumsum(sizes)[:-1]
        own = np.split(_classes(label, list(itertools.chain(*held))), ends)
        gaps = [_variation(each, shares) for each in own]
        chance = np.array([_variation(each, shares) for each in np.split(drawn, ends)])
        classes = sorted(len(np.unique(each)) for each in own)[(len(own) - 1) // 2]
    return LabelSkew(
        len(held), int(sizes.sum()), float(np.mean(gaps)), float(chance.mean()), classes
    )


def _samples(folder: DatasetFiles) -> Iterator[list[bytes]]:
    """Yields the first records of the first clients.

    Clients lie in the order of a hash and their records are shuffled: the first are a sample.
    """
    clients = (
        (group, client)
        for group in folder.groups("train")
        for client in folder.index(group).slice(0, MOST_CLIENTS).to_pylist()
    )
    chosen = sorted(itertools.islice(clients, MOST_CLIENTS), key=lambda each: each[1]["examples"])
    record_bytes = sum(c["size"] for _, c in chosen) / sum(c["examples"] for _, c in chosen)
    left = min(MOST_EXAMPLES, int(MOST_BYTES / record_bytes))
    for place, (group, client) in enumerate(chosen):
        # What a small client leaves of its part goes to the larger ones.
        sample = folder.client_records(group, client, max(left // (len(chosen) - place), 1))
        left -= len(sample)
        yield sample


def _classes(label: LabelInfo, values: list) -> np.ndarray:
    """Returns each value's place in `label.counts`."""
    if label.above is not None:
        with np.errstate(over="ignore"):
            return (np.array(values) > np.float32(label.above)).astype(int)
    if label.positive is not None:
        positive = {value.encode() for value in label.positive}
        return np.array([value in positive for value in values], int)
    places = {value.encode(): place for place, value in enumerate(label.vocabulary or ())}
    return np.array([places[value] for value in values])


def _variation(classes: np.ndarray, shares: np.ndarray) -> float:
    """Returns the total variation distance between a client's `classes` and `shares`."""
    present, counts = np.unique(classes, return_counts=True)
    return float(np.maximum(counts / len(classes) - shares[present], 0).sum())
