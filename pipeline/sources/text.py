"""Defines the `text` source, which reads one row a line, or one a file."""

import dataclasses
import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Literal

import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources import base, kinds, spans
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.encoding import NOT_TEXT, Encoding, open_text, read_text
from pipeline.sources.files import FileSource
from pipeline.sources.names import locate
from pipeline.sources.spans import Framing, Span

_NAMES = ("text", "file", "folder")
_SUFFIXES = (".txt", ".txt.gz")
_LINES = Framing(spans.whole_lines, "Break it into shorter lines.", "line")
#: Opening a file takes about as long as reading this much.
_LEAST_BYTES = 1 << 12


@dataclasses.dataclass(frozen=True)
class _TextPiece:
    """Refers to parts of the files of one input: lines, or the paths of whole documents."""

    input_path: str
    parts: list[Span | str]


class TextSource(FileSource):
    """Reads the column `text`, and the names of the text's `file` and of that file's `folder`.

    Attributes:
        unit: Whether a line or a whole file is a row.
        encoding: Any Python codec. Detected if absent.
    """

    unit: Literal["line", "document"] = "line"
    encoding: Encoding | None = None

    def names(self, input: Input) -> list[str]:
        return list(_NAMES)

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        locate(columns, _NAMES, input.paths[0])
        if self.unit == "line":
            with open_text(next(_files(input.paths[0])), self.encoding) as text:
                _LINES.peek(text, 1 << 12, 1)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_TextPiece]:
        return self.cut_start(input, columns, scratch, base.PIECE_BYTES)

    def cut_start(
        self, input: Input, columns: Sequence[Column], scratch: str, size: int
    ) -> Iterator[_TextPiece]:
        parts: list[Span | str] = []
        total = 0
        for number, path in enumerate(_files(input.paths[0])):
            for part, bytes_ in self._parts(path, f"{scratch}-{number}", size):
                if parts and total + bytes_ > size:
                    yield _TextPiece(input.paths[0], parts)
                    parts, total = [], 0
                parts.append(part)
                total += max(bytes_, _LEAST_BYTES)
        yield _TextPiece(input.paths[0], parts)

    def read(self, piece: _TextPiece, columns: Sequence[Column]) -> Rows:
        texts: list[bytes] = []
        lines: list[int] = []
        paths: list[str] = []
        faults: dict[int, str] = {}
        for part in piece.parts:
            path = part if isinstance(part, str) else part.path
            part_texts, numbers, reasons = self._texts(part)
            where = (
                "" if path == piece.input_path else f"{path.removeprefix(piece.input_path + '/')} "
            )
            faults |= {len(texts) + row: where + reason for row, reason in reasons.items()}
            texts += part_texts
            lines += numbers
            paths += [path] * len(part_texts)

        rows = RowBuilder(len(texts), kinds.Spelling(folder=os.path.dirname(piece.input_path)))
        for row, reason in faults.items():
            rows.reject(row, reason)
        places = locate(columns, _NAMES, piece.input_path)
        for column in columns:
            rows.add(column, _cells(_NAMES[places[column.name]], texts, paths))
        return rows.finish(lines.__getitem__, lambda row: texts[row].decode())

    def files_of(self, piece: _TextPiece) -> list[str] | None:
        if not storage.is_folder(piece.input_path):
            return None
        return [
            part if isinstance(part, str) else part.path
            for part in piece.parts
            for _ in self._texts(part)[0]
        ]

    def _find(self, pattern: str, key: str) -> list[str]:
        """A folder is one input, so that many small documents do not each cost a task."""
        if storage.is_folder(pattern):
            folders = [pattern.rstrip("/")]
        else:
            matches = sorted(glob.glob(pattern)) if storage.is_local(pattern) else []
            folders = [
                p
                for p in matches
                if os.path.isdir(p) and not storage.is_litter(os.path.basename(p))
            ]
        if not folders:
            return super()._find(pattern, key)
        if files := [] if storage.is_folder(pattern) else storage.match(pattern):
            raise InputError(
                f"{key}: {pattern} matches both files, such as {files[0]}, and folders, such as "
                f"{folders[0]}. List the folders by name, or end it in *.txt for the files."
            )
        for folder in folders:
            if not any(_files(folder)):
                raise InputError(
                    f"{key}: {folder} holds no .txt file. Name other files with a pattern, as in "
                    f"{folder}/*.md."
                )
        return folders

    def _parts(self, path: str, scratch: str, size: int) -> Iterator[tuple[Span | str, int]]:
        """Yields a file's parts, each with about its size."""
        if self.unit == "document":
            yield path, storage.size(path) * (8 if path.endswith(".gz") else 1)
            return
        with open_text(path, self.encoding) as text:
            yield from ((span, span.size) for span in spans.cut(text, _LINES, scratch, size=size))

    def _texts(self, part: Span | str) -> tuple[list[bytes], list[int], dict[int, str]]:
        """Returns a part's rows, their lines, and why some fail. Train has no blank rows."""
        if isinstance(part, Span):
            texts = spans.split_lines(data := part.load(), part.path, part.line, _LINES)
            lines = list(range(part.line, part.line + len(texts)))
            if self._trained is None:
                texts, lines = spans.filled(texts, part.line)
            damaged = (row for row, text in enumerate(texts) if 0 in text) if 0 in data else ()
            return texts, lines, dict.fromkeys(damaged, NOT_TEXT)
        try:
            document = read_text(part, self.encoding, base.MAX_ROW_BYTES).rstrip("\n\x1a")
        except InputError as error:
            return [b""], [1], {0: str(error).removeprefix(part).lstrip(" ,:")}
        is_row = document.strip() or self._trained is not None
        return ([document.encode()], [1], {}) if is_row else ([], [], {})


def _files(path: str) -> Iterator[str]:
    """Yields a folder's text files, or a file itself."""
    if storage.is_folder(path):
        names = storage.listing(path)
        yield from (f"{path}/{name}" for name in names if name.lower().endswith(_SUFFIXES))
    else:
        yield path


def _cells(name: str, texts: list[bytes], paths: list[str]) -> pa.Array:
    if name == "text":
        return pa.array(texts, pa.string())
    part = _stem if name == "file" else _folder
    names = {path: os.fsencode(part(path)) for path in set(paths)}  # It may not be UTF-8.
    return pa.array(map(names.get, paths), pa.binary())


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path).removesuffix(".gz"))[0]


def _folder(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))
