"""This module reads a TensorFlow graph to find the inputs whose values reach its outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

_BLIND_TO_VALUES = ("Shape", "Size", "ZerosLike", "OnesLike")
_KEEPING_VALUES = ("Identity", "Cast", "Reshape", "ExpandDims", "Squeeze")


def used_inputs(
    function: Callable[[dict[str, Any]], Any], like: Mapping[str, Any], reserved: int
) -> set[str]:
    """Names the inputs that `function` uses beyond comparing them with ids below `reserved`."""
    inputs: dict[str, tf.Tensor] = {}
    used: set[tf.Operation] = set()

    def trace(leaves: list[tf.Tensor]) -> None:
        inputs.update(zip(like, leaves, strict=True))
        waiting = [x.op for x in tf.nest.flatten(function(dict(inputs)))]
        while waiting:
            op = waiting.pop()
            if not (op in used or op.type in _BLIND_TO_VALUES or _finds_reserved(op, reserved)):
                used.add(op)
                waiting += [x.op for x in op.inputs]

    specs = [tf.TensorSpec(x.shape, x.dtype) for x in like.values()]
    tf.function(trace, autograph=False).get_concrete_function(specs)
    return {name for name, x in inputs.items() if x.op in used}


def _finds_reserved(op: tf.Operation, reserved: int) -> bool:
    if op.type not in ("Equal", "NotEqual"):
        return False
    ids, other = op.inputs[0].op, tf.get_static_value(op.inputs[1])
    while ids.type in _KEEPING_VALUES:
        ids = ids.inputs[0].op
    return ids.type == "Placeholder" and other is not None and bool((other < reserved).all())
