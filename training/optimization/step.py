"""Defines a central step as two pure halves. Between them, a trainer sums over its replicas."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from keras import ops

from models import backend
from models.backend import Tensor
from models.freezing import matching
from models.task import Task, Weights
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from training import gradients, trees
from training.optimization import loss_scale
from training.optimization.config import StepKeys
from training.optimizers import Optimizer
from training.runs.writers import Row
from training.tables import layout, sparse_rows, usage
from training.tables.plan import Plan
from training.trees import Tree

DIRECTORIES = "directories"
#: The learning rates are inputs of a compiled step, so trials can share it. No checkpoint has them.
RATES = "rates"
_SCALE, _EMBEDDING = "loss_scale", "embedding_optimizer"


@dataclasses.dataclass(frozen=True)
class Step:
    """Steps a state that holds `weights`, the count of `step`s taken, and whatever else it needs.

    Some of its rows may stand in for each table of the `plan`.
    """

    task: Task
    optimizer: Optimizer
    settings: StepKeys
    seed: int
    replicas: int
    plan: Plan = dataclasses.field(default_factory=Plan)

    def __post_init__(self) -> None:
        rows, parts = self.settings.batch_size // self.replicas, self.task.recipe.micro_batches
        if rows % parts:
            raise InputError(
                f"central.micro_batches: a replica's {rows} examples do not divide into {parts} "
                f"parts. Make central.batch_size a multiple of {parts * self.replicas}."
            )
        if self.replicas > 1:
            self.task.check_separable("central.replicas")
        self._multiplied({})  # Refuses a pattern that matches nothing.

    def initialize(self) -> Tree:
        task = self.task
        state = {"step": ops.zeros([], "int64"), **self._started(task.initial_weights())}
        state[RATES] = self.rates({})
        if gradients.needs_scale(task):
            state[_SCALE] = loss_scale.initialize()
        for name, keys in task.directories.items():
            if name in task.trainable:
                state.setdefault(DIRECTORIES, {})[keys] = usage.initialize(task.tables[name])
        return state

    def rates(self, others: Mapping[str, float]) -> Tree:
        """Returns a state's learning rates: the optimizers' own, but for `others`."""
        own = {key: others.get(key, each.learning_rate) for key, each in self._optimizers.items()}
        return trees.as_tensors({key: np.float32(rate) for key, rate in own.items()})

    def split(self, state: Tree) -> tuple[Tree, dict[str, Tree]]:
        """Splits a state into what a step takes whole, and by weight what it takes by rows."""
        return layout.split(state, [*self.plan.tables, *self.task.directories.values()])

    def first_rows(self, table: str, vectors: Tensor) -> Tree:
        """Returns a table's part of the state for new rows, with fresh optimizer slots."""
        return self.split(self._started({table: vectors}))[1][table]

    def with_samples(self, state: Tree, batch: Batch, replica: Tensor) -> Batch:
        return self.task.with_samples(batch, self._seed(state, replica))

    def gradients(
        self, state: Tree, batch: Batch, replica: Tensor, spread: gradients.Spread | None = None
    ) -> gradients.Gradients:
        """Returns one replica's part of the global batch's gradient, which float16 may overflow."""
        seed, examples = self._seed(state, replica), float(self.settings.batch_size)
        scale = state[_SCALE]["scale"] if _SCALE in state else None
        return gradients.compute(
            self.task,
            state["weights"],
            batch,
            seed,
            examples,
            scale,
            is_padded=False,
            spread=spread,
        )

    def update(self, state: Tree, grads: Weights, assigned: Weights) -> Tree:
        """Returns the next state, from the replicas' summed gradients and mean `assigned` weights.

        The gradient of a table of the plan comes as `SparseRows`.
        """
        step, weights = state["step"] + 1, state["weights"] | assigned
        grads, rates = self._multiplied(grads), state[RATES]
        optimizer = self.optimizer.with_rate(rates["optimizer"]).constrained(self.task.constraints)
        summed = {name: sparse_rows.summed(x, weights[name]) for name, x in grads.items()}
        new: Tree = {}
        if own := self.plan.optimizer:
            rated = dataclasses.replace(own, inner=own.inner.with_rate(rates[_EMBEDDING]))
            new[_EMBEDDING], weights = rated.apply(state[_EMBEDDING], weights, grads, step)
        new["optimizer"], weights = optimizer.apply(
            state["optimizer"], weights, self._main(summed), step
        )
        untrained = trees.select(weights, self.task.untrained)
        new["optimizer"] = optimizer.average(new["optimizer"], untrained)
        new["weights"] = weights
        if _SCALE in state:
            # One replica's overflow is in the sum, so all of them skip the same steps.
            skip = loss_scale.overflowed(summed, state[_SCALE]["scale"])
            new = trees.where(skip, trees.select(state, list(new)), new)
            new[_SCALE] = loss_scale.advance(state[_SCALE], skip)
        return {**state, **new, "step": step}

    def evaluated(self, state: Tree, row: Row) -> Tree:
        """Returns the state after an evaluation, which is the same object if nothing changed."""
        after = {key: each.evaluated(state[key], row) for key, each in self._optimizers.items()}
        return state if all(after[key] is state[key] for key in after) else state | after

    def metrics(self, state: Tree) -> Row:
        """Returns the columns for the row of metrics that ends with `state`."""
        row: dict[str, float] = {}
        for key, optimizer in self._optimizers.items():
            if optimizer.rate_varies:
                column = key.replace("optimizer", "learning_rate")
                rated = optimizer.with_rate(state[RATES][key])
                row[column] = float(rated.rate(state[key], state["step"]))
        if _SCALE in state:
            row["loss_scale"] = float(state[_SCALE]["scale"])
            row["skipped_steps"] = int(state[_SCALE]["skipped"])
        for keys, own in state.get(DIRECTORIES, {}).items():
            totals = zip(usage.TOTALS, np.asarray(own["totals"]).tolist(), strict=True)
            row |= {f"{keys.split('/')[-2]}/{name}": total for name, total in totals}
        return row

    @property
    def _optimizers(self) -> dict[str, Optimizer]:
        own = self.plan.optimizer
        return {"optimizer": self.optimizer, **({_EMBEDDING: own.inner} if own else {})}

    def _started(self, weights: Weights) -> Tree:
        untrained = {name: weights[name] for name in self.task.untrained if name in weights}
        opt_state = self.optimizer.initialize(self._main(weights), untrained)
        state: Tree = {"weights": weights, "optimizer": opt_state}
        if own := self.plan.optimizer:
            state[_EMBEDDING], state["weights"] = own.initialize(weights)
        return state

    def _main(self, tree: Weights) -> Weights:
        """Selects the entries that the main optimizer updates."""
        others = self.plan.optimizer.tables if self.plan.optimizer else ()
        return {n: tree[n] for n in self.task.trainable if n in tree and n not in others}

    def _seed(self, state: Tree, replica: Tensor) -> Tensor:
        run_seed = np.random.SeedSequence([self.seed, 1]).generate_state(2).view(np.int32)
        draw = state["step"] * self.replicas + ops.cast(replica, "int64")
        return backend.fold_in(ops.convert_to_tensor(run_seed), draw)

    def _multiplied(self, grads: Weights) -> Weights:
        chosen = [
            (matching([pattern], self.task.trainable, "central.gradient_multipliers"), factor)
            for pattern, factor in (self.settings.gradient_multipliers or {}).items()
        ]
        factors = {name: math.prod(x for names, x in chosen if name in names) for name in grads}
        return {
            n: x if factors[n] == 1 else sparse_rows.scaled(x, factors[n]) for n, x in grads.items()
        }
