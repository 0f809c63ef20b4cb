"""Defines `categorical` features: a value gets its id from a vocabulary, or from a hash."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema, spellings
from pipeline.errors import InputError, suggest
from pipeline.features import public, vocabulary
from pipeline.features.base import Feature
from pipeline.prepared.manifest import FORMER_DEFAULTS, Coverage, FeatureInfo
from pipeline.sections.dynamic import Dynamic
from pipeline.sources.base import Kind

#: Ids are int32s.
MAX_HASH_BUCKETS = 2**30
#: The manifest, every checkpoint and every export hold each value or its vector.
USUAL_MAX_SIZE = 1_000_000
#: As much of train as a default may lose. The manifest counts it.
SMALL_SHARE = 0.01
#: A vocabulary up to this size costs any model little.
CHEAP_SIZE = 10_000
#: In a larger one, the values that occur once are most of the weights, and overfit the more.
_SHARE_IF_LARGE = 0.1
#: Fewer values that occur once say too little about those to come.
_MANY_SINGLETONS = 100


class Categorical(Feature):
    """Maps each value to an id.

    The vocabulary holds the `max_size` commonest values that occur `min_count` times or more. With
    `hash_buckets` or `dynamic` there is none, so nothing is counted, however many values there are.
    With `vocabulary_of`, its values are counted with that feature's, and get the same ids.

    Attributes:
        max_size: The vocabulary keeps this many of the commonest values. If absent, all.
        min_count: It leaves out rarer values. If absent, 1, or 2 where single ones seldom recur.
        hash_buckets: Hashes each value into one of this many ids, with no vocabulary.
        vocabulary: Public values in place of train's, or a file with one on each line.
        vocabulary_of: The feature whose ids it shares.
        dynamic: A table that makes rows as it trains, with no vocabulary.
        exact: With `vocabulary`: `A`, `01` and `1.0` are other values than a listed `a` or `1`. If
            absent, the job stops where train has one.
    """

    kind: ClassVar[Kind] = "text"

    max_size: schema.Count | None = None
    min_count: schema.Count | None = None
    hash_buckets: Annotated[schema.Count, pydantic.Field(le=MAX_HASH_BUCKETS)] | None = None
    vocabulary: public.Listed | None = None
    vocabulary_of: schema.Text | None = None
    dynamic: Dynamic | None = None
    exact: Literal[True] | None = None

    _is_predicted: bool = False

    def without_label(self) -> Self:
        """Returns the feature for data with no label, where a model predicts its values."""
        copy = self.model_copy()
        copy._is_predicted = True
        return copy

    @property
    def _uncounted(self) -> dict[str, Any]:
        """Returns the key that takes the place of a vocabulary, if there is one."""
        return {key: value for key in ("hash_buckets", "dynamic") if (value := getattr(self, key))}

    @pydantic.model_validator(mode="after")
    def _hash_or_count(self) -> Self:
        if self.dynamic and self.type == "text":
            raise schema.key_error("dynamic", "it is for categorical and multi. Use hash_buckets.")
        for key in ("max_size", "min_count", "vocabulary", "hash_buckets", "dynamic"):
            # A stored config may spell these two out, whether or not they apply.
            if getattr(self, key) in (None, FORMER_DEFAULTS.get(key)):
                continue
            if self.vocabulary_of is not None:
                raise schema.key_error(
                    key, f"its ids are those of '{self.vocabulary_of}'. Remove it."
                )
            for other in self._uncounted.keys() - {key}:
                raise schema.key_error(key, f"with {other} there is no vocabulary. Remove one.")
            if self.vocabulary and key in ("max_size", "min_count"):
                raise schema.key_error(key, "a given vocabulary is kept whole. Remove one.")
        return self

    def summarize(self, stored: pa.Array) -> pa.Table:
        return vocabulary.count(stored[:0] if self._uncounted else stored)

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        return self._uncounted or {"vocabulary": self.choose(summaries)}

    def choose(self, summaries: Iterable[pa.Table]) -> list[str]:
        """Returns the vocabulary: the given one, or else train's commonest values."""
        ranked = vocabulary.ranked(summaries)
        if given := self.given_values():
            values = ranked["value"].to_pylist()
            if values and set(given).isdisjoint(values):
                raise InputError(
                    f"data.features: the vocabulary that begins with {given[0][:60]!r} holds none "
                    f"of train's values, such as {values[0][:60]!r}. Spell them as the data does."
                )
            if self.type != "text" and not self.exact:
                _check_spelling(given, ranked["value"].combine_chunks().cast(pa.string()))
            return given
        counts = ranked["count"].to_numpy()
        min_count = self.min_count or (2 if self._drops_singletons(counts) else 1)
        size = min(int(np.sum(counts >= min_count)), self.max_size or USUAL_MAX_SIZE)
        return ranked["value"][:size].to_pylist()

    def _drops_singletons(self, counts: np.ndarray) -> bool:
        """Returns whether values that occur once, such as a row's id, had better be unknown.

        A model would learn their rows' labels by heart, and nothing for the unknown id. By Good
        and Turing's estimate, N1 / N of new rows get that id, and 2 N2 / N hold one of them again.
        """
        once, again = np.sum(counts == 1), 2 * np.sum(counts == 2)
        is_long_tail = once >= _MANY_SINGLETONS and once > again
        bearable = _SHARE_IF_LARGE if len(counts) > CHEAP_SIZE else SMALL_SHARE
        return bool(is_long_tail and again <= bearable * counts.sum() and not self._is_predicted)

    def coverage(self, summaries: Iterable[pa.Table], info: FeatureInfo) -> Coverage:
        """Measures how much of one split's values a model sees."""
        rows = sum(pc.sum(summary["count"], min_count=0).as_py() for summary in summaries)
        return Coverage(rows=rows, values=rows, unknown=self.unknown(summaries, info.vocabulary))

    def unknown(self, summaries: Iterable[pa.Table], known: list[str] | None) -> int:
        """Counts the values that get the unknown id under the vocabulary `known`."""
        if known is None:
            return 0
        counts = vocabulary.total(summaries)
        is_known = pc.is_in(counts["value"], pa.array(known, pa.large_string()))
        return pc.sum(counts["count"].filter(pc.invert(is_known)), min_count=0).as_py()

    def given_values(self) -> list[str]:
        given = pa.array(self.vocabulary or [], pa.string())
        return list(dict.fromkeys(spellings.canonical(given, verbatim=True).to_pylist()))

    def left_to_train(self) -> list[str]:
        return [] if self._uncounted else public.absent(self, "vocabulary")


