"""Draws random 64-bit numbers as functions of the seed and of what they are drawn for."""

import enum

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class DrawPurpose(enum.IntEnum):
    """Keeps the draws for different purposes independent."""

    SPLIT = enum.auto()
    ORDER = enum.auto()
    PARTITION = enum.auto()
    LIMIT = enum.auto()
    COPIES = enum.auto()


def for_rows(
    seed: int, purpose: DrawPurpose, rank: int | np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    """Draws a number for each of the rows `numbers` of the input or client of that `rank`."""
    return mix(seed, purpose, rank, numbers)


def for_clients(seed: int, keys: np.ndarray) -> np.ndarray:
    """Draws a number for each client key, to choose its split. No two keys draw the same."""
    return mix(seed, DrawPurpose.SPLIT, keys)


def for_copies(seed: int, contents: np.ndarray) -> np.ndarray:
    """Draws a number for each row that has copies, to choose the split of them all."""
    return mix(seed, DrawPurpose.COPIES, contents)


def order(hashes: np.ndarray) -> np.ndarray:
    """Returns a stable argsort, several times quicker than NumPy's if the high bits differ.

    Each value's place takes its low bits, and so passes through a plain sort.
    """
    low = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = np.sort(hashes & ~low | np.arange(len(hashes), dtype=np.uint64))
    places = (packed & low).astype(np.int64)
    ordered = hashes[places]
    return places if (ordered[:-1] <= ordered[1:]).all() else np.argsort(hashes, kind="stable")


def mix(*words: int | np.ndarray, state: np.ndarray | None = None) -> np.ndarray:
    """Takes in one word after another with SplitMix64's step, which is a bijection of the word."""
    state = np.zeros(1, np.uint64) if state is None else state
    for word in words:
        state = state + np.atleast_1d(word).astype(np.uint64, copy=False) * _GOLDEN
        state += _GOLDEN
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
    return state
