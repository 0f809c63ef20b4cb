"""Defines the `idx` source: MNIST's format, with one file of images and one of their labels."""

import contextlib
import dataclasses
import math
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError, suggest
from pipeline.sources import base, kinds
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.files import FileSource
from pipeline.sources.kinds.images import KINDS, MAX_IMAGE_BYTES

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4"}


@dataclasses.dataclass(frozen=True)
class _Header:
    path: str
    dtype: np.dtype
    count: int
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return "image" if self.shape else "label"

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@dataclasses.dataclass(frozen=True)
class _IdxPiece:
    """Names the items at `counts`, with the header and a copy's path for images and labels."""

    counts: range
    copies: list[tuple[_Header, str]]


class IdxSource(FileSource):
    """Reads the columns `image` and `label`. A file's header tells which of the two it holds."""

    def inputs(self) -> list[Input]:
        """Pairs each split's image files with its label files, in order."""
        by_split: dict[str | None, dict[str, list[str]]] = {}
        for file in super().inputs():
            header = _header(file.paths[0])
            files = by_split.setdefault(file.split, {"image": [], "label": []})
            files[header.name].append(header.path)
        inputs: list[Input] = []
        for split, files in by_split.items():
            images, labels = files["image"], files["label"]
            if labels and len(labels) != len(images):
                raise InputError(
                    f"data.source.files{f'.{split}' if split else ''}: found {len(images)} of "
                    f"images and {len(labels)} of labels. List each image file with its label file."
                )
            for place, path in enumerate(images):
                inputs.append(Input(len(inputs), split, (path, *labels[place : place + 1])))
        return inputs

    def names(self, input: Input) -> list[str]:
        return ["image", "label"][: len(input.paths)]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        images, *labels = map(_header, input.paths)
        if labels and labels[0].count != images.count:
            raise InputError(
                f"{images.path} holds {images.count:,} images, but {labels[0].path} holds "
                f"{labels[0].count:,} labels. List the two files that belong together."
            )
        for column in columns:
            if column.name not in ("image", "label"):
                remedy = suggest(column.name, ("image", "label"))
                raise InputError(f"{column.key}: IDX has no column '{column.name}'. {remedy}")
            if (column.name == "image") != (column.kind in KINDS):
                raise InputError(f"{column.key}: 'image', and only 'image', is of type image.")
            if column.name == "label" and not labels:
                raise InputError(
                    f"{column.key}: {images.path} has no label file. Add it to data.source.files."
                )

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_IdxPiece]:
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(storage.open_decompressed(path)) for path in input.paths]
            streams = {
                _read_header(file, path): file
                for file, path in zip(files, input.paths, strict=True)
            }
            images = next(iter(streams))
            step = max(base.PIECE_BYTES // images.item_bytes, 1)
            for start in range(0, images.count, step):
                count = min(step, images.count - start)
                copies = [(header, f"{scratch}{header.name}-{start}") for header in streams]
                for header, copy in copies:
                    items = streams[header].read(count * header.item_bytes)
                    if len(items) < count * header.item_bytes:
                        whole = start + len(items) // header.item_bytes
                        raise _wrong_length(header, f"ends after {whole:,} of")
                    storage.write(copy, items)
                yield _IdxPiece(range(start, start + count), copies)
            for header, file in streams.items():
                if file.read(1):  # Reading to the end also makes gzip check its checksum.
                    raise _wrong_length(header, "goes on after")

    def read(self, piece: _IdxPiece, columns: Sequence[Column]) -> Rows:
        items = {h.name: np.frombuffer(storage.read(copy), h.dtype) for h, copy in piece.copies}
        header = piece.copies[0][0]
        pixels = pa.FixedSizeListArray.from_arrays(items["image"], header.item_bytes)
        images = pa.fixed_shape_tensor(pa.uint8(), (*header.shape, 1)[:3]).wrap_array(pixels)
        rows = RowBuilder(len(images), kinds.Spelling())
        for column in columns:
            is_image = column.name == "image"
            rows.add(column, images if is_image else pa.array(items["label"].astype(np.int64)))
        return rows.finish(lambda row: piece.counts[row] + 1, lambda row: "")


def _header(path: str) -> _Header:
    with storage.open_decompressed(path) as file:
        return _read_header(file, path)


def _read_header(file: BinaryIO, path: str) -> _Header:
    zeros, code, rank = struct.unpack(">HBB", file.read(4).ljust(4, b"\0"))
    sizes = file.read(4 * rank)
    if zeros or not rank or len(sizes) < 4 * rank:
        raise InputError(f"{path} is not an IDX file. Check data.source.format.")
    count, *shape = struct.unpack(f">{rank}I", sizes)
    is_labels = rank == 1 and code in _TYPES
    is_images = rank in (3, 4) and _TYPES.get(code) == "u1" and all(shape)
    if not (is_labels or is_images):
        raise InputError(
            f"{path} holds IDX type {code:#04x} in the shape {[count, *shape]}. Images must be "
            "unsigned bytes in 3 or 4 dimensions, and labels whole numbers in 1."
        )
    header = _Header(path, np.dtype(_TYPES[code]), count, tuple(shape))
    if header.item_bytes > MAX_IMAGE_BYTES:
        raise InputError(f"{path}: an image of the shape {shape} is above the limit of 64 MiB.")
    return header


def _wrong_length(header: _Header, fault: str) -> InputError:
    return InputError(
        f"{header.path}: the file {fault} the {header.count:,} {header.name}s that its header "
        "announces. Copy the file again."
    )
