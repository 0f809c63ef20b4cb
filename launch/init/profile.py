"""Profiles a sampled column: its distinct values, and which of them stand for no value."""

import functools
import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from launch.terminal import plural, shorten
from pipeline import spellings
from pipeline.sections.labels import missing_marker_among
from pipeline.sources import values
from pipeline.sources.kinds.scalars import are_characters
from pipeline.sources.values import MARKERS, DecimalMark

#: A column of numbers may have this share of other cells. Their rows will be rejected.
_STRAYS = 0.005
#: A number that went wrong, and no word for a missing one. A short column may have one too.
_TYPO = re.compile(r"\d|(?i:inf)")


class Profile:
    """Describes a column of text, less its `missing` cells.

    Attributes:
        values: The distinct cells.
        counts: How many rows have each.
        codes: Each row's place in `values`; -1 where it has no value.
    """

    def __init__(
        self, name: str, cells: pa.Array, missing: Sequence[str] = (), decimal: DecimalMark = "."
    ) -> None:
        self.name, self._decimal = name, decimal
        encoded = values.verbatim(cells, spellings.of_markers(missing)).dictionary_encode()
        self.values = encoded.dictionary
        self.codes = encoded.indices.fill_null(-1).to_numpy()
        self.counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))
        self.present = int(self.counts.sum())

    @functools.cached_property
    def _as_numbers(self) -> values.Converted:
        # Explaining why every cell of a long text is no number would take most of the time.
        cells = pc.utf8_slice_codeunits(self.values, 0, 50)
        return values.convert(cells, "number", decimal=self._decimal, either_mark=True)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """Returns each of `values` as a number; NaN where it is none."""
        return self._as_numbers.values.to_numpy(zero_copy_only=False)

    @property
    def words(self) -> list[int]:
        """Returns the places of the values that a number column would reject."""
        return list(self._as_numbers.failures)

    @functools.cached_property
    def finite(self) -> np.ndarray:
        return self.numbers[np.isfinite(self.numbers)]

    @functools.cached_property
    def is_number(self) -> bool:
        numbers = self.counts[np.isfinite(self.numbers)].sum()
        typos = len(self.finite) >= 10 and len(self.words) == 1 and self._is_typo(self.words[0])
        return bool(numbers and self.counts[self.words].sum() <= max(_STRAYS * numbers, typos))

    def _is_typo(self, place: int) -> bool:
        return _TYPO.search(self.values[place].as_py()) is not None

    @functools.cached_property
    def is_whole(self) -> bool:
        return self.is_number and bool((self.finite % 1 == 0).all())

    @property
    def is_code(self) -> bool:
        """Returns whether the digits are no quantity: `007`, or more than a float64 holds."""
        return self.is_whole and self.share(r"^0\d+$|^\d{16,}$") > 0.01

    @functools.cached_property
    def are_characters(self) -> bool:
        return len(self.values) < 100_000 and are_characters(self.values)

    def row_numbers(self) -> np.ndarray:
        return np.append(self.numbers, np.nan)[self.codes]

    def share(self, pattern: str) -> float:
        """Returns the share of the rows with a value that match `pattern`."""
        matches = np.asarray(pc.match_substring_regex(self.values, pattern))
        return float(self.counts[matches].sum() / max(self.present, 1))

    def describe(self) -> str:
        commonest = self.values.take(np.argsort(-self.counts, kind="stable")[:3]).to_pylist()
        more = ", ..." * (len(self.values) > 3)
        shown = ", ".join(shorten(value, 20) for value in commonest)
        return f"{plural(len(self.values), 'value')}: {shown}{more}"

    def describe_range(self) -> str:
        return f"{self.finite.min():.7g} to {self.finite.max():.7g}"


def is_usual_marker(cell: str) -> bool:
    """Returns whether a cell is a common way to write a gap, and so nobody's own text."""
    return cell.lower() in MARKERS or missing_marker_among([cell]) is not None


def missing_markers(profiles: Collection[Profile], vital: Collection[str | None]) -> list[str]:
    """Returns `?` if it occurs, and the few words that keep a column from being numbers.

    A marker holds for every column, so none may be a value in a column of text: not a word in any,
    and not a mark such as `-` in the `vital` ones, whose rows would be lost.
    """
    markers: set[str] = set()
    texts = [each for each in profiles if len(each.words) > 2 or not len(each.finite)]
    for profile in profiles:
        if profile.share(r"^\?$"):
            markers.add("?")
        if profile in texts:
            continue
        for word in profile.values.take(pa.array(profile.words, pa.int64())).to_pylist():
            is_typo = profile.is_number or _TYPO.search(word)
            if word.lower() in MARKERS or (len(profile.finite) >= 10 and not is_typo):
                markers.add(word)
    for text in texts:
        held = set(
            text.values.filter(pc.is_in(text.values, pa.array(markers, pa.string()))).tolist()
        )
        if text.name in vital or len(held - {"?"}) > 1:
            markers -= held if text.are_characters else held - {"?"}
        markers -= {word for word in held if word.lower() not in MARKERS}
    # readr quotes no text, but where numbers have its NA, so may the others.
    with_na = [each for each in profiles if each.share("^NA$")]
    in_text = [
        missing_marker_among(each.values.to_pylist()) == "NA" for each in with_na if each in texts
    ]
    if in_text and all(in_text) and len(in_text) < len(with_na):
        markers.add("NA")
    return sorted(markers)
