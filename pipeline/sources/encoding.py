"""Reads a text file as a stream of UTF-8, whatever its encoding."""

import codecs
import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import IO, Annotated

import numpy as np
import pydantic

from pipeline import storage
from pipeline.errors import InputError

_BLOCK_BYTES = 1 << 20
_DETECTED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
#: Nearly any bytes pass for Windows-1252. These are UTF-8 beside a stray byte, or another script.
_NOT_WESTERN = re.compile(
    rb"[\xc2-\xc5\xce-\xd1\xd8\xd9][\x80-\xbf]|[\xe1-\xe3\xef\xf0][\x80-\xbf]{2}"
    rb"|[\xc0-\xff]{4}|[\x80-\xff]{6}"
)
_OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook. Set data.source.format to xlsx",
    rb"PAR1\x15": "a Parquet file. Set data.source.format to parquet",
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"(?s).{257}ustar": "a tar archive. Unpack it",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch its content with `git lfs pull`",
}
#: The reason for a row in which `DecodedText` has put a NUL.
NOT_TEXT = "has a NUL, or a byte that is not text in its encoding (data.source.encoding)"

#: By a pattern for a file's start: what the file is, and what to do about it.
_Formats = Mapping[bytes, str]

codecs.register_error("nul", lambda error: ("\0", getattr(error, "end", 0)))


def _known(encoding: str) -> str:
    try:
        "".encode(codecs.lookup(encoding).name)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252") from None
    return encoding


#: The `encoding` key.
Encoding = Annotated[str, pydantic.AfterValidator(_known)]


def detect(data: bytes) -> str | None:
    """Returns which of the detectable encodings `data` has, or None if it is not text."""
    if data.isascii() and 0 not in data:  # Spares most files the library's start.
        return "ascii"
    import chardet

    detected = chardet.detect(data, include_encodings=_DETECTED, max_bytes=len(data))["encoding"]
    return detected and codecs.lookup(detected).name


class DecodedText:
    """Reads a file's text after its byte-order mark, with a NUL for each byte that is not text.

    Attributes:
        position: How much of the text has been read.
    """

    def __init__(self, path: str, stream: IO[bytes], encoding: str | None, in_place: bool) -> None:
        self.path, self.position = path, 0
        self._blocks = _blocks(stream)
        self._ready, self._lines = bytearray(), 1
        first = next(self._blocks, b"")
        detected = detect(first) or ""
        # A byte-order mark, or the zeros of UTF-16, show the encoding of the whole file.
        encoding = detected if detected.startswith("utf-") and detected != "utf-8" else encoding
        self._decoder = codecs.getincrementaldecoder(encoding)("nul") if encoding else None
        self._mark = len(codecs.BOM_UTF8) * (detected == "utf-8-sig")
        self._unchanged, self._is_changed = 0, not in_place
        self._take_in(first, self._mark)

    def peek(self, size: int) -> bytes:
        while len(self._ready) < size and (block := next(self._blocks, None)):
            self._take_in(block)
        return bytes(memoryview(self._ready)[:size])

    def read(self, size: int) -> bytes:
        """Returns the next `size` bytes; fewer only at the end."""
        data = self.peek(size)
        del self._ready[:size]
        self.position += len(data)
        return data

    def offset_of(self, position: int, size: int) -> int | None:
        """Returns where the file itself holds this part of the text, if it does."""
        return self._mark + position if position + size <= self._unchanged else None

    def _take_in(self, block: bytes, mark: int = 0) -> None:
        text = self._decode(block)
        self._is_changed |= text != block[mark:]
        self._unchanged += 0 if self._is_changed else len(text)
        self._lines += int(np.count_nonzero(np.frombuffer(text, np.uint8) == 10))
        self._ready += text

    def _decode(self, block: bytes) -> bytes:
        if self._decoder:
            return self._decoder.decode(block).encode(errors="replace")
        if (detected := detect(block)) == "ascii":
            return block
        if detected not in ("utf-8", "utf-8-sig", "cp1252"):
            raise InputError(
                f"{self.path} is not text: it holds binary data. Check data.source.format, and "
                "data.source.encoding if it is text after all."
            )
        is_western = detected == "cp1252" and not _NOT_WESTERN.search(block)
        try:
            return block.decode("cp1252" if is_western else "utf-8").encode()
        except UnicodeDecodeError as error:
            line = self._lines + block.count(b"\n", 0, error.start)
            raise InputError(
                f"{self.path}, line {line}: {block[error.start :][:12]!r} is neither UTF-8 nor "
                "Windows-1252 text. Set data.source.encoding to the file's, such as cp1251 or gbk. "
                "With utf-8, only the rows that have such bytes are rejected."
            ) from None


@contextlib.contextmanager
def open_text(
    path: str, encoding: str | None, what: str = "text", others: _Formats | None = None
) -> Iterator[DecodedText]:
    """Opens a file that should hold `what`, and refuses binary formats and the `others`."""
    with storage.open_decompressed(path) as stream:
        start = stream.read(1 << 12)
    for pattern, other in {**_OTHER_FORMATS, **(others or {})}.items():
        if re.match(pattern, start):
            raise InputError(f"{path} is not {what}: it is {other}.")
    with storage.open_decompressed(path) as stream:
        yield DecodedText(path, stream, encoding, storage.is_seekable(path))


def read_text(path: str, encoding: str | None, most: int) -> str:
    """Reads a whole file of at most `most` bytes, with its lines ending in LF."""
    with open_text(path, encoding) as text:
        data = text.read(most + 1)
    if len(data) > most:
        raise InputError(f"{path} is longer than the limit of {most >> 20} MiB. Shorten it.")
    if 0 in data:
        line = data.count(b"\n", 0, data.index(0)) + 1
        raise InputError(f"{path}, line {line} {NOT_TEXT}.")
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yields blocks of about one size, none of which ends within a character of UTF-8."""
    rest = b""
    while len(block := rest + stream.read(_BLOCK_BYTES)) >= _BLOCK_BYTES:
        end = next((at for at in range(-1, -5, -1) if not 0x80 <= block[at] < 0xC0), -1)
        yield block[:end]
        rest = block[end:]
    if block:
        yield block
