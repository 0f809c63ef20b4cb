"""Decides whether a file's quotes enclose fields or are ordinary characters."""

import dataclasses

import numpy as np

from pipeline.errors import InputError
from pipeline.sources.csv.header import CsvLayout
from pipeline.sources.csv.records import MAX_ROW_BYTES, Records
from pipeline.sources.spans import shown


@dataclasses.dataclass
class QuotingEvidence:
    """Adds up what a file's quotes say about their meaning.

    Attributes:
        quoted: How many fields are quoted.
        hides_delimiter: Whether any of them holds a delimiter.
        multiline: How many records have several lines.
        doubtful: The first quoted field whose lines would each do as a row.
    """

    path: str
    layout: CsvLayout
    quoted: int = 0
    hides_delimiter: bool = False
    multiline: int = 0
    strays: int = 0
    doubtful: str = ""

    def add(self, records: Records, first_line: int) -> None:
        quotes = records.quotes
        self.quoted += len(quotes.opens)
        self.strays += len(quotes.strays)
        if not len(quotes.opens):
            return
        heights = np.diff(records.lines)
        self.multiline += int(np.count_nonzero(heights > 1))
        delimiters, hidden = records.all_delimiters, records.hidden
        self.hides_delimiter |= bool(hidden.any())
        if self.doubtful or not hidden.any() or heights.max() == 1:
            return

        if self.layout.dialect.delimiter in (",", ";"):
            # Before a space these are prose, unless the file puts a space after every delimiter.
            spaced = np.frombuffer(records.data, np.uint8)[delimiters + 1] == 32
            owners = records.at(delimiters)
            plain = np.bincount(owners[~hidden & ~spaced], minlength=len(records)) > 0
            delimiters = delimiters[~(hidden & spaced & plain[owners])]
        counts = np.diff(np.searchsorted(delimiters, records.bounds))
        each = self.layout.width - 1
        for record in np.flatnonzero((heights > 1) & (counts >= 2 * each)).tolist():
            lines = [line for line in records.raw(record).splitlines() if line.strip()]
            delimiter = self.layout.dialect.mark
            if sum(line.count(delimiter) == each for line in lines) >= 0.75 * len(lines):
                line = first_line + records.lines[record]
                self.doubtful = f"line {line}: {lines[0].decode()[:80]!r}"
                return

    def verdict(self, trained: str | None) -> str:
        """Returns the file's quote; empty if quotes are ordinary. Train's takes no vote."""
        dialect = self.layout.dialect
        if trained == "":
            return ""
        # Two stray quotes can pair up by chance. Many pairs and no stray are no chance.
        if self.doubtful and (self.strays or self.multiline < 3):
            raise InputError(
                f"{self.path}, {self.doubtful} opens a quote that closes on a later line, yet the "
                "lines it joins look like rows. Set data.source.quote to '\"' if they are one "
                "row, or to none if quotes are ordinary characters."
            )
        # Programs that write commas or semicolons have to quote. Others often do not.
        needed = trained or dialect.delimiter in (",", ";") or self.hides_delimiter
        optional = not (needed or self.multiline)
        return "" if optional and self.strays and self.quoted <= 2 * self.strays else dialect.quote


def check_unclosed(path: str, records: Records, first_line: int, width: int, rest: bytes) -> None:
    """Refuses a quote that stays open past the row limit, unless plain rows follow it.

    `rest` is the text after the records.
    """
    unclosed = records.quotes.unclosed
    far = unclosed[unclosed + MAX_ROW_BYTES < len(records.data) + len(rest)]
    for record in records.at(far):
        following = np.flatnonzero(~records.blank[record + 1 :])[:3] + record + 1
        if len(following) and width not in records.widths[following]:
            raise InputError(
                f"{path}, line {first_line + records.lines[record]}: the quote in "
                f"{shown(records.raw(record)[:80])!r} does not close within the row limit of "
                f"{MAX_ROW_BYTES >> 20} MiB. Close it, or set data.source.quote to none."
            )
