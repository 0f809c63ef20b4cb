"""Compiles many clients' SGD as one native function."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from federated.executors.native import convolution, dense, ends, shuffling, terms
from federated.executors.native.compiling import compiled
from federated.executors.native.layout import InputRun, Layer, records
from federated.executors.native.pointers import Buffers, Pointer, at, clear, located, native, repeat

#: How many tables of offsets a pass needs.
TABLES = 6
#: The columns of the scores: the sum of a client's losses, its examples, its first batch's mean
#: loss, and of a summed update its norm and its weight in the total, which is 0 if it diverged.
SCORES = 5
LOSS, EXAMPLES, FIRST_LOSS, NORM, WEIGHT = range(SCORES)


class Constants(NamedTuple):
    """Holds a run's constants. `pixels`, `numbers` and `ids` are those matrices' widths."""

    spare: int
    owing: int
    blocks: int
    head: int
    label: int
    batch_size: int
    shuffle: bool
    pixels: int
    numbers: int
    ids: int


class Pass(NamedTuple):
    """Describes the first `steps` batches of one shuffle of a window, given by three addresses.

    Attributes:
        client: Its row of the scores, the seeds and the results.
        mirror: Unless it is negative, each label is taken from this.
        weight: The factor on the client's update in the total.
        offsets: The address of those of the client's term, padded. See `terms`.
        all_steps: Unless it is 0, the offsets end as the mean gradient of the client's so many
            steps. That follows from its change of weights, if the term has no slope.
    """

    pixels: int
    numbers: int
    ids: int
    examples: int
    steps: int
    is_first: bool
    is_last: bool
    client: int
    key_low: int
    key_high: int
    mirror: int
    weight: int
    offsets: int
    all_steps: int


@functools.cache
def descent(has_blocks: bool, has_term: bool) -> Callable[..., None]:
    """Compiles `descend`, which holds no interpreter lock. What a run lacks is left out of it."""

    def descend(
        memory: np.ndarray,
        tables: np.ndarray,
        winners: np.ndarray,
        generator: np.ndarray,
        constants: np.ndarray,
        layers: np.ndarray,
        runs: np.ndarray,
        places: np.ndarray,
        start: np.ndarray,
        rate: float,
        kernel_slope: float,
        bias_slope: float,
        words: np.ndarray,
        passes: np.ndarray,
        order: np.ndarray,
        scores: np.ndarray,
        seeds: np.ndarray,
        results: np.ndarray,
        total: np.ndarray,
    ) -> None:
        """Makes the `passes`. A client's may spread over several calls.

        Args:
            start: The padded weights that each client begins with.
            words: The seed's and the round's, and space for three more.
            results: Gets each client's weights, unless it is empty.
            total: Otherwise this gains each finite update, padded.
        """
        fixed, first, last = constants[0], layers[0], len(layers) - 1
        top, each, random = layers[last], tables.shape[1], at(generator, 0)
        some = at(tables, 0), at(tables, each), at(tables, 2 * each)
        more = at(tables, 3 * each), at(tables, 4 * each), at(tables, 5 * each)
        buffers = Buffers(at(memory, 0), at(memory, fixed.spare), (*some, *more), at(winners, 0))
        factors = np.float32(rate), kernel_slope, bias_slope
        for number in range(len(passes)):
            work, picks = passes[number], at(order, 0)
            score, offsets = at(scores, work.client * SCORES), located(work.offsets, np.float32)
            term = terms.Term(buffers.memory, offsets, *factors) if has_term else None
            if work.is_first:
                repeat(buffers.memory, at(start, 0), len(start), 1)
                # The client before may have been cut short by an error.
                clear(at(memory, len(start)), fixed.owing if has_term else 0)
                seeds[work.client] = _seed(random, at(words, 0), len(words) - 3, work)
            for n in range(work.examples):
                picks[n] = n
            if fixed.shuffle:
                shuffling.shuffle(random, picks, work.examples)
            for step in range(work.steps):
                rows = at(picks, step * fixed.batch_size)
                count = min(fixed.batch_size, work.examples - step * fixed.batch_size)
                for example in range(count):
                    inputs = at(memory, first.inputs + example * first.size)
                    pixels, numbers, ids = _row(fixed, work, rows[example])
                    for n in range(len(runs)):
                        ends.load(inputs, runs[n], pixels, numbers, ids)
                for n in range(last):
                    if n >= fixed.blocks:
                        dense.forward(buffers, layers[n], layers[n + 1], count, n + 1 < last, term)
                    elif has_blocks:
                        convolution.forward(buffers, layers[n], layers[n + 1], count)
                score[LOSS] += _score(buffers, top, fixed, work, rows, count, rate)
                if not score[EXAMPLES]:
                    score[FIRST_LOSS] = score[LOSS] / count
                score[EXAMPLES] += count
                for n in range(last - 1, -1, -1):
                    terms.step_bias(term, layers[n])
                    if n >= fixed.blocks:
                        dense.backward(buffers, layers[n], layers[n + 1], count, n == 0, term)
                    elif has_blocks:
                        convolution.backward(buffers, layers[n], layers[n + 1], count, n == 0, term)
            for n in range(last if work.is_last else 0):
                terms.settle_all(term, layers[n])
            if work.is_last and work.all_steps:
                scale = np.float32(1 / (rate * work.all_steps))
                for n in range(len(start)):
                    offsets[n] = scale * (start[n] - memory[n]) - offsets[n]
            if work.is_last and len(results):
                result = at(results, work.client * len(places))
                for n in range(len(places)):
                    result[n] = memory[places[n]]
            elif work.is_last:
                _add(at(total, 0), buffers.memory, at(start, 0), len(start), work.weight, score)

    return compiled(descend, _signature(), f"blocks={has_blocks}, term={has_term}")


@native
def _seed(generator: Pointer, words: Pointer, known: int, work: Any) -> Any:
    """Begins the client's stream for training, and gives its seed, as `LocalBatches.plan` does."""
    words[known], words[known + 1] = work.key_low, work.key_high
    count = known + 2 + (work.key_high > 0)
    words[count - 1] = 1
    shuffling.seed(generator, words, count)
    return shuffling.draw(generator)


