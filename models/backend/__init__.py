"""The back end does what `keras.ops` cannot: it compiles, differentiates, loops and draws.

All other mathematics is written in `keras.ops`, so another framework needs only these names.
"""

from models.backend.graphs import calls_python, control_flow, effects, used_inputs
from models.backend.tensorflow import (
    TRANSIENT_ERRORS,
    VERSIONS,
    ExecutionError,
    RowVariable,
    Tensor,
    bitcast,
    compile,
    eval_shape,
    fold_in,
    fori_loop,
    gather,
    has_gpu,
    in_xla,
    jit,
    normal,
    only_cpus,
    profile,
    scan,
    uniform,
    unique_inverse,
    value_and_grad,
)

__all__ = [
    "TRANSIENT_ERRORS",
    "VERSIONS",
    "ExecutionError",
    "RowVariable",
    "Tensor",
    "bitcast",
    "calls_python",
    "compile",
    "control_flow",
    "effects",
    "eval_shape",
    "fold_in",
    "fori_loop",
    "gather",
    "has_gpu",
    "in_xla",
    "jit",
    "normal",
    "only_cpus",
    "profile",
    "scan",
    "uniform",
    "unique_inverse",
    "used_inputs",
    "value_and_grad",
]
