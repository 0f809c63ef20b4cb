"""Carries out the operations that encoders are written in, on NumPy and Arrow.

`pipeline.in_graph.ops` has the same in TensorFlow, so one encoder serves the readers and exports.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings
from pipeline.encoders.parsing import MISSING, Ragged, Texts, ranges
from pipeline.tokenizers import characters, wordpiece, words


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup:
    """Gives each of some texts its int32 id, and all others the `default`."""

    ids: Mapping[str, int]
    default: int

    @functools.cached_property
    def by_bytes(self) -> dict[bytes, int]:
        return {text.encode(): id for text, id in self.ids.items()}


class Ops:
    """Works on numbers as NumPy arrays, on bytes as `Texts`, and on lists as `Ragged`."""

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

    def search(self, ordered: np.ndarray, numbers: Any) -> Any:
        """Counts the entries of the vector `ordered` that are below each number."""
        return np.searchsorted(ordered, numbers)

    def bucketize(self, matrix: Any, boundaries: np.ndarray) -> Any:
        """Does `search` for each float64 column with its own row of `boundaries`, as int32."""
        return np.array(list(map(np.searchsorted, boundaries, matrix.T)), np.int32).T

    def take(self, vector: np.ndarray, places: Any) -> Any:
        return vector.take(places)

    def reshape(self, numbers: Any, shape: tuple[int, ...]) -> Any:
        return numbers.reshape(shape)

    def one_hot(self, places: Any, width: int) -> Any:
        return np.eye(width, dtype=np.float32)[places]

    def take_columns(self, matrix: Any, columns: Sequence[int]) -> Any:
        return matrix.take(columns, axis=1)

    def join_columns(self, matrices: Sequence[Any]) -> Any:
        return np.concatenate(matrices, axis=1)

    def split_columns(self, matrix: Any, shapes: Sequence[tuple[int, ...]]) -> Sequence[Any]:
        """Cuts each row into parts of these shapes, which are all scalars or all vectors."""
        if not shapes[0]:
            return [matrix[:, column] for column in range(len(shapes))]
        edges = itertools.accumulate((width for (width,) in shapes), initial=0)
        return [matrix[:, start:end] for start, end in itertools.pairwise(edges)]

    def decode_raw(self, packed: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        """Reads each value's bytes as an array of this `shape`. No bytes give zeros."""
        if packed.pool.dtype != object:  # The parser has laid them end to end, in their order.
            return packed.pool.view(dtype).reshape(*packed.shape, *shape)
        zeros = np.zeros(shape, dtype).tobytes()
        joined = bytearray().join([each or zeros for each in packed.tolist()])
        return np.frombuffer(joined, dtype).reshape(*packed.shape, *shape)

    def by_value(self, function: Callable[[Any], Any], texts: Any) -> Any:
        """Returns `function(texts)` for one that takes each text alone, so may skip repeats."""
        distinct, places = texts.unique()
        return function(distinct).take(places).reshape(texts.shape)

    def is_empty(self, texts: Any) -> Any:
        return ~texts.pool.take(texts.codes).astype(bool)

    def in_style(self, texts: Any, style: str | None) -> Any:
        """Writes whole numbers or booleans in one of `spellings.STYLES`. None leaves them."""
        # Most columns have nothing to rewrite, and Arrow takes longer to find that out.
        if style is None or (style == "7" and b".0" not in b" ".join(texts.tolist())):
            return texts
        return Texts.from_arrow(spellings.in_style(_to_arrow(texts), style))

    def to_integer(self, texts: Any, pattern: str) -> tuple[Any, Any]:
        """Returns which texts match `pattern` as a whole, and their int64s, with 0 for the rest."""
        texts = _to_arrow(texts)
        matches = pc.match_substring_regex(texts, f"^(?:{pattern})$")
        return np.asarray(matches), pc.if_else(matches, texts, "0").cast(pa.int64()).to_numpy()

    def hash_buckets(self, texts: Any, buckets: int) -> Any:
        """Returns FarmHash's fingerprint, which is never to change, modulo `buckets`, as int64."""
        hashes = np.fromiter(
            map(farmhash.Fingerprint64, texts.tolist()), np.uint64, len(texts.codes)
        )
        return (hashes % np.uint64(buckets)).astype(np.int64)

    def look_up(self, texts: Any, table: Lookup) -> Any:
        ids = map(table.by_bytes.get, texts.tolist(), itertools.repeat(table.default))
        return np.fromiter(ids, np.int32)

    def split_words(self, texts: Any, *, lowercase: bool) -> Any:
        return _ragged(words.split(_to_arrow(texts), lowercase=lowercase))

    def split_characters(self, texts: Any, *, lowercase: bool) -> Any:
        return _ragged(characters.split(_to_arrow(texts), lowercase=lowercase))

    def word_pieces(
        self, texts: Any, table: Lookup, *, lowercase: bool, most_words: int | None
    ) -> Any:
        """Returns the ids of the pieces of each text's first words, the default for one unknown."""
        pieces, ids, ends = functools.partial(_pieces, table), [], [0]
        for text in map(bytes.decode, texts.tolist()):
            for word in wordpiece.split(text, lowercase=lowercase)[:most_words]:
                ids += pieces(word)
            ends.append(len(ids))
        return Ragged(np.array(ids, np.int32), np.diff(ends))

    def longest(self, lists: Any) -> Any:
        return lists.lengths.max(initial=0)

    def skip(self, lists: Any, counts: Any) -> Any:
        """Drops so many items from the front of each list."""
        lengths = lists.lengths - counts
        return Ragged(lists.values[ranges(lists.row_starts() + counts, lengths)], lengths)

    def pad(self, lists: Any, padding: int, width: Any) -> Any:
        """Returns a matrix of each list's first `width` items, followed by `padding`."""
        matrix = np.full((len(lists.lengths), width), padding, lists.values.dtype)
        lengths = np.minimum(lists.lengths, width)
        kept = lists.values[ranges(lists.row_starts(), lengths)]
        matrix[np.arange(width) < lengths[:, None]] = kept
        return matrix


NUMPY = Ops()


def _to_arrow(texts: Texts) -> pa.Array:
    return pa.array(texts.tolist(), pa.string())


def _ragged(tokens: pa.Array) -> Ragged:
    return Ragged(Texts.from_arrow(tokens.flatten()), np.diff(tokens.offsets.to_numpy()))


@functools.lru_cache(maxsize=1 << 16)
def _pieces(table: Lookup, word: str) -> list[int]:
    return [token.id for token in wordpiece.cut(word, table.ids)] or [table.default]
