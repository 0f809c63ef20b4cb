"""Implements the mechanisms, each of which adds Gaussian noise to sums that a client barely moves.

A mechanism's cost is `mu`: it tells as much of a client as one draw of N(mu, 1) against N(0, 1)
does (Dong et al. 2019, "Gaussian Differential Privacy", arXiv:1905.02383). Costs add in squares.
"""

import dataclasses
import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import stats

#: A client proposes no more values than this for a vocabulary.
MOST_PROPOSED = 500
_SIGN = 1 << 63


class Column(NamedTuple):
    """Holds a NumPy or Arrow array of `values`, and the number of each one's client."""

    values: Any
    owners: np.ndarray


@dataclasses.dataclass(frozen=True)
class Noise:
    """Spends `mu` on one query that a client moves by a Euclidean norm of 1 at most."""

    mu: float
    rng: np.random.Generator

    @property
    def deviation(self) -> float:
        return 1 / self.mu

    def part(self, share: float) -> Self:
        """Returns the noise for one of several queries, whose shares add up to 1."""
        return dataclasses.replace(self, mu=self.mu * math.sqrt(share))

    def added_to(self, sums: np.ndarray | float) -> np.ndarray:
        return sums + self.rng.normal(0, self.deviation, np.shape(sums))


def histogram(bins: Column, size: int, noise: Noise, norm: int = 2) -> np.ndarray:
    """Counts values below `size`, with each client's counts scaled to a `norm` of 1.

    Under the Euclidean norm, a client whose rows spread over many bins gives each the most weight
    that it may. Under the norm 1, every client weighs the same.
    """
    pairs, counts = np.unique(bins.owners * size + np.asarray(bins.values), return_counts=True)
    owners, places = np.divmod(pairs, size)
    return noise.added_to(np.bincount(places, _bounded(counts, owners, norm), size))


def median(numbers: Column, noise: Noise) -> tuple[float, float]:
    """Finds the median by a noised bisection of all float64 numbers, and so needs no range.

    Huang et al. 2021, "Instance-optimal Mean Estimation Under Differential Privacy",
    arXiv:2106.00463. Clients weigh alike. Each step sums, over clients, the share of their values
    that lie below less the share that lie above, which needs no count of the clients either.

    Returns:
        The median, and that sum for it. A search that the noise led astray has it far from 0.
    """
    values = np.asarray(numbers.values, np.float64)
    order = np.argsort(values)
    weights = _bounded(np.ones(len(values)), numbers.owners, 1)
    rising, ranks = values[order], np.append(0, np.cumsum(weights[order]))

    def balance(at: float, side: Literal["left", "right"]) -> float:
        return float(2 * ranks[np.searchsorted(rising, at, side)] - ranks[-1])

    limit, step = float(np.finfo(np.float32).max), noise.part(0.85 / 64)
    low, high = _place(-limit), _place(limit)
    while low < high:  # That is under 2^64 places.
        middle = (low + high) // 2
        is_above = step.added_to(balance(_number(middle), "right")) >= 0
        low, high = (low, middle) if is_above else (middle + 1, high)
    found = _number(low)
    around = (balance(found, "left") + balance(found, "right")) / 2
    return found, float(noise.part(0.15).added_to(around))


def select(texts: Column, noise: Noise, delta: float) -> dict[str, float]:
    """Returns the values that many clients have, with their noised weights, the heaviest first.

    This is the weighted Gaussian mechanism of Gopi et al. 2020, "Differentially Private Set Union",
    arXiv:2002.09745. A client with k different values gives each 1 / sqrt(k). With a chance of
    `delta` at most, a value that only one client has passes the `threshold`.
    """
    encoded = texts.values.dictionary_encode()
    names, codes = encoded.dictionary, encoded.indices.to_numpy().astype(np.int64)
    pairs, firsts, counts = np.unique(
        texts.owners * len(names) + codes, return_index=True, return_counts=True
    )
    owners, codes = np.divmod(pairs, max(len(names), 1))
    # Each client's commonest values. Its own order of rows breaks ties, and no other client's.
    order = np.lexsort((firsts, -counts, owners))
    kept = order[np.arange(len(order)) - np.searchsorted(owners, owners) < MOST_PROPOSED]
    weights = np.bincount(codes[kept], _bounded(np.ones(len(kept)), owners[kept], 2), len(names))
    proposed = np.unique(codes[kept])
    noised = noise.added_to(weights[proposed])
    passed = np.flatnonzero(noised > threshold(noise.deviation, delta))
    passed = passed[np.argsort(-noised[passed], kind="stable")]
    return dict(zip(names.take(proposed[passed]).to_pylist(), noised[passed].tolist(), strict=True))


def threshold(deviation: float, delta: float) -> float:
    """Returns the weight that none of a client's own values reaches, but for a chance `delta`."""
    sizes = np.arange(1, MOST_PROPOSED + 1)
    each = -np.expm1(np.log1p(-delta) / sizes)
    return float(np.max(sizes**-0.5 + deviation * stats.norm.isf(each)))


def _bounded(amounts: np.ndarray, owners: np.ndarray, norm: int) -> np.ndarray:
    """Scales each client's `amounts` to a norm of 1. This bounds every contribution."""
    return amounts / np.bincount(owners, amounts**norm)[owners] ** (1 / norm)


def _place(number: float) -> int:
    """Returns a whole number that rises with `number`, by 1 from each float64 to the next."""
    bits = int(np.float64(abs(number)).view(np.uint64))
    return bits if number >= 0 else -bits


def _number(place: int) -> float:
    return float(np.uint64(abs(place) | _SIGN * (place < 0)).view(np.float64))
