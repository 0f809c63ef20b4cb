"""Gives the train split's superbatches through tf.data."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from pipeline.in_graph.batches import decoder, pipeline_options
from pipeline.in_graph.stream import stream
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training.distribution.feed import Reading


class Datasets:
    """Keeps each dataset that it builds: a trial starts at 0 again, and need not decode anew."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._built: dict[tuple[Reading, int], tf.data.Dataset] = {}

    def get(self, reading: Reading, context: tf.distribute.InputContext) -> tf.data.Dataset:
        if (key := (reading, context.input_pipeline_id)) not in self._built:
            self._built[key] = superbatches(self._reader, reading, context)
        return self._built[key]


@tf.autograph.experimental.do_not_convert
def superbatches(
    reader: Reader, reading: Reading, context: tf.distribute.InputContext
) -> tf.data.Dataset:
    """Yields for each of a pipeline's replicas in turn its slices of a superbatch."""
    steps, batch_size, keep = reading.steps, reading.batch_size, reading.keep
    replicas = context.num_replicas_in_sync
    places = np.arange(steps * batch_size).reshape(steps, replicas, -1).swapaxes(0, 1)
    own = np.split(places, context.num_input_pipelines)[context.input_pipeline_id]
    decode = _from_memory(reader) if keep else _from_records(reader)

    def superbatch(run: tf.Tensor) -> Batch:
        batch = decode(run if replicas == 1 else tf.gather(run, own.ravel()))
        return tf.nest.map_structure(lambda x: tf.reshape(x, [*own.shape, *x.shape[1:]]), batch)

    records = stream(
        reader.blocks("train"),
        shuffle_window=reading.shuffle_window,
        seed=reading.seed,
        epochs=None,
        start=reading.start_batch * batch_size,
        parallel_reads=1 if keep else tf.data.AUTOTUNE,
        row_numbers=keep,
    )
    return (
        records.rebatch(steps * batch_size, drop_remainder=True)
        .map(superbatch, None if keep else tf.data.AUTOTUNE)
        .unbatch()
        .repeat()  # Only to tell a strategy that it need not ask, each time, if the end has come.
        .prefetch(2 * len(own))
        .with_options(pipeline_options())
    )


def _from_records(reader: Reader) -> Callable[[tf.Tensor], Batch]:
    decode = decoder(reader.preprocessor)
    return lambda records: decode(records, tf.ones(tf.shape(records)))


def _from_memory(reader: Reader) -> Callable[[tf.Tensor], Batch]:
    parts = reader.batches("train", batch_size=4096)
    whole = tf.nest.map_structure(lambda *columns: tf.concat(columns, 0), *parts)
    return lambda rows: tf.nest.map_structure(lambda column: tf.gather(column, rows), whole)
