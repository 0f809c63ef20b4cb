"""Finds in runs' stored replicates the gap between two models on each set of held-out rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from launch.report import intervals
from launch.report.intervals import Gap, Replicates, Uncertainty
from launch.report.runs import StoredRun
from launch.report.scores import is_finite
from launch.report.series import grouped


class Source(NamedTuple):
    """Names one score of a run: that of its own `model`, or of a baseline that it stores."""

    run: StoredRun
    key: str
    model: str = "run"

    def score(self, split: str) -> Any:
        scores = self.run.result if self.model == "run" else self.run.baselines.get(self.model)
        return (scores or {}).get(split, {}).get(self.key)

    def replicates(self, split: str) -> Iterator[tuple[Mapping[str, Any], Replicates]]:
        """Yields each kind of blocks with the replicates on them, the preferred one first."""
        for blocks in self.run.baselines.get("jackknife", ()):
            replicates = blocks["estimates"].get(self.model, {}).get("replicates", {})
            if blocks["split"] == split and self.key in replicates:
                yield blocks, replicates[self.key]


class Gaps(NamedTuple):
    """Holds `each` gap, and the words for what was `resampled`, if anything was."""

    each: list[Gap]
    resampled: str


def between(ours: Sequence[Source], theirs: Sequence[Source], split: str) -> Gaps | None:
    """Returns the gaps on the rows that both have, or None if any score there is not finite."""
    gaps, resampled = [], ""
    for own in grouped(ours, lambda source: source.run.held_out):
        if not (other := [x for x in theirs if x.run.held_out == own[0].run.held_out]):
            continue
        scores = [[source.score(split) for source in side] for side in (own, other)]
        if not all(map(is_finite, itertools.chain(*scores))):
            return None
        pairs = [pair for a in own for b in other if (pair := _paired(a, b, split))]
        resampled = resampled or next((words for words, _ in pairs), "")
        gaps.append(Gap(scores[0], scores[1], intervals.averaged(each for _, each in pairs)))
    return Gaps(gaps, resampled) if gaps else None


def _paired(ours: Source, theirs: Source, split: str) -> tuple[str, Uncertainty | None] | None:
    for (blocks, a), (others, b) in itertools.product(
        ours.replicates(split), theirs.replicates(split)
    ):
        if blocks["sha256"] == others["sha256"]:
            return resampled_in(blocks), intervals.paired(a, b)
    return None


def resampled_in(blocks: Mapping[str, Any]) -> str:
    words = {"rows": "rows", "sites": "rows within each site", "clients": "whole clients"}
    return words.get(blocks.get("unit", ""), "")
