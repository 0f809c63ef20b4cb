"""Random 64-bit numbers that are functions of the seed and of what they are drawn for."""

import enum

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Purpose(enum.IntEnum):
    SPLIT = enum.auto()
    ORDER = enum.auto()
    PARTITION = enum.auto()
    LIMIT = enum.auto()


def for_rows(
    seed: int, purpose: Purpose, rank: int | np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    """One for each of the rows with these `numbers` in the input of that `rank`."""
    return _hash(seed, purpose, rank, numbers)


def for_clients(seed: int, keys: np.ndarray) -> np.ndarray:
    """One for each client key, to choose its split. Different keys never draw the same."""
    return _hash(seed, Purpose.SPLIT, keys)


def _hash(*words: int | np.ndarray) -> np.ndarray:
    """Takes in one word after another with SplitMix64's step, which is a bijection of the word."""
    state = np.zeros(1, np.uint64)
    for word in words:
        state = state + (np.atleast_1d(word).astype(np.uint64) + np.uint64(1)) * _GOLDEN
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
