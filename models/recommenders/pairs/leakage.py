"""Finds target leakage: features on the user's side that tell which item is the example's own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from models.recommenders.pairs.roles import Roles
from pipeline.encoders.base import FIRST_KNOWN_ID

#: A column of the item may have a few stray values, as where a film's year was corrected.
_STRAY_SHARE = 0.05
#: With fewer changes to expect, an item's rows may agree by chance.
_LEAST_EXPECTED = 10


def leaking(
    names: Sequence[str],
    roles: Roles,
    sizes: Mapping[str, int],
    batches: Iterable[Mapping[str, Any]],
) -> list[str]:
    """Returns the `names` that change among a user's rows, and hardly ever among an item's."""
    changes = {(n, key): _Changes(sizes[key]) for n in names for key in (roles.user, roles.item)}
    for features in batches if names else ():
        for (name, key), each in changes.items():
            each.add(np.asarray(features[key]), np.asarray(features[name]))
    leaks = []
    for name in names:
        by_user, by_item = changes[name, roles.user], changes[name, roles.item]
        expected = by_item.repeats * by_user.count / max(by_user.repeats, 1)
        if expected >= _LEAST_EXPECTED and by_item.count <= _STRAY_SHARE * expected:
            leaks.append(name)
    return leaks


class _Changes:
    """Counts the rows that repeat an id, and those whose value differs from the id's first."""

    def __init__(self, ids: int) -> None:
        self._firsts = np.full(ids, np.nan)
        self.repeats = self.count = 0

    def add(self, ids: np.ndarray, values: np.ndarray) -> None:
        values = values.reshape(len(ids), -1)[ids >= FIRST_KNOWN_ID]
        ids = ids[ids >= FIRST_KNOWN_ID]
        hashes = (values * np.random.default_rng(0).random(values.shape[1])).sum(axis=1)
        distinct, places = np.unique(ids, return_index=True)
        is_new = np.isnan(self._firsts[distinct])
        self._firsts[distinct[is_new]] = hashes[places[is_new]]
        self.repeats += len(ids) - int(is_new.sum())
        self.count += int((hashes != self._firsts[ids]).sum())
