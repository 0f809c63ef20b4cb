"""Does `pipeline.spellings.canonical` in core TensorFlow, which has no Unicode normalization."""

import functools
import unicodedata

import tensorflow as tf

from pipeline import spellings

#: No later code point has a decomposition.
_LAST = 0x2FA1D
_BITS = 21


def canonical(text: tf.Tensor, *, verbatim: bool) -> tf.Tensor:
    """Leaves outer spaces. An accent that composes with nothing keeps its place among others."""
    for pattern, replacement in () if verbatim else spellings.UNSEEN:
        text = tf.strings.regex_replace(text, pattern, replacement)
    is_ascii = tf.reduce_all(tf.strings.regex_full_match(text, r"[\x00-\x7f]*"))
    return tf.cond(is_ascii, lambda: text, lambda: _compose(text))


# One function, so that a graph holds its tables once.
@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def _compose(text: tf.Tensor) -> tf.Tensor:
    singles, pairs = _tables()
    codes = tf.strings.unicode_decode(text, "UTF-8")
    is_replaced, replacements = _find(singles, tf.cast(codes.values, tf.int64))
    own = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
    letters = codes.with_values(tf.where(is_replaced, replacements, own))
    codes = tf.strings.unicode_decode(tf.strings.reduce_join(letters, axis=1), "UTF-8")

    def join_pairs(_: tf.Tensor, codes: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        keys = tf.cast(codes, tf.int64) * 2**_BITS + tf.cast(tf.roll(codes, -1, 0), tf.int64)
        joins, joined = _find(pairs, keys)
        joins &= tf.equal(rows, tf.pad(rows[1:], [[0, 1]], constant_values=-1))
        joins &= ~tf.roll(joins, 1, 0)
        kept = ~tf.roll(joins, 1, 0)
        return tf.reduce_any(joins), tf.where(joins, joined, codes)[kept], rows[kept]

    start = tf.constant(True), codes.values, codes.value_rowids()
    _, values, rows = tf.while_loop(lambda again, *_: again, join_pairs, start)
    composed = tf.RaggedTensor.from_value_rowids(values, rows, codes.nrows(), validate=False)
    return tf.strings.unicode_encode(composed, "UTF-8")


def _find(table: dict[int, str] | dict[int, int], keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns which keys the table has, and their values."""
    ordered = sorted(table)
    known = tf.constant(ordered, tf.int64)
    places = tf.minimum(tf.searchsorted(known, keys), len(ordered) - 1)
    values = tf.constant([table[key] for key in ordered])
    return tf.equal(tf.gather(known, places), keys), tf.gather(values, places)


@functools.cache
def _tables() -> tuple[dict[int, str], dict[int, int]]:
    """Returns what NFC makes of single code points, and of pairs."""
    compose = functools.partial(unicodedata.normalize, "NFC")
    singles, pairs = {}, {}
    for letter in map(chr, range(_LAST + 1)):
        if compose(letter) != letter:
            singles[ord(letter)] = compose(letter)
            continue
        parts = unicodedata.normalize("NFD", letter)
        for place in range(1, len(parts)):
            first, last = compose(parts[:place] + parts[place + 1 :]), parts[place]
            if len(first) == 1 and compose(first + last) == letter:
                pairs[ord(first) << _BITS | ord(last)] = ord(letter)
    return singles, pairs
