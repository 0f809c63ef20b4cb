"""Implements `central.embedding_optimizer`, which runs any optimizer on the rows of a step."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras import ops

from models.backend import Tensor
from pipeline.plugins.registry import Registry
from pipeline.schema import NonNegative
from training import optimizers
from training.optimizers.base import Optimizer, Slots
from training.optimizers.classic import Adagrad
from training.tables import sparse_rows
from training.tables.kfac import KFacBlock
from training.trees import Tree

OPTIMIZERS = Registry(
    "optimizer",
    {
        **optimizers.OPTIMIZERS.entries,
        "rowwise_adagrad": f"{__name__}:RowwiseAdagrad",
        "riemannian_sgd": f"{__name__}:RiemannianSGD",
    },
)

#: How far from its centre a point of the Poincaré ball may lie.
BALL = 1 - 1e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowwiseAdagrad(Adagrad):
    """Keeps one accumulator a row, of its mean squared gradient, and so needs no second table."""

    def slots(self, value: Tensor) -> Slots:
        return super().slots(value[:, :1])

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        v = slots["v"] + ops.mean(ops.square(gradient), axis=1, keepdims=True)
        return gradient / ops.sqrt(v + self.epsilon), {"v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RiemannianSGD(Optimizer):
    """Follows Nickel and Kiela 2017, arXiv:1705.08039, equation 5, on the Poincaré ball."""

    learning_rate: NonNegative = 3.0

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        return ops.square(1 - _squared_norms(value)) / 4 * gradient, slots


@dataclasses.dataclass(frozen=True)
class TableOptimizer:
    """Updates tables. Its state for each row lies under the table's name, and nothing else does.

    Attributes:
        tables: The names of those that it moves.
        blocks: For each, if it preconditions their gradients.
    """

    inner: Optimizer
    tables: tuple[str, ...]
    max_norm: float | None = None
    blocks: Mapping[str, KFacBlock] = dataclasses.field(default_factory=dict)

    def initialize(self, weights: Tree) -> tuple[Tree, Tree]:
        """Returns the first state, and `weights` within `max_norm`, for any rows of any tables."""
        own = {name: weights[name] for name in self.tables if name in weights}
        state: Any = self.inner.initialize(own)
        if self.blocks:
            state["kfac"] = {}
            for name, values in own.items():
                state["kfac"][name] = self.blocks[name].for_rows(values)
                state["kfac"][_shared(name)] = self.blocks[name].for_table(values.shape[1])
        return state, self._constrained(weights)

    def apply(
        self, state: Any, weights: Tree, gradients: Mapping[str, Any], step: Tensor
    ) -> tuple[Tree, Tree]:
        """Works like `Optimizer.apply`. `gradients` holds sparse rows for each of its tables."""
        grads, factors = {}, dict(state.get("kfac", {}))
        for name in self.tables:
            if block := self.blocks.get(name):
                grads[name], factors[name], factors[_shared(name)] = block.precondition(
                    factors[name], factors[_shared(name)], gradients[name], state["step"] + 1
                )
            else:
                grads[name] = sparse_rows.summed(gradients[name], weights[name])
        state, weights = self.inner.apply(state, weights, grads, step)
        return state | ({"kfac": factors} if self.blocks else {}), self._constrained(weights)

    def _constrained(self, weights: Tree) -> Tree:
        if not (most := self.max_norm):
            return weights
        return weights | {
            name: x * (most / ops.maximum(ops.sqrt(_squared_norms(x)), most))
            for name, x in weights.items()
            if name in self.tables
        }


def _shared(table: str) -> str:
    return f"{table}:all"


def _squared_norms(rows: Tensor) -> Tensor:
    return ops.sum(ops.square(rows), axis=1, keepdims=True)
