"""Does what `pipeline.tokenizers.wordpiece` does in core TensorFlow ops, without the offsets."""

from typing import Any

import tensorflow as tf

from pipeline.encoders.base import UNKNOWN_ID
from pipeline.tokenizers import wordpiece

_IDEOGRAPHS = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in wordpiece.IDEOGRAPHS)
_NO_PIECE = -1


def cut(words: tf.Tensor, table: Any, most_bytes: int) -> tf.RaggedTensor:
    """Returns the ids of each word's pieces. Each pass takes one off the front of all words."""
    unknown = tf.strings.length(words, "UTF8_CHAR") > wordpiece.MAX_WORD_LENGTH

    def take(prefix: Any, rests: Any, unknown: Any, ids: Any) -> tuple[Any, ...]:
        pieces, sizes = _longest(prefix, rests, table, most_bytes)
        unknown |= tf.not_equal(rests, "") & tf.equal(sizes, 0)
        rests = tf.strings.substr(rests, sizes, tf.strings.length(rests))
        ids = tf.concat([ids, pieces[:, None]], axis=1)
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


def _longest(
    prefix: tf.Tensor, rests: tf.Tensor, table: Any, most_bytes: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the id and the bytes of the longest piece that each begins with, or 0 bytes."""
    tries = tf.ragged.range(1, tf.minimum(tf.strings.length(rests), most_bytes) + 1)
    owners, sizes = tries.value_rowids(), tries.values
    # A try that ends inside a character matches nothing.
    heads = tf.strings.substr(tf.gather(rests, owners), tf.zeros_like(sizes), sizes)
    ids = table.lookup(prefix + heads)
    fitting = tf.where(tf.equal(ids, UNKNOWN_ID), 0, sizes)
    best = tf.maximum(tf.math.unsorted_segment_max(fitting, owners, tf.size(rests)), 0)
    chosen = tf.where(tf.equal(sizes, tf.gather(best, owners)), ids, _NO_PIECE)
    pieces = tf.math.unsorted_segment_max(chosen, owners, tf.size(rests))
    return tf.maximum(pieces, _NO_PIECE), best


def split(text: tf.Tensor, *, lowercase: bool) -> tf.RaggedTensor:
    """Returns each text's words, by BERT's basic tokenization."""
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
