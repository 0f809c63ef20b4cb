"""DP-FTRL correlates noise over rounds by a tree, so that privacy needs no random sampling.

Kairouz et al. 2021, "Practical and Private (Deep) Learning without Sampling or Shuffling",
arXiv:2103.00039, with restarts. An epoch goes through the clients once, with a tree of its own, so
a client is in at most one leaf of each tree.
"""

import functools

import numpy as np

from federated.privacy.mechanism import Mechanism
from federated.privacy.secret import Purpose


class Ftrl(Mechanism):
    @property
    def epoch(self) -> int:
        """Returns how many rounds an epoch has. The clients that are left over sit it out."""
        return self.population // self.size

    def __call__(self, round: int) -> np.ndarray:
        epoch, step = divmod(round - 1, self.epoch)
        order = _order(self, self.secret.key, epoch)
        return np.sort(order[step * self.size : (step + 1) * self.size])

    def canaries(self, round: int, count: int) -> np.ndarray:
        epoch, step = divmod(round - 1, self.epoch)
        rng = self.secret.generator(Purpose.CANARY_SAMPLING, epoch)
        return np.flatnonzero(rng.integers(self.population, size=count) // self.size == step)

    def noise(self, round: int, entries: int) -> np.ndarray:
        """Returns the noise on the epoch's sum up to this round, less that on the sum before."""
        epoch, before = divmod(round - 1, self.epoch)

        def node(level: int, last_leaf: int) -> np.ndarray:
            return self.secret.noise(entries, epoch, level, last_leaf >> level)

        # As in adding 1 in binary: the trailing ones give way to one node above them.
        top = ((before + 1) & ~before).bit_length() - 1
        return node(top, before + 1) - sum(node(level, before) for level in range(top))

    def quick_epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        import dp_accounting as dp

        whole, rest = divmod(rounds, self.epoch)
        accountant = dp.rdp.RdpAccountant(None, dp.NeighboringRelation.REPLACE_SPECIAL)
        # An event for each tree: one event of several trees assumes that no client is in two.
        for leaves, trees in ((self.epoch, whole), (rest, 1)):
            if leaves and trees:
                tree = dp.SingleEpochTreeAggregationDpEvent(noise_multiplier, leaves)
                accountant.compose(tree, trees)
        if mu := self.statistics.mu:
            accountant.compose(dp.GaussianDpEvent(1 / mu))
        return float(accountant.get_epsilon(delta))


@functools.lru_cache(maxsize=2)
def _order(mechanism: Ftrl, key: bytes, epoch: int) -> np.ndarray:
    """Takes the `key`, so that an order from before a restored key is never reused."""
    return mechanism.secret.generator(Purpose.SAMPLING, epoch).permutation(mechanism.population)
