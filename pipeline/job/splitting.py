"""Which split a row belongs to. A split is a range of the draws of rows, or of their clients."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from pipeline.data_config import SplitShares
from pipeline.errors import InputError

_LARGEST = 2**64 - 1


@dataclasses.dataclass(frozen=True)
class Cuts:
    """The largest draws that go to train, and to validation. The rest go to test."""

    train: int = _LARGEST
    validation: int = _LARGEST

    def splits(self, draws: np.ndarray) -> np.ndarray:
        """For each draw, its split's place in `SPLITS`."""
        return np.searchsorted(np.array([self.train, self.validation], np.uint64), draws)


def by_example(shares: SplitShares, draws: Iterable[np.ndarray]) -> Cuts:
    """Cuts that do not depend on the rows, unless that would leave train empty.

    Args:
        draws: Those of all rows, consumed only until one lands in train.
    """
    validation = _LARGEST - int(shares.test * 2**64)
    train = max(validation - int(shares.validation * 2**64), 0)
    smallest = _LARGEST
    for some in draws:
        smallest = min(smallest, int(some.min()))
        if smallest <= train:
            break
    return Cuts(max(train, smallest), max(validation, smallest))


def by_client(shares: SplitShares, draws: np.ndarray) -> Cuts:
    """Cuts that give exact numbers of clients, since there may be only a handful.

    Args:
        draws: One a client, sorted.
    """
    clients = len(draws)
    held_out = [max(round(s * clients), 1) if s else 0 for s in (shares.validation, shares.test)]
    needed = 1 + np.count_nonzero(held_out)
    if clients < needed:
        raise InputError(
            f"data.split: {needed} splits by client need {needed} clients, and the data has "
            f"{clients}. Split by example, or set a share to 0."
        )
    while sum(held_out) >= clients:
        held_out[held_out.index(max(held_out))] -= 1
    return Cuts(int(draws[-1 - sum(held_out)]), int(draws[-1 - held_out[1]]))
