"""Says what each type of feature asks of the data, and builds its entry from the answers.

An entry starts from what the config or the reading of the files has settled, and takes nothing else
from the dataset's. So a new field of `FeatureInfo` stays out until a mechanism here fills it.
"""

import collections
import math
import string
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from federated.privacy.statistics import mechanisms, scales
from federated.privacy.statistics.mechanisms import Column, Noise
from federated.privacy.statistics.plan import Key, Plan, Query
from federated.privacy.statistics.sample import MOST_CLIENTS, Sample, items
from federated.privacy.statistics.scales import Scale
from pipeline.encoders import ENCODERS
from pipeline.encoders.base import ListEncoder
from pipeline.encoders.ops import NUMPY
from pipeline.encoders.parsing import BYTES, Stored, Texts
from pipeline.features import date, spread
from pipeline.features.base import Feature
from pipeline.features.categorical import USUAL_MAX_SIZE, Categorical, with_style
from pipeline.features.sequence import CHEAP_LENGTH
from pipeline.features.sequence import Sequence as SequenceFeature
from pipeline.features.text import USUAL_PIECES, TextFeature
from pipeline.prepared.manifest import DatePart, FeatureInfo, Outliers, Statistics
from pipeline.questions.question import Question
from pipeline.questions.windows import QUESTION
from pipeline.tokenizers import learning

SCALE, GAPS, BUCKETS = "scale", "missing_flag", "boundaries"
VOCABULARY, LENGTH, UNANSWERABLE = "vocabulary", "max_length", "unanswerable"

_SETTLED = (
    *("type", "scale", "hash_buckets", "dynamic", "tokenizer", "lowercase", "verbatim"),
    *("format", "separator", "shape"),
)
#: Stand-ins where no scale is known: for a signed logarithm, and for a time in seconds.
_ANY_LOG, _ANY_TIME = Scale(0.0, 4.0), Scale(1.6e9, 3e8)
#: A component that looks constant may hide rare values of any size.
_CONSTANT_REACH = 4.0


def wanted(name: str, feature: Feature) -> Iterator[tuple[Key, Query]]:
    """Yields the queries for the keys that the config leaves to the data."""
    absent = feature.left_to_train()
    if "std" in absent or BUCKETS in absent:
        yield (name, SCALE), Query("scales", 1, getattr(feature, "length", 1) or 1, can_wait=True)
    if BUCKETS in absent:
        yield (name, BUCKETS), Query("scales", 1, can_wait=True)
    if GAPS in absent and ("std" not in absent or feature.type == "vector"):
        yield (name, GAPS), Query("sizes", 0.1, can_wait=True)
    if VOCABULARY in absent and not getattr(feature, "vocabulary_of", None):
        yield (name, VOCABULARY), Query("vocabularies", 2 if feature.type == "categorical" else 8)
    for key in {LENGTH, UNANSWERABLE}.intersection(absent):
        yield (name, key), Query("sizes", 0.5)


def stored(name: str, info: FeatureInfo) -> tuple[str, Stored]:
    """Returns the entry of a record that a feature's queries read."""
    if info.type == "windows":
        return name + QUESTION, Stored(BYTES)
    return name, ENCODERS[info.type](info).stored


def statistics_of(scale: Scale) -> Statistics:
    """Returns a scale in a manifest's form. Its bounds are where it clips, and no client's."""
    centre, std, reach = scale
    return Statistics(
        count=0, mean=centre, std=std, min=centre - reach * std, max=centre + reach * std
    )


def is_blurred(scale: Scale) -> bool:
    """Returns whether float32 has only a few steps within the spread."""
    return spread.is_too_fine(scale.centre, 30 * scale.spread)


