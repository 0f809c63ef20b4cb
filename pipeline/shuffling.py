"""Draws the permutations of TensorFlow's `stateless_shuffle` in NumPy, many at a time.

They decide the order of training, which is the same on both back ends. The generator is
Philox-4x32-10: Salmon et al. 2011, "Parallel Random Numbers: As Easy as 1, 2, 3".
"""

from collections.abc import Sequence

import numpy as np

_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
#: TensorFlow turns a seed into a key and a counter by one block under this key.
_SEED_KEY = (0x3EC8F720, 0x02461E29)
_WORD = 0xFFFFFFFF


def permutations(seed: int, numbers: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Returns `stateless_shuffle(range(size), [seed, number])` for each number and its size."""
    starts, blocks = np.cumsum(sizes) - sizes, -(-sizes // 4)
    numbers = numbers.astype(np.uint64)
    seeds = np.full_like(numbers, seed)
    mixed = _philox([seeds & _WORD, seeds >> 32, numbers & _WORD, numbers >> 32], _SEED_KEY)
    key0, key1, high0, high1 = (np.repeat(word, blocks) for word in mixed)
    counts = _counting(blocks).astype(np.uint64)
    words = np.stack(_philox([counts, counts >> 32, high0, high1], (key0, key1)), 1).ravel()
    places = _counting(sizes)
    draws = words[places + np.repeat(4 * (np.cumsum(blocks) - blocks), sizes)].astype(np.uint32)
    ahead = draws % (np.repeat(sizes, sizes) - places).astype(np.uint32)
    shuffled = _swapped(np.arange(len(places)) + ahead) - np.repeat(starts, sizes)
    return np.split(shuffled, starts[1:])


def _philox(counter: Sequence[np.ndarray], key: Sequence[int | np.ndarray]) -> list[np.ndarray]:
    """Returns the four words of each counter's block. Each word lies in 64 bits."""
    a, b, c, d = counter
    for _ in range(10):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (
            second >> 32 ^ b ^ key[0],
            second & _WORD,
            first >> 32 ^ d ^ key[1],
            first & _WORD,
        )
        key = [word + step & _WORD for word, step in zip(key, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _swapped(targets: np.ndarray) -> np.ndarray:
    """Returns a range after each place i in turn has swapped with `targets[i]`, which is no less.

    That is the Fisher-Yates shuffle, without its loop. A swap takes what the last swap before it
    with the same target left there, and leaves what the last swap with its own place did.
    """
    count = len(targets)
    places, bits = np.arange(count), count.bit_length()
    keys = np.sort(targets << bits | places)
    by_target, swaps = keys >> bits, keys & (1 << bits) - 1
    is_repeat = by_target[1:] == by_target[:-1]
    # What a place holds when its turn comes matters only if it then moves on, and not to itself.
    last = np.flatnonzero(np.append(~is_repeat, True))
    held = places.copy()
    held[by_target[last]] = swaps[last]
    while not np.array_equal(further := held[held], held):
        held = further
    repeats, shuffled = np.flatnonzero(is_repeat), targets.copy()
    shuffled[swaps[repeats + 1]] = held[swaps[repeats]]
    return shuffled


def _counting(sizes: np.ndarray) -> np.ndarray:
    """Returns a range of each size, end to end."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
