"""Replicas exchange the sparse gradients of tables by gathering each other's rows."""

from typing import Any

import tensorflow as tf
from keras import ops

from models.backend import Tensor
from training import trees
from training.tables.sparse_rows import SparseRows


def all_gather(tree: Any) -> Any:
    """Joins each leaf of all the replicas end to end. It is called within a replica."""
    replica = tf.distribute.get_replica_context()
    count = replica.num_replicas_in_sync
    if count == 1 or not trees.leaves(tree):
        return tree
    return trees.map_leaves(
        lambda own, joined: tf.ensure_shape(joined, [count * own.shape[0], *own.shape[1:]]),
        tree,
        replica.all_gather(tree, axis=0),
    )


def of_all_replicas(gradients: dict[str, SparseRows], precision: str) -> dict[str, SparseRows]:
    """Sums sparse gradients by joining all the replicas' rows. It is called within a replica."""
    in_float16 = precision == "float16"
    sent = {
        # A GPU keeps int32s on its host, where NCCL cannot reach them.
        name: (ops.cast(x.indices, "int64"), *(_halved(x.values) if in_float16 else [x.values]))
        for name, x in gradients.items()
    }
    return {
        name: SparseRows(_restored(*parts) if in_float16 else parts[0], ops.cast(ids, "int32"))
        for name, (ids, *parts) in all_gather(sent).items()
    }


def _halved(values: Tensor) -> tuple[Tensor, Tensor]:
    """Casts to float16 after scaling: a mean loss's gradient can lie far below that range."""
    unit = ops.max(ops.abs(values)) / 2**15
    return ops.cast(ops.divide_no_nan(values, unit), "float16"), unit[None]


def _restored(values: Tensor, units: Tensor) -> Tensor:
    by_replica = ops.reshape(ops.cast(values, "float32"), [units.shape[0], -1])
    return ops.reshape(by_replica * units[:, None], values.shape)
