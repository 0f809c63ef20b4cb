"""Brings the ways in which formats hold an image to one Arrow type, and opens no image."""

import math
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import values
from pipeline.sources.base import Column
from pipeline.sources.kinds import Spelling
from pipeline.sources.kinds.pixels import Shape, Unreadable
from pipeline.sources.values import Converted

SHAPE = pa.list_(pa.int32())
#: `data` is a path if `is_path`, pixels if there is a `shape`, and otherwise a file's content.
CELL = pa.struct({"data": pa.large_binary(), "is_path": pa.bool_(), "shape": SHAPE})

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
#: tf.train.Example has only bytes, for a path too. No image's own bytes look like this.
_PATH = r"(?i)^[^\x00-\x1f]+\.(jpe?g|png|gif|bmp|webp|tiff?|p[bgp]m)$"


def gather(cells: pa.Array, column: Column, spelling: Spelling) -> Converted:
    """Converts paths, encoded bytes, structs of `bytes` and `path`, or pixels to `CELL`s."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return gather(cells.dictionary_decode(), column, spelling)
    if isinstance(kind, pa.FixedShapeTensorType) and _is_plain_tensor(kind):
        return Converted(_tensors(cells), {})
    if isinstance(kind, pa.BaseExtensionType):
        return gather(cells.storage, column, spelling)
    if kind in _STRINGS or cells.null_count == len(cells):
        text = cells.cast(pa.string()) if kind in _STRINGS else pa.nulls(len(cells), pa.string())
        paths = values.convert(text, "text", missing=spelling.missing).values
        return Converted(_cells(_resolve(paths, column, spelling), is_path=True), {})
    if kind in _BYTES or pa.types.is_fixed_size_binary(kind):
        content = _content(cells)
        is_path = pc.match_substring_regex(content, _PATH).fill_null(False)
        if pc.any(is_path).as_py():
            paths = _resolve(pc.if_else(is_path, content, None), column, spelling)
            content = pc.coalesce(paths, content)
        return Converted(_cells(content, is_path=is_path), {})
    if pa.types.is_struct(kind) and {"bytes", "path"} & {field.name for field in kind}:
        fields = dict(zip((field.name for field in kind), cells.flatten(), strict=True))
        absent = pa.nulls(len(cells), pa.string())
        content = _content(fields.get("bytes", absent))
        paths = _resolve(fields.get("path", absent), column, spelling)
        return Converted(_cells(pc.coalesce(content, paths), is_path=content.is_null()), {})
    if _is_list(kind):
        return _lists(cells, column)
    raise InputError(
        f"{column.key or column.name}: '{column.name}' holds {kind}. An image is a path, a file's "
        "bytes, or a list of pixel numbers. Name another column."
    )


def unflatten(count: int, wanted: tuple[int | None, ...] | None) -> Shape | None:
    """Returns the shape of `count` flat pixel values, if they fit the size that is wanted."""
    height, width, channels = wanted or (None, None, None)
    if not (height and width):
        return None
    fits = (each for each in (channels, 1, 3) if each and height * width * each == count)
    return next(((height, width, each) for each in fits), None)


def _cells(
    data: pa.Array, *, is_path: bool | pa.Array = False, shapes: pa.Array | None = None
) -> pa.Array:
    fields = [
        data.cast(pa.large_binary()),
        pa.repeat(is_path, len(data)) if isinstance(is_path, bool) else is_path,
        pa.nulls(len(data), SHAPE) if shapes is None else shapes,
    ]
    return pa.StructArray.from_arrays(fields, fields=list(CELL), mask=data.is_null())


def _content(cells: pa.Array) -> pa.Array:
    data = cells.cast(pa.large_binary())
    empty = pc.equal(pc.binary_length(data), 0)
    return pc.if_else(empty, None, data) if pc.any(empty).as_py() else data


def _resolve(paths: pa.Array, column: Column, spelling: Spelling) -> pa.Array:
    """Returns whole paths, as bytes, since a file's name need not be UTF-8."""
    root = os.fsencode(column.root or spelling.folder)
    names = paths.cast(pa.large_binary()).to_pylist()
    whole = (
        (os.path.join(root, name) if storage.is_local(os.fsdecode(name)) else name)
        if name
        else None
        for name in names
    )
    return pa.array(whole, pa.large_binary(), size=len(names))


