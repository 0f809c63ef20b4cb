"""What an encoder is, and the steps that several share."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from pipeline.prepared import float64
from pipeline.prepared.manifest import Outliers, Overall, Statistics

#: What stands for a missing value once a record is parsed, by the type it is stored as.
MISSING = {tf.float32: math.nan, tf.float64: math.nan, tf.int64: tf.int64.min, tf.string: b""}

#: `MISSING_ID` also pads a list, so that a list and a single value can share a table of vectors.
UNKNOWN_ID, MISSING_ID, FIRST_KNOWN_ID = 0, 1, 2
#: For a dynamic table: the key of a missing value, of padding, and of a free row.
NO_KEY = tf.int64.min


class Encoder:
    """Maps a batch of values, parsed as `stored`, to a batch of tensors like `spec`.

    Attributes:
        table: The lookup table that it uses, which a saved graph must carry.
        takes_float64: Whether it needs its numbers exact, in place of the stored float32.
    """

    stored: tf.io.FixedLenFeature | tf.io.RaggedFeature
    spec: tf.TensorSpec
    table: tf.lookup.StaticHashTable | None = None
    takes_float64 = False

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What it applies, for a program that must do the same. It tells nothing else of train."""
        raise NotImplementedError


class IdEncoder(Encoder):
    """Gives ids below `size`, or the int64 keys by which a dynamic table finds them."""

    size: int


class ListEncoder(IdEncoder):
    """Gives the ids of the first `max_length` items of a list or a text, and then `padding`."""

    padding: int = MISSING_ID

    def ids(self, values: Any) -> tf.RaggedTensor:
        """The ids of all the items."""
        raise NotImplementedError


def single(dtype: tf.DType) -> tf.io.FixedLenFeature:
    return tf.io.FixedLenFeature([], dtype, MISSING[dtype])


def parse(
    records: tf.Tensor, encoders: Mapping[str, Encoder], *, strict: bool = False
) -> dict[str, Any]:
    """Each encoder's values.

    Args:
        strict: Whether to fail on a record that holds only the float32 of a float64 number.
    """
    wide = {name: name + float64.SUFFIX for name, each in encoders.items() if each.takes_float64}
    stored = {name: each.stored for name, each in encoders.items()}
    values = tf.io.parse_example(records, stored | dict.fromkeys(wide.values(), single(tf.string)))
    for name, key in wide.items():
        rounded, packed = tf.cast(values[name], tf.float64), values.pop(key)
        shape = rounded.shape[1:]
        exact = tf.io.decode_raw(packed, tf.float64, fixed_length=8 * shape.num_elements())
        lacking = tf.reshape(tf.equal(packed, ""), [-1, *[1] * shape.rank])
        checks = []
        if strict:
            message = f"float32 is too coarse for '{name}'. Give its float64 bytes as '{key}'."
            checks = [tf.Assert(tf.reduce_all(~lacking | is_missing(rounded)), [message])]
        with tf.control_dependencies(checks):
            values[name] = tf.where(lacking, rounded, tf.reshape(exact, [-1, *shape]))
    return values


def is_missing(numbers: tf.Tensor) -> tf.Tensor:
    if numbers.dtype == tf.int64:
        return tf.equal(numbers, MISSING[tf.int64])
    return tf.math.is_nan(numbers)


def scale_of(statistics: Statistics) -> float:
    return statistics.std or 1.0


@dataclasses.dataclass(frozen=True)
class Scaler:
    """Standardizes a number, or each component of a vector, and replaces outliers."""

    mean: float | list[float]
    std: float | list[float]
    outliers: Outliers | None = None
    overall: Overall | None = None

    @classmethod
    def of(
        cls, by: Statistics, outliers: Outliers | None = None, overall: Overall | None = None
    ) -> Self:
        return cls(by.mean, scale_of(by), outliers, overall)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """From a column a component to the same, followed by any columns of `overall`."""
        # In float64, because a timestamp's spread can vanish in float32 beside its size.
        wide = functools.partial(tf.constant, dtype=tf.float64)
        values = tf.cast(values, tf.float64)
        scaled = (values - wide(self.mean)) / wide(self.std)
        if bounds := self.outliers:
            inside = tf.where(scaled < wide(bounds.below), wide(bounds.low), scaled)
            scaled = tf.where(scaled > wide(bounds.above), wide(bounds.high), inside)
        if by := self.overall:
            again = (tf.gather(values, by.components, axis=1) - wide(by.mean)) / wide(by.std)
            scaled = tf.concat([scaled, tf.clip_by_value(again, -by.limit, by.limit)], axis=1)
        return tf.cast(scaled, tf.float32)

    def describe(self) -> dict[str, Any]:
        found: dict[str, Any] = {"mean": self.mean, "std": self.std}
        if self.outliers:
            is_vector = isinstance(self.mean, list)
            found["outliers"] = {key: z if is_vector else z[0] for key, z in self.outliers}
        if self.overall:
            found["overall"] = self.overall.model_dump()
        return found


def with_gaps(rows: tf.Tensor, missing: tf.Tensor, *, flag: bool) -> tf.Tensor:
    """Zeroes the rows that are `missing`, and with `flag` adds a column that says which."""
    rows = tf.where(missing[:, None], 0.0, rows)
    return tf.concat([rows, tf.cast(missing[:, None], tf.float32)], axis=1) if flag else rows


def lookup(keys: Sequence[str], ids: Sequence[int], default: int) -> tf.lookup.StaticHashTable:
    pairs = tf.lookup.KeyValueTensorInitializer(
        tf.constant(keys, tf.string), tf.constant(ids, tf.int32)
    )
    return tf.lookup.StaticHashTable(pairs, default)
