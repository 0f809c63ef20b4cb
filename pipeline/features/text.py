"""Defines `text` features: stored as written, and split into words, characters or word pieces."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema
from pipeline.errors import InputError
from pipeline.features import public, vocabulary
from pipeline.features.sequence import Sequence, histogram
from pipeline.sources.base import Column
from pipeline.tokenizers import characters, learning, wordpiece, words

#: Pieces are learnt from so many of the commonest words, which bounds time and memory.
_STUDIED_WORDS = 200_000
#: Fewer pieces only cut a word into more, so this limit loses no text.
USUAL_PIECES = 10_000
#: So many examples of the unknown token teach a language model how likely it is.
ENOUGH_UNKNOWN = 10
_PIECES = pydantic.TypeAdapter(public.Pieces)


class _Tokenizing(schema.Section):
    """Adds the tokenizer's keys, in a base so that they are validated before `vocabulary`.

    Attributes:
        tokenizer: What a token is. A word if absent.
        lowercase: Puts the text in lower case.
    """

    #: None stands for `word`.
    tokenizer: Literal["word", "character", "wordpiece"] | None = None
    lowercase: bool = True

    @pydantic.field_validator("tokenizer")
    @classmethod
    def _one_spelling(cls, tokenizer: str | None) -> str | None:
        return None if tokenizer == "word" else tokenizer


class TextFeature(Sequence, _Tokenizing):
    """Maps a text's tokens to ids."""

    kind = "text"

    @pydantic.field_validator("vocabulary", mode="wrap")
    @classmethod
    def _read_pieces(
        cls, value: Any, as_values: Callable[[Any], Any], info: pydantic.ValidationInfo
    ) -> Any:
        if value is None or info.data.get("tokenizer") != "wordpiece":
            return as_values(value)
        return _PIECES.validate_python(value, context=info.context)

    @pydantic.model_validator(mode="after")
    def _check_pieces(self) -> Self:
        given = self.vocabulary or []
        if self.tokenizer != "wordpiece":
            if wordpiece.UNKNOWN in given and any(v.startswith(wordpiece.CONTINUES) for v in given):
                raise schema.key_error("vocabulary", "these are pieces. Set tokenizer: wordpiece.")
        elif self.hash_buckets:
            raise schema.key_error("hash_buckets", "wordpiece needs a vocabulary. Remove this key.")
        elif self.lowercase and (cased := next(filter(re.compile("[A-Z]").match, given), None)):
            raise schema.key_error(
                "lowercase",
                f"no text in lower case can match the vocabulary's {cased[:60]!r}. For a cased "
                "vocabulary, set this to false.",
            )
        return self

    def column(self, name: str) -> Column:
        return dataclasses.replace(super().column(name), verbatim=self.tokenizer == "character")

    def items(self, stored: pa.Array) -> pa.ListArray:
        """Returns each text's tokens; for WordPiece, the words that are yet to be cut."""
        if self.tokenizer == "wordpiece":
            tokens = (
                wordpiece.split(t or "", lowercase=self.lowercase) for t in stored.to_pylist()
            )
            return pa.array(tokens, pa.list_(pa.string()))
        return (characters if self.tokenizer else words).split(stored, lowercase=self.lowercase)

    def summarize(self, stored: pa.Array) -> pa.Table:
        if self.tokenizer != "wordpiece":
            return super().summarize(stored)
        # No shard knows the pieces, so it lists the rows that each word is in, for `lengths`.
        lists = self.items(stored)
        occurrences = pa.table({"value": lists.flatten(), "row": pc.list_parent_indices(lists)})
        occurrences = occurrences.cast(pa.schema({"value": pa.large_string(), "row": pa.int32()}))
        by_word = occurrences.group_by("value", use_threads=False)
        summary = by_word.aggregate([("row", "count"), ("row", "list")])
        return summary.rename_columns({"row_count": "count", "row_list": "rows"})

    def lengths(self, summaries: Iterable[pa.Table], known: list[str] | None) -> Counter[int]:
        if self.tokenizer != "wordpiece":
            return super().lengths(summaries, known)
        counts, cut = Counter[int](), _cutter(tuple(known or ()))
        for summary in summaries:
            pieces = [len(cut(word)) or 1 for word in summary["value"].to_pylist()]
            rows = pc.list_flatten(summary["rows"]).to_numpy()
            counts += histogram(np.bincount(rows, np.repeat(pieces, summary["count"].to_numpy())))
        return counts

    def unknown(self, summaries: Iterable[pa.Table], known: list[str] | None) -> int:
        if self.tokenizer != "wordpiece":
            return super().unknown(summaries, known)
        counts, cut = vocabulary.total(summaries).to_pydict(), _cutter(tuple(known or ()))
        return sum(n for w, n in zip(counts["value"], counts["count"], strict=True) if not cut(w))

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        keys = {"tokenizer": self.tokenizer, "lowercase": self.lowercase}
        verbatim = self.column("").verbatim or None
        return {**super().describe(summaries, source_type), **keys, "verbatim": verbatim}

    def choose(self, summaries: Iterable[pa.Table]) -> list[str]:
        if self.tokenizer != "wordpiece":
            return super().choose(summaries)
        ranked = vocabulary.ranked(summaries)[:_STUDIED_WORDS].to_pydict()
        counts = dict(zip(ranked["value"], ranked["count"], strict=True))
        if not (pieces := self.vocabulary):
            # Each character may begin a word or continue one, and Chinese has thousands.
            size = self.max_size or max(USUAL_PIECES, 2 * len(set("".join(counts))))
            return learning.learn(counts, size, self.min_count or 1)
        if counts and not any(map(_cutter(tuple(pieces)), counts)):
            raise InputError(
                f"data.features: the vocabulary that begins with {pieces[0][:60]!r} spells none of "
                f"train's words, such as {ranked['value'][0][:60]!r}. Give a vocab.txt that does."
            )
        return pieces

    def _drops_singletons(self, counts: np.ndarray) -> bool:
        """Drops them for a language model, which so learns how often a token is new."""
        if self._is_predicted:
            return bool(ENOUGH_UNKNOWN <= np.sum(counts == 1) < len(counts))
        return super()._drops_singletons(counts)

    def given_values(self) -> list[str]:
        given = super().given_values()
        if given and self.tokenizer == "character":
            given = [*given, " "]  # No entry can be a space alone.
        # Left as they are, `The` and `don't` would match no word.
        return list(dict.fromkeys(self.items(pa.array(given, pa.string())).flatten().to_pylist()))


@functools.lru_cache(1)
def _cutter(pieces: tuple[str, ...]) -> Callable[[str], list[wordpiece.Token]]:
    """Returns a cached function from a word to its pieces, or to none if it is unknown."""
    ids = {piece: place for place, piece in enumerate(pieces)}
    return functools.lru_cache(1 << 16)(functools.partial(wordpiece.cut, ids=ids))
