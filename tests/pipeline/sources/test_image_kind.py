import io
import os
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from pipeline import schema
from pipeline.errors import InputError
from pipeline.features.image import ImageFeature
from pipeline.sources import kinds
from pipeline.sources.base import Column

COLOUR = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
GREY = COLOUR[..., :1]


def encode(image, format="PNG", **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image.squeeze(-1) if image.shape[-1] == 1 else image)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def read(cells, shape=None, kind="image", root=None, **spelling):
    """The rows as arrays, and the failures."""
    column = Column("photo", kind, "data.features.photo", shape=shape, root=root)
    converted = kinds.convert(pa.array(cells), column, kinds.Spelling(**spelling))
    if kind == "image_shape":
        return converted.values.to_pylist(), converted.failures
    rows, shape = converted.values.storage.to_pylist(), converted.values.type.shape
    return [row and np.reshape(row, shape) for row in rows], converted.failures


def assert_reads_as(cell, expected, shape=None):
    (found,), failures = read([cell], shape)
    assert not failures
    np.testing.assert_array_equal(found, expected, strict=False)
    assert found.shape == expected.shape


def paletted(pixels):
    colours, places = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.fromarray(places.reshape(pixels.shape[:2]).astype(np.uint8))
    image.putpalette(colours.tobytes())
    return image


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])


