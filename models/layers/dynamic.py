"""Decides where the ids of a dynamic table have their rows.

The table's directory holds the key of each row. A key may only take a row of one set, which follows
from its hash, so a lookup reads just that set, as in a processor's cache. The directory is an
ordinary weight of a fixed size: whatever saves, shards or exports the table carries it too.
"""

import dataclasses
from collections.abc import Callable

from keras import ops

from models.backend import Tensor
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, NO_KEY, UNKNOWN_ID

#: The fewest rows in a set. More would fill sets more evenly, and make each lookup slower.
WAYS = 64
_PRIME = 2**31 - 1  # A product of two remainders fits an int64.
_OTHER_PRIME = 2**31 - 19  # Two remainders tell keys apart, and TFLite cannot divide an int64.

#: Gives a directory's keys at any tensor of rows.
Read = Callable[[Tensor], Tensor]


@dataclasses.dataclass(frozen=True)
class Sets:
    """Divides the rows of a table of `capacity` into `count` sets of `ways` each."""

    capacity: int

    @property
    def count(self) -> int:
        return max(self.capacity // WAYS, 1)

    @property
    def ways(self) -> int:
        return self.capacity // self.count

    def first(self, keys: Tensor) -> Tensor:
        """Returns the first row of each key's set."""
        number = ops.cast(scrambled(keys) % self.count, "int32")
        return FIRST_KNOWN_ID + number * self.ways

    def candidates(self, keys: Tensor) -> Tensor:
        """Returns the rows that each key may take, along a new last axis."""
        return self.first(keys)[..., None] + ops.arange(self.ways, dtype="int32")

    def find(self, keys: Tensor, read: Read) -> Tensor:
        """Returns each key's id: its row, or else that of the unknown or the missing."""
        flat = ops.reshape(keys, (-1,))  # TFLite's converter mixes up two axes of unknown size.
        rows = self.candidates(flat)
        ids = ops.max(ops.where(read(rows) == flat[:, None], rows, UNKNOWN_ID), axis=-1)
        return ops.reshape(ops.where(flat == NO_KEY, MISSING_ID, ids), ops.shape(keys))


def scrambled(keys: Tensor, salt: int | Tensor = 0) -> Tensor:
    """Hashes keys to below 2**31. It is quadratic, so evenly spaced ids spread over the sets."""
    mixed = (keys % _PRIME * 1_327_217_885 + keys % _OTHER_PRIME * 889_516_851 + salt) % _PRIME
    return mixed * mixed % _PRIME
