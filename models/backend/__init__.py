"""The back end does what `keras.ops` cannot: it compiles, differentiates, loops and draws.

All other mathematics is written in `keras.ops`. These names come from the framework that Keras runs
on, which `training.backends` chooses.
"""

from typing import TYPE_CHECKING

import keras

if TYPE_CHECKING or keras.backend.backend() != "jax":
    from models.backend import graphs as _traces
    from models.backend import tensorflow as _framework
    from models.backend.tensorflow import RowVariable as RowVariable
    from models.backend.tensorflow import Tensor as Tensor
    from models.backend.tensorflow import building as building
else:
    from models.backend import jax as _framework
    from models.backend import jaxprs as _traces
    from models.backend.jax import RowVariable as RowVariable
    from models.backend.jax import Tensor as Tensor
    from models.backend.jax import building as building

NAME = _framework.NAME
VERSIONS = _framework.VERSIONS
TRANSIENT_ERRORS = _framework.TRANSIENT_ERRORS
ExecutionError = _framework.ExecutionError
execution_error = _framework.execution_error

has_gpu = _framework.has_gpu
only_cpus = _framework.only_cpus
profile = _framework.profile
xla_trains_max_pooling = _framework.xla_trains_max_pooling

as_tensor = _framework.as_tensor
compile = _framework.compile
eager = _framework.eager
eval_shape = _framework.eval_shape
in_xla = _framework.in_xla
jit = _framework.jit
value_and_grad = _framework.value_and_grad

fori_loop = _framework.fori_loop
scan = _framework.scan

fold_in = _framework.fold_in
normal = _framework.normal
uniform = _framework.uniform

bitcast = _framework.bitcast
exact_matmul = _framework.exact_matmul
exact_products = _framework.exact_products
gather = _framework.gather
unique_inverse = _framework.unique_inverse

constants = _traces.constants
control_flow = _traces.control_flow
effects = _traces.effects
used_inputs = _traces.used_inputs
