"""Cuts written lists into their items: `a|b`, and `["a", "b"]` as JSON, Python and NumPy print."""

import ast
import json
import warnings

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.base import Column
from pipeline.sources.values import NOT_AVAILABLE, Converted, DecimalMark

#: What may part the items of a list, where the config does not say.
SEPARATORS = "|;,"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"

_NO_ITEM = ("None", "null", "nan", "NaN")
_QUOTED = r""""(?:[^"\\\x00]|\\[^\x00])*"|'(?:[^'\\\x00]|\\[^\x00])*'"""
_ITEM = f"(?:{_QUOTED}|{NUMBER}|[Tt]rue|[Ff]alse|{'|'.join(_NO_ITEM)})"
LITERAL = rf"^\[\s*(?:{_ITEM}(?:(?:\s*,\s*|\s+){_ITEM})*)?[\s,]*\]$"


def texts(text: pa.Array, column: Column) -> Converted:
    is_literal = pc.match_substring_regex(text, LITERAL)
    plain = pc.if_else(is_literal, None, text)
    faults = {r"""^\[\s*["'{\[]|^\[[^\[\]]*\.\.\.[^\[\]]*\]$""": "is not a whole, flat list"}
    if column.separator is None:
        faults[f"[{SEPARATORS}]"] = f"needs {column.key}.separator to say what parts its items"
    failures: dict[int, str] = {}
    for pattern, reason in faults.items():
        rows = pc.indices_nonzero(pc.match_substring_regex(plain, pattern))
        for row, cell in zip(rows.to_pylist(), plain.take(rows).to_pylist(), strict=True):
            failures.setdefault(row, f"{cell[:40]!r} {reason}")
    if column.separator == ",":  # Spark and PostgreSQL put brackets around bare items.
        plain = pc.replace_substring_regex(plain, r"^\[([^\[\]]*)\]$|^\{([^{}]*)\}$", r"\1\2")
    lists = pc.split_pattern(plain, column.separator or "\0")
    if is_literal.true_count:
        literals = _literals(pc.if_else(is_literal, text, ""), failures)
        lists = pc.if_else(is_literal, literals, lists)
    return Converted(lists, failures)


def numbers(text: pa.Array, column: Column, decimal: DecimalMark) -> Converted:
    """Splits cells into lists of text that should be numbers with a decimal point."""
    absent = pc.is_in(pc.ascii_lower(text), pa.array(NOT_AVAILABLE))
    is_literal = pc.match_substring_regex(text, r"(?s)^(\[.*\]|\(.*\)|\{.*\})$")
    text = pc.if_else(is_literal, pc.utf8_slice_codeunits(text, 1, -1), text)
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.or_(absent, pc.equal(text, "")), None, text)

    # A comma beside one of the other separators is a decimal mark, so those go first.
    marks = [*([column.separator] if column.separator else []), *SEPARATORS]
    if decimal == ",":
        is_local = pc.and_not(pc.invert(is_literal), pa.scalar(column.separator == ","))
        local = pc.replace_substring(pc.replace_substring(text, ".", "·"), ",", ".")
        text = pc.if_else(is_local, local, text)
    parted = []
    for mark in filter(str.strip, marks):
        has_mark = pc.match_substring(text, mark)
        parted.append(pc.split_pattern(pc.if_else(has_mark, text, None), mark))
        text = pc.if_else(has_mark, None, text)
    return Converted(pc.coalesce(*parted, pc.utf8_split_whitespace(text)), {})


def _literals(text: pa.Array, failures: dict[int, str]) -> pa.Array:
    """Returns the items of cells that match `LITERAL`, adding broken escapes to `failures`."""
    # Arrow cannot list all matches, but it can end each with a mark to split at.
    marked = pc.replace_substring_regex(text, rf"[\[\s,]*({_ITEM})", "\\1\0")
    lists = pc.split_pattern(pc.utf8_rtrim(marked, "[], \t\r\n\f"), "\0")
    items = lists.flatten()
    escaped = pc.match_substring(items, "\\")
    unescaped = [_unescape(item) for item in items.filter(escaped).to_pylist()]
    for row, item in zip(pc.list_parent_indices(lists).filter(escaped), unescaped, strict=True):
        if item is None:
            failures[row.as_py()] = "has an item with a broken escape"
    is_quoted = pc.match_substring_regex(items, "^[\"']")
    bare = pc.if_else(pc.is_in(items, pa.array(_NO_ITEM)), "", items)
    items = pc.if_else(is_quoted, pc.utf8_slice_codeunits(items, 1, -1), bare)
    items = pc.replace_with_mask(items, escaped, pa.array(unescaped, pa.string()))
    return pa.ListArray.from_arrays(lists.offsets, items)


def _unescape(quoted: str) -> str | None:
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(quoted).encode().decode()  # Half a surrogate pair fails to encode.
        except (ValueError, SyntaxError):
            continue
    return None
