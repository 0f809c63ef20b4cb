"""Measures epsilon with canary clients, each of which always sends one random direction.

Andrew et al. 2023, "One-shot Empirical Privacy Estimation for Federated Learning",
arXiv:2302.03098. A random direction is all but orthogonal to whatever does not depend on it, so the
canaries' mean cosine with the output, in deviations of that of a stranger, estimates `mu`.

The paper's attacker sees the model. This one is the attacker whom the guarantee is about, who also
knows every real client's update. Those would otherwise hide the canaries even with no noise at all.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from scipy import stats

from federated.privacy import gdp
from federated.privacy.mechanism import Mechanism
from federated.privacy.secret import Purpose
from models.backend import Tensor
from training import trees
from training.runs.writers import Row
from training.trees import Tree

CONFIDENCE = 0.99
_ALONG, _SQUARES = "privacy/audit/along", "privacy/audit/squares"
_MOST_CANARIES = 1000
#: With so many weights for each, the canaries hide neither each other nor the real updates.
_ENTRIES_EACH = 16
#: How many numbers of all the directions may stay in memory.
_HELD_ENTRIES = 1 << 26


class Audit:
    """Adds canaries to the rounds of `mechanism`, whose updates have so many `entries`."""

    def __init__(self, mechanism: Mechanism, entries: int) -> None:
        self._mechanism, self._entries = mechanism, entries
        affordable = max(_HELD_ENTRIES // entries, 50)
        self.canaries = max(min(entries // _ENTRIES_EACH, affordable, _MOST_CANARIES), 1)
        # They go by the key, which a resume replaces.
        self._direction = functools.lru_cache(_HELD_ENTRIES // entries)(self._draw_direction)
        self._all = functools.lru_cache(1)(lambda _key: self._sum(np.arange(self.canaries)))

    def draw(self, round: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sum of the unit directions of this round's canaries, and that of all."""
        present = self._mechanism.canaries(round, self.canaries)
        return self._sum(present), self._all(self._mechanism.secret.key)

    @staticmethod
    def observe(directions: Tensor, residual: Tree) -> Tree:
        """Returns a round's metrics, from its noised sum less the real updates, in clips.

        They tell of the noise, so they belong with the exact scores and in no checkpoint.
        """
        seen = trees.ravel(residual)
        return {_ALONG: ops.sum(directions * seen), _SQUARES: ops.sum(seen * seen)}

    def result(self, rows: Sequence[Row], delta: float) -> dict[str, Any]:
        """Returns the best `estimate` of epsilon, and as `epsilon` a lower confidence bound."""
        along, squares = (sum(row.get(key, 0) for row in rows) for key in (_ALONG, _SQUARES))
        variance = squares / self._entries or math.inf
        mu = along / self.canaries / math.sqrt(variance)
        # Chance moves a canary's cosine by the noise, and by how often it was sampled.
        rate = self._mechanism.size / self._mechanism.population
        error = math.sqrt((1 + len(rows) * rate * (1 - rate) / variance) / self.canaries)
        least = mu - stats.norm.ppf(CONFIDENCE) * error
        return {
            "epsilon": gdp.epsilon_of(least, delta),
            "confidence": CONFIDENCE,
            "estimate": gdp.epsilon_of(mu, delta),
            "canaries": self.canaries,
        }

    def _sum(self, canaries: np.ndarray) -> np.ndarray:
        total, key = np.zeros(self._entries, np.float32), self._mechanism.secret.key
        for canary in canaries.tolist():
            total += self._direction(key, canary)
        return total

    def _draw_direction(self, _key: bytes, canary: int) -> np.ndarray:
        rng = self._mechanism.secret.generator(Purpose.CANARY, canary)
        direction = rng.standard_normal(self._entries, np.float32)
        return direction / np.linalg.norm(direction)
