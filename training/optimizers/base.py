"""Holds what all optimizers share: clipping, the rate, Lookahead and a moving average."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NotRequired, Self, TypedDict

import pydantic
from keras import ops

from models.backend import Tensor
from pipeline.schema import NonNegative, Positive, Switch
from training import trees
from training.optimizers.lookahead import Lookahead
from training.optimizers.plateau import Plateau
from training.optimizers.schedules import RateSchedule
from training.trees import Tree

Slots = dict[str, Tensor]
_CONSTANT = RateSchedule()


class OptState(TypedDict):
    """Holds an optimizer's state. An option that is not set adds nothing to it.

    Attributes:
        step: The number of steps taken.
        slots: For each weight, its moments or other accumulators.
        plateau: The factor on the rate, and the patience that is left.
        slow: Lookahead's slow weights.
        average: The moving average of the weights.
    """

    step: Tensor
    slots: dict[str, Slots]
    plateau: NotRequired[Tree]
    slow: NotRequired[Tree]
    average: NotRequired[Tree]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """Updates weights. A subclass gives one variable's slots, and the direction of its update.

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

    #: These are applied to a weight after each step, as in Keras. See `constrained`.
    constraints: ClassVar[Mapping[str, Callable[[Tensor], Tensor]]] = {}

    def with_rate(self, learning_rate: Any) -> Self:
        """Returns a copy whose rate may be a tensor, and so an input of a compiled function."""
        return self._with("learning_rate", learning_rate)

    def constrained(self, constraints: Mapping[str, Callable[[Tensor], Tensor]]) -> Self:
        """Returns a copy that keeps the weights of these names within their constraints."""
        return self._with("constraints", constraints)

    def slots(self, value: Tensor) -> Slots:
        return {}

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        """Returns what `step`, counted from 1, subtracts at a rate of 1, and the next slots."""
        raise NotImplementedError

    def initialize(self, weights: Tree, untrained: Tree | None = None) -> OptState:
        """Returns the first state. It holds only a moving average of the `untrained` weights."""
        slots = {name: self.slots(value) for name, value in weights.items()}
        state: OptState = {"step": ops.zeros([], "int64"), "slots": slots}
        if self.plateau:
            state["plateau"] = self.plateau.initialize()
        if self.lookahead:
            state["slow"] = dict(weights)
        if self.moving_average:
            statistics = {name: x for name, x in (untrained or {}).items() if trees.is_float(x)}
            state["average"] = weights | statistics
        return state

    def evaluated(self, state: OptState, row: Mapping[str, float]) -> OptState:
        """Returns the state after an evaluation, which is the same object if nothing changed."""
        if not self.plateau:
            return state
        return {**state, "plateau": self.plateau.evaluated(state["plateau"], row)}

    @property
    def rate_varies(self) -> bool:
        return self.plateau is not None or self.schedule != _CONSTANT

    def rate(self, state: Mapping[str, Any], now: Tensor) -> Tensor | float:
        """Returns the learning rate in step or round `now`, which counts from 1."""
        rate = self.learning_rate * self.schedule.factor(now)
        return rate * state["plateau"]["factor"] if self.plateau else rate

    def apply(
        self, state: OptState, weights: Tree, gradients: Tree, round: Tensor | None = None
    ) -> tuple[OptState, Tree]:
        """Returns the next state, and `weights` with those that have a gradient moved.

        The schedule goes by `round` if that is given, and else by the optimizer's own steps.
        """
        step = state["step"] + 1
        rate = self.rate(state, step if round is None else round)
        updated, slots = {}, {}
        for name, gradient in self._clipped(gradients).items():
            direction, slots[name] = self.direction(
                weights[name], gradient, state["slots"][name], ops.cast(step, "float32")
            )
            updated[name] = weights[name] - rate * direction
            if name in self.constraints:
                updated[name] = self.constraints[name](updated[name])
        state = {**state, "step": step, "slots": slots}
        if self.lookahead:
            state["slow"], updated = self.lookahead.apply(state["slow"], updated, step)
        if self.moving_average:
            state = self.average(state, updated)
        return state, weights | updated

    def average(self, state: OptState, latest: Tree) -> OptState:
        """Adds the `latest` values to their moving averages, if the state keeps any.

        A trainer calls this for what no gradient moves. Averaged weights need averaged batch-norm
        statistics, as the latest describe the activations of other weights.
        """
        if not self.moving_average:
            return state
        latest = {name: value for name, value in latest.items() if name in state["average"]}
        before = trees.select(state["average"], list(latest))
        after = _averaged(before, latest, self.moving_average, state["step"])
        return {**state, "average": state["average"] | after}

    def _with(self, name: str, value: Any) -> Self:
        changed = copy.copy(self)
        object.__setattr__(changed, name, value)
        return changed

    def _clipped(self, gradients: Tree) -> Tree:
        if most := self.clipvalue:
            gradients = {name: ops.clip(x, -most, most) for name, x in gradients.items()}
        if most := self.clipnorm:
            gradients = {name: _within(x, most) for name, x in gradients.items()}
        if self.global_clipnorm and gradients:
            gradients = _within(gradients, self.global_clipnorm)
        return gradients


def _within(tree: Tree, most: float) -> Tree:
    return trees.scale(tree, most / ops.maximum(trees.norm(tree), most))


def _averaged(average: Tree, weights: Tree, decay: float, step: Tensor) -> Tree:
    """Corrects for bias as Adam does, so that the random start has no part in the average."""
    share = (1 - decay) / -ops.expm1(ops.cast(step, "float32") * math.log(decay))
    return trees.add(average, trees.scale(trees.subtract(weights, average), share))
