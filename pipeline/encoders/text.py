"""Encodes a text as the ids of the tokens that `pipeline.tokenizers` defines."""

from typing import Any

import numpy as np

from pipeline.encoders.base import (
    FIRST_KNOWN_ID,
    MISSING_ID,
    UNKNOWN_ID,
    ArraySpec,
    Encoder,
    ListEncoder,
)
from pipeline.encoders.ids import MultiEncoder
from pipeline.encoders.ops import NUMPY, Lookup, Ops
from pipeline.encoders.parsing import BYTES, Stored
from pipeline.prepared.manifest import FeatureInfo
from pipeline.tokenizers import characters, words


def text_encoder(info: FeatureInfo) -> ListEncoder:
    return _WordPieceEncoder(info) if info.tokenizer == "wordpiece" else _SplitEncoder(info)


class PromptEncoder(Encoder):
    """Encodes a text that a language model is to continue.

    One of over `longest` tokens keeps its last `max_length` - 1, as the next needs a place too.
    """

    def __init__(self, info: FeatureInfo, longest: int) -> None:
        self._text, self._longest = text_encoder(info), longest
        self.spec, self.table = self._text.spec, self._text.table

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        ids, length = self._text.ids(values, ops), self.spec.shape[0]
        sizes = ids.row_lengths()
        dropped = ops.where(sizes > self._longest, sizes - (length - 1), sizes * 0)
        return ops.pad(ops.skip(ids, dropped), MISSING_ID, length)

    def describe(self) -> dict[str, Any]:
        return {**self._text.describe(), "longest_prompt": self._longest}


class _SplitEncoder(MultiEncoder):
    """Gives the ids of the first `max_length` words or characters, then padding."""

    stored = Stored(BYTES)

    def __init__(self, info: FeatureInfo) -> None:
        super().__init__(info)
        self._tokenizer, self._lowercase = info.tokenizer or "word", bool(info.lowercase)

    def ids(self, values: Any, ops: Ops = NUMPY) -> Any:
        split = ops.split_words if self._tokenizer == "word" else ops.split_characters
        return super().ids(split(values, lowercase=self._lowercase), ops)

    def describe(self) -> dict[str, Any]:
        rules = words if self._tokenizer == "word" else characters
        return {
            "tokenizer": self._tokenizer,
            "rewrites": rules.rewrites(lowercase=self._lowercase),
            "lowercase": self._lowercase,
            **super().describe(),
        }


class _WordPieceEncoder(ListEncoder):
    """Gives the ids of the first `max_length` word pieces, then padding."""

    table: Lookup

    def __init__(self, info: FeatureInfo) -> None:
        self._vocabulary, self._lowercase = info.vocabulary or [], bool(info.lowercase)
        ids = {piece: id for id, piece in enumerate(self._vocabulary, FIRST_KNOWN_ID)}
        self.table = Lookup(ids, UNKNOWN_ID)
        self.size = FIRST_KNOWN_ID + len(self._vocabulary)
        self.spec = ArraySpec([info.max_length], np.int32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        (length,) = self.spec.shape  # Each word has a piece at least, so later ones need no cut.
        return ops.pad(self.ids(values, ops, length), MISSING_ID, length)

    def ids(self, values: Any, ops: Ops = NUMPY, most_words: int | None = None) -> Any:
        return ops.word_pieces(values, self.table, lowercase=self._lowercase, most_words=most_words)

    def describe(self) -> dict[str, Any]:
        keys = {"lowercase": self._lowercase, "vocabulary": self._vocabulary}
        return {"tokenizer": "wordpiece", **keys}
