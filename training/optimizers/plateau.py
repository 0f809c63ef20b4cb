"""Lowers the learning rate when a metric stops improving."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
import pydantic
from keras import ops

from pipeline import schema
from pipeline.errors import InputError
from training.control.config import Stalling
from training.trees import Tree


class Plateau(Stalling):
    """Lowers the rate after so many evaluations without a gain.

    Attributes:
        factor: Multiplies the rate, after `patience` evaluations with no gain of `min_delta`.
        patience: Evaluations without a gain before a reduction.
        min_delta: A gain beats the best score by more than this.
        cooldown: How many evaluations after that do not count against the patience.
        min_factor: The least that all reductions together multiply the rate by.
    """

    factor: Annotated[schema.Positive, pydantic.Field(lt=1)] = 0.5
    patience: schema.Count = 2
    min_delta: schema.NonNegative = 1e-4
    cooldown: schema.Whole = 0
    min_factor: schema.Share = 0.0

    def initialize(self) -> Tree:
        return _state(factor=1, best=math.inf, waited=0, cooling=0)

    def evaluated(self, state: Tree, row: Mapping[str, float]) -> Tree:
        if self.column not in row:  # As with the AUC of a split that has only one class.
            raise InputError(
                f"The optimizer's plateau.metric: the validation split gave no '{self.metric}'. "
                "Watch loss, and start again with --overwrite."
            )
        factor, best, waited, cooling = (
            float(state[key]) for key in ("factor", "best", "waited", "cooling")
        )
        # Rounded as `best` was, so that an unchanged score is never a gain.
        cost = float(np.float32(self.cost(row)))
        if self.is_gain(cost, best):
            best, waited = cost, 0
        elif not cooling:
            waited += 1
        cooling = max(cooling - 1, 0)
        if waited >= self.patience:
            factor, waited, cooling = max(factor * self.factor, self.min_factor), 0, self.cooldown
        return _state(factor=factor, best=best, waited=waited, cooling=cooling)


def _state(**values: float) -> Tree:
    return {key: ops.convert_to_tensor(value, "float32") for key, value in values.items()}
