"""A Keras model is called inside this scope, which makes it a pure function."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from models import backend

_SEED_STATE = "seed_generator_state"
#: The numbers of seed generators that belong to no layer begin here.
_FIRST_UNTRACKED = 1 << 20


class CallScope(keras.StatelessScope):
    """Gives a model's variables other values for one call, and records what it assigns.

    Keras keeps random state in variables that are no weights: one for each `SeedGenerator`, and a
    global one for draws without a seed. All are derived from `seed`, which leaves no hidden state
    for a resume or a retry to lose.

    Attributes:
        assigned: The last value that was assigned to each weight, by the id of its variable.
    """

    #: Tells `keras_on_jax` that a draw without a seed is safe here.
    derives_seeds = True

    def __init__(
        self,
        model: keras.Model,
        weights: Iterable[tuple[keras.Variable, Any]],
        seed: Any,
        *,
        training: bool,
    ) -> None:
        # The global generator may be made within the call, and must not get a value from a trace.
        super().__init__(collect_losses=True, initialize_variables=False)
        self.assigned: dict[int, Any] = {}
        self._seed, self._given = seed, {}
        self._numbers = {id(v): number for number, v in enumerate(model.non_trainable_variables)}
        self._untracked = _FIRST_UNTRACKED
        self._metrics = set(map(id, model.metrics_variables))
        self._depth = len(backend.control_flow()) if training else None
        for variable, value in weights:
            self._given[id(variable)] = ops.convert_to_tensor(value, variable.dtype)
            super().add_update((variable, self._given[id(variable)]))

    def get_current_value(self, variable: keras.Variable) -> Any:
        value, number = super().get_current_value(variable), self._numbers.get(id(variable))
        if value is not None:
            return value
        if variable.name != _SEED_STATE:
            # The model's metrics are not reported, so each call finds them reset.
            is_metric = id(variable) in self._metrics
            return ops.zeros(variable.shape, variable.dtype) if is_metric else None
        if number is None:
            number = self._untracked = self._untracked + 1
        salted = ops.bitwise_xor(self._seed, np.array([number, 0], np.int32))
        value = ops.cast(salted, variable.dtype)
        super().add_update((variable, value))
        return value

    def add_update(self, update: tuple[keras.Variable, Any]) -> None:
        variable, value = update
        if id(variable) in self._metrics:
            return
        self._check_control_flow(variable)
        if (given := self._given.get(id(variable))) is not None:
            # As under `fit`, no gradient passes an assignment, and a weight's gradient is taken at
            # the value that it has when it is used.
            value = self.assigned[id(variable)] = ops.stop_gradient(value)
            if variable.trainable:
                value = value + (given - ops.stop_gradient(given))
        super().add_update((variable, value))

    def _check_control_flow(self, variable: keras.Variable) -> None:
        """Refuses an update that cannot leave its loop or branch, since it is a plain value."""
        around = [] if self._depth is None else backend.control_flow()[self._depth :]
        if around and id(variable) in self._given:
            raise NotImplementedError(
                f"{variable.path} is assigned to inside a {around[-1]} on tensors. Return its new "
                "value from there, or choose it with keras.ops.where, and assign it afterwards."
            )
        if "loop" in around:
            raise NotImplementedError(
                "it draws inside a loop on tensors, where every turn would get the same numbers. "
                "Draw for all turns before the loop."
            )
