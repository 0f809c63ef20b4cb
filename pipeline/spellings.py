"""Decides when two spellings are one value, and when only the user can say."""

import dataclasses
import decimal
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError

#: What no editor shows, as RE2 patterns and their replacements. An export applies them too.
#: Thai and its neighbours part words with a zero-width space, so there it stays.
UNSEEN = (
    (r"[\x{ad}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}\x{feff}]", ""),
    (r"(^|[^\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])\x{200b}+", r"\1"),
    (r"[\x{a0}\x{2007}\x{202f}]", " "),
)
#: A whole number as it is written plainly, and as pandas writes it once its column has a gap.
WHOLE, _POINT_ZERO = r"^(0|-?[1-9][0-9]*)$", r"^(0|-?[1-9][0-9]*)\.0$"
#: The ways in which programs write a column of whole numbers or of booleans, each by an example:
#: the pattern of its values, and the rewrites that give the other ways' values that form.
STYLES = {
    "7": (WHOLE, [(_POINT_ZERO, r"\1")]),
    "7.0": (_POINT_ZERO, [(WHOLE, r"\1.0")]),
    **{
        yes: (f"^({yes}|{no})$", [("(?i)^true$", yes), ("(?i)^false$", no)])
        for yes, no in (("true", "false"), ("True", "False"), ("TRUE", "FALSE"))
    },
}

_BOOLEANS = ("True", "False")
_ROUGHLY = (
    ("[\u2018\u2019]", "'"),
    (r"\s+", " "),
    (r"^'|\.$", ""),
    (r"(^|\x00)(-?)0+(\d+)\b", r"\1\2\3"),  # A NUL parts the columns of a join's key.
    (r"((?:^|\x00)-?\d+)\.0+($|\x00)", r"\1\2"),
)


def is_ascii(text: pa.Array) -> bool:
    data = text.buffers()[2]
    return not data or np.frombuffer(data, np.uint8).max() < 128


def canonical(text: pa.Array, *, verbatim: bool = False) -> pa.Array:
    """Gives one spelling to what looks the same: accents composed (NFC), nothing invisible.

    `verbatim` text only has its accents composed.
    """
    if pa.types.is_list(text.type):
        items = canonical(text.values).fill_null("")
        return pa.ListArray.from_arrays(text.offsets, items, mask=text.is_null())
    if is_ascii(text):
        return text
    return _by_value(text, functools.partial(_respell, verbatim=verbatim))


def rough(text: pa.Array) -> pa.Array:
    """Normalizes values so that they match after a spreadsheet or a person has retyped them."""
    text = _rewritten(pc.utf8_lower(pc.utf8_normalize(text, "NFKD")), _ROUGHLY)
    # R writes the id 100000 as 1e+05.
    is_short = pc.match_substring_regex(text, r"^\d(\.\d+)?e\+\d\d$").fill_null(False)
    digits = [f"{decimal.Decimal(each):f}" for each in text.filter(is_short).to_pylist()]
    return pc.replace_with_mask(text, is_short, pa.array(digits, text.type)) if digits else text


def in_style(text: pa.Array, style: str | None) -> pa.Array:
    """Writes whole numbers or booleans in one of the `STYLES`. None leaves them."""
    if style is None or (style == "7" and not pc.any(pc.ends_with(text, ".0")).as_py()):
        return text
    return _rewritten(text, STYLES[style][1])


def style_of(text: pa.Array) -> str | None:
    """Returns the one of the `STYLES` that all values have, if there is one."""
    fits = (pc.all(pc.match_substring_regex(text, own)).as_py() for own, _ in STYLES.values())
    return next(itertools.compress(STYLES, fits), None)


def meant_by(values: Iterable[str]) -> list[str]:
    """Returns the cells that a config's `values` stand for. YAML forgets the case of `true`."""
    values = list(values)
    cells = values + canonical(pa.array(values, pa.string())).drop_null().to_pylist()
    cells += [unicodedata.normalize("NFD", value) for value in values]
    cells += [each for v in values if v in _BOOLEANS for each in (v.lower(), v.upper())]
    return list(dict.fromkeys(cells))


def of_markers(missing: Iterable[str]) -> list[str]:
    """Returns the cells that `missing` stands for. pandas writes -9 as -9.0."""
    cells = meant_by(marker.strip() for marker in missing)
    return cells + [f"{cell}.0" for cell in cells if re.match(WHOLE, cell)]


@dataclasses.dataclass(frozen=True)
class NamedValues:
    """Looks cells up among the `values` that a config or a list names under `key`.

    Attributes:
        exact: Whether a value that only looks like one of them is another value. None asks.
        switch: The key that sets `exact`.
        distinct: Further values that the user has named, and so knows to be others.
    """

    values: pa.Array
    key: str
    exact: bool | None
    switch: str
    distinct: Collection[str] = ()

    @functools.cached_property
    def _rough(self) -> pa.Array:
        return rough(self.values)

    def find(self, cells: pa.Array) -> pa.Array:
        """Returns each cell's place among the values, or null."""
        encoded = cells.dictionary_encode()
        places = index_in(encoded.dictionary, self.values)
        unplaced = pc.if_else(places.is_valid(), None, encoded.dictionary)
        if self.exact is None and (pair := self.look_alike(unplaced)):
            raise InputError(
                f"{self.key} has {pair[0]!r}, and the data has {pair[1]!r}. If such spellings "
                f"are one value, set {self.switch} to false. If they are two, set it to true."
            )
        if self.exact is False:
            places = pc.coalesce(places, self._near(unplaced))
        return places.take(encoded.indices)

    def _near(self, cells: pa.Array) -> pa.Array:
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), pa.int64())
        is_distinct = pc.is_in(cells, pa.array(self.distinct, cells.type))
        return index_in(rough(pc.if_else(is_distinct, None, cells)), self._rough)

    def look_alike(self, others: pa.Array) -> list[str]:
        """Returns a value, and the first of the `others` that looks like it."""
        near = self._near(others)
        if (first := pc.index(near.is_valid(), True).as_py()) < 0:
            return []
        pair = self.values[near[first].as_py()], others[first]
        return [each.as_py()[:60].replace("\0", ", ") for each in pair]


def index_in(few: pa.Array, many: pa.Array) -> pa.Array:
    """Does Arrow's `index_in`, but hashes the `few`, as a list or table may have far more."""
    encoded = few.dictionary_encode()
    hits = pc.index_in(many, encoded.dictionary)
    places = np.full(len(encoded.dictionary), -1)
    places[hits.drop_null().to_numpy()[::-1]] = np.flatnonzero(hits.is_valid())[::-1]
    return pa.array(places, mask=places < 0).take(encoded.indices)


def _rewritten(text: pa.Array, rewrites: Iterable[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rewrites:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _by_value(text: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    encoded = text.dictionary_encode()
    return change(encoded.dictionary).take(encoded.indices)


def _respell(text: pa.Array, *, verbatim: bool) -> pa.Array:
    if not verbatim:
        text = pc.utf8_trim_whitespace(_rewritten(text, UNSEEN))
    # Arrow's own NFC takes letters apart, and does not put them together.
    composed = (unicodedata.normalize("NFC", value) or None for value in text.to_pylist())
    return pa.array(composed, pa.string())
