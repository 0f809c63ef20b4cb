"""Turns whole columns of text into text, numbers or integers, with a reason for each failure."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings

DecimalMark = Literal[".", ","]

#: What stands for a missing number, in any case. In a text column these are ordinary values.
NOT_AVAILABLE = (
    *("na", "n/a", "<na>", "nan", "-nan", "null", "none", "\\n"),
    *("#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"),
)
#: What people write for a number that they lack. Only `missing` makes a source take them so.
MARKERS: tuple[str, ...] = ("?", "??", "-", "--", "---", "\u2013", "\u2014", ".", "..", "*")
MARKERS += ("n.a.", "n.d.", "missing")

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # The least value that rounds to infinity.
_ASCII_SPACES = "".join(filter(str.isspace, map(chr, range(128))))
_EXPONENT = r"([eE][+-]?\d+)?"
_GAPS = " '\u2019\u00a0\u2009\u202f"
_CURRENCIES = "$€£¥₹"
_FULL_WIDTH = "\uff0b-\uff19"
_RESPELLINGS = (
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
    ("\u2212", "-"),
    (r"^\((.+)\)$|^(.+)-$", r"-\1\2"),
    (r"\pZ?%$", "e-2"),
    (r"(\.\d+)[dD]([+-]\d+)$", r"\1e\2"),  # As Fortran writes an exponent.
    (rf"^(-?)[{_CURRENCIES}]\pZ?|\pZ?[{_CURRENCIES}]$", r"\1"),
)


@dataclasses.dataclass(frozen=True)
class Converted:
    """Holds a column's values, null where missing or unreadable, and why each failed row did."""

    values: pa.Array
    failures: dict[int, str]


def convert(
    cells: pa.Array,
    kind: str,
    *,
    missing: Sequence[str] = (),
    decimal: DecimalMark = ".",
    either_mark: bool = False,
) -> Converted:
    """Reads strings as the `kind` of a `Column`: text, number or integer.

    Args:
        missing: What stands for no value, beside the empty cell. `-9` covers a number's `-9.0`.
        decimal: The decimal mark. The other mark, a space or an apostrophe may group thousands.
        either_mark: Whether a cell that is a number only with the other mark is read so.
    """
    text = _trim(cells)
    text = _without(text, _is_among(text, {"", *(marker.strip() for marker in missing)}))
    if kind == "text":
        return Converted(text, {})

    read = {"number": _numbers, "integer": _integers}[kind]
    values = read(text, decimal)
    if either_mark and values.null_count > text.null_count:
        is_own = _matches(_respell(text), _pattern(decimal))
        values = pc.coalesce(values, read(_without(text, is_own), "," if decimal == "." else "."))
    failures = _explain(text, values, decimal) if values.null_count > text.null_count else {}
    return Converted(without_markers(values, missing, decimal), failures)


