"""Encodes windows of a question and its context, which the job has made tokens of already."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, ArraySpec, Encoder, IdEncoder
from pipeline.encoders.ops import NUMPY, Ops
from pipeline.encoders.parsing import Stored
from pipeline.prepared import example_proto
from pipeline.prepared.manifest import FeatureInfo
from pipeline.questions import windows
from pipeline.questions.question import Question
from pipeline.questions.windows import Window


class WindowEncoder(IdEncoder):
    """Gives each token's stored id after those that all features reserve, then padding.

    Attributes:
        special: The stored ids of [PAD], [CLS] and [SEP].
    """

    stored = Stored(np.int64, None)

    def __init__(self, info: FeatureInfo) -> None:
        self._info = info
        tokenizer = windows.Tokenizer(info.vocabulary, info.hash_buckets, lowercase=False)
        self.special = tokenizer.special
        self.size = FIRST_KNOWN_ID + (info.hash_buckets or len(info.vocabulary or ()))
        self.spec = ArraySpec([info.max_length], np.int32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        pad = self.special[windows.PAD]
        ids = ops.cast(ops.pad(values, pad, self.spec.shape[0]), np.int32)
        return ops.where(ids == pad, MISSING_ID, ids + FIRST_KNOWN_ID)

    def describe(self) -> dict[str, Any]:
        keys = {"vocabulary", "hash_buckets", "lowercase", "max_length"}
        return {**self._info.model_dump(include=keys, exclude_none=True), "special": self.special}


class AnswerEncoder(Encoder):
    """Gives the places of the answer's first and last token, which are a window's label."""

    stored = Stored(np.int64, (2,), default=0)
    spec = ArraySpec([2], np.int32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return ops.cast(values, np.int32)


def questions_in(records: Iterable[bytes], name: str) -> Iterator[tuple[Question, list[Window]]]:
    """Puts together again what the feature `name` has cut up. `records` are in stored order."""
    parsed = map(example_proto.features_of, records)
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
