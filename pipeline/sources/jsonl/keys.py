"""Defines the keys of `data.source` for JSON."""

from contextlib import AbstractContextManager

import pydantic

from pipeline import schema
from pipeline.sources.encoding import DecodedText, Encoding, open_text
from pipeline.sources.files import FileSource
from pipeline.sources.kinds import Spelling, typed_spelling


class JsonKeys(FileSource):
    """Says how a file of JSON is written.

    Attributes:
        encoding: Any Python codec. Detected if absent.
        missing: Further values that stand for no value.
        optional: Columns that the first rows of a file may all lack.
    """

    spells_numbers = True

    encoding: Encoding | None = None
    missing: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)
    optional: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)

    def _open(self, path: str) -> AbstractContextManager[DecodedText]:
        return open_text(path, self.encoding, "JSON")

    def _spelling(self, path: str) -> Spelling:
        return typed_spelling(self, path)
