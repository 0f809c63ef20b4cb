"""Decides whether a file writes its numbers with a decimal point or a decimal comma."""

import dataclasses
import re
from collections.abc import Sequence

import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.sources import values
from pipeline.sources.base import Column
from pipeline.sources.csv.records import Records
from pipeline.sources.csv.rows import Cells, CsvPiece
from pipeline.sources.spans import Span

_COMMA = re.compile(rb",\d")
_EITHER_MARK = re.compile(rb"[.,]\d")
_SAMPLE_BYTES = 1 << 18


def may_matter(records: Records) -> bool:
    """Returns whether any cell could read otherwise than with a decimal point."""
    if records.dialect.delimiter == ",":
        return bool(len(records.quotes.opens) and records.hidden.any())
    pattern = _EITHER_MARK if records.dialect.delimiter == ";" else _COMMA
    return pattern.search(records.data) is not None


def settle(
    piece: CsvPiece,
    spans: Sequence[Span],
    columns: Sequence[Column],
    trained: values.DecimalMark | None,
) -> values.DecimalMark | None:
    """Returns the decimal mark, from the start of the `spans` or, if need be, all of them.

    Args:
        trained: For rows to predict on, the mark of train's files.
    """
    evidence = DecimalEvidence(columns)
    if spans:
        head = Records(spans[0].load()[:_SAMPLE_BYTES], piece.layout.dialect, final=False)
        evidence.add(piece, head.data)
    if not evidence.is_clear:
        evidence = DecimalEvidence(columns)
        for span in spans:
            evidence.add(dataclasses.replace(piece, span=span), span.load())
    return evidence.verdict(piece.span.path, piece.layout.dialect.delimiter, trained)


@dataclasses.dataclass
class DecimalEvidence:
    """Adds up what a file's number columns say about its decimal mark.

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

    def add(self, piece: CsvPiece, data: bytes) -> None:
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
        """Returns whether the rest of the file need not be read."""
        fewer, more = sorted((self.points, self.commas))
        return more >= 20 * (fewer + 1)

    def verdict(
        self, path: str, delimiter: str, trained: values.DecimalMark | None
    ) -> values.DecimalMark | None:
        """Returns the mark. None if a file with semicolons, where either is usual, shows none."""
        # Where points are the custom, one mistyped `1,5` must not make thousands of every `1.234`.
        outvoted = delimiter != ";" and "." in self.examples and 20 * self.commas < self.either_way
        shown: values.DecimalMark | None = None
        if self.points > self.commas or (self.commas > self.points and not outvoted):
            shown = "." if self.points > self.commas else ","
        doubt = min(self.examples.values(), default=None)
        if trained and (doubt is None or shown in (None, trained)):
            return shown or trained
        if shown and not trained:
            return shown
        if not (trained or self.commas or delimiter == ";"):
            doubt = self.examples.get(",")
        if doubt is None:
            return None if delimiter == ";" else "."
        cause = "have another mark than train's" if trained else "do not settle it"
        line, text = doubt
        raise InputError(
            f"{path}, line {line}: {text!r} may be {text.replace(',', '.')} or "
            f"{re.sub('[.,]', '', text)}, and the file's other numbers {cause}. Set "
            'data.source.decimal to the decimal mark, "." or ",".'
        )