def verbatim(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Keeps text's outer spaces. A marker is missing with any, but spaces alone are a value."""
    markers = pa.array(filter(None, map(str.strip, missing)), pa.string())
    return _without(cells, pc.or_(pc.equal(cells, ""), pc.is_in(_trim(cells), markers)))


def without_markers(
    values: pa.Array, missing: Sequence[str], decimal: DecimalMark = "."
) -> pa.Array:
    """Makes null of the float64 or int64 values that one of `missing` spells."""
    markers = _marked_values(tuple(missing), values.type, decimal)
    return _without(values, pc.is_in(values, markers)) if len(markers) else values


@functools.lru_cache(maxsize=64)
def _marked_values(missing: tuple[str, ...], type: pa.DataType, decimal: DecimalMark) -> pa.Array:
    read = _integers if type == pa.int64() else _numbers
    return read(pa.array([marker.strip() for marker in missing], pa.string()), decimal).drop_null()


def with_point(cells: pa.Array) -> pa.Array:
    """Respells the cells that have a comma, and are numbers with that as their decimal mark."""
    text = _trim(cells)
    has_comma = _matches(text, ",") & _matches(_respell(text), _pattern(","))
    return pc.if_else(has_comma, _plain(text, ","), cells) if has_comma.any() else cells


def decimal_evidence(cells: pa.Array) -> tuple[int, int, np.ndarray]:
    """Counts the cells that are numbers only with a decimal point, and only with a comma.

    The third result holds the places of the cells that read both ways, as `1,234` does.
    """
    marked = np.flatnonzero(_matches(cells, "[.,]"))
    text = _respell(pc.utf8_trim_whitespace(cells.take(marked)))
    point, comma = _matches(text, _pattern(".")), _matches(text, _pattern(","))
    return int((point & ~comma).sum()), int((comma & ~point).sum()), marked[point & comma]


def _trim(cells: pa.Array) -> pa.Array:
    if spellings.is_ascii(cells):  # Twice as fast.
        return pc.ascii_trim(cells, _ASCII_SPACES)
    return pc.utf8_trim_whitespace(cells)


def _is_among(text: pa.Array, wanted: set[str]) -> pa.Array:
    if len(wanted) > 6:  # From here on, one hash costs less than the comparisons.
        return pc.is_in(text, pa.array(wanted, pa.string()))
    return functools.reduce(pc.or_, (pc.equal(text, each) for each in wanted))


def _numbers(text: pa.Array, decimal: DecimalMark) -> pa.Array:
    values = None
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            values = text.cast(pa.float64())
    if values is None:
        values = _plain(text, decimal).cast(pa.float64())
    return _without(values, pc.invert(pc.less(pc.abs(values), FLOAT32_OVERFLOW)))


def _integers(text: pa.Array, decimal: DecimalMark) -> pa.Array:
    # Arrow's cast alone would also take `0x1F`.
    if pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), min_count=0).as_py():
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    plain = _plain(text, decimal)

    # Digits go through a decimal type, since a float64 would round them above 2**53.
    digits = pc.extract_regex(plain, r"^(?P<sign>[+-]?)0*(?P<digits>\d{1,19})(?:\.0*)?$")
    joined = pc.binary_join_element_wise(*digits.flatten(), "")
    wide = pa.decimal128(20, 0)
    exact = joined.cast(wide)
    least, most = pa.array([-(2**63), 2**63 - 1]).cast(wide)
    exact = _without(exact, pc.or_(pc.less(exact, least), pc.greater(exact, most)))

    rounded = _without(plain, ~_matches(plain, r"[eE]|^[+-]?\.0+$")).cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(rounded), rounded), pc.less(pc.abs(rounded), 2.0**53))
    rounded = _without(rounded, pc.invert(whole))
    return pc.coalesce(exact.cast(pa.int64()), rounded.cast(pa.int64()))


def _pattern(decimal: DecimalMark) -> str:
    """Matches a number. Groups have three digits, or two and then three as in India."""
    group = f"[{',' if decimal == '.' else '.'}{_GAPS}]"
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+"
    if decimal == ".":
        grouped += r"|[1-9]\d?(,\d\d)+,\d{3}"
    return rf"^[+-]?((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}$"


def _plain(text: pa.Array, decimal: DecimalMark) -> pa.Array:
    """Respells numbers as Arrow reads them, and makes null of everything else."""
    text = _respell(text)
    text = _without(text, ~_matches(text, _pattern(decimal)))
    text = pc.replace_substring_regex(text, f"[{',' if decimal == '.' else '.'}{_GAPS}]", "")
    return pc.replace_substring(text, ",", ".") if decimal == "," else text


def _explain(text: pa.Array, values: pa.Array, decimal: DecimalMark) -> dict[int, str]:
    absent = pc.is_in(pc.ascii_lower(text), pa.array(NOT_AVAILABLE))
    rows = pc.indices_nonzero(pc.and_not(pc.and_(text.is_valid(), values.is_null()), absent))
    failed = text.take(rows)
    other: DecimalMark = "," if decimal == "." else "."
    numbers = _plain(failed, decimal).cast(pa.float64()).to_numpy(zero_copy_only=False)
    causes = {
        "is infinite": _matches(failed, r"(?i)^[+-]?(inf|infinity|∞)$"),
        "is too large": np.abs(numbers) >= 2.0**53,
        "is not a whole number": ~np.isnan(numbers),
        f"is not a number with the decimal mark '{decimal}'": _matches(failed, _pattern(other)),
    }
    reasons = np.select(list(causes.values()), list(causes), "is not a number")
    shown = pc.utf8_slice_codeunits(failed, 0, 40).to_pylist()
    return {
        row: f"{cell!r} {reason}"
        for row, cell, reason in zip(rows.to_pylist(), shown, reasons, strict=True)
    }


def _respell(text: pa.Array) -> pa.Array:
    """Undoes how accounts, percentages, East Asian keyboards and booleans write numbers."""
    if not _matches(text, f"[({_CURRENCIES}\u2212{_FULL_WIDTH}]|[-eE%]$|\\d[dD][+-]").any():
        return text
    # Only these cells are normalized, as that would also make 102 of 10².
    full_width = _matches(text, f"^[ -~{_FULL_WIDTH}]+$")
    text = pc.if_else(full_width, pc.utf8_normalize(text, "NFKC"), text)
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _without(values: pa.Array, unwanted: pa.Array | np.ndarray) -> pa.Array:
    if not pc.any(unwanted).as_py():
        return values
    return pc.if_else(unwanted, pa.scalar(None, values.type), values)
