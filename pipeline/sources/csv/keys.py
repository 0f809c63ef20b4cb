"""Defines the keys of `data.source` for delimited text."""

from typing import Self

import pydantic

from pipeline import schema
from pipeline.sources.encoding import Encoding
from pipeline.sources.files import FileSource
from pipeline.sources.values import DecimalMark


class CsvKeys(FileSource):
    """Says how delimited text is written. What is left out is detected, file by file.

    Attributes:
        columns: Names for all columns of a file with no header.
        delimiter: One or more characters, `tab`, or `whitespace`. Detected if absent.
        quote: The character around a cell, or `none` if quotes are ordinary text.
        decimal: The decimal mark. Detected if absent.
        encoding: Any Python codec. Detected if absent.
        missing: Further values that stand for no value.
        skip_lines: Lines to ignore at the top.
        sheet: In a workbook, the sheet to read, if several have cells.
    """

    columns: schema.OneOrMore[schema.Text] | None = None
    delimiter: str | None = None
    quote: str | None = None
    decimal: DecimalMark | None = None
    encoding: Encoding | None = None
    missing: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)
    skip_lines: schema.Whole = 0
    sheet: schema.Text | None = None

    _is_arff: bool = False

    @pydantic.field_validator("delimiter")
    @classmethod
    def _spell_out_tab(cls, delimiter: str | None) -> str | None:
        # YAML keeps the backslash of '\t' unless it is in double quotes.
        return "\t" if delimiter in ("\\t", "tab") else delimiter

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.columns == []:
            raise schema.key_error("columns", "expected at least one name")
        if self.delimiter == "" or set(self.delimiter or "") & {"\r", "\n", "\0", self.quote_mark}:
            raise schema.key_error("delimiter", "expected characters other than quote or line end")
        if self.quote not in (None, "none", '"', "'"):
            raise schema.key_error("quote", f"""expected '"', "'" or none, got {self.quote!r}""")
        return self

    @property
    def quote_mark(self) -> str:
        """Returns the character that may enclose a field; empty if none does."""
        return "" if self.quote == "none" else self.quote or '"'