@native
def _row(fixed: Any, work: Any, row: int) -> tuple[Pointer, Pointer, Pointer]:
    return (
        at(located(work.pixels, np.uint8), row * fixed.pixels),
        at(located(work.numbers, np.float32), row * fixed.numbers),
        at(located(work.ids, np.int32), row * fixed.ids),
    )


@native
def _score(
    buffers: Buffers, top: Any, fixed: Any, work: Any, rows: Pointer, count: int, rate: float
) -> float:
    """Returns a batch's summed loss, and leaves the deltas of the mean at the model's outputs."""
    loss = 0.0
    for example in range(count):
        _, numbers, ids = _row(fixed, work, rows[example])
        label = float(ids[fixed.label]) if fixed.head == ends.CLASS else float(numbers[fixed.label])
        label = label if work.mirror < 0 else work.mirror - label
        outputs = at(buffers.memory, top.inputs + example * top.size)
        deltas = at(buffers.memory, top.deltas + example * top.size)
        loss += ends.score(outputs, deltas, top.units, fixed.head, label, -rate / count)
    return loss


@native
def _add(
    total: Pointer, weights: Pointer, start: Pointer, size: int, weight: int, score: Pointer
) -> None:
    """A client that diverged adds nothing, as in `TrainingProgram.finish`."""
    score[NORM] = _distance(weights, start, size)
    if score[NORM] < np.inf and score[LOSS] < np.inf:
        score[WEIGHT] = weight
        for n in range(size):
            total[n] += np.float32(weight) * (weights[n] - start[n])


@native(fastmath={"reassoc"})
def _distance(a: Pointer, b: Pointer, size: int) -> float:
    squares = np.float32(0)
    for n in range(size):
        difference = a[n] - b[n]
        squares += difference * difference
    return math.sqrt(squares)


def _signature() -> Any:
    def array(dtype: Any, rank: int = 1) -> Any:
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C")

    constants, layers, runs, passes = (
        array(records(x, []).dtype) for x in (Constants, Layer, InputRun, Pass)
    )
    numbers, bits = array(np.float32), array(np.uint64)
    buffers = numbers, array(np.intp, 2), array(np.int32), bits
    factors = numba.float64, numba.float32, numba.float32
    given = constants, layers, runs, bits, numbers, *factors, bits, passes, array(np.intp)
    return numba.void(*buffers, *given, array(np.float64, 2), bits, array(np.float32, 2), numbers)
