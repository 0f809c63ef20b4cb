"""Builds the tf.data input that `Reader.batches` returns."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config as tf_config

from pipeline.blocks import Blocks
from pipeline.encoders.groups import EncoderGroups
from pipeline.encoders.parsing import Stored
from pipeline.errors import InputError
from pipeline.in_graph import stream
from pipeline.in_graph.ops import GraphOps, feature_of
from pipeline.preprocess import Batch, Preprocessor

#: Spares each further input of a preprocessor the making of its tables.
_OPS: weakref.WeakKeyDictionary[EncoderGroups, GraphOps] = weakref.WeakKeyDictionary()


def decoder(preprocessor: Preprocessor) -> Callable[[tf.Tensor, tf.Tensor], Batch]:
    """Returns the preprocessor as a function of tensors: the records, and their weights.

    Its tables are on the host that the input is being built for.
    """
    groups = preprocessor.groups
    if stream.is_for_another_host():
        ops = GraphOps(groups.encoders.values())
    else:
        with tf.init_scope():
            ops = _OPS[groups] = _OPS.get(groups) or GraphOps(groups.encoders.values())
    return lambda records, weight: preprocessor.encode(ops.parse(records, groups), weight, ops)


@tf.autograph.experimental.do_not_convert  # It has nothing to convert, and takes seconds.
def build(
    table: Blocks,
    decoding: Preprocessor | Mapping[str, Any],
    *,
    run: int,
    batch_size: int,
    shuffle_window: int,
    seed: int,
    epochs: int | None,
    start_batch: int,
    pad: bool,
    parallel_reads: int,
    prefetch: int,
    input_context: tf.distribute.InputContext | None,
) -> tf.data.Dataset:
    """Batches the records in `table`. Most options are those of `Reader.batches`.

    Args:
        decoding: The preprocessor, or for raw batches, the features to parse.
        run: How many global batches are decoded at a time.
    """
    records = stream.stream(
        table,
        shuffle_window=shuffle_window,
        seed=seed,
        epochs=epochs,
        start=int(start_batch) * int(batch_size),
        parallel_reads=parallel_reads,
    )
    context = input_context or tf.distribute.InputContext()
    # A context made by hand often gives the pipelines and leaves the replicas at 1.
    replicas = max(context.num_replicas_in_sync, context.num_input_pipelines)
    if replicas % context.num_input_pipelines:
        raise InputError(
            f"input_context: {replicas} replicas do not divide among "
            f"{context.num_input_pipelines} pipelines."
        )
    if batch_size % replicas:
        raise InputError(f"batch_size: {batch_size} does not divide among {replicas} replicas.")
    decode, stored = None, {}
    if isinstance(decoding, Preprocessor):
        decode = decoder(decoding)
    else:
        stored = {key: feature_of(x) if isinstance(x, Stored) else x for key, x in decoding.items()}
    # `rebatch` cuts only dense tensors, so lists are parsed after it.
    is_dense = all(isinstance(each, tf.io.FixedLenFeature) for each in stored.values())
    parse = functools.partial(tf.io.parse_example, features=stored)

    def take_and_decode(records: tf.Tensor) -> Any:
        own, weight = _own_share(records, batch_size, context, pad)
        if decode is None:
            return parse(own) if is_dense else own
        return decode(own, weight)

    batches = (
        records.rebatch(run * batch_size)
        .map(take_and_decode, tf.data.AUTOTUNE, deterministic=True)
        .rebatch(batch_size // replicas, drop_remainder=pad or epochs is None)
    )
    if not is_dense:
        batches = batches.map(lambda own: parse(own), tf.data.AUTOTUNE, deterministic=True)
    return batches.prefetch(prefetch).with_options(pipeline_options())


def _own_share(
    records: tf.Tensor, batch_size: int, context: tf.distribute.InputContext, pad: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns this pipeline's records, and their weights, of a run of global batches."""
    count = tf.size(records)
    if not pad and context.num_input_pipelines == 1:
        return records, tf.ones([count])
    rows = tf.range(count + -count % batch_size if pad else count)
    share = batch_size // context.num_input_pipelines
    rows = rows[rows % batch_size // share == context.input_pipeline_id]
    # Padding repeats real rows, so that it cannot produce a NaN for the mask to miss.
    return tf.gather(records, rows % count), tf.cast(rows < count, tf.float32)


def start(dataset: tf.data.Dataset) -> Iterator[Any]:
    """Returns an iterator over one of our datasets, which keep their order by themselves.

    Where ops are deterministic, tf.data takes a vocabulary's lookup or a block's reading for hidden
    state. As it makes an iterator, it then removes all parallel calls and prefetching.
    """
    if not tf_config.is_op_determinism_enabled():
        return iter(dataset)
    tf_config.disable_op_determinism()
    try:
        return iter(dataset)
    finally:
        tf_config.enable_op_determinism()


def pipeline_options() -> tf.data.Options:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # The tuner's thread can miss its call to stop, and then holds up whoever drops the iterator for
    # as long as a minute. Without it, AUTOTUNE means one call a core.
    options.autotune.enabled = False
    return options
