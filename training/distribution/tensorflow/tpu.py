"""Starts a TPU, and finds what one cannot run in a traced function."""

import os

import tensorflow as tf

from pipeline.errors import InputError

_UNFIT = (tf.float64, tf.complex128, tf.string)


def connect(key: str) -> tf.distribute.Strategy:
    """Connects to the TPU that `TPU_NAME` names, or else to this machine's own."""
    # With no name at all, the resolver would ask the metadata server for one.
    name = os.environ.get("TPU_NAME") or "local"
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        if name != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (
        tf.errors.NotFoundError,
        tf.errors.InvalidArgumentError,
        ImportError,
        ValueError,
    ) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{key}.strategy: the TPU '{name}' did not start ({cause}). Run on a TPU VM that has "
            "tensorflow-tpu installed, with TPU_NAME set to local or to the pod's name."
        ) from error
    return tf.distribute.TPUStrategy(resolver)


def unfit_type(graph: tf.Graph) -> str | None:
    """Names an op of a type that a TPU lacks, in the graph or in a function that it calls."""
    whole = graph.as_graph_def()
    for node in (*whole.node, *(n for each in whole.library.function for n in each.node_def)):
        # XLA drops assertions, and with them their messages.
        if node.op not in ("Assert", "Const"):
            for value in node.attr.values():
                if value.WhichOneof("value") == "type" and tf.as_dtype(value.type) in _UNFIT:
                    return f"{tf.as_dtype(value.type).name} (in a {node.op} op)"
    return None