SAVED = {
    "png": (encode(COLOUR), COLOUR),
    "bmp": (encode(COLOUR, "BMP"), COLOUR),
    "webp": (encode(COLOUR, "WEBP", lossless=True), COLOUR),
    "ppm": (encode(COLOUR, "PPM"), COLOUR),
    "cmyk": (encode(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), COLOUR),
    "alpha": (encode(opaque(COLOUR)), COLOUR),
    "palette": (encode(paletted(COLOUR)), COLOUR),
    "gif": (encode(paletted(COLOUR), "GIF"), COLOUR),
    "damaged tags": (encode(COLOUR, exif=b"Exif\0\0junk"), COLOUR),
    "grey": (encode(GREY), GREY),
    "grey with alpha": (encode(opaque(GREY)), GREY),
    "grey palette": (encode(paletted(GREY.repeat(3, 2))), GREY),
    "16-bit png": (encode(GREY * np.uint16(257)), GREY),
    "16-bit tiff": (encode(GREY * np.uint16(257), "TIFF"), GREY),
    "16-bit pgm": (b"P5 6 4 65535\n" + (GREY * np.uint16(257)).astype(">u2").tobytes(), GREY),
    "1-bit": (encode(GREY > 127), (GREY > 127) * 255),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved(way):
    assert_reads_as(*SAVED[way])


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg(mode):
    image = Image.new("RGB", (8, 8), (200, 100, 50)).convert(mode)
    (found,), _ = read([encode(image, "JPEG", quality=100)])
    assert np.abs(found - [200, 100, 50]).max() <= 2


#: How a camera stores the upright scene under each orientation, by the EXIF standard's words.
STORED = {
    2: COLOUR[:, ::-1],
    3: COLOUR[::-1, ::-1],
    4: COLOUR[::-1],
    5: COLOUR.swapaxes(0, 1),
    6: COLOUR[:, ::-1].swapaxes(0, 1),
    7: COLOUR[::-1, ::-1].swapaxes(0, 1),
    8: COLOUR[::-1].swapaxes(0, 1),
}


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_reads_as(encode(STORED[orientation], format, exif=exif, lossless=True), COLOUR)


def test_what_is_transparent_is_white():
    pixels, expected = opaque(COLOUR), COLOUR.copy()
    pixels[0, :, 3], expected[0] = 0, 255
    assert_reads_as(encode(pixels), expected)


def test_channels_and_size_are_converted():
    assert_reads_as(encode(GREY), GREY.repeat(3, 2), (4, 6, 3))
    (grey,), _ = read([encode(COLOUR)], (4, 6, 1))
    assert np.abs(grey[..., 0] - COLOUR @ [0.299, 0.587, 0.114]).max() <= 0.51
    # Shrinking averages: taking every nth pixel of these stripes would give black or white.
    (small,), _ = read([encode(np.tile(np.uint8([0, 254]), (8, 20)))], (2, 5, 1))
    assert np.abs(small - 127).max() <= 10


def test_paths(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jpg").write_bytes(encode(COLOUR))
    os.mkfifo(tmp_path / "pipe")
    good = ["in/a.jpg", " in/a.jpg ", "in\\a.jpg", str(tmp_path / "in/a.jpg")]
    cells = [*good, "", "?", None, "b.jpg", "in", "pipe", "a\0\x1b", "nowhere://a"]
    rows, failures = read(cells, folder=str(tmp_path), missing=["?"])

    np.testing.assert_array_equal(rows[:4], [COLOUR] * 4)
    assert rows[4:] == [None] * 8
    assert sorted(failures) == [7, 8, 9, 10, 11]
    assert failures[7] == f"{tmp_path}/b.jpg does not exist"
    assert failures[9].endswith("pipe is not a file")
    assert failures[10].isprintable()
    np.testing.assert_array_equal(read([b"in/a.jpg"], folder=str(tmp_path))[0], [COLOUR])
    assert read(["a.jpg"], kind="image_shape", root=f"{tmp_path}/in", folder="/")[0] == [[4, 6, 3]]


def test_structs_as_hugging_face_writes_them(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(COLOUR))
    cells = [
        {"bytes": encode(COLOUR), "path": "gone.png"},
        {"bytes": None, "path": "a.png"},
        {"bytes": None, "path": None},
        None,
    ]
    rows, failures = read(cells, folder=str(tmp_path))
    np.testing.assert_array_equal(rows[:2], [COLOUR] * 2)
    assert (rows[2:], failures) == ([None, None], {})


def test_pixel_numbers():
    assert_reads_as(COLOUR.tolist(), COLOUR)
    assert_reads_as(GREY[..., 0].tolist(), GREY)
    assert_reads_as((COLOUR / 255).tolist(), COLOUR)
    assert_reads_as(COLOUR.astype(float).tolist(), COLOUR)
    assert_reads_as(opaque(COLOUR).tolist(), COLOUR, (4, 6, 3))
    for white in ([0.0, 1.0], [False, True], ["0", "1.0"]):  # JSON's numbers arrive as typed.
        assert_reads_as([white], np.array([[[0], [255]]]))
    for dark in ([0, 1], np.uint8([0, 1]), ["0", "1"]):
        assert_reads_as([dark], np.array([[[0], [1]]]))
    for pixels in (COLOUR, GREY):
        assert_reads_as(pixels.ravel().tolist(), pixels, (4, 6, None))
        assert_reads_as(pixels.tobytes(), pixels, (4, 6, None))
    assert_reads_as([encode(COLOUR)], COLOUR)


def test_faulty_pixel_numbers():
    _, failures = read([[1, 2], [1, 2, 3], [1, 256], [-1, 2], [1, None], []], (1, 2, 1))
    assert sorted(failures) == [1, 2, 3, 4]
    assert "3 numbers, which do not fit 1x2" in failures[1]
    assert "different lengths" in read([[[1, 2], [3]]])[1][0]
    with pytest.raises(InputError, match=r"flat list of 4 numbers .* size"):
        read([[1, 2, 3, 4]])
    with pytest.raises(InputError, match=r"data\.features\.photo: 'photo' holds int64"):
        read([1])


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF"])
def test_a_truncated_image_fails_alone(format):
    whole = encode(np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8), format)
    cut = [whole[:end] for end in (1, 9, 30, len(whole) // 2, len(whole) * 9 // 10)]
    rows, failures = read([*cut, whole], (48, 48, 3))
    assert sorted(failures) == list(range(len(cut)))
    assert [row is None for row in rows] == [True] * len(cut) + [False]


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    png = encode(COLOUR)
    lying = png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
    assert read([lying], (1, 1, 1))[1] == {0: "the cell is above the limit of 80,000,000 pixels"}


def test_only_ordinary_formats_are_opened():
    _, failures = read([encode(COLOUR, "EPS"), encode(COLOUR, "PCX")], (1, 1, 1))
    assert ["is not a JPEG" in failures[row] for row in (0, 1)] == [True, True]
    assert "range is unknown" in read([encode(GREY.astype(np.float32), "TIFF")])[1][0]


def settled(given, *shapes):
    column = Column("photo", "image", "photo", shape=given)
    return kinds.settle(column, lambda _: pa.array(shapes, pa.list_(pa.int32()))).shape


def test_the_commonest_shape_fills_what_is_not_given():
    shapes = [9, 9, 1], [2, 3, 3], [2, 3, 1], [5, 5, 3], [7, 7, 3]
    assert settled((None, None, None), *shapes) == (2, 3, 3)
    assert settled((8, 8, None), *shapes[:3]) == (8, 8, 1)
    assert settled((None, None, 1), [1, 1, 3], [2, 2, 3]) == (2, 2, 1)
    assert settled((8, 8, 1)) == (8, 8, 1)
    with pytest.raises(InputError, match="no train row has an image"):
        settled(None)
    with pytest.raises(InputError, match=r"limit of 64 MiB\. Give a smaller size"):
        settled(None, [6000, 6000, 3])


@pytest.mark.parametrize(
    "keys", [{"size": 0}, {"size": [1, 2, 3]}, {"size": "2x2"}, {"size": True}, {"channels": 4}]
)
def test_faulty_keys(keys):
    with pytest.raises(InputError, match=f"photo.{next(iter(keys))}"):
        schema.validate(ImageFeature, {"type": "image", **keys}, "photo")
