"""What all optimizers share: clipping, the rate, Lookahead and a moving average of the weights."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated

import pydantic
import tensorflow as tf

from pipeline.schema import NonNegative, Positive, Switch
from training import trees
from training.optimizers.lookahead import Lookahead
from training.optimizers.plateau import Plateau
from training.optimizers.schedules import RateSchedule
from training.runs.checkpoints import AVERAGE
from training.trees import Tree

Slots = dict[str, tf.Tensor]
_CONSTANT = RateSchedule()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """A subclass gives the slots of one variable, and the direction to move it against.

    An option that is not set adds nothing to the state or to the graph.

    Attributes:
        learning_rate: The size of a step.
        schedule: A factor on the rate, by step or round.
        plateau: A factor on the rate that falls when a metric stalls.
        clipvalue: Bounds each entry of a gradient.
        clipnorm: Then bounds the norm of each variable's gradient.
        global_clipnorm: Then bounds the norm of them all together.
        lookahead: Keeps slow weights, to which training returns now and then.
        moving_average: The decay of an average of the weights, which is what gets served.
    """

    learning_rate: NonNegative = 0.001
    schedule: RateSchedule = _CONSTANT
    plateau: Switch[Plateau] = None
    clipvalue: Positive | None = None
    clipnorm: Positive | None = None
    global_clipnorm: Positive | None = None
    lookahead: Switch[Lookahead] = None
    moving_average: Annotated[Positive, pydantic.Field(lt=1)] | None = None

    def slots(self, value: tf.Tensor) -> Slots:
        return {}

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        """`step` counts from 1."""
        raise NotImplementedError

    def initialize(self, weights: Tree, untrained: Tree | None = None) -> Tree:
        """Of the `untrained` weights it keeps only a moving average; see `average`."""
        slots = {name: self.slots(value) for name, value in weights.items()}
        state = {"step": tf.zeros([], tf.int64), "slots": slots}
        if self.plateau:
            state["plateau"] = self.plateau.initialize()
        if self.lookahead:
            state["slow"] = dict(weights)
        if self.moving_average:
            statistics = {name: x for name, x in (untrained or {}).items() if x.dtype.is_floating}
            state[AVERAGE] = weights | statistics
        return state

    def evaluated(self, state: Tree, row: Mapping[str, float]) -> Tree:
        """The state after an evaluation: the very same object, unless that changes it."""
        if not self.plateau:
            return state
        return {**state, "plateau": self.plateau.evaluated(state["plateau"], row)}

    @property
    def rate_varies(self) -> bool:
        return self.plateau is not None or self.schedule != _CONSTANT

    def rate(self, state: Tree, now: tf.Tensor) -> tf.Tensor | float:
        """The learning rate in step or round `now`, which counts from 1."""
        rate = self.learning_rate * self.schedule.factor(now)
        return rate * state["plateau"]["factor"] if self.plateau else rate

    def apply(
        self, state: Tree, weights: Tree, gradients: Tree, round: tf.Tensor | None = None
    ) -> tuple[Tree, Tree]:
        """The next state, and `weights` with those that have a gradient moved.

        The schedule goes by `round` if that is given, and else by the optimizer's own steps.
        """
        step = state["step"] + 1
        rate = self.rate(state, step if round is None else round)
        moved, slots = {}, {}
        for name, gradient in self._clipped(gradients).items():
            direction, slots[name] = self.direction(
                weights[name], gradient, state["slots"][name], tf.cast(step, tf.float32)
            )
            moved[name] = weights[name] - rate * direction
        state = {**state, "step": step, "slots": slots}
        if self.lookahead:
            state["slow"], moved = self.lookahead.apply(state["slow"], moved, step)
        if self.moving_average:
            state = self.average(state, moved)
        return state, weights | moved

    def average(self, state: Tree, latest: Tree) -> Tree:
        """The state with these values of its step in their moving averages, if it keeps any.

        A trainer calls this for what no gradient moves. Averaged weights need averaged batch-norm
        statistics, as the latest describe the activations of other weights.
        """
        if not self.moving_average:
            return state
        latest = {name: value for name, value in latest.items() if name in state[AVERAGE]}
        before = trees.select(state[AVERAGE], list(latest))
        after = _averaged(before, latest, self.moving_average, state["step"])
        return {**state, AVERAGE: state[AVERAGE] | after}

    def _clipped(self, gradients: Tree) -> Tree:
        if most := self.clipvalue:
            gradients = {name: tf.clip_by_value(x, -most, most) for name, x in gradients.items()}
        if most := self.clipnorm:
            gradients = {name: _within(x, most) for name, x in gradients.items()}
        if self.global_clipnorm and gradients:
            gradients = _within(gradients, self.global_clipnorm)
        return gradients


def _within(tree: Tree, most: float) -> Tree:
    return trees.scale(tree, most / tf.maximum(trees.norm(tree), most))


def _averaged(average: Tree, weights: Tree, decay: float, step: tf.Tensor) -> Tree:
    """Corrected for bias as Adam's moments are, so that the random start has no part in it."""
    share = (1 - decay) / -tf.math.expm1(tf.cast(step, tf.float32) * math.log(decay))
    return trees.add(average, trees.scale(trees.subtract(weights, average), share))