def _is_plain_tensor(kind: pa.FixedShapeTensorType) -> bool:
    return kind.value_type == pa.uint8() and len(kind.shape) in (2, 3) and not kind.permutation


def _tensors(cells: pa.Array) -> pa.Array:
    lists, size = cells.storage, math.prod(cells.type.shape)
    pixels = lists.values.slice(lists.offset * size, len(lists) * size).to_numpy()
    present = lists.is_valid().buffers()[1] if lists.null_count else None
    data = pa.Array.from_buffers(pa.binary(size), len(lists), [present, pa.py_buffer(pixels)])
    shape = pa.scalar([*cells.type.shape, 1][:3], SHAPE)
    return _cells(data, shapes=pa.repeat(shape, len(data)))


def _is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _lists(cells: pa.Array, column: Column) -> Converted:
    data: list[bytes | None] = [None] * len(cells)
    shapes: list[tuple[int, ...] | None] = [None] * len(cells)
    failures = {}
    for row, cell in enumerate(cells):
        if not cell.is_valid or not len(items := cell.values):
            continue
        if items.type in _BYTES and len(items) == 1:  # How tf.train.Example holds any one value.
            data[row] = items[0].as_py() or None
            continue
        try:
            numbers, shapes[row] = _unnest(items, column)
            data[row] = _as_bytes(numbers)
        except Unreadable as fault:
            failures[row] = f"the list {fault}"
    gathered = _cells(pa.array(data, pa.large_binary()), shapes=pa.array(shapes, SHAPE))
    return Converted(gathered, failures)


def _unnest(items: pa.Array, column: Column) -> tuple[pa.Array, tuple[int, ...]]:
    """Returns one image's numbers in a row, and its shape."""
    sizes = [len(items)]
    while _is_list(items.type):
        lengths = pc.unique(pc.list_value_length(items)).to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            raise Unreadable("has rows of different lengths")
        sizes.append(lengths[0])
        items = items.flatten()
    if len(sizes) > 3:
        raise Unreadable(f"has {len(sizes)} dimensions, where an image has 3 at most")
    if len(sizes) > 1:
        return items, (*sizes, 1)[:3]
    if not (column.shape and column.shape[0]):
        raise InputError(
            f"{column.key or column.name}: a flat list of {len(items):,} numbers does not show "
            "the image's height and width. Give them in the feature's size, as in [28, 28]."
        )
    if not (shape := unflatten(len(items), column.shape)):
        height, width, _ = column.shape
        raise Unreadable(f"has {len(items):,} numbers, which do not fit {height}x{width} pixels")
    return items, shape


def _as_bytes(items: pa.Array) -> bytes:
    """Returns levels from 0 to 255. Fractions that are all 1 at most are shares of white."""
    try:
        numbers = items.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise Unreadable("holds something other than numbers") from None
    if not (numbers.min() >= 0 and numbers.max() <= 255):  # A gap is NaN, and fails both.
        raise Unreadable("has a gap, or a number outside 0 to 255")
    if numbers.max() <= 1 and not _are_integers(items):
        numbers = numbers * 255
    return numbers.round().astype(np.uint8).tobytes()


def _are_integers(items: pa.Array) -> bool:
    """Tells integers by their type or, for JSON's numbers, which stay text, by their spelling."""
    if items.type in _STRINGS:
        return bool(pc.all(pc.ascii_is_decimal(items.cast(pa.string()))).as_py())
    return bool(pa.types.is_integer(items.type))
