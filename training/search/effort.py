"""Measures trials and runs in examples, so that both trainers get the same effort."""

import math
from typing import NamedTuple

from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor

#: So many short trials are followed by longer ones of the best few.
SHORT_TRIALS, LONG_TRIALS = 12, 3
#: These count evaluations: the most in a run, and those without a gain that end it or halve a rate.
BUDGET, PATIENCE, PLATEAU = 200, 12, 3
#: A fall of the loss by a smaller share is no gain.
LEAST_GAIN = 5e-4

#: A pass over little data is too few steps to learn in. Large examples are costly, so get fewer.
_LEAST_EXAMPLES, _LEAST_BYTES, _MOST_PASSES = 2_500, 1 << 18, 4
_MOST_EXAMPLES = 250_000


class Effort(NamedTuple):
    """Holds the length of the `interval` between evaluations, and of both kinds of trial."""

    interval: float
    short: float
    long: float

    @classmethod
    def of(cls, manifest: Manifest) -> "Effort":
        train, validation = (manifest.splits[name].examples for name in ("train", "validation"))
        example_bytes = max(Preprocessor(manifest).example_bytes, 1)
        least = min(_LEAST_EXAMPLES, _LEAST_BYTES / example_bytes, _MOST_PASSES * train)
        # On much data, scoring must not take longer than the training between two scores.
        interval = min(max(train / 2, least), max(_MOST_EXAMPLES, validation))
        short = max(2 * interval, 8 * least)
        return cls(interval, short, 4 * short)

    def in_units(self, examples: float) -> tuple[int, int, int]:
        """Returns the three as numbers of steps or rounds that have so many `examples` each."""
        interval = max(round(self.interval / examples), 1)
        short, long = (math.ceil(length / self.interval) * interval for length in self[1:])
        return interval, short, long
