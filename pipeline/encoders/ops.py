"""The operations that encoders are written in, on NumPy and Arrow.

`pipeline.in_graph.ops` has the same in TensorFlow, so one encoder serves the readers and exports.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings
from pipeline.encoders.parsing import MISSING, Ragged
from pipeline.tokenizers import characters, wordpiece, words


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup:
    """Gives each of some texts its int32 id, and all others the `default`."""

    ids: Mapping[str, int]
    default: int


class Ops:
    """Works on numbers as NumPy arrays, on texts as Arrow arrays, and on lists as `Ragged`."""

    def cast(self, numbers: Any, dtype: Any) -> Any:
        return numbers.astype(dtype, copy=False)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return np.where(condition, chosen, other)

    def is_missing(self, numbers: Any) -> Any:
        return numbers == MISSING["int64"] if numbers.dtype == np.int64 else np.isnan(numbers)

    def clip(self, numbers: Any, low: float, high: float) -> Any:
        return np.clip(numbers, low, high)

    def signed_log(self, numbers: Any) -> Any:
        """Returns sign(x) log(1 + |x|)."""
        return np.sign(numbers) * np.log1p(np.abs(numbers))

    def bucketize(self, numbers: Any, boundaries: Sequence[float]) -> Any:
        """Counts the `boundaries` that are below each float64, as int32."""
        return np.searchsorted(boundaries, numbers).astype(np.int32)

    def one_hot(self, places: Any, width: int) -> Any:
        return np.eye(width, dtype=np.float32)[places]

    def take_columns(self, matrix: Any, columns: Sequence[int]) -> Any:
        return matrix[:, columns]

    def join_columns(self, matrices: Sequence[Any]) -> Any:
        return np.concatenate(matrices, axis=1)

    def decode_raw(self, packed: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        """Reads each value's bytes as an array of this `shape`. No bytes give zeros."""
        arrays = np.zeros((len(packed), *shape), dtype)
        is_present = ~self.is_empty(packed)
        count = int(is_present.sum()) * math.prod(shape)
        _, offsets, data = packed.buffers()
        start = int(np.frombuffer(offsets, np.int32)[packed.offset])
        arrays[is_present] = np.frombuffer(data, dtype, count, start).reshape(-1, *shape)
        return arrays

    def by_value(self, function: Callable[[Any], Any], texts: Any) -> Any:
        """Returns `function(texts)` for one that takes each text alone, so may skip repeats."""
        encoded = texts.dictionary_encode()
        return function(encoded.dictionary.cast(pa.string())).take(encoded.indices.to_numpy())

    def is_empty(self, texts: Any) -> Any:
        return pc.binary_length(texts).to_numpy() == 0

    def in_style(self, texts: Any, style: str | None) -> Any:
        """Writes whole numbers or booleans in one of `spellings.STYLES`."""
        return spellings.in_style(texts, style)

    def to_integer(self, texts: Any, pattern: str) -> tuple[Any, Any]:
        """Returns which texts match `pattern` as a whole, and their int64s, with 0 for the rest."""
        matches = pc.match_substring_regex(texts, f"^(?:{pattern})$")
        return np.asarray(matches), pc.if_else(matches, texts, "0").cast(pa.int64()).to_numpy()

    def hash_buckets(self, texts: Any, buckets: int) -> Any:
        """Returns FarmHash's fingerprint, which is never to change, modulo `buckets`, as int64."""
        hashes = np.fromiter(map(farmhash.Fingerprint64, _strings(texts)), np.uint64, len(texts))
        return (hashes % np.uint64(buckets)).astype(np.int64)

    def look_up(self, texts: Any, table: Lookup) -> Any:
        # Arrow would hash the whole vocabulary in every call.
        ids = map(table.ids.get, _strings(texts), itertools.repeat(table.default))
        return np.fromiter(ids, np.int32, len(texts))

    def split_words(self, texts: Any, *, lowercase: bool) -> Any:
        return Ragged.from_arrow(words.split(texts.cast(pa.string()), lowercase=lowercase))

    def split_characters(self, texts: Any, *, lowercase: bool) -> Any:
        return Ragged.from_arrow(characters.split(texts.cast(pa.string()), lowercase=lowercase))

    def word_pieces(
        self, texts: Any, table: Lookup, *, lowercase: bool, most_words: int | None
    ) -> Any:
        """Returns the ids of the pieces of each text's first words, the default for one unknown."""
        pieces, ids, ends = functools.partial(_pieces, table), [], [0]
        for text in _strings(texts.cast(pa.string())):
            for word in wordpiece.split(text, lowercase=lowercase)[:most_words]:
                ids += pieces(word)
            ends.append(len(ids))
        return Ragged(np.array(ids, np.int32), np.diff(ends))

    def longest(self, lists: Any) -> Any:
        return lists.lengths.max(initial=0)

    def skip(self, lists: Any, counts: Any) -> Any:
        """Drops so many items from the front of each list."""
        is_kept = lists.places() >= np.repeat(counts, lists.lengths)
        return Ragged(lists.values[is_kept], lists.lengths - counts)

    def pad(self, lists: Any, padding: int, width: Any) -> Any:
        """Returns a matrix of each list's first `width` items, followed by `padding`."""
        matrix = np.full((len(lists.lengths), width), padding, lists.values.dtype)
        kept = lists.values[lists.places() < width] if self.longest(lists) > width else lists.values
        matrix[np.arange(width) < lists.lengths[:, None]] = kept
        return matrix


NUMPY = Ops()


def _strings(texts: pa.Array) -> list[str]:
    return texts.to_numpy(zero_copy_only=False).tolist()  # Older Arrow's `to_pylist` is slower.


@functools.lru_cache(maxsize=1 << 16)
def _pieces(table: Lookup, word: str) -> list[int]:
    return [token.id for token in wordpiece.cut(word, table.ids)] or [table.default]
