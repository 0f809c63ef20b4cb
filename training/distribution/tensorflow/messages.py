"""Carries the messages of a process group over TensorFlow's collective ops."""

import numpy as np
import tensorflow as tf

_GROUP_KEY = 1 << 20  # Clear of the strategy's own, which count up from 1.


def gather_block(block: bytes, size: int) -> np.ndarray:
    # TensorFlow keeps every instance key for good, each with one shape.
    with tf.device("/CPU:0"):
        rows = tf.raw_ops.CollectiveGatherV2(
            input=np.frombuffer(block, np.int64)[None],
            group_size=size,
            group_key=_GROUP_KEY,
            instance_key=len(block),
            ordering_token=[],
        )
    return rows.numpy().view(np.uint8)
