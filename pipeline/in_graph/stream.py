"""Streams the records of `pipeline.blocks` through tf.data, in the order of its `windows`."""

import contextlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from pipeline import storage
from pipeline.blocks import FAULT, OUTAGE, Blocks, seeds_of
from pipeline.errors import InputError, StoreError

#: Python reads this much in far less time than TensorFlow takes to trace and start its reader.
SHORT_BYTES = 1 << 20
_FOREVER = 1 << 40


def stream(
    blocks: Blocks,
    *,
    shuffle_window: int,
    seed: int,
    epochs: int | None,
    start: int,
    parallel_reads: int,
    row_numbers: bool = False,
) -> tf.data.Dataset:
    """Yields vectors of records, of any length, from position `start` to the last epoch's end.

    With `row_numbers` nothing is read, and each record's place in the stored order stands for it.
    """
    if blocks.total == 0:
        return tf.data.Dataset.from_tensors(tf.constant([], tf.string)).filter(lambda _: False)
    if epochs == 1 and blocks.size.sum() <= SHORT_BYTES and not (shuffle_window or row_numbers):
        with contextlib.suppress(InputError):  # It is raised in its turn, as in a longer stream.
            return _read_at_once(blocks, start)
    count, largest = len(blocks.examples), int(blocks.examples.max())
    per_window = blocks.per_window(shuffle_window)
    windows = -(-count // per_window)
    block_seed, record_seed = seeds_of(seed)

    def shuffled(values: tf.Tensor, seed: int, number: tf.Tensor) -> tf.Tensor:
        if not shuffle_window:
            return values
        key = tf.stack([tf.constant(seed, tf.int64), tf.cast(number, tf.int64)])
        return tf.random.experimental.stateless_shuffle(values, key)

    def order(epoch: tf.Tensor) -> tf.Tensor:
        return shuffled(tf.range(count, dtype=tf.int64), block_seed, epoch)

    first_epoch, position = divmod(start, blocks.total)
    window, skipped = blocks.seek(order(first_epoch).numpy(), per_window, position)
    first_window = first_epoch * windows + window

    def plan(epoch: tf.Tensor) -> tf.data.Dataset:
        numbers = epoch * windows + tf.range(count, dtype=tf.int64) // per_window
        due = numbers >= first_window
        return tf.data.Dataset.from_tensor_slices((numbers[due], order(epoch)[due]))

    def join(number: tf.Tensor, members: tf.data.Dataset) -> tf.data.Dataset:
        whole = members.map(lambda _, records: records).rebatch(per_window * largest)
        return whole.map(lambda records: (number, records))

    def mix(number: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
        begin = tf.cast(number == first_window, tf.int64) * skipped
        return shuffled(records, record_seed, number)[begin:]

    read = _row_numbers(blocks) if row_numbers else _BlockReader(blocks)
    loaded = (
        tf.data.Dataset.range(first_epoch, _FOREVER if epochs is None else epochs)
        .flat_map(plan)
        .map(lambda number, block: (number, read(block)), parallel_reads, deterministic=True)
    )
    if per_window > 1:
        loaded = loaded.group_by_window(
            lambda number, _: number,
            join,
            window_size_func=lambda number: tf.minimum(
                tf.constant(per_window, tf.int64), count - number % windows * per_window
            ),
        )
    return loaded.map(mix)


def is_for_another_host() -> bool:
    """Says whether ops that are made now run in another process, as on the hosts of a TPU pod."""

    def task() -> str:
        return tf.identity("").device.partition("/device:")[0]

    with tf.device(None):
        own = task()
    return task() != own


def _read_at_once(blocks: Blocks, start: int) -> tf.data.Dataset:
    records = [record for block in range(len(blocks.size)) for record in blocks.read(block)]
    held = tf.data.Dataset.from_tensors(tf.constant(records[start:], tf.string))
    # With its length in its type, each split's batches could need a trace of their own.
    any_length = tf.TensorSpec([None], tf.string)
    return tf.data.experimental.from_variant(tf.data.experimental.to_variant(held), any_length)


def _row_numbers(blocks: Blocks) -> Callable[[tf.Tensor], tf.Tensor]:
    bounds = tf.constant(np.cumsum([0, *blocks.examples]), tf.int64)
    return lambda block: tf.range(bounds[block], bounds[block + 1])


class _BlockReader:
    """Reads a block with TensorFlow's own reader, and on any failure again with ours.

    TensorFlow's error names neither the file nor the start of the record. The second reading
    finds both, or succeeds where the fault was a passing one. Another host runs no Python, so it
    tries TensorFlow's again, and then names the block for `input_errors` to read. For that reason
    alone does TensorFlow ever open a URL.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._paths = tf.constant(list(blocks.paths))
        columns = (blocks.file, blocks.offset, blocks.size, blocks.examples)
        self._table = tf.constant(np.stack(columns, axis=1), tf.int64)
        is_here = not is_for_another_host()
        self._second = self._careful if is_here else self._again
        self._is_only_ours = is_here and not all(map(storage.is_local, blocks.paths))

    def __call__(self, block: tf.Tensor) -> tf.Tensor:
        if self._is_only_ours:
            return self._careful(block)
        records = self._attempt(block)
        return tf.cond(tf.size(records) > 0, lambda: records, lambda: self._second(block))

    def _attempt(self, block: tf.Tensor) -> tf.Tensor:
        attempt = tf.data.Dataset.from_tensors(block).map(self._native).ignore_errors()
        nothing = tf.data.Dataset.from_tensors(tf.constant([], tf.string))
        return attempt.concatenate(nothing).take(1).get_single_element()

    def _native(self, block: tf.Tensor) -> tf.Tensor:
        file, offset, size, examples = tf.unstack(self._table[block])
        records = tf.raw_ops.TFRecordDatasetV2(
            filenames=self._paths[file], compression_type="", buffer_size=size, byte_offsets=offset
        )
        records = tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))
        # Not `take(examples)`: tf.data's optimizer crashes on a count that is no constant.
        return records.batch(examples, drop_remainder=True).take(1).get_single_element()

    def _again(self, block: tf.Tensor) -> tf.Tensor:
        records, (file, offset, size, _) = self._attempt(block), tf.unstack(self._table[block])
        before, after = FAULT.split("{}")
        size, offset = tf.as_string(size), tf.as_string(offset)
        fault = [before, self._paths[file], ": ", size, " bytes at offset ", offset, after]
        check = tf.debugging.Assert(tf.size(records) > 0, [tf.strings.join(fault)])
        with tf.control_dependencies([check]):
            return tf.identity(records)

    def _careful(self, block: tf.Tensor) -> tf.Tensor:
        records, fault = tf.numpy_function(self._reread, [block], [tf.string, tf.string])
        with tf.control_dependencies([tf.debugging.Assert(tf.equal(fault, ""), [fault])]):
            return tf.reshape(records, [-1])

    def _reread(self, block: np.ndarray) -> tuple[np.ndarray, str]:
        try:
            return np.array(self._blocks.read(int(block)), object), ""
        except InputError as error:
            return np.array([b""], object), FAULT.format(error)
        except StoreError as error:
            return np.array([b""], object), FAULT.format(f"{OUTAGE}{error}")
