"""Tells a file's format from its first bytes."""

import re

from pipeline import storage
from pipeline.errors import InputError
from pipeline.sources.csv import dialect, workbook
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.encoding import open_text

_HEAD_BYTES = 1 << 16
_BINARY = {
    "parquet": rb"PAR1",
    "idx": rb"\0\0[\x08-\x0e][\x01-\x04]",
    "tfrecord": rb"(?s)....\0\0\0\0....\n",  # A length, its checksum, and an Example's first tag.
}
_LEAF = re.compile(
    rb'\s*\{\s*"(users|num_samples|hierarchies)"\s*:\s*\[|\s*\{\s*"user_data"\s*:\s*\{'
)
_SQUAD = re.compile(rb'(?s)\s*\{.{0,999}?"data"\s*:\s*\[\s*\{.{0,999}?"paragraphs"\s*:\s*\[')


def format_of(path: str, encoding: str | None) -> str:
    """Returns a file's format. Text is a table if named as one, or if it splits evenly."""
    if workbook.is_workbook(path):
        return "xlsx"
    with storage.open_decompressed(path) as file:
        head = file.read(_HEAD_BYTES)
    for format, pattern in _BINARY.items():
        if re.match(pattern, head):
            return format
    with open_text(path, encoding, "a format that fedbeam reads") as text:
        head = text.peek(_HEAD_BYTES)
        if _SQUAD.match(head):
            return "squad"
        if _LEAF.match(head) and not re.search(rb"\}\s*[\r\n]\{", head):
            return "leaf"
        if re.match(rb'\s*(\[\s*)?\{\s*["}]', head):
            return "jsonl"
        if storage.SUFFIX.sub("", path).lower().endswith((".csv", ".tsv", ".arff")):
            return "csv"
        head = text.peek(dialect.HEAD_BYTES)
    try:
        sample = dialect.detect(path, head, CsvKeys(format="csv", files=[path]), [])
    except InputError:
        return "text"
    return "csv" if sample.is_even() else "text"
