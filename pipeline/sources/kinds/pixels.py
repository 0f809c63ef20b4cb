"""Opens one image at a time with Pillow, and brings it to a given shape."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

#: Checked in the header, before anything is decoded. Pillow holds up to four bytes a pixel.
MAX_PIXELS = 80_000_000
#: Pillow knows many more, among them some that run other programs.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")

#: Height, width and channels.
Shape = tuple[int, int, int]

_TOO_LARGE = f"is above the limit of {MAX_PIXELS:,} pixels"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]


class Unreadable(Exception):
    """Says what is wrong with an image, in words that can follow its name."""


class NotAnImage(Unreadable):
    """Says that a file's bytes are in none of the image formats."""


def own_shape(file: BinaryIO) -> Shape:
    """Returns the upright image's shape from its header, with one channel or three."""
    with _opened(file) as image:
        width, height = image.size[::-1] if _turn(image) in _SIDEWAYS else image.size
        return height, width, 1 if _is_grey(image) else 3


def decode(file: BinaryIO, shape: Shape) -> np.ndarray:
    with _opened(file) as image:
        turn = _turn(image)
        image.load()
        plain = _opaque(_eight_bits(image))
        return _fit(plain if turn is None else plain.transpose(turn), shape)


def refit(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    """Resizes pixels to `shape`. A second or fourth channel is alpha, unless `shape` keeps it."""
    channels = pixels.shape[2]
    if channels == shape[2]:
        planes = (Image.fromarray(plane) for plane in pixels.transpose(2, 0, 1))
        return np.dstack([_fit(plane, (*shape[:2], 1)) for plane in planes])
    if channels > 4:
        raise Unreadable(f"has {channels} channels, not {shape[2]}")
    return _fit(_opaque(Image.fromarray(pixels[..., 0] if channels == 1 else pixels)), shape)


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Unreadable(_TOO_LARGE)
            yield image
    except (Unreadable, MemoryError):
        raise
    except Image.UnidentifiedImageError:
        raise NotAnImage("is not a JPEG, PNG, GIF, BMP, WebP, TIFF or Netpbm image") from None
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders answer bad bytes with errors of every kind.
        raise Unreadable(f"is a damaged image ({error})") from None


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Returns the transposition that makes the image upright."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return None
    try:
        # A PNG's own method would decode all its pixels in search of a late tag.
        return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return None  # Damaged tags do not spoil the pixels.


def _is_grey(image: Image.Image) -> bool:
    if image.mode not in ("P", "PA"):
        return Image.getmodebase(image.mode) == "L"
    colours = image.getpalette() or []
    return colours[0::3] == colours[1::3] == colours[2::3]


def _eight_bits(image: Image.Image) -> Image.Image:
    """Keeps the high byte of 16-bit grey, as Pillow does for colour. `convert` would clip it."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise Unreadable("has signed, 32-bit or floating-point pixels, whose range is unknown")
    return image


def _opaque(image: Image.Image) -> Image.Image:
    """Lays the image on white, since what lies under a transparent pixel is arbitrary."""
    if not image.has_transparency_data:
        return image
    front, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    page.paste(front, mask=front)
    return page


def _fit(image: Image.Image, shape: Shape) -> np.ndarray:
    height, width, channels = shape
    if channels not in (1, 3):
        raise Unreadable(f"does not have {channels} channels")
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)
