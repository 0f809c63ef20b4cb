"""Finds the titles and headers that joined files bring into the middle of a table."""

import collections
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.csv.header import CsvLayout, check_order, is_header
from pipeline.sources.csv.records import Records, literal
from pipeline.sources.names import loose

#: A row that has all but this many of the names, and over half of them, is taken for a header.
_OTHER_NAMES = 2
_WORDS_SOUGHT = 30


def find(
    records: Records, layout: CsvLayout, path: str, lines: np.ndarray
) -> tuple[np.ndarray, dict[int, str]]:
    """Returns which records repeat the heading, and why each that only resembles it is no row."""
    repeats = np.zeros(len(records), bool)
    faults: dict[int, str] = {}
    names = [name for name in layout.names if name]
    words = collections.Counter(max(re.split(r"[\s_#]+", name), key=len) for name in names)
    if len(names) < 2 or all(map(str.isdigit, words)):  # Such names may as well be values.
        return repeats, faults

    known, spare = set(map(loose, names)), min(_OTHER_NAMES, (len(names) - 1) // 2)
    suspects = _with_most_of(words, spare, records)
    for record, cells in zip(suspects.tolist(), records.cells(suspects), strict=True):
        if is_header(cells, names):
            check_order(f"{path}, line {lines[record]}", cells, layout.names)
            repeats[record] = True
        elif len(known.intersection(map(loose, cells))) >= len(names) - spare:
            faults[record] = "looks like the header of a table with other columns"
    if layout.titles:
        texts = pc.utf8_trim_whitespace(records.texts)
        repeats |= np.asarray(pc.is_in(texts, pa.array(layout.titles)))
        for record in np.flatnonzero(_like_titles(texts, layout) & ~repeats).tolist():
            faults[record] = "looks like the title of another table"
    return repeats, faults


def _with_most_of(words: collections.Counter[str], spare: int, records: Records) -> np.ndarray:
    """Returns the records that lack at most `spare` of the words.

    Each search leaves fewer for the next. A word counts once for each name that has it, as `pixel`
    does in `pixel_1,pixel_2,pixel_3`.
    """
    longest = sorted(words, key=lambda word: (-len(word), word))[:_WORDS_SOUGHT]
    suspects, texts = np.arange(len(records)), records.texts
    patterns = [_escape(word[:50]) for word in longest]
    counts = [words[word] for word in longest]
    if sum(counts) > spare:
        first = patterns[: np.searchsorted(np.cumsum(counts), spare, "right") + 1]
        # As a rule none occurs, which is quickest to see in the whole block, a word at a time.
        if not any(_has(records.whole, pattern)[0] for pattern in first):
            return suspects[:0]
        has_any = _has(texts, "|".join(first))
        suspects, texts = suspects[has_any], texts.filter(has_any)
    lacking = np.zeros(len(suspects), np.int64)
    for pattern, count in zip(patterns, counts, strict=True):
        lacking += count * ~_has(texts, pattern)
        near = lacking <= spare
        suspects, texts, lacking = suspects[near], texts.filter(near), lacking[near]
    return suspects


def _has(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern, ignore_case=True))


def _like_titles(texts: pa.Array, layout: CsvLayout) -> np.ndarray:
    """Marks texts that start with a title's first word and fill one cell, as `Sales in May,,`."""
    firsts = [match[1] for title in layout.titles if (match := re.match(r"\W*(\w{3,})", title))]
    if not firsts:
        return np.zeros(len(texts), bool)
    delimiter = literal(layout.dialect.mark)
    word = "|".join(literal(first.encode()) for first in firsts)
    pattern = rf'^("({word}) [^"]*"|({word}) [^{delimiter}]*)({delimiter}\s*)*$'
    return np.asarray(pc.match_substring_regex(texts.view(pa.binary()), pattern))


def _escape(word: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in word)
