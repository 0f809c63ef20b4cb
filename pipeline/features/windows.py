"""Defines `windows` features: a question and its context, stored as a record a window of tokens."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.errors import InputError
from pipeline.features import public
from pipeline.features.base import Feature
from pipeline.features.categorical import MAX_HASH_BUCKETS, SMALL_SHARE
from pipeline.features.sequence import MAX_LENGTH
from pipeline.prepared import counters
from pipeline.questions import windows
from pipeline.questions.question import Question
from pipeline.tokenizers import wordpiece

USUAL_BUCKETS, USUAL_QUESTION_LENGTH = 1 << 15, 64


class Windows(Feature):
    """Cuts a question and its context into windows.

    Without a `vocabulary` of word pieces, whole words are hashed into `hash_buckets` ids.

    Attributes:
        vocabulary: WordPiece's pieces: a `vocab.txt`, a model's folder or `hf://OWNER/NAME`.
        hash_buckets: Without a vocabulary, whole words are hashed into this many ids.
        lowercase: By default true, unless the vocabulary has capitals.
        max_length: Tokens in a window, with the question.
        stride: Tokens from one window's start to the next. If absent, 128 or half its context.
        max_question_length: A longer question is cut. If absent, 64 or half a window.
        unanswerable: Whether a model may give no answer. By default, whether train asks for that.
    """

    kind = "text"

    vocabulary: public.Pieces | None = None
    hash_buckets: Annotated[schema.Count, pydantic.Field(ge=8, le=MAX_HASH_BUCKETS)] | None = None
    lowercase: bool | None = None
    max_length: Annotated[schema.Count, pydantic.Field(ge=8, le=MAX_LENGTH)] = 384
    stride: schema.Count | None = None
    max_question_length: schema.Count | None = None
    unanswerable: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.vocabulary and self.hash_buckets:
            raise schema.key_error("hash_buckets", "a vocabulary needs no hash. Remove one.")
        for token in (wordpiece.UNKNOWN, *windows.SPECIAL) if self.vocabulary else ():
            if token not in (self.vocabulary or ()):
                raise schema.key_error(
                    "vocabulary", f"it has no {token}. Give the vocab.txt of a BERT model."
                )
        if self.lowercase and self._is_cased:
            raise schema.key_error("lowercase", "the vocabulary has capitals. Remove this key.")
        if (self.max_question_length or 0) > self.max_length - 4:
            raise schema.key_error(
                "max_question_length", "it leaves the context no room in max_length. Lower it."
            )
        return self

    def store(self, column: pa.Array) -> pa.Array:
        for cell in column.to_pylist():
            try:
                Question.parse(cell)
            except ValueError as error:
                raise InputError(
                    f"data.features: the question {(cell or '')[:60]!r} {error}. A feature of type "
                    "windows takes the column qa of a squad source, or JSON like it."
                ) from None
        return column

    def expand(
        self, name: str, examples: pa.StructArray, counts: Counter[str]
    ) -> tuple[pa.StructArray, np.ndarray]:
        tokenizer = windows.Tokenizer(self.vocabulary, self._buckets, lowercase=self._lowercase)
        cut = windows.Cutter(tokenizer, self.max_length, self.stride, self._question_length)
        every: list[windows.Window] = []
        sizes = np.zeros(len(examples), np.int64)
        for row, question in enumerate(map(Question.parse, examples.field(name).to_pylist())):
            every += (own := cut(question))
            sizes[row] = len(own)
        counts.update(cut.counts)
        rows = np.arange(len(examples)).repeat(sizes)
        fields = {field.name: examples.field(field.name).take(rows) for field in examples.type}
        # Only a question's first window holds its text, which so marks where it begins.
        is_later = np.diff(rows, prepend=-1) == 0
        fields[name + windows.QUESTION] = examples.field(name).take(pa.array(rows, mask=is_later))
        suffixes = ("", windows.OFFSETS, windows.ANSWER, windows.TRIM)
        for suffix, values in zip(suffixes, zip(*every, strict=True), strict=True):
            fields[name + suffix] = _lists(values)
        return pa.StructArray.from_arrays(list(fields.values()), list(fields)), rows

    def check_cuts(self, key: str, counts: Counter[str], questions: int) -> None:
        """Stops unless the windows hold nearly all that `expand` has counted."""
        if (lost := counts[counters.IN_NO_WINDOW]) > SMALL_SHARE * questions:
            raise InputError(
                f"{key}.max_length: {lost:,} of {questions:,} questions have no window that holds "
                "their answer whole, so a model could neither learn nor give it. Raise this key, "
                "or lower stride."
            )
        lost = counts[counters.CUT_QUESTION]
        if lost > SMALL_SHARE * questions and not self.max_question_length:
            raise InputError(
                f"{key}.max_question_length: {lost:,} of {questions:,} questions have more than "
                f"its default of {self._question_length} tokens, and would lose their ends. Set it."
            )

    def summarize(self, stored: pa.Array) -> pa.Table:
        questions = map(Question.parse, stored.to_pylist())
        return pa.table({"unanswerable": [any(not each.answers for each in questions)]})

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        in_train = any(summary["unanswerable"][0].as_py() for summary in summaries)
        return {
            "vocabulary": self.vocabulary,
            "hash_buckets": self._buckets,
            "lowercase": self._lowercase,
            "max_length": self.max_length,
            "unanswerable": in_train if self.unanswerable is None else self.unanswerable,
        }

    def left_to_train(self) -> list[str]:
        return public.absent(self, "unanswerable")

    @property
    def _buckets(self) -> int | None:
        return None if self.vocabulary else self.hash_buckets or USUAL_BUCKETS

    @property
    def _is_cased(self) -> bool:
        return any(map(re.compile("[A-Z]").match, self.vocabulary or ()))

    @property
    def _lowercase(self) -> bool:
        return not self._is_cased if self.lowercase is None else self.lowercase

    @property
    def _question_length(self) -> int:
        return self.max_question_length or min(USUAL_QUESTION_LENGTH, self.max_length // 2)


def _lists(values: Iterable[Any]) -> pa.Array:
    flat = [np.ravel(each) for each in values]
    bounds = np.cumsum([0, *map(len, flat)])
    return pa.LargeListArray.from_arrays(bounds, np.concatenate(flat, dtype=np.int64))
