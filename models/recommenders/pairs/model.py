"""Looks up a user's and an item's vectors, and has a model family match them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import ops

from models.recommenders.pairs.roles import Roles, negative
from models.recommenders.slots import Slots
from models.spec import Spec

#: From a user's vector [batch, 1, n] and items' [batch, items, m] to scores [batch, items, 1].
Match = Callable[[Any, Any], Any]


class PairModel(keras.Model):
    """Scores an example's item and then, if the features hold any, each of its negatives.

    In training it also gives each example's penalty: `l2` times the squares of the vectors that it
    looked up. One on the tables themselves would depend on which of their rows a trainer passes.
    """

    def __init__(self, spec: Spec, roles: Roles, slots: Slots, match: Match, l2: float) -> None:
        super().__init__()
        self._roles, self._slots, self._l2 = roles, slots, l2
        self.any_length_inputs = self._embedded = frozenset(spec.sizes)
        self._widths = {
            name: slots.width(name) if name in spec.sizes else math.prod(x.shape[1:])
            for name, x in spec.inputs.items()
        }
        sides = [
            keras.Input((count, sum(self._widths[n] for n in side)), dtype=self.compute_dtype)
            for count, side in ((1, roles.user_side), (None, roles.item_side))
        ]
        self._match = keras.Model(sides, match(*sides))
        self.built = True

    def call(self, features: Mapping[str, Any], training: bool = False) -> Any:
        user, penalty = self._side(self._roles.user_side, features)
        items, more = self._side(self._roles.item_side, features)
        if (drawn := features.get(negative(self._roles.item))) is not None:
            others, theirs = self._side(self._roles.item_side, features, drawn.shape[1])
            items, more = ops.concatenate([items, others], axis=1), more + theirs
        scores = ops.squeeze(self._match([user, items], training=training), axis=-1)
        return (scores, self._l2 * (penalty + more)) if training else scores

    def _side(
        self, names: Sequence[str], features: Mapping[str, Any], negatives: int = 0
    ) -> tuple[Any, Any]:
        """Returns the features' vectors end to end, and the sum of squares of those from tables."""
        parts, squares = [], ops.zeros(())
        for name in names:
            x = self._slots.vector(name, features, negative(name) if negatives else None)
            parts.append(ops.reshape(x, (-1, negatives or 1, self._widths[name])))
            if self._l2 and name in self._embedded:
                squares += ops.sum(ops.square(ops.cast(parts[-1], "float32")), axis=(1, 2))
        return ops.concatenate(parts, axis=-1), squares
