"""Decides whether a file writes its numbers with a decimal point or a decimal comma."""

import dataclasses
import re
from collections.abc import Sequence

import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.sources import values
from pipeline.sources.base import Column
from pipeline.sources.csv.records import Records
from pipeline.sources.csv.rows import Cells, Piece

_COMMA = re.compile(rb",\d")
_EITHER_MARK = re.compile(rb"[.,]\d")


def may_matter(records: Records) -> bool:
    """Whether any cell could read otherwise than with a decimal point."""
    if records.dialect.delimiter == ",":
        return bool(len(records.quotes.opens) and records.hidden.any())
    pattern = _EITHER_MARK if records.dialect.delimiter == ";" else _COMMA
    return pattern.search(records.data) is not None


@dataclasses.dataclass
class DecimalEvidence:
    """What the number columns say about a file, added up over its pieces.

    Attributes:
        points, commas: How many cells are numbers with only that decimal mark.
        either_way: How many are numbers with both.
        examples: The first of those with each mark, as its line and text.
    """

    columns: Sequence[Column]
    points: int = 0
    commas: int = 0
    either_way: int = 0
    examples: dict[str, tuple[int, str]] = dataclasses.field(default_factory=dict)

    def add(self, piece: Piece, data: bytes) -> None:
        cells = Cells(piece, data, self.columns)
        for column in cells.by_name.values():
            points, commas, either_way = values.decimal_evidence(column)
            self.points += points
            self.commas += commas
            self.either_way += len(either_way)
            for mark in ".,":
                index = pc.index(pc.match_substring(column.take(either_way), mark), True).as_py()
                if index >= 0:
                    row = either_way[index]
                    example = int(cells.lines[cells.kept[row]]), column[row].as_py().strip()
                    self.examples[mark] = min(example, self.examples.get(mark, example))

    @property
    def is_clear(self) -> bool:
        """Whether the rest of the file need not be asked."""
        fewer, more = sorted((self.points, self.commas))
        return more >= 20 * (fewer + 1)

    def verdict(self, path: str, delimiter: str) -> values.DecimalMark:
        if self.points > self.commas:
            return "."
        # Where points are the custom, one mistyped `1,5` must not make thousands of every `1.234`.
        outvoted = delimiter != ";" and "." in self.examples and 20 * self.commas < self.either_way
        if self.commas > self.points and not outvoted:
            return ","
        doubt = self.examples.get(",")
        if delimiter == ";" or self.commas:
            doubt = min(self.examples.values(), default=None)
        if doubt is None:
            return "."
        line, text = doubt
        raise InputError(
            f"{path}, line {line}: {text!r} may be {text.replace(',', '.')} or "
            f"{re.sub('[.,]', '', text)}, and the file's other numbers do not settle it. Set "
            'data.source.decimal to the decimal mark, "." or ",".'
        )
