"""Reads a TFDS dataset's features as columns from its tf.train.Examples, with no TensorFlow op."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import InputError
from pipeline.sources.base import Column
from pipeline.sources.kinds import images
from pipeline.sources.tfds import builders


@dataclasses.dataclass(frozen=True)
class TfdsField:
    """Reads a feature that has none inside it.

    Attributes:
        key: Its name in an Example, with slashes.
        feature: Its `FeatureConnector`.
        depth: How many sequences it is in.
    """

    key: str
    feature: Any
    depth: int

    def cells(self, examples: Sequence[Mapping[str, Any]], column: Column) -> pa.Array:
        """Returns a value a row, or a list of them if it is a sequence or a tensor."""
        features = builders.library().features
        if isinstance(self.feature, features.Image):
            if self.depth or self.feature.np_dtype == np.float32 or column.kind not in images.KINDS:
                raise InputError(
                    f"{column.key}: '{column.name}' is an Image of TFDS. It can only be a feature "
                    "of type image, and only if it is a single image of whole numbers."
                )
            return _firsts(_stored(examples, self.key, np.dtype(object)))
        if not isinstance(self.feature, features.Tensor):
            kind = type(self.feature).__name__
            raise InputError(f"{column.key}: TFDS's {kind} cannot be read. Name another column.")
        lists = self._lists(examples)
        if isinstance(self.feature, features.ClassLabel):
            lists = self._classes(lists, by_name=column.kind in ("text", "texts"))
        shape = self.feature.shape
        if not (self.depth or shape):
            return _firsts(lists)
        if column.kind in images.KINDS and not self.depth and len(shape) in (2, 3):
            return _nested(lists, shape, column)
        return lists

    def _lists(self, examples: Sequence[Mapping[str, Any]]) -> pa.Array:
        """Returns each row's values, flat."""
        stored = self.feature.get_serialized_info()
        key = f"{self.key}/value" if isinstance(stored, Mapping) else self.key
        key = f"{key}/ragged_flat_values" if self.depth > 1 else key
        encoding = self.feature._encoding.value  # It has no public name.
        if encoding == "none":
            return _stored(examples, key, np.dtype(stored.np_dtype))
        dtype = np.dtype(self.feature.np_dtype)
        unpack = zlib.decompress if encoding == "zlib" else bytes
        packed = _stored(examples, key, np.dtype(object)).to_pylist()
        rows = [np.frombuffer(b"".join(map(unpack, r)), dtype) if r else None for r in packed]
        return pa.array(rows, pa.large_list(pa.from_numpy_dtype(dtype)))

    def _classes(self, lists: pa.Array, *, by_name: bool) -> pa.Array:
        """TFDS writes -1 for a label that is withheld."""
        numbers = lists.values.to_numpy()
        values = pa.array(numbers, mask=numbers < 0)
        if by_name and self.feature.num_classes:
            values = pa.array(self.feature.names, pa.string()).take(values)
        return pa.LargeListArray.from_arrays(lists.offsets, values, mask=lists.is_null())


def of_directory(directory: str) -> dict[str, TfdsField]:
    """Returns the fields of a prepared dataset, by dotted name."""
    top = builders.library().features.FeatureConnector.from_config(directory)
    return {field.key.replace("/", "."): field for field in _leaves(top, (), 0)}


def _leaves(feature: Any, path: tuple[str, ...], depth: int) -> Iterator[TfdsField]:
    features = builders.library().features
    if isinstance(feature, features.FeaturesDict):
        for name in sorted(feature.keys()):
            yield from _leaves(feature[name], (*path, name), depth)
    elif isinstance(feature, features.Sequence):
        yield from _leaves(feature.feature, path, depth + 1)
    else:
        yield TfdsField("/".join(path), feature, depth)


def _stored(examples: Sequence[Mapping[str, Any]], key: str, dtype: np.dtype) -> pa.Array:
    if dtype.kind in "OSU":
        holder, kind = "bytes_list", pa.large_binary()
    else:
        is_whole = dtype.kind in "iub"
        holder, kind = ("int64_list", pa.int64()) if is_whole else ("float_list", pa.float32())
    rows = [getattr(each[key], holder).value[:] if key in each else None for each in examples]
    lists = pa.array(rows, pa.large_list(kind))
    if dtype == np.uint64:  # Stored as the int64 that has the same bits.
        return lists.view(pa.large_list(pa.uint64()))
    return lists.cast(pa.large_list(pa.bool_())) if dtype.kind == "b" else lists


def _firsts(lists: pa.Array) -> pa.Array:
    offsets = lists.offsets.to_numpy()
    return lists.values.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))


def _nested(lists: pa.Array, shape: Sequence[int | None], column: Column) -> pa.Array:
    """Reshapes flat tensors as lists of rows, which show an image's shape."""
    if not all(shape[1:]):
        raise InputError(
            f"{column.key}: '{column.name}' is a tensor of the shape {shape}. As an image, only "
            "its height may vary."
        )
    rows, offsets = lists.values, lists.offsets.to_numpy()
    for size in reversed(shape[1:]):
        rows, offsets = pa.FixedSizeListArray.from_arrays(rows, size), offsets // size
    return pa.LargeListArray.from_arrays(offsets, rows, mask=lists.is_null())
