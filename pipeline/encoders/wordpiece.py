"""`pipeline.tokenizers.wordpiece` in core TensorFlow ops, without the offsets."""

from typing import Any

import tensorflow as tf

from pipeline.encoders import base
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, UNKNOWN_ID, ListEncoder
from pipeline.prepared.manifest import FeatureInfo
from pipeline.tokenizers import wordpiece

_IDEOGRAPHS = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in wordpiece.IDEOGRAPHS)
_NO_PIECE = -1


class WordPieceEncoder(ListEncoder):
    """The ids of the first `max_length` pieces, then padding."""

    stored = base.single(tf.string)

    def __init__(self, info: FeatureInfo) -> None:
        self._vocabulary, self._lowercase = info.vocabulary or [], bool(info.lowercase)
        ids = {piece: id for id, piece in enumerate(self._vocabulary, FIRST_KNOWN_ID)}
        ids[""] = _NO_PIECE  # A table cannot be empty.
        self.table = base.lookup(list(ids), list(ids.values()), _NO_PIECE)
        self.size = FIRST_KNOWN_ID + len(self._vocabulary)
        self.spec = tf.TensorSpec([info.max_length], tf.int32)
        self._most_bytes = max(len(piece.encode()) for piece in ids)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        ids = self.ids(values, self.spec.shape[0])
        return ids.to_tensor(MISSING_ID, shape=[None, *self.spec.shape])

    def ids(self, values: tf.Tensor, most_words: int | None = None) -> tf.RaggedTensor:
        words = split(values, lowercase=self._lowercase)[:, :most_words]
        distinct, places = tf.unique(words.values)
        return words.with_values(tf.gather(self._cut(distinct), places)).merge_dims(1, 2)

    def describe(self) -> dict[str, Any]:
        keys = {"lowercase": self._lowercase, "vocabulary": self._vocabulary}
        return {"tokenizer": "wordpiece", **keys}

    def _cut(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Each pass takes one piece off the front of all words."""
        unknown = tf.strings.length(words, "UTF8_CHAR") > wordpiece.MAX_WORD_LENGTH

        def take(prefix: Any, rests: Any, unknown: Any, ids: Any) -> tuple[Any, ...]:
            found, sizes = self._longest(prefix, rests)
            unknown |= tf.not_equal(rests, "") & tf.equal(sizes, 0)
            rests = tf.strings.substr(rests, sizes, tf.strings.length(rests))
            ids = tf.concat([ids, found[:, None]], axis=1)
            return tf.constant(wordpiece.CONTINUES), tf.where(unknown, "", rests), unknown, ids

        none = tf.zeros([tf.size(words), 0], tf.int32)
        *_, unknown, ids = tf.while_loop(
            lambda _, rests, *__: tf.reduce_any(tf.not_equal(rests, "")),
            take,
            (tf.constant(""), tf.where(unknown, "", words), unknown, none),
            shape_invariants=tuple(map(tf.TensorShape, ([], [None], [None], [None, None]))),
        )
        whole = tf.where(unknown, UNKNOWN_ID, _NO_PIECE)[:, None]
        ids = tf.concat([whole, tf.where(unknown[:, None], _NO_PIECE, ids)], axis=1)
        return tf.ragged.boolean_mask(ids, tf.not_equal(ids, _NO_PIECE))

    def _longest(self, prefix: tf.Tensor, rests: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The id and the bytes of the longest piece that each begins with. No piece has 0."""
        assert self.table is not None
        tries = tf.ragged.range(1, tf.minimum(tf.strings.length(rests), self._most_bytes) + 1)
        owners, sizes = tries.value_rowids(), tries.values
        # A try that ends inside a character matches nothing.
        heads = tf.strings.substr(tf.gather(rests, owners), tf.zeros_like(sizes), sizes)
        ids = self.table.lookup(prefix + heads)
        fitting = tf.where(tf.equal(ids, _NO_PIECE), 0, sizes)
        best = tf.maximum(tf.math.unsorted_segment_max(fitting, owners, tf.size(rests)), 0)
        chosen = tf.where(tf.equal(sizes, tf.gather(best, owners)), ids, _NO_PIECE)
        found = tf.math.unsorted_segment_max(chosen, owners, tf.size(rests))
        return tf.maximum(found, _NO_PIECE), best


def split(text: tf.Tensor, *, lowercase: bool) -> tf.RaggedTensor:
    """BERT's basic tokenization."""
    changes = wordpiece.changes(lowercase)
    codes = tf.strings.unicode_decode(text, "UTF-8")
    changed = tf.constant(list(changes), tf.int32)
    places = tf.minimum(tf.searchsorted(changed, codes.values), len(changes) - 1)
    forms = tf.where(
        tf.equal(tf.gather(changed, places), codes.values),
        tf.gather(tf.constant(list(changes.values())), places),
        tf.strings.unicode_encode(codes.values[:, None], "UTF-8"),
    )
    text = tf.strings.reduce_join(codes.with_values(forms), axis=1)
    return tf.strings.split(tf.strings.regex_replace(text, f"[{_IDEOGRAPHS}]", r" \0 "))
