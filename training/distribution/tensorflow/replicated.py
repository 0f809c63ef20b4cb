"""Keeps a copy of a tree on each replica of a strategy, and deals batches to them."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from pipeline.in_graph import batches
from training import trees
from training.distribution.process_group import ProcessGroup


def iterate(
    strategy: tf.distribute.Strategy,
    build: Callable[[tf.distribute.InputContext], tf.data.Dataset],
    group: ProcessGroup | None = None,
) -> Iterator[Any]:
    """Returns an iterator whose elements `strategy.run` takes, in one process of `group`."""
    group, devices = group or ProcessGroup(), strategy.extended.worker_devices
    if "TPU" in devices[0]:  # Each host of a pod reads for its own cores.
        return iter(strategy.distribute_datasets_from_function(build))
    # TensorFlow's own fetcher can take a minute a device to shut down.
    context = tf.distribute.InputContext(group.size, group.rank, strategy.num_replicas_in_sync)
    elements = batches.start(build(context))
    return elements if len(devices) == 1 and "CPU" in devices[0] else _Dealer(strategy, elements)


class _Dealer(Iterator[Any]):
    """Deals the next elements to this process's replicas, one each."""

    def __init__(self, strategy: tf.distribute.Strategy, elements: Iterator[Any]) -> None:
        self._strategy, self._elements = strategy, elements

    def __next__(self) -> Any:
        devices = iter(self._strategy.extended.worker_devices)

        def deal(_: tf.distribute.experimental.ValueContext) -> Any:
            element = next(self._elements)
            with tf.device(next(devices)):
                return tf.nest.map_structure(tf.identity, element)

        return self._strategy.experimental_distribute_values_from_function(deal)


def on_each_replica(strategy: tf.distribute.Strategy, value: tf.Tensor) -> tf.Variable:
    with strategy.scope():
        return tf.Variable(
            value,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )


class Replicated:
    """Keeps a tree of tensors on the devices between steps.

    Inside `strategy.run` each replica reads and assigns its own copy, with no traffic between
    them; they stay equal because all apply the same reduced gradient. Outside, `read` gives the
    first copy and `assign` sets all.
    """

    def __init__(self, strategy: tf.distribute.Strategy, tree: trees.Tree) -> None:
        self._types = trees.map_leaves(lambda x: x.dtype, tree)
        self._variables = trees.map_leaves(lambda x: on_each_replica(strategy, _storable(x)), tree)

    def read(self) -> trees.Tree:
        return trees.map_leaves(
            lambda v, t: tf.cast(v.read_value(), t), self._variables, self._types
        )

    def assign(self, tree: trees.Tree) -> None:
        tree = trees.map_leaves(_storable, tree)
        trees.map_leaves(lambda v, new: v.assign(new, read_value=False), self._variables, tree)


def _storable(value: tf.Tensor) -> tf.Tensor:
    """A GPU holds no variable of int32, which a count in a user's layer may be."""
    return tf.cast(value, tf.int64) if tf.as_dtype(value.dtype) == tf.int32 else value
