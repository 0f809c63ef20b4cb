"""The tokens of a text: what `pipeline.tokenizers` finds, in TensorFlow."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from pipeline.encoders import base
from pipeline.encoders.base import MISSING_ID, Encoder
from pipeline.encoders.ids import MultiEncoder
from pipeline.encoders.wordpiece import WordPieceEncoder
from pipeline.prepared.manifest import FeatureInfo
from pipeline.tokenizers import characters, words


def text_encoder(info: FeatureInfo) -> "WordPieceEncoder | _SplitEncoder":
    return WordPieceEncoder(info) if info.tokenizer == "wordpiece" else _SplitEncoder(info)


class PromptEncoder(Encoder):
    """A text that a language model is to continue. One of over `longest` tokens keeps its end.

    That is its last `max_length` - 1 tokens, as the next needs a place too.
    """

    stored = base.single(tf.string)

    def __init__(self, info: FeatureInfo, longest: int) -> None:
        self._text, self._longest = text_encoder(info), longest
        self.spec, self.table = self._text.spec, self._text.table

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        ids, length = self._text.ids(values), self.spec.shape[0]
        sizes = ids.row_lengths()
        dropped = tf.where(sizes > self._longest, sizes - (length - 1), tf.zeros_like(sizes))
        ends = tf.ragged.range(ids.row_starts() + dropped, ids.row_limits())
        return tf.gather(ids.values, ends).to_tensor(MISSING_ID, shape=[None, length])

    def describe(self) -> dict[str, Any]:
        return {**self._text.describe(), "longest_prompt": self._longest}


class _SplitEncoder(MultiEncoder):
    """The ids of the first `max_length` words or characters, then padding."""

    stored = base.single(tf.string)

    def __init__(self, info: FeatureInfo) -> None:
        super().__init__(info)
        self._tokenizer, self._lowercase = info.tokenizer or "word", bool(info.lowercase)

    def ids(self, values: tf.Tensor) -> tf.RaggedTensor:
        split = split_words if self._tokenizer == "word" else split_characters
        return super().ids(split(values, lowercase=self._lowercase))

    def describe(self) -> dict[str, Any]:
        rules = words if self._tokenizer == "word" else characters
        return {
            "tokenizer": self._tokenizer,
            "rewrites": rules.rewrites(lowercase=self._lowercase),
            "lowercase": self._lowercase,
            **super().describe(),
        }


def split_words(text: tf.Tensor, *, lowercase: bool) -> tf.RaggedTensor:
    return tf.strings.split(_rewrite(text, words.rewrites(lowercase=lowercase), lowercase))


def split_characters(text: tf.Tensor, *, lowercase: bool) -> tf.RaggedTensor:
    text = _rewrite(text, characters.rewrites(lowercase=lowercase), lowercase)
    return tf.strings.unicode_split(text, "UTF-8")


def _rewrite(text: tf.Tensor, rules: Iterable[tuple[str, str]], lowercase: bool) -> tf.Tensor:
    for pattern, replacement in rules:
        text = tf.strings.regex_replace(text, pattern, replacement)
    if lowercase:
        # ASCII goes first, lest the machine's language decide what becomes of an I.
        text = tf.strings.lower(tf.strings.lower(text), "utf-8")
    return text
