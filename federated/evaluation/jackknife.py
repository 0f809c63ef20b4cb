"""Scores a model with each block of the held-out examples left out in turn.

This is the delete-a-group jackknife: Kott 2001, "The Delete-a-Group Jackknife". It needs only the
metric sums of each block, so it serves any task. Models that were scored on the same blocks can be
paired later, from their replicates alone.
"""

import contextlib
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

#: Up to this many clients are sites: they count as given, and their rows are resampled.
MOST_SITES = 20
#: With this many blocks, a standard error is itself known to within about 7%.
_BLOCKS = 100
#: A small site still gets this many blocks, for an interval of its own.
_SITE_BLOCKS = 12
#: A run is handed on with its replicates, so a block pools rows, lest it give one's label away.
_LEAST_ROWS = 3

Sums = Mapping[str, Any]


class Estimates(TypedDict):
    """Holds a model's `scores`, and for each metric its `replicates` by stratum and block."""

    scores: dict[str, Any]
    replicates: dict[str, list[list[float]]]


def blocks_of_rows(sites: Sequence[int]) -> list[list[int]]:
    """Returns the sizes of the blocks into which each site of so many rows is cut."""
    wanted = (max(round(_BLOCKS * rows / sum(sites)), _SITE_BLOCKS) for rows in sites)
    return [
        _evenly(rows, min(count, rows // _LEAST_ROWS))
        for rows, count in zip(sites, wanted, strict=True)
    ]


def blocks_of_clients(clients: Sequence[int]) -> list[int]:
    """Returns the sizes of the blocks into which whole clients of so many rows are put, in turn."""
    count, sizes = min(_BLOCKS, len(clients), sum(clients) // _LEAST_ROWS), iter(clients)
    return [sum(itertools.islice(sizes, members)) for members in _evenly(len(clients), count)]


def _evenly(total: int, parts: int) -> list[int]:
    parts = max(parts, 1)
    return np.diff(np.arange(parts + 1) * total // parts).tolist()


class Tally:
    """Adds up metric sums by block. It keeps only what is not zero, as most of an AUC's cells are.

    Args:
        metrics: Turns sums into scores, as a task does.
        strata: How many blocks each stratum has. Blocks are numbered through all of them.
    """

    def __init__(self, metrics: Callable[[Sums], dict[str, Any]], strata: Sequence[int]) -> None:
        self._metrics = metrics
        ends = itertools.pairwise([0, *itertools.accumulate(strata)])
        self._strata = [range(*each) for each in ends]
        self._blocks: list[dict[str, tuple[np.ndarray, np.ndarray]]]
        self._blocks = [{} for _ in range(sum(strata))]
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add(self, block: int, sums: Sums) -> None:
        held = self._blocks[block]
        for name, value in sums.items():
            self._shapes[name] = np.shape(value)
            flat = np.array(value, np.float64).ravel()
            if name in held:
                flat[held[name][0]] += held[name][1]
            places = np.flatnonzero(flat != 0)
            held[name] = places, flat[places]

    def scores(self) -> dict[str, Any]:
        """Returns the scores of all the blocks together."""
        return self._score(self._total(self._strata))

    def estimates(self) -> Estimates:
        return self._estimates(self._strata)

    def by_client(self) -> dict[str, Any]:
        """Returns the scores of `each` stratum, their `replicates`, and those of all `pooled`."""
        clients = [self._estimates([stratum]) for stratum in self._strata]
        return {
            "pooled": self.scores(),
            "each": [each["scores"] for each in clients],
            "replicates": [each["replicates"] for each in clients],
        }

    def _estimates(self, strata: Sequence[range]) -> Estimates:
        total = self._total(strata)
        scores = self._score(total)
        # A stratum of one block has no spread of its own, so all such are taken as one.
        lone = [each[0] for each in strata if len(each) == 1]
        left_out = [[self._without(total, b) for b in x] for x in (*strata, lone) if len(x) > 1]
        replicates = {
            name: [[float(each.get(name, math.nan)) for each in stratum] for stratum in left_out]
            for name, score in scores.items()
            if left_out and isinstance(score, numbers.Real) and not isinstance(score, int)
        }
        return {"scores": scores, "replicates": replicates}

    def _total(self, strata: Sequence[range]) -> dict[str, np.ndarray]:
        total = {name: np.zeros(math.prod(shape)) for name, shape in self._shapes.items()}
        for block in itertools.chain(*strata):
            for name, (places, values) in self._blocks[block].items():
                total[name][places] += values
        return total

    def _without(self, total: Mapping[str, np.ndarray], block: int) -> dict[str, Any]:
        rest = {name: flat.copy() for name, flat in total.items()}
        # What is left may lack all that a metric divides by.
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError):
            for name, (places, values) in self._blocks[block].items():
                rest[name][places] -= values
            return self._score(rest)
        return {}

    def _score(self, total: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return self._metrics({name: x.reshape(self._shapes[name]) for name, x in total.items()})
