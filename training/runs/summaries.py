"""Encodes a task's media as PNG files and as TensorBoard's summaries."""

import io
import textwrap

import numpy as np
from PIL import Image as Pictures
from PIL.PngImagePlugin import PngInfo
from tensorboard.compat.proto import summary_pb2
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from models.media import Histogram, Image, Text
from pipeline.storage import outputs

is_our_png = outputs.starts_with(rb"\x89PNG.{1,64}tEXtSoftware\0fedbeam")


def png(image: Image) -> bytes:
    pixels = np.asarray(image.pixels)
    if pixels.dtype != np.uint8:
        pixels = np.rint(np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    file, notes = io.BytesIO(), PngInfo()
    notes.add_text("Software", "fedbeam")
    picture = Pictures.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    picture.save(file, "PNG", pnginfo=notes)
    return file.getvalue()


def summary(tag: str, item: Image | Text | Histogram) -> summary_pb2.Summary:
    if isinstance(item, Text):
        return text_pb(tag, textwrap.indent(item.content, "    "))  # Markdown's block of code.
    if isinstance(item, Histogram):
        values = np.asarray(item.values, np.float64)
        return histogram_pb(tag, values[np.isfinite(values)])
    height, width, channels = item.pixels.shape
    image = {"height": height, "width": width, "colorspace": channels}
    value = {"tag": tag, "image": image | {"encoded_image_string": png(item)}}
    return summary_pb2.Summary(value=[value])
