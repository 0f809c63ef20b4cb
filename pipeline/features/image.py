"""`image` features: raw pixels, so that training decodes nothing."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from pipeline.features.base import Feature


class Image(Feature):
    kind = "image"

    def store(self, column: pa.Array) -> pa.Array:
        images = column.storage
        width = images.type.list_size
        pixels = images.values.slice(images.offset * width, len(images) * width).to_numpy()
        present = images.is_valid().buffers()[1] if images.null_count else None
        return pa.Array.from_buffers(pa.binary(width), len(images), [present, pa.py_buffer(pixels)])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        return {"shape": tuple(source_type.shape)}
