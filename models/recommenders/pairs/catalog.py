"""Records who has which items, and draws negatives from the others in static shapes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from keras import ops

from models.recommenders.pairs.roles import Roles, negative
from models.spec import Spec
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID
from pipeline.errors import InputError


class Catalog:
    """Indexes the users and items of some batches. Users outside the vocabulary have no items.

    Args:
        nodes: Whether users and items are the same things, so that none is its own negative.

    Attributes:
        counts: How many examples have each item's id.
    """

    def __init__(
        self, spec: Spec, roles: Roles, batches: Iterable[Mapping[str, Any]], *, nodes: bool
    ) -> None:
        self._roles, users, size = roles, spec.sizes[roles.user], spec.sizes[roles.item]
        self._items, self.counts = size - FIRST_KNOWN_ID, np.zeros(size, np.int64)
        item_tables: dict[str, np.ndarray] = {}
        pairs = [np.arange(FIRST_KNOWN_ID, size if nodes else 0) * (size + 1)]
        for features in batches:
            user, item = (np.asarray(features[n], np.int64) for n in (roles.user, roles.item))
            for name in roles.item_side[1:]:
                values = np.asarray(features[name])
                if name not in item_tables:
                    blank = MISSING_ID if name in spec.sizes else 0
                    item_tables[name] = np.full((size, *values.shape[1:]), blank, values.dtype)
                self._note(spec, name, item_tables[name], item, values)
            np.add.at(self.counts, item, 1)
            pairs.append(np.unique((user * size + item)[np.minimum(user, item) >= FIRST_KNOWN_ID]))
        owners, known = np.divmod(np.unique(np.concatenate(pairs)), size)
        starts = np.searchsorted(owners, np.arange(users + 1))
        # For each user's items in order: how many items below it the user does not have.
        gaps = known - FIRST_KNOWN_ID - (np.arange(len(known)) - starts[owners])
        self._depth = int(np.diff(starts).max()).bit_length()
        # A finished search still looks at the place after its range.
        self._gaps = ops.convert_to_tensor(np.append(gaps, 0), "int32")
        self._starts = ops.convert_to_tensor(starts, "int32")
        self._item_tables = {name: ops.convert_to_tensor(x) for name, x in item_tables.items()}

    def choices(self, features: Mapping[str, Any]) -> Any:
        """Returns how many items each example's negatives are drawn from."""
        return self._ranges(features)[-1]

    def negatives(self, features: Mapping[str, Any], draws: Any) -> dict[str, Any]:
        """Returns an item's features for each of the `draws` [batch, n] of 31 bits.

        It is uniform among the items that are neither the user's nor the example's own, and takes
        no retries: a bisection finds the r-th such item. With no choice, it is the example's own.
        """
        start, end, own, choices = (ops.expand_dims(x, 1) for x in self._ranges(features))
        place = ops.mod(draws, ops.maximum(choices, 1))
        place += ops.cast(place >= own, "int32")
        skipped = self._count(start, end, lambda gap, _: gap <= place)
        item = ops.expand_dims(features[self._roles.item], 1)
        ids = ops.where(choices > 0, FIRST_KNOWN_ID + place + skipped, item)
        others = {negative(name): ops.take(x, ids, axis=0) for name, x in self._item_tables.items()}
        return {negative(self._roles.item): ids, **others}

    def _ranges(self, features: Mapping[str, Any]) -> tuple[Any, ...]:
        """Returns each user's range of `_gaps`, the item's place, and the number of choices.

        The place is among the items that the user lacks, or past their end if it is not one.
        """
        user, item = features[self._roles.user], features[self._roles.item] - FIRST_KNOWN_ID
        start, end = ops.take(self._starts, user), ops.take(self._starts, user + 1)
        below = self._count(start, end, lambda gap, number: gap + number < item)
        is_known = ops.logical_and(
            start + below < end, ops.equal(ops.take(self._gaps, start + below) + below, item)
        )
        is_new = ops.logical_and(item >= 0, ops.logical_not(is_known))
        choices = self._items - (end - start) - ops.cast(is_new, "int32")
        return start, end, ops.where(is_new, item - below, self._items), choices

    def _count(self, start: Any, end: Any, holds: Any) -> Any:
        """Counts a user's first items for which `holds(gap, number)` is true, bit by bit."""
        count = ops.zeros_like(start)
        for bit in reversed(range(self._depth)):
            number = count + ((1 << bit) - 1)
            at = start + number
            passes = holds(ops.take(self._gaps, ops.minimum(at, end)), number)
            count = ops.where(ops.logical_and(at < end, passes), number + 1, count)
        return count

    def _note(
        self, spec: Spec, name: str, table: np.ndarray, item: np.ndarray, values: np.ndarray
    ) -> None:
        """A feature that varied within an item would tell an example's own from its negatives."""
        is_new = self.counts[item] == 0
        table[item[is_new]] = values[is_new]
        differs = (table[item] != values).reshape(len(item), -1).any(axis=1)
        if len(wrong := item[differs & (item >= FIRST_KNOWN_ID)]):
            vocabulary = spec.manifest.features[self._roles.item].vocabulary or []
            raise InputError(
                f"model.item_features: '{name}' has several values for the item "
                f"{vocabulary[wrong[0] - FIRST_KNOWN_ID][:60]!r}. List only what describes an item."
            )


def draws(count: int, *words: Any) -> Any:
    """Draws `count` numbers of 31 bits an example, from int32 words of which some are its own.

    A generator's stream would tie an example's draws to its batch, and to the device's algorithm.
    """
    state = ops.zeros((1, 1), "int32")
    for word in (*(ops.reshape(w, (-1, 1)) for w in words), np.arange(count, dtype=np.int32)[None]):
        # MurmurHash3's finalizer, with its constants as signed numbers.
        state = ops.bitwise_xor(state + 0x3C6EF372, word)
        state = _fold(_fold(_fold(state, 16) * -0x7A143595, 13) * -0x3D4D51CB, 16)
    return ops.bitwise_and(state, 0x7FFFFFFF)


def _fold(x: Any, bits: int) -> Any:
    """Returns x ^ x >> bits, as if unsigned."""
    return ops.bitwise_xor(x, ops.bitwise_and(ops.right_shift(x, bits), (1 << 32 - bits) - 1))
