"""Reads images and their shapes, from paths, encoded bytes or pixel numbers."""

import concurrent.futures
import dataclasses
import io
import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import linked
from pipeline.sources.base import Column
from pipeline.sources.kinds import Sample, Spelling, image_cells, pixels
from pipeline.sources.kinds.pixels import Shape, Unreadable
from pipeline.sources.values import Converted

log = logging.getLogger("fedbeam")

KINDS = ("image", "image_shape")
#: Of one image as a record holds it.
MAX_IMAGE_BYTES = 1 << 26

_LARGE_PIXELS = 1 << 20
#: Images behind URLs are read this many at a time, as each waits for an answer.
_REQUESTS = 8


@dataclasses.dataclass(frozen=True)
class Undecoded(Column):
    """Asks for an image column's cells, which are small, and leaves them to `decode`.

    Attributes:
        broken: Why decoding has failed, by the cell's `data`. Such cells are to fail now.
    """

    broken: Mapping[bytes, str] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, column: Column, broken: Mapping[bytes, str] | None = None) -> Self:
        return cls(**vars(column), broken=broken or {})


def convert(cells: pa.Array, column: Column, spelling: Spelling) -> Converted:
    gathered = image_cells.gather(cells, column, spelling)
    if isinstance(column, Undecoded):
        result = Converted(gathered.values, _known_failures(gathered.values, column.broken))
    else:
        result = decode(gathered.values, column)
    return Converted(result.values, result.failures | gathered.failures)


def settle(column: Column, sample: Sample) -> Column:
    """Takes what the config leaves open of the shape from the commonest in the first images."""
    if column.kind == "image_shape":
        return column
    given = column.shape or (None, None, None)
    own = [] if all(given) else sample(dataclasses.replace(column, kind="image_shape")).to_pylist()
    if not (own or all(given)):
        raise InputError(
            f"{column.key}: no train row has an image in '{column.name}'. Check the column."
        )
    height, width, channels = shape = _complete(given, own)
    finding = f"{column.key}: {height}x{width} pixels in {channels} channel{'s' * (channels > 1)}"
    if math.prod(shape) > MAX_IMAGE_BYTES:
        raise InputError(f"{finding} are above the limit of 64 MiB. Give a smaller size.")
    if not given[0] and height * width > _LARGE_PIXELS:
        log.warning("%s make large records. Give a smaller size.", finding)
    elif others := sum(_complete(given, [each]) != shape for each in own):
        log.info(
            "%s; %s of the first %s images differ, and are converted", finding, others, len(own)
        )
    return dataclasses.replace(column, shape=shape)


def decode(cells: pa.Array, column: Column) -> Converted:
    """Decodes a column's values from the cells that its `Undecoded` gave."""
    if column.kind == "image_shape":
        return _shapes(cells, column)
    given = column.shape or (None, None, None)
    own = [] if all(given) else _shapes(cells, column).values.drop_null().to_pylist()
    return _images(cells, _complete(given, own))


def _complete(given: Sequence[int | None], own: Sequence[Sequence[int]]) -> Shape:
    """Fills the gaps in a shape with the commonest size and channels. The larger wins a tie."""

    def commonest(counts: Counter[tuple[int, ...]]) -> tuple[int, ...]:
        return max(counts, key=lambda value: (counts[value], math.prod(value), value), default=())

    height, width = commonest(Counter(tuple(shape[:2]) for shape in own)) or (1, 1)
    (channels,) = commonest(Counter(tuple(shape[2:]) for shape in own)) or (1,)
    return given[0] or height, given[1] or width, given[2] or channels


def _shapes(cells: pa.Array, column: Column) -> Converted:
    shapes = cells.flatten()[2].to_pylist()

    def look(row: int, file: BinaryIO) -> None:
        try:
            shapes[row] = shapes[row] or pixels.own_shape(file)
        except pixels.NotAnImage:
            shapes[row] = _bare(file, column.shape)
            if not shapes[row]:
                raise

    failures = _visit(cells, look)
    return Converted(pa.array(shapes, image_cells.SHAPE), failures)


def _images(cells: pa.Array, shape: Shape) -> Converted:
    images = np.zeros((len(cells), *shape), np.uint8)
    shapes = cells.flatten()[2].to_pylist()

    def draw(row: int, file: BinaryIO) -> None:
        if not (own := shapes[row]):
            try:
                images[row] = pixels.decode(file, shape)
                return
            except pixels.NotAnImage:
                if not (own := _bare(file, shape)):
                    raise
        image = np.frombuffer(file.read(), np.uint8).reshape(own)
        images[row] = image if image.shape == shape else pixels.refit(image, shape)

    failures = _visit(cells, draw)
    absent = np.array(cells.is_null(), bool)
    absent[list(failures)] = True
    flat = pa.array(images.reshape(-1))
    lists = pa.FixedSizeListArray.from_arrays(flat, math.prod(shape), mask=pa.array(absent))
    return Converted(pa.fixed_shape_tensor(pa.uint8(), shape).wrap_array(lists), failures)


def _bare(file: BinaryIO, wanted: tuple[int | None, ...] | None) -> Shape | None:
    """Returns the shape of a cell's bytes if they are bare pixels, as records often hold."""
    if not isinstance(file, _InCell):
        return None
    file.seek(0)
    return image_cells.unflatten(len(file.getbuffer()), wanted)


class _InCell(io.BytesIO):
    """Marks bytes that a cell holds itself."""


def _visit(cells: pa.Array, work: Callable[[int, BinaryIO], None]) -> dict[int, str]:
    """Calls `work` with each row that has an image, and its bytes. Returns why rows failed."""
    data, is_path, _ = (field.to_pylist() for field in cells.flatten())
    failures, notes = {}, linked.NOTES.get()

    def attempt(row: int) -> None:
        name = os.fsdecode(data[row]) if is_path[row] else "the cell"
        try:
            with _open(name, notes) if is_path[row] else _InCell(data[row]) as file:
                work(row, file)
        except Unreadable as fault:
            failures[row] = f"{_shown(name)} {fault}"

    rows = [row for row, cell in enumerate(data) if cell]
    if all(storage.is_local(os.fsdecode(data[row])) for row in rows if is_path[row]):
        for row in rows:
            attempt(row)
    else:
        with concurrent.futures.ThreadPoolExecutor(_REQUESTS) as pool:
            list(pool.map(attempt, rows))
    return failures


def _open(path: str, notes: linked.LinkedFiles | None) -> BinaryIO:
    if storage.is_local(path):
        # A table that was made on Windows parts its folders with backslashes.
        path = next(filter(storage.is_file, (path, path.replace("\\", "/"))), path)
    file = None
    try:
        if storage.is_local(path) and not storage.is_file(path):
            raise Unreadable("is not a file" if storage.exists(path) else "does not exist")
        file = storage.open_binary(path)
        return file
    except InputError as error:
        cause = str(error).removeprefix(f"{path}: ").removeprefix("cannot read it: ")
        raise Unreadable(f"cannot be read: {cause.rstrip('.')}") from None
    finally:
        if notes:
            notes.add(path, file)


def _shown(name: str) -> str:
    name = name if len(name) <= 300 else f"{name[:300]}..."
    return name if name.isprintable() else ascii(name)


def _known_failures(cells: pa.Array, broken: Mapping[bytes, str]) -> dict[int, str]:
    if not broken:
        return {}
    data = cells.flatten()[0]
    rows = pc.indices_nonzero(pc.is_in(data, pa.array(list(broken), data.type)))
    return {row: broken[data[row].as_py()] for row in rows.to_pylist()}
