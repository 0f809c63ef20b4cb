"""Where the ids of a dynamic table have their rows.

The table's directory holds the key of each row. A key may only take a row of one set, which follows
from its hash, so a lookup reads just that set, as in a processor's cache. The directory is an
ordinary weight of a fixed size: whatever saves, shards or exports the table carries it too.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, NO_KEY, UNKNOWN_ID

#: The fewest rows in a set. More would fill sets more evenly, and make each lookup slower.
WAYS = 64
_PRIME = 2**31 - 1  # A product of two remainders fits an int64.
_OTHER_PRIME = 2**31 - 19  # Two remainders tell keys apart, and TFLite cannot divide an int64.

#: Gives a directory's keys at any tensor of rows.
Read = Callable[[tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Sets:
    """The rows of a table of `capacity`, in `count` sets of `ways` each."""

    capacity: int

    @property
    def count(self) -> int:
        return max(self.capacity // WAYS, 1)

    @property
    def ways(self) -> int:
        return self.capacity // self.count

    def first(self, keys: tf.Tensor) -> tf.Tensor:
        """The first row of each key's set."""
        number = tf.cast(scrambled(keys) % self.count, tf.int32)
        return FIRST_KNOWN_ID + number * self.ways

    def candidates(self, keys: tf.Tensor) -> tf.Tensor:
        """Along a new last axis, the rows that each key may take."""
        return self.first(keys)[..., None] + tf.range(self.ways)

    def find(self, keys: tf.Tensor, read: Read) -> tf.Tensor:
        """Each key's id: its row, or else that of the unknown or the missing."""
        flat = tf.reshape(keys, [-1])  # TFLite's converter mixes up two axes of unknown size.
        rows = self.candidates(flat)
        ids = tf.reduce_max(tf.where(read(rows) == flat[:, None], rows, UNKNOWN_ID), axis=-1)
        return tf.reshape(tf.where(flat == NO_KEY, MISSING_ID, ids), tf.shape(keys))


def scrambled(keys: tf.Tensor, salt: int | tf.Tensor = 0) -> tf.Tensor:
    """A hash below 2**31. It is quadratic, so that evenly spaced ids do not crowd into few sets."""
    mixed = (keys % _PRIME * 1_327_217_885 + keys % _OTHER_PRIME * 889_516_851 + salt) % _PRIME
    return mixed * mixed % _PRIME
