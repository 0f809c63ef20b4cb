"""Counts the new rows that are too long for a run's model, and refuses a large loss."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import pyarrow as pa

from pipeline.errors import InputError
from pipeline.features import cuts
from pipeline.features.base import Feature
from pipeline.features.categorical import SMALL_SHARE
from pipeline.features.sequence import Sequence
from pipeline.features.windows import Windows
from pipeline.prepared import counters
from pipeline.prepared.manifest import Manifest


class TruncationCheck:
    """Tracks the lengths of the new rows' texts, lists and questions.

    Args:
        features: The run's, after `--set`. One that has a `max_length` accepts its cut.
        limits: What `cuts.served_lengths` gave.

    Attributes:
        counts: What `Feature.expand` is to add to.
    """

    def __init__(
        self, manifest: Manifest, features: Mapping[str, Feature], limits: Mapping[str, int]
    ) -> None:
        self._infos, self._features, self._limits = manifest.features, features, limits
        self._lengths = defaultdict[str, Counter[int]](Counter)
        self._rows, self.counts = 0, Counter[str]()
        for name, feature in features.items():
            if getattr(feature, "max_length", None) not in (None, self._limit(name)):
                raise InputError(
                    f"--set data.features.{name}.max_length: the run has settled this at "
                    f"{self._limit(name)}."
                )

    def add(self, examples: pa.StructArray) -> None:
        self._rows += len(examples)
        for name, feature in self._features.items():
            if isinstance(feature, Sequence):
                summary = feature.summarize(examples.field(name))
                self._lengths[name] += feature.lengths([summary], self._infos[name].vocabulary)

    def check(self) -> None:
        """Stops where a length that nobody chose has lost more than a small share."""
        cut = self.counts[counters.CUT_QUESTION]
        for name, feature in self._features.items():
            if isinstance(feature, Sequence) and name in self._limits and not feature.max_length:
                remedy = f"pass --set data.features.{name}.max_length={self._limits[name]}"
                cuts.check_new_rows(name, self._lengths[name], self._limits[name], remedy)
            is_default = isinstance(feature, Windows) and not feature.max_question_length
            if is_default and cut > SMALL_SHARE * self._rows:
                raise InputError(
                    f"data.features.{name}.max_question_length: {cut:,} of {self._rows:,} "
                    "questions are longer than its default, and would lose their ends. Give this "
                    "key with --set."
                )

    def warning(self) -> str | None:
        parts = []
        for name, lengths in self._lengths.items():
            limit = self._limit(name)
            if rows := sum(count for length, count in lengths.items() if length > limit):
                parts.append(f"{rows:,} in '{name}', which have over {limit:,} items")
        if questions := self.counts[counters.CUT_QUESTION]:
            parts.append(f"{questions:,} whose question exceeds max_question_length")
        return f"The model saw only part of some rows: {'; '.join(parts)}." if parts else None

    def _limit(self, name: str) -> int:
        return self._limits.get(name) or self._infos[name].max_length or 0
