"""Works out clients' batches as `LocalBatches.plan` does, for a whole cohort in one native call.

A device can train a small client in less time than NumPy takes to make its generator.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from federated.executors.native import compiling, shuffling
from federated.executors.native.pointers import at

#: Describes a client's pass. Its `examples` lie from row `first` on, and its steps from `begin` on.
PASS = np.dtype(
    [
        *((name, np.int64) for name in ("steps", "examples", "first", "staleness", "faulty")),
        ("key", np.uint64),
        *((name, np.int64) for name in ("round", "lane", "segment", "begin")),
    ]
)
_32, _WORD = np.uint64(32), np.uint64(2**32 - 1)


def fill(
    passes: np.ndarray, picks: np.ndarray, counts: np.ndarray, seed: int, window: int, shuffle: bool
) -> np.ndarray:
    """Writes each batch's rows and their count, by lane and step. Returns each client's seed.

    Args:
        window: A client with more examples is shuffled in parts of this size.
    """
    words = np.array([*shuffling.words_of(seed), 0, 0, 0, 0], np.uint64)
    order = np.empty(min(window, passes["examples"].max(initial=1)), np.int32)
    generator = np.zeros(shuffling.GENERATOR_SIZE, np.uint64)
    seeds = np.zeros(len(passes), np.uint64)
    _compiled()(passes, picks, counts, seeds, words, generator, order, shuffle)
    return seeds.view(np.int32).reshape(-1, 2)


@functools.cache
def _compiled() -> Callable[..., None]:
    words, picks = numba.uint64[::1], numba.int32
    arrays = picks[:, :, ::1], picks[:, ::1], words, words, words, picks[::1]
    return compiling.compiled(_fill, (numba.from_dtype(PASS)[::1], *arrays, numba.boolean), "")


def _fill(
    passes: Any,
    picks: Any,
    counts: Any,
    seeds: Any,
    words: Any,
    generator: Any,
    order: Any,
    shuffle: bool,
) -> None:
    random, size, known = at(generator, 0), picks.shape[2], len(words) - 4
    for number, work in enumerate(passes):
        words[known], words[known + 1] = work.round, work.key & _WORD
        words[known + 2] = work.key >> _32
        length = known + 3 + (words[known + 2] > 0)
        words[length - 1] = 1  # The stream for training.
        shuffling.seed(random, at(words, 0), length)
        seeds[number] = shuffling.draw(random)

        step, end, start = work.begin, work.begin + work.steps, 0
        while step < end:
            rows = min(len(order), work.examples - start)
            for n in range(rows):
                order[n] = work.first + start + n
            if shuffle:
                shuffling.shuffle(random, at(order, 0), rows)
            for taken in range(0, min(rows, (end - step) * size), size):
                real = counts[work.lane, step] = min(size, rows - taken)
                for n in range(size):
                    picks[work.lane, step, n] = order[taken + (n if n < real else n % real)]
                step += 1
            start = (start + rows) % work.examples
