"""Windows of a question and its context, which the job has made tokens of already."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, Encoder, IdEncoder
from pipeline.prepared.manifest import FeatureInfo
from pipeline.questions import windows
from pipeline.questions.question import Question
from pipeline.questions.windows import Window


class WindowEncoder(IdEncoder):
    """Each token's stored id after those that all features reserve, then padding.

    Attributes:
        special: The stored ids of [PAD], [CLS] and [SEP].
    """

    stored = tf.io.RaggedFeature(tf.int64)

    def __init__(self, info: FeatureInfo) -> None:
        self._info = info
        tokenizer = windows.Tokenizer(info.vocabulary, info.hash_buckets, lowercase=False)
        self.special = tokenizer.special
        self.size = FIRST_KNOWN_ID + (info.hash_buckets or len(info.vocabulary or ()))
        self.spec = tf.TensorSpec([info.max_length], tf.int32)

    def __call__(self, values: tf.RaggedTensor) -> tf.Tensor:
        pad = self.special[windows.PAD]
        ids = tf.cast(values.to_tensor(pad, shape=[None, *self.spec.shape]), tf.int32)
        return tf.where(ids == pad, MISSING_ID, ids + FIRST_KNOWN_ID)

    def describe(self) -> dict[str, Any]:
        keys = {"vocabulary", "hash_buckets", "lowercase", "max_length"}
        return {**self._info.model_dump(include=keys, exclude_none=True), "special": self.special}


class AnswerEncoder(Encoder):
    """The places of the answer's first and last token, which are a window's label."""

    stored = tf.io.FixedLenFeature([2], tf.int64, [0, 0])
    spec = tf.TensorSpec([2], tf.int32)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(values, tf.int32)


def questions_in(records: Iterable[bytes], name: str) -> Iterator[tuple[Question, list[Window]]]:
    """Puts together again what the feature `name` has cut up. `records` are in stored order."""
    parsed = (tf.train.Example.FromString(record).features.feature for record in records)
    begun = 0

    def number(fields: Any) -> int:
        nonlocal begun
        begun += name + windows.QUESTION in fields
        return begun

    for _, group in itertools.groupby(parsed, number):
        own = list(group)
        question = Question.parse(own[0][name + windows.QUESTION].bytes_list.value[0])
        yield question, [_window(fields, name) for fields in own]


def _window(fields: Any, name: str) -> Window:
    ids, offsets, (first, last), (before, after) = (
        fields[name + suffix].int64_list.value[:]
        for suffix in ("", windows.OFFSETS, windows.ANSWER, windows.TRIM)
    )
    return Window(np.array(ids), np.reshape(offsets, (-1, 2)), (first, last), (before, after))
