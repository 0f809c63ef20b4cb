"""Builds tf.data pipelines that do the reader's work on Adult with none of the reader's code."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.prepared.manifest import Manifest

_AUTO = tf.data.AUTOTUNE


def setups(data: Path, manifest: Manifest, batch: int, window: int) -> dict[str, tf.data.Dataset]:
    """Returns the usual pipeline in each variant that could be the fastest on some machine."""
    files = [str(data / name) for name in manifest.splits["train"].files]
    decode, variants = _decoder(manifest), {}
    for readers, run in itertools.product((None, _AUTO), (batch, 16 * batch)):
        name = f"by hand, {'parallel' if readers else 'serial'} reads, {run} parsed at once"
        records = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
        batches = (
            tf.data.TFRecordDataset(records, buffer_size=4 << 20, num_parallel_reads=readers)
            .shuffle(window)
            .batch(run)
            .map(decode, _AUTO, deterministic=False)
        )
        variants[name] = (batches if run == batch else batches.rebatch(batch)).prefetch(_AUTO)
    return variants


def _decoder(manifest: Manifest) -> Callable[[tf.Tensor], Any]:
    assert manifest.label is not None
    label = manifest.label.column
    numbers = {n: info.statistics for n, info in manifest.features.items() if info.statistics}
    # Ids 0 and 1 stand for an unknown and a missing value.
    tables = {
        name: _table(["", *info.vocabulary], first=1)
        for name, info in manifest.features.items()
        if info.vocabulary
    }
    classes = _table(manifest.label.vocabulary or [], first=0)
    spec = {name: tf.io.FixedLenFeature([1], tf.float32, [math.nan]) for name in numbers}
    spec |= {name: tf.io.FixedLenFeature([], tf.string, "") for name in (*tables, label)}

    @tf.autograph.experimental.do_not_convert
    def decode(records: tf.Tensor) -> Any:
        raw = tf.io.parse_example(records, spec)
        features = {name: table.lookup(raw[name]) for name, table in tables.items()}
        for name, known in numbers.items():
            standard = (raw[name] - known.mean) / known.std
            features[name] = tf.where(tf.math.is_nan(standard), 0.0, standard)
        return features, classes.lookup(raw[label]), tf.ones(tf.shape(records))

    return decode


def _table(keys: list[str], first: int) -> tf.lookup.StaticHashTable:
    ids = tf.range(first, first + len(keys))
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), first - 1)


def totals(dataset: tf.data.Dataset) -> np.ndarray:
    """Sums the magnitudes in each column over one pass, to compare two inputs by."""

    @tf.autograph.experimental.do_not_convert
    def sums(*batch: Any) -> tf.Tensor:
        columns = tf.nest.flatten(batch)
        return tf.stack([tf.reduce_sum(tf.abs(tf.cast(each, tf.float64))) for each in columns])

    return np.sum(list(dataset.map(sums).as_numpy_iterator()), axis=0)


def drain(dataset: tf.data.Dataset) -> Callable[[], tf.Tensor]:
    """Counts the examples of one pass inside a graph, so that Python's loop is not timed."""
    function = tf.function(
        lambda: dataset.reduce(0, lambda count, batch: count + tf.size(batch[2])), autograph=False
    )
    return function.get_concrete_function()
