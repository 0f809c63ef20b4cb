"""Gives a dynamic table's rows to the ids that training meets, and takes them back.

Replicas that enter the same keys come to the same directory. Nothing here reads more than the sets
of a step's keys.
"""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from models.backend import RowVariable
from models.layers.tables import Table
from pipeline.encoders.base import FIRST_KNOWN_ID, NO_KEY
from training.trees import Tree

_FREE, _IN_USE = -1, tf.int64.max


class Placed(NamedTuple):
    """Holds the `keys` that got `rows`, and how many others those were taken from."""

    keys: tf.Tensor
    rows: tf.Tensor
    evicted: tf.Tensor


def admit(table: Table, keys: RowVariable, state: Tree, seen: tf.Tensor, step: tf.Tensor) -> Placed:
    """Counts the keys that were `seen` in `step`, which counts from 1, and makes rows for new ones.

    A key that has not been seen often enough waits in a second directory, which forgets by age.
    """
    assert table.dynamic is not None
    held = _Register(table, keys, **state["held"], by_count=table.dynamic.evict == "frequency")
    new, _, counts = tf.unique_with_counts(seen[seen != NO_KEY], out_idx=tf.int64)
    rows, counts = held.recount(new, counts, step)
    new, counts = _where(rows < FIRST_KNOWN_ID, new, counts)
    if "waiting" in state:
        waiting = _Register(table, **state["waiting"], by_count=False)
        rows, counts = waiting.recount(new, counts, step)
        has_waited, is_due = rows >= FIRST_KNOWN_ID, counts >= table.dynamic.admit_after
        waiting.free(rows[has_waited & is_due])
        early, early_counts = _where(~has_waited & ~is_due, new, counts)
        waiting.place(early, early_counts, step)
        new, counts = _where(is_due, new, counts)
    placed = held.place(new, counts, step)
    state["totals"].add(tf.range(2), tf.stack([tf.size(placed.rows, tf.int64), placed.evicted]))
    return placed


@dataclasses.dataclass(frozen=True)
class _Register:
    """Holds each row's key, the `count` of that key's occurrences, and the `step` of the last."""

    table: Table
    keys: RowVariable
    count: RowVariable
    step: RowVariable
    by_count: bool

    def recount(self, keys: tf.Tensor, counts: tf.Tensor, step: tf.Tensor) -> tuple[Any, Any]:
        """Adds `counts` to the keys that it has. Returns each key's id, and its count so far."""
        rows = self.table.sets.find(keys, self.keys.gather)
        is_held = rows >= FIRST_KNOWN_ID
        counts += tf.where(is_held, self.count.gather(rows), tf.zeros_like(counts))
        self._note(rows[is_held], counts[is_held], step)
        return rows, counts

    def place(self, keys: tf.Tensor, counts: tf.Tensor, step: tf.Tensor) -> Placed:
        """Each new key of a set takes its next weakest row, unless this step uses all of them."""
        sets = self.table.sets
        order = tf.argsort(sets.first(keys), stable=True)
        keys, counts = tf.gather(keys, order), tf.gather(counts, order)
        candidates = sets.candidates(keys)
        turn = tf.range(tf.size(keys)) - tf.searchsorted(candidates[:, 0], candidates[:, 0])
        most = tf.clip_by_value(tf.reduce_max(turn), 0, sets.ways - 1)
        weakest = tf.math.top_k(-self._strength(candidates, step), most + 1)
        strength, way = (tf.gather(x, tf.minimum(turn, most), batch_dims=1) for x in weakest)
        fits = (turn <= most) & (-strength != _IN_USE)
        keys, counts, rows, strength = _where(fits, keys, counts, candidates[:, 0] + way, -strength)
        self.keys.write(rows, keys)
        self._note(rows, counts, step)
        return Placed(keys, rows, tf.math.count_nonzero(strength != _FREE))

    def free(self, rows: tf.Tensor) -> None:
        self.keys.write(rows, tf.fill(tf.shape(rows), tf.constant(NO_KEY, tf.int64)))

    def _note(self, rows: tf.Tensor, counts: tf.Tensor, step: tf.Tensor) -> None:
        self.count.write(rows, counts)
        self.step.write(rows, tf.zeros_like(counts) + step)

    def _strength(self, rows: tf.Tensor, now: tf.Tensor) -> tf.Tensor:
        strength = last = self.step.gather(rows)
        if self.by_count:  # Among equals, the older goes.
            strength = tf.minimum(self.count.gather(rows), 2**26) * 2**36 + last
        strength = tf.where(last >= now, tf.constant(_IN_USE, tf.int64), strength)
        return tf.where(self.keys.gather(rows) == NO_KEY, tf.constant(_FREE, tf.int64), strength)


def _where(mask: tf.Tensor, *columns: tf.Tensor) -> list[tf.Tensor]:
    places = tf.reshape(tf.where(mask), [-1])
    return [tf.gather(column, places) for column in columns]