class FeatureRelease:
    """Answers the queries of `plan`.

    Attributes:
        lacking: The columns for which the noise hid a statistic, by its key in the config.
        blurred: The columns that showed no more than a few steps of float32.
    """

    def __init__(self, sample: Sample, plan: Plan, clients: int, *, is_ahead: bool) -> None:
        self._sample, self._plan, self._is_ahead = sample, plan, is_ahead
        self._clients = min(clients, MOST_CLIENTS)
        self.lacking = collections.defaultdict[str, list[str]](list)
        self.blurred: set[str] = set()

    def entry(
        self, name: str, feature: Any, exact: FeatureInfo, vocabulary: list[str] | None
    ) -> FeatureInfo:
        """Returns a feature's entry, given its released `vocabulary` if it needs one."""
        info = FeatureInfo(**{key: getattr(exact, key) for key in _SETTLED})
        fields: dict[str, Any] = {}
        if isinstance(feature, Categorical):
            is_own = vocabulary is not None
            info = info.model_copy(update={VOCABULARY: vocabulary if is_own else exact.vocabulary})
            info = with_style(info) if exact.style or is_own else info
            if isinstance(feature, SequenceFeature):
                fields = {LENGTH: feature.max_length or self._length(name, info)}
        elif exact.type in ("numeric", "integer"):
            is_bucketed = exact.boundaries is not None
            fields = (self._buckets if is_bucketed else self._number)(name, feature, exact)
        elif exact.type == "date":
            fields = self._date(name, feature, exact)
        elif exact.type == "vector":
            fields = self._vector(name, feature, exact)
        elif exact.type == "windows":
            fields = {VOCABULARY: exact.vocabulary, LENGTH: exact.max_length}
            fields[UNANSWERABLE] = self._unanswerable(name, feature.unanswerable)
        return info.model_copy(update=fields)

    def vocabulary(self, name: str, feature: Categorical, members: Sequence[str]) -> list[str]:
        """Selects the values of a feature, together with those of the `members` that share them."""
        if isinstance(feature, TextFeature):
            columns = [self._sample.converted(name, feature.items)]
        else:
            columns = list(map(self._sample.texts, members))
        values, owners = zip(*map(items, columns), strict=True)
        texts = Column(pa.concat_arrays(values), np.concatenate(owners))
        weights = mechanisms.select(texts, self._plan.noise((name, VOCABULARY)), self._plan.delta)
        if getattr(feature, "tokenizer", None) == "wordpiece":
            # With these, any word in Latin letters or digits can at least be spelt.
            spelling = dict.fromkeys((2 * c for c in string.ascii_letters + string.digits), 1)
            counts = spelling | {word: math.ceil(weight) for word, weight in weights.items()}
            return learning.learn(counts, feature.max_size or USUAL_PIECES)
        # A value's weight is at most its number of rows.
        often = [value for value, weight in weights.items() if weight >= (feature.min_count or 0)]
        return often[: feature.max_size or USUAL_MAX_SIZE]

    def _scale(self, name: str, numbers: Column, noise: Noise) -> tuple[Scale | None, bool]:
        found, has_gaps = scales.scale(numbers, self._clients, noise)
        if not (found and found.spread):
            self.lacking[SCALE].append(name)
        if found and is_blurred(found):
            self.blurred.add(name)
        return found, has_gaps

    def _length(self, name: str, info: FeatureInfo) -> int:
        if info.type == "text":
            encoder = ENCODERS["text"](info.model_copy(update={LENGTH: 1}))
            assert isinstance(encoder, ListEncoder)
            lengths, owners = self._sample.converted(
                name, lambda texts: pa.array(encoder.ids(Texts.from_arrow(texts)).row_lengths())
            )
        else:
            lists, owners = self._sample.texts(name)
            lengths = lists.value_lengths()
        found = scales.length(Column(np.asarray(lengths), owners), self._plan.noise((name, LENGTH)))
        if not found:
            self.lacking[LENGTH].append(name)
        return found or CHEAP_LENGTH

    def _unanswerable(self, name: str, given: bool | None) -> bool:
        if given is not None:
            return given
        texts, owners = items(self._sample.texts(name + QUESTION))
        flags = np.array([not Question.parse(text).answers for text in texts.tolist()], bool)
        return scales.is_common(Column(flags, owners), self._plan.noise((name, UNANSWERABLE)))

    def _scalar(self, name: str, *, is_log: bool = False) -> tuple[Scale | None, bool]:
        if (name, SCALE) not in self._plan:
            self.lacking[SCALE].append(name)
            return None, False
        values, owners = self._sample.numbers(name)
        values = NUMPY.signed_log(values) if is_log else values
        found, has_gaps = self._scale(name, Column(values, owners), self._plan.noise((name, SCALE)))
        return found if found and found.spread else None, has_gaps

    def _flag(self, name: str, given: bool | None, *, has_gaps: bool = False) -> dict[str, bool]:
        if (name, GAPS) in self._plan:
            values, owners = self._sample.numbers(name)
            flags = np.isnan(values if values.ndim == 1 else values[:, 0])
            has_gaps = scales.is_common(Column(flags, owners), self._plan.noise((name, GAPS)))
        return {GAPS: has_gaps if given is None else given}

    def _number(self, name: str, feature: Any, exact: FeatureInfo) -> dict[str, Any]:
        is_log, has_gaps = feature.scale == "log", False
        if feature.std or feature.scale == "none":
            found, fields = Scale(feature.mean or 0.0, feature.std or 1.0), _given(exact)
        else:
            own, has_gaps = self._scalar(name, is_log=is_log)
            found, is_log = own or _ANY_LOG, is_log or not own
            fields = {"outliers": _clipping([found]), "scale": "log" if is_log else None}
        fields |= dict.fromkeys(["statistics", *["log_statistics"] * is_log], statistics_of(found))
        return fields | self._flag(name, feature.missing_flag, has_gaps=has_gaps)

    def _buckets(self, name: str, feature: Any, exact: FeatureInfo) -> dict[str, Any]:
        if feature.boundaries:
            return {BUCKETS: exact.boundaries, "dtype": exact.dtype}
        if not (found := self._scalar(name)[0]):
            return {BUCKETS: np.sinh(np.linspace(0, 12, feature.buckets)[:-1]).tolist()}
        numbers, noise = self._sample.numbers(name), self._plan.noise((name, BUCKETS))
        return {BUCKETS: scales.boundaries(numbers, found, feature.buckets, noise)}

    def _date(self, name: str, feature: Any, exact: FeatureInfo) -> dict[str, Any]:
        parts = [x for x in get_args(DatePart) if x in (feature.parts or date.DEFAULT_PARTS)]
        own, has_gaps = None, False
        if feature.std or "trend" not in parts:
            found = Scale(feature.mean, feature.std) if feature.std else _ANY_TIME
            fields = _given(exact)
        else:
            own, has_gaps = self._scalar(name)
            found = own or _ANY_TIME
            fields = {"outliers": _clipping([found])}
        if self._is_ahead and not feature.parts and (own or feature.std):
            # Evenly spread times span 3.5 deviations. A part must have come round within those.
            parts = [
                x for x in parts if x not in date.CYCLES or date.CYCLES[x][2] < 3 * found.spread
            ]
        fields |= {"statistics": statistics_of(found), "parts": parts}
        return fields | self._flag(name, feature.missing_flag, has_gaps=has_gaps)

    def _vector(self, name: str, feature: Any, exact: FeatureInfo) -> dict[str, Any]:
        length, flag = len(exact.means or ()), self._flag(name, feature.missing_flag)
        if feature.scale == "none":
            return {"means": [0.0] * length, "stds": [1.0] * length, **flag}
        if feature.std:
            return {"means": exact.means, "stds": exact.stds, **_given(exact), **flag}
        found: list[Scale | None] = [None] * length
        if (name, SCALE) in self._plan:
            (rows, owners), noise = self._sample.numbers(name), self._plan.noise((name, SCALE))
            if self._plan.queries[name, SCALE].components == length:
                part = noise.part(1 / length)
                found = [self._scale(name, Column(x, owners), part)[0] for x in rows.T]
            else:
                every = Column(rows.ravel(), owners.repeat(length))
                found = [self._scale(name, every, noise)[0]] * length
        else:
            self.lacking[SCALE].append(name)
        each = [scale or Scale(0.0, 1.0) for scale in found]
        each = [x if x.spread else Scale(x.centre, 1.0, _CONSTANT_REACH) for x in each]
        means, stds, _ = map(list, zip(*each, strict=True))
        return {"means": means, "stds": stds, "outliers": _clipping(each), **flag}


def _given(exact: FeatureInfo) -> dict[str, Any]:
    """Returns the fields that follow from a public mean and deviation, or from having no scale."""
    return {key: getattr(exact, key) for key in ("mean", "std", "outliers", "dtype")}


def _clipping(each: Sequence[Scale]) -> Outliers:
    high = [scale.reach for scale in each]
    low = [-reach for reach in high]
    return Outliers(below=low, above=high, low=low, high=high)
