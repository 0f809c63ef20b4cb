"""Reads the text format of word2vec, fastText and GloVe: on each line a key and its numbers."""

import codecs
import io
import itertools
import re
from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError
from training.table_files import chunks

_HEADER = re.compile(rb"(\d{1,18})\s+([1-9]\d{0,17})")
_MAX_LINE = 1 << 24

_Line = tuple[int, bytes]


def read(path: str, width: int, wanted: Container[str]) -> Iterator[chunks.RowChunk]:
    """Reads a file. `wanted` holds the table's keys, which settle where a key with spaces ends."""
    lines = _after_header(path, _lines(path), width)
    while some := list(itertools.islice(lines, chunks.rows_per_chunk(width))):
        keys, vectors = [], np.empty((len(some), width))
        for index, (number, line) in enumerate(some):
            key, vectors[index] = _parse(line, width, wanted, f"{path}, line {number}")
            keys.append(key)
        places = np.array([number for number, _ in some])
        yield chunks.RowChunk(path, "line", places, chunks.VALUE, pa.array(keys), vectors)


def _lines(path: str) -> Iterator[_Line]:
    """Yields lines as bytes, in which only ASCII is a space. A word may be U+00A0, say."""
    with storage.open_decompressed(path) as stream:
        start = stream.read(4)
    if start == b"PK\x03\x04":
        raise InputError(f"{path} is a zip archive. Unpack it.")
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding, errors = ("utf-16", "replace") if is_wide else ("utf-8-sig", "surrogateescape")
    with io.TextIOWrapper(storage.open_decompressed(path), encoding, errors) as text:
        for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 1):
            try:
                content = line.encode().strip()
            except UnicodeEncodeError:
                content = None
            if content is None or b"\0" in content or len(line) == _MAX_LINE:
                raise InputError(
                    f"{path}, line {number}: this is not UTF-8 text. Save the vectors as such, "
                    "or as Parquet. The binary formats of word2vec and fastText are not read."
                )
            if content:
                yield number, content


def _after_header(path: str, lines: Iterator[_Line], width: int) -> Iterator[_Line]:
    """Skips the count of keys and the width, which word2vec and fastText write and GloVe not."""
    if (first := next(lines, None)) is None:
        return
    if not (header := _HEADER.fullmatch(first[1])):
        yield from itertools.chain([first], lines)
        return
    place, count = f"{path}, line {first[0]}", 0
    if int(header[2]) != width:
        raise InputError(chunks.wrong_width(place, int(header[2]), width))
    for line in lines:
        count += 1
        yield line
    if count != int(header[1]):
        raise InputError(
            f"{place}: the header counts {int(header[1]):,} keys, and {count:,} follow. "
            "Copy the file again, or if you cut it on purpose, remove that line."
        )


def _parse(line: bytes, width: int, wanted: Container[str], place: str) -> tuple[str, list[float]]:
    start, *fields = line.rsplit(None, width)
    try:
        key, numbers = start.decode(), list(map(float, fields))
    except ValueError:
        pass
    else:
        if len(numbers) == width and (key in wanted or _ends_key(line, start)):
            return key, numbers
    _, *fields = line.split()
    count = sum(1 for _ in itertools.takewhile(_is_number, reversed(fields)))
    if not count or (count <= width and count < len(fields)):
        fault = (fields or [line])[-count - 1].decode()
        raise InputError(
            f"{place}: {fault[:40]!r} is not a number. Each line must hold a key and {width} "
            "numbers, parted by spaces or tabs."
        )
    raise InputError(chunks.wrong_width(place, count, width))


def _ends_key(line: bytes, key: bytes) -> bool:
    """Says whether a key with spaces is whole, or took a number from too long a vector."""
    words, tab = key.split(), line.find(b"\t")
    return tab >= len(key) if tab >= 0 else len(words) == 1 or not _is_number(words[-1])


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
