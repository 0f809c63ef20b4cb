"""Defines `image` features, which are stored as raw pixels so that training decodes nothing."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import public
from pipeline.features.base import Feature
from pipeline.sources.base import Column

_Sides = tuple[schema.Count, schema.Count]


class ImageFeature(Feature):
    """Brings every image to one shape.

    Attributes:
        size: Height and width, or one number for both. The commonest if absent.
        channels: 1 for grey, 3 for colour. The commonest if absent.
        root: Where a column's relative paths start, if not beside their table.
    """

    kind = "image"

    size: _Sides | None = None
    channels: schema.Count | None = None
    root: schema.Path | None = None

    @pydantic.field_validator(
        "size", mode="before", json_schema_input_type=schema.Count | _Sides | None
    )
    @classmethod
    def _expand_square(cls, size: Any) -> Any:
        if isinstance(size, int):
            return size, size
        if size is not None and not (isinstance(size, list | tuple) and len(size) == 2):
            raise ValueError("give [height, width], or one number for both")
        return size

    @pydantic.field_validator("channels")
    @classmethod
    def _check_channels(cls, channels: int | None) -> int | None:
        if channels not in (None, 1, 3):
            raise ValueError("give 1 for grey, or 3 for colour")
        return channels

    def column(self, name: str) -> Column:
        shape = (*(self.size or (None, None)), self.channels)
        return dataclasses.replace(super().column(name), shape=shape, root=self.root)

    def store(self, column: pa.Array) -> pa.Array:
        images = column.storage
        width = images.type.list_size
        pixels = images.values.slice(images.offset * width, len(images) * width).to_numpy()
        present = images.is_valid().buffers()[1] if images.null_count else None
        return pa.Array.from_buffers(pa.binary(width), len(images), [present, pa.py_buffer(pixels)])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        return {"shape": tuple(source_type.shape)}

    def left_to_train(self) -> list[str]:
        return public.absent(self, "size", "channels")
