"""Gives the train split's batches without end, many to a tensor, for calls of many steps.

They are the very batches of `Reader.batches`. A superbatch spares tf.data, and whoever reads it,
the cost of handling each batch alone, which is more than that of a small model's step.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from pipeline.in_graph.batches import decoder, pipeline_options
from pipeline.in_graph.stream import stream
from pipeline.preprocess import Batch
from pipeline.reader import CACHE_BYTES, Reader

_MOST_STEPS, _MOST_EXAMPLES, _MOST_BYTES = 128, 1 << 14, 16 << 20


def steps_for(reader: Reader, batch_size: int) -> int:
    """Returns the batches in a superbatch that is worth a call, while several fit in memory."""
    table = reader.blocks("train")
    each = max(int(table.size.sum()) // table.total, reader.preprocessor.example_bytes)
    return int(np.clip(min(_MOST_EXAMPLES, _MOST_BYTES // each) // batch_size, 1, _MOST_STEPS))


def pays_to_keep(reader: Reader, examples: int) -> bool:
    """Says whether reading so many `examples` goes twice through a split that fits in memory."""
    stored = reader.manifest.splits["train"].examples
    return examples >= 2 * stored and stored * reader.preprocessor.example_bytes <= CACHE_BYTES


@tf.autograph.experimental.do_not_convert
def superbatches(
    reader: Reader,
    context: tf.distribute.InputContext,
    *,
    steps: int,
    batch_size: int,
    shuffle_window: int,
    seed: int,
    start_batch: int,
    keep: bool,
) -> tf.data.Dataset:
    """Yields for each of a pipeline's replicas in turn its slices of `steps` global batches.

    With `keep`, the split is decoded once into memory, and only the numbers of its rows flow.
    """
    replicas = context.num_replicas_in_sync
    places = np.arange(steps * batch_size).reshape(steps, replicas, -1).swapaxes(0, 1)
    own = np.split(places, context.num_input_pipelines)[context.input_pipeline_id]
    decode = _from_memory(reader) if keep else _from_records(reader)

    def superbatch(run: tf.Tensor) -> Batch:
        batch = decode(run if replicas == 1 else tf.gather(run, own.ravel()))
        return tf.nest.map_structure(lambda x: tf.reshape(x, [*own.shape, *x.shape[1:]]), batch)

    records = stream(
        reader.blocks("train"),
        shuffle_window=shuffle_window,
        seed=seed,
        epochs=None,
        start=start_batch * batch_size,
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
