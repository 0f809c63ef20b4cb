"""A seekable, shuffled stream of serialized records, built on a table of blocks.

Each epoch puts the blocks in a random order and groups them into windows, and each window
shuffles its records. Both orders are stateless functions of the seed, so any position in the
stream is found by arithmetic on the table and only its own window is read.
"""

import codecs
import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from pipeline import storage
from pipeline.errors import InputError, StoreError
from pipeline.prepared import dataset, indexes, tfrecord

#: Python reads this much in far less time than TensorFlow takes to trace and start its reader.
SHORT_BYTES = 1 << 20
_FOREVER = 1 << 40
_FAULT, _OUTAGE = "unreadable input: {} (end of message)", "outage: "


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Runs of records: for each the number of its file, its place in bytes, and its examples."""

    paths: Sequence[str]
    file: np.ndarray
    offset: np.ndarray
    size: np.ndarray
    examples: np.ndarray

    @classmethod
    def from_indexes(cls, paths: Sequence[str], tables: Sequence[pa.Table]) -> "Blocks":
        table = pa.concat_tables([indexes.BLOCKS.empty_table(), *tables])
        file = np.repeat(np.arange(len(paths)), [len(table) for table in tables])
        return cls(paths, file, *(table[name].to_numpy() for name in indexes.BLOCKS.names))

    @property
    def total(self) -> int:
        return int(self.examples.sum())

    def first(self, count: int) -> "Blocks":
        """The blocks that hold the first `count` examples, and no more."""
        left = count - (np.cumsum(self.examples) - self.examples)
        keep = left > 0
        examples = np.minimum(self.examples, left)
        return Blocks(self.paths, *(c[keep] for c in (self.file, self.offset, self.size, examples)))

    def check_files(self) -> None:
        """Reports a missing or short file now, and not hours on, when its turn comes."""
        sizes = np.array([dataset.size_of(path) for path in self.paths], np.int64)
        for block in np.flatnonzero(self.offset + self.size > sizes[self.file])[:1]:
            self.read(block)  # Fails at the record where the file ends.

    def read(self, block: int) -> list[bytes]:
        place = self.paths[self.file[block]], int(self.offset[block]), int(self.size[block])
        records = [record for some in dataset.read_records(*place) for record in some]
        return records[: self.examples[block]]


def scan(path: str, offset: int = 0, size: int | None = None) -> pa.Table:
    """The block index of records that have none, made by reading them once."""
    tables = [indexes.BLOCKS.empty_table()]
    for records in dataset.read_records(path, offset, size):
        sizes = np.fromiter(map(len, records), np.int64) + tfrecord.FRAME_BYTES
        table = indexes.block_index(sizes)
        tables.append(table.set_column(0, "offset", [table["offset"].to_numpy() + offset]))
        offset += int(sizes.sum())
    return pa.concat_tables(tables)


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
    """Vectors of records, of any length, from position `start` to the end of the last epoch.

    With `row_numbers` nothing is read, and each record's place in the stored order stands for it.
    """
    if blocks.total == 0:
        return tf.data.Dataset.from_tensors(tf.constant([], tf.string)).filter(lambda _: False)
    if epochs == 1 and blocks.size.sum() <= SHORT_BYTES and not (shuffle_window or row_numbers):
        with contextlib.suppress(InputError):  # It is raised in its turn, as in a longer stream.
            return _read_at_once(blocks, start)
    count, largest = len(blocks.examples), int(blocks.examples.max())
    per_window = int(np.clip(-(-shuffle_window * count // blocks.total), 1, count))
    windows = -(-count // per_window)
    block_seed, record_seed = np.random.SeedSequence(seed).generate_state(2).astype(np.int64)

    def shuffled(values: tf.Tensor, seed: int, number: tf.Tensor) -> tf.Tensor:
        if not shuffle_window:
            return values
        key = tf.stack([tf.constant(seed, tf.int64), tf.cast(number, tf.int64)])
        return tf.random.experimental.stateless_shuffle(values, key)

    def order(epoch: tf.Tensor) -> tf.Tensor:
        return shuffled(tf.range(count, dtype=tf.int64), block_seed, epoch)

    first_epoch, position = divmod(start, blocks.total)
    ordered = blocks.examples[order(first_epoch).numpy()]
    window_starts = (np.cumsum(ordered) - ordered)[::per_window]
    window = int(window_starts.searchsorted(position, "right")) - 1
    first_window, skipped = first_epoch * windows + window, position - int(window_starts[window])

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
    """Whether ops that are made now run in another process, as on the hosts of a TPU pod."""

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
        before, after = _FAULT.split("{}")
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
            return np.array([b""], object), _FAULT.format(error)
        except StoreError as error:
            return np.array([b""], object), _FAULT.format(f"{_OUTAGE}{error}")


@contextlib.contextmanager
def input_errors() -> Iterator[None]:
    """Restates TensorFlow's error for a corrupt or missing file as the InputError behind it."""
    try:
        yield
    except tf.errors.OpError as error:
        before, after = map(re.escape, _FAULT.split("{}"))
        if found := re.search(f"{before}(.*?){after}", error.message):
            # An assertion prints its text with C's escapes, as for a path that is not ASCII.
            text = codecs.decode(found[1], "unicode_escape").encode("latin-1")
            raise _explained(text.decode(errors="replace")) from None
        raise


def _explained(fault: str) -> Exception:
    """Reads here a block that another host could not."""
    if fault.startswith(_OUTAGE):
        return StoreError(fault.removeprefix(_OUTAGE))
    if not (place := re.fullmatch(r"(.*): (\d+) bytes at offset (\d+)", fault)):
        return InputError(fault)
    try:
        list(dataset.read_records(place[1], int(place[3]), int(place[2])))
    except InputError as error:
        return error
    return InputError(
        f"{fault} can be read here, but not by another host. Keep the data where all can read it."
    )
