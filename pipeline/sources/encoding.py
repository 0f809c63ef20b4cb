"""Opens a file as a stream in which line ends, quotes and delimiters are ASCII bytes.

UTF-8 and Windows-1252 already are such streams, so the choice between them can wait until the
whole file has been seen. Any other encoding is known from the start, and is transcoded to UTF-8.
"""

import codecs
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import IO, Annotated

import numpy as np
import pydantic

from pipeline import storage
from pipeline.errors import InputError

_CHUNK_BYTES = 1 << 16
_MARKS = {  # UTF-32 comes first, as its mark starts with that of UTF-16.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "an Excel workbook or a zip archive. Save the sheet as CSV, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    rb"PAR1\x15": "a Parquet file. Set data.source.format to parquet",
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with something other than gzip. Unpack it",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch its content with `git lfs pull`",
}
_CONTROL = re.compile(rb"[\x00\x02-\x08\x0e-\x19]")

#: By a pattern for a file's start: what the file is, and what to do about it.
_Formats = Mapping[bytes, str]


def _known(encoding: str) -> str:
    try:
        "".encode(codecs.lookup(encoding).name)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252") from None
    return encoding


#: The `encoding` key.
Encoding = Annotated[str, pydantic.AfterValidator(_known)]


class Text:
    """A file's text after its byte-order mark.

    Attributes:
        offset: Where the stream starts in the stored file; None if the two differ in their bytes.
        position: How much of the stream has been read.
        is_utf8: Whether the stream is known to be UTF-8.
    """

    def __init__(
        self, path: str, stream: IO[bytes], encoding: str | None, what: str, others: _Formats
    ) -> None:
        self.path = path
        self._stream = stream
        start = self._stream.read(_CHUNK_BYTES)
        mark = next((mark for mark in _MARKS if start.startswith(mark)), b"")
        unmarked = _unmarked_utf16(start)
        named = codecs.lookup(encoding).name.removesuffix("-sig") if encoding else None
        if named == "utf-16":  # This name leaves the byte order open.
            named = unmarked or "utf-16-le"
        self._encoding = _MARKS.get(mark) or named or unmarked
        self.is_utf8 = self._encoding is not None
        self._decoder = None
        if self._encoding and self._encoding != "utf-8":
            self._decoder = codecs.getincrementaldecoder(self._encoding)()
        stored = not self._decoder and not storage.is_gzip(path)
        self.offset = len(mark) if stored else None
        self.position = 0
        self._lines = 0
        self._ready = bytearray()
        for pattern, other in {**_OTHER_FORMATS, **others}.items():
            if re.match(pattern, start):
                raise InputError(f"{path} is not {what}: it is {other}.")
        self._take_in(start[len(mark) :])
        if len(_CONTROL.findall(self._ready)) > 2 + len(self._ready) // 25:
            raise InputError(
                f"{path} is not {what}: it holds binary data. "
                "Check data.source.format, and data.source.encoding if it is text after all."
            )

    def peek(self, size: int) -> bytes:
        while len(self._ready) < size:
            chunk = self._stream.read(max(size - len(self._ready), _CHUNK_BYTES))
            self._take_in(chunk)
            if not chunk:
                break
        return bytes(memoryview(self._ready)[:size])

    def read(self, size: int) -> bytes:
        """The next `size` bytes; fewer only at the end."""
        data = self.peek(size)
        del self._ready[:size]
        self.position += len(data)
        return data

    def _take_in(self, chunk: bytes) -> None:
        if self._decoder:
            try:
                text = self._decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(str(self._encoding), "replace")
                line = self._lines + before.count("\n") + 1
                raise InputError(
                    f"{self.path}, line {line}: {error.object[error.start : error.end]!r} is not "
                    f"{self._encoding} text. Set data.source.encoding to the file's encoding."
                ) from None
            self._lines += text.count("\n")
            chunk = text.encode(errors="surrogatepass")
        self._ready += chunk


@contextlib.contextmanager
def open_text(
    path: str, encoding: str | None, what: str = "text", others: _Formats | None = None
) -> Iterator[Text]:
    """Opens a file that should hold `what`, and refuses binary formats and the `others`."""
    with storage.open_decompressed(path) as stream:
        yield Text(path, stream, encoding, what, others or {})


def _unmarked_utf16(start: bytes) -> str | None:
    """In UTF-16 every other byte of ASCII text is zero."""
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 + 1 and min(even, odd) <= max(even, odd) / 10:
        name = "utf-16-be" if even > odd else "utf-16-le"
        text = start.decode(name, "replace")
        if ("\n" in text or "\r" in text) and not _CONTROL.search(text.encode()):
            return name
    return None


@dataclasses.dataclass
class EncodingEvidence:
    """What the bytes above 127 say about a file, added up over its pieces."""

    valid: int = 0
    invalid: int = 0
    crowded: int = 0
    undefined: bool = False
    example: str = ""

    def add(self, data: bytes, first_line: int) -> None:
        if data.isascii():
            return
        array = np.frombuffer(data, np.uint8)
        try:
            data.decode()
        except UnicodeDecodeError as error:
            if not self.example:
                line = first_line + len(data[: error.start + 1].splitlines()) - 1
                self.example = f"line {line}: {data[error.start : error.start + 12]!r}"
            kept = np.frombuffer(data.decode(errors="ignore").encode(), np.uint8)
        else:
            kept = array
        self.valid += int(np.count_nonzero(kept >= 0xC0))
        if len(kept) < len(array):
            self.invalid += len(array) - len(kept)
            high = array >= 0x80
            self.crowded += int(np.count_nonzero(high[3:] & high[2:-1] & high[1:-2] & high[:-3]))
            self.undefined |= any(byte in data for byte in b"\x81\x8d\x8f\x90\x9d")

    def verdict(self, path: str) -> str:
        """The file's encoding. In UTF-8, rows with other bytes are then rejected one by one."""
        # Western text is seldom valid UTF-8 by chance, and seldom has four such bytes in a row.
        foreign = self.crowded * 8 > self.invalid
        if not self.invalid or self.valid * (1 if foreign else 20) >= self.invalid:
            return "utf-8"
        if foreign or self.undefined:
            raise InputError(
                f"{path}, {self.example} is neither UTF-8 nor Windows-1252 text. Set "
                "data.source.encoding to the file's encoding, such as cp1251, shift_jis or gbk."
            )
        return "cp1252"


def readable(data: bytes) -> str:
    """Text from bytes whose encoding is still open."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def to_utf8(data: bytes, encoding: str) -> bytes:
    """Valid UTF-8, with a NUL in place of each byte that is not text in `encoding`."""
    if data.isascii():
        return data
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return re.sub("[\udc80-\udcff]", "\0", data.decode(encoding, "surrogateescape")).encode()
    return data if encoding == "utf-8" else text.encode()
