"""This module reads TensorFlow's graphs, to tell what a function does without running it."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from models.backend.traced import Effects

_BLIND_TO_VALUES = ("Shape", "Size", "ZerosLike", "OnesLike")
_KEEPING_VALUES = ("Identity", "Cast", "Reshape", "ExpandDims", "Squeeze")
_CONTROL_FLOW = {"WhileBodyFuncGraph": "loop", "CondBranchFuncGraph": "branch"}
_CALLING_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_STATEFUL_DRAWS = ("Random", "Stateful", "Rng", "TruncatedNormal", "Multinomial")
_ASSIGNING = ("AssignVariable", "AssignAddVariable", "AssignSubVariable", "ResourceScatter")


def effects(function: Callable[..., Any], *arguments: Any) -> Effects:
    """Traces `function` on these tensors, and raises what a trace for training would."""
    leaves = tf.nest.flatten(arguments)

    def flat(*leaves: tf.Tensor) -> Any:
        return function(*tf.nest.pack_sequence_as(arguments, leaves))

    traced, fits_xla = tf.function(flat, jit_compile=True, autograph=False), True
    try:
        # Given tensors, XLA would take a size from their values, which it cannot in training.
        specs = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in leaves]
        traced.experimental_get_compiler_ir(*specs)("hlo_serialized")
    except (ValueError, tf.errors.OpError):  # If XLA was not the cause, the next trace fails too.
        traced, fits_xla = tf.function(flat, autograph=False), False
    concrete = traced.get_concrete_function(*leaves)
    kinds = _kinds_of_operation(concrete)
    # `StatefulPartitionedCall` only wraps other operations, which are listed themselves.
    hidden = [k for k in kinds if k.startswith(_STATEFUL_DRAWS + _ASSIGNING) and "Call" not in k]
    variables = frozenset(map(id, concrete.variables))
    return Effects(bool(hidden), bool(kinds & _CALLING_PYTHON), variables, fits_xla)


def constants(function: Callable[..., Any], *arguments: Any) -> list[bytes]:
    """Traces `function` anew, and returns its constants in a form that can be compared."""
    leaves = tf.nest.flatten(arguments)
    traced = tf.function(
        lambda x: function(*tf.nest.pack_sequence_as(arguments, x)), autograph=False
    )
    nodes = _operations(traced.get_concrete_function(leaves))
    return sorted(x.attr["value"].tensor.SerializeToString() for x in nodes if x.op == "Const")


def calls_python(concrete: Any) -> bool:
    """Says whether a concrete function calls back into Python, so that no export can hold it."""
    return bool(_kinds_of_operation(concrete) & _CALLING_PYTHON)


def control_flow() -> list[str]:
    """Lists the `loop`s and `branch`es around the code that is being traced, from the outside."""
    graph, around = tf.compat.v1.get_default_graph(), []
    while graph is not None:
        if kind := _CONTROL_FLOW.get(type(graph).__name__):
            around.append(kind)
        graph = getattr(graph, "outer_graph", None)
    return around[::-1]


def _kinds_of_operation(concrete: Any) -> set[str]:
    return {node.op for node in _operations(concrete)}


def _operations(concrete: Any) -> list[Any]:
    graph = concrete.graph.as_graph_def()
    bodies = graph.node, *(function.node_def for function in graph.library.function)
    return [node for body in bodies for node in body]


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
