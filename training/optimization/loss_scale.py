"""Scales the loss: Micikevicius et al. 2018, "Mixed Precision Training", arXiv:1710.03740.

Small gradients vanish in float16 unless the loss is scaled up, and large ones overflow if it is
scaled too far. So the scale halves at each overflow, and doubles after a long run without one.
"""

from keras import ops

from models.backend import Tensor
from training import trees
from training.trees import Tree

FIRST, GREATEST = 2.0**15, 2.0**24
#: What is not finite even at this scale has diverged. It is let through, for the trainer to report.
LEAST = 2.0**-8
STEPS_TO_GROW = 2000


def initialize() -> Tree:
    # The streak is a float, as parameter servers add up every worker's change to an integer.
    return {
        "scale": ops.convert_to_tensor(FIRST),
        "streak": ops.convert_to_tensor(0.0),
        "skipped": ops.zeros([], "int64"),  # A GPU holds no variable of int32.
    }


def overflowed(gradients: Tree, scale: Tensor) -> Tensor:
    """Tells whether `gradients` are not finite, while a lower scale might give ones that are."""
    return ~trees.all_finite(gradients) & (scale > LEAST)


def advance(state: Tree, skipped: Tensor) -> Tree:
    streak = ops.where(skipped, 0.0, state["streak"] + 1)
    factor = ops.where(skipped, 0.5, ops.where(streak >= STEPS_TO_GROW, 2.0, 1.0))
    return {
        "scale": ops.minimum(state["scale"] * factor, GREATEST),
        "streak": streak % STEPS_TO_GROW,
        "skipped": state["skipped"] + ops.cast(skipped, "int64"),
    }