def with_style(info: FeatureInfo) -> FeatureInfo:
    """Notes how the feature's vocabulary is written. Without one, whole numbers are plain."""
    if info.type not in ("categorical", "multi"):
        return info
    values = pa.array(info.vocabulary or [], pa.string())
    style = "7" if info.vocabulary is None else spellings.style_of(values)
    return info.model_copy(update={"style": style})


def _check_spelling(given: list[str], values: pa.Array) -> None:
    listed = pa.array(given)
    values = spellings.in_style(values, spellings.style_of(listed))
    others = values.filter(pc.invert(pc.is_in(values, listed)))
    if pair := spellings.NamedValues(listed, "", None, "").look_alike(others):
        raise InputError(
            f"data.features: a vocabulary has {pair[0]!r}, and train has {pair[1]!r}, which "
            "would be unknown. Spell them alike, or set the feature's `exact` to true."
        )


def vocabulary_owner(feature: Feature) -> str | None:
    return feature.vocabulary_of if isinstance(feature, Categorical) else None


def check_shared_vocabularies(features: Mapping[str, Feature]) -> None:
    """Checks each `vocabulary_of` against the other features."""
    for name, feature in features.items():
        if (wanted := vocabulary_owner(feature)) is None:
            continue
        key, owner = f"features.{name}.vocabulary_of", features.get(wanted)
        if owner is None:
            raise schema.key_error(
                key, f"there is no feature '{wanted}'. {suggest(wanted, features)}"
            )
        if "text" in (feature.type, owner.type) or not isinstance(owner, Categorical):
            raise schema.key_error(key, "only categorical and multi features can share ids.")
        if owner._uncounted or owner.vocabulary:
            own = next(iter(owner._uncounted), "vocabulary")
            raise schema.key_error(key, f"'{wanted}' counts no values. Give both the same {own}.")
        if owner.vocabulary_of is not None:
            raise schema.key_error(
                key, f"'{wanted}' has no vocabulary of its own. Name one that has."
            )
