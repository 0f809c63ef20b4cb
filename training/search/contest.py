"""Finds the best of a section's open rates: by many short trials, and longer ones of the best."""

import dataclasses
import functools
import itertools
import logging
import math
import statistics
import sys
from collections.abc import Iterable, Iterator

from pipeline.runtime.progress import Progress
from training.control.config import Watched
from training.search import walk
from training.search.effort import LONG_TRIALS, SHORT_TRIALS, Effort
from training.search.space import Family, Space, Values, merged, under, watched, with_rates
from training.search.walk import Rates
from training.trials import Job, TrialRunner

log = logging.getLogger("fedbeam")

#: A run of the user's length that is at most this many long trials is tried whole.
_WHOLE = 4
#: A trial's score is a mean over up to this many evaluations in a row, so no lucky one decides.
_SMOOTHING = 3
#: About the standard error of a difference in loss, as a share of the loss, on a single example.
_NOISE = 0.5
#: Of more trials side by side, the walk would come to too few.
_MOST_AT_ONCE = 16


class Contest:
    """Runs the trials of one search. Each has the values of `base` beside its own."""

    def __init__(self, runner: TrialRunner, job: Job, space: Space, base: Values) -> None:
        self._runner, self._job, self._space, self._base = runner, job, space, base
        self._metric = Watched.model_validate(watched(space.settings))
        self._interval, self._short, self._long = Effort.of(job.manifest).in_units(space.examples)
        if space.length and space.length <= _WHOLE * self._long:
            self._short, self._long = min(self._short, space.length), space.length
        self._total = SHORT_TRIALS + LONG_TRIALS * (self._long > self._short)
        self._trials: list[Values] = []
        self._costs: dict[str, list[float]] = {}

    def run(self) -> tuple[Values, list[Values]]:
        """Returns the best values, and each trial as `search.json` lists it."""
        mode, families = self._space.mode, self._space.families
        log.info("%s: trying %d settings of what the config leaves unset.", mode, self._total)
        with Progress(f"{mode} search", "trial", self._total) as self._progress:
            cost, best = min(self._finalists(), key=lambda each: each[0])
        # If all diverged, the run's own guard can best say why.
        return best if math.isfinite(cost) else with_rates(*families[0]), self._trials

    def _finalists(self) -> Iterator[tuple[float, Values]]:
        families = self._space.families
        # A family's share of the trials goes by how many rates it has to find.
        shares = [len(family.start) or 1 / SHORT_TRIALS for family in families]
        counts = (_dealt(each, shares) for each in (SHORT_TRIALS, LONG_TRIALS))
        found: Rates = {}
        for family, short, long in zip(families, *counts, strict=True):
            start = {key: found.get(key, rate) for key, rate in family.start.items()}
            grid = walk.FINE if len(start) == 1 and short > SHORT_TRIALS / 2 else walk.COARSE
            cost_of = functools.partial(
                self._cost, family, self._short, min(2 * short, _MOST_AT_ONCE)
            )
            ranked = walk.walk(start, grid, short, cost_of)
            found = ranked[0][0]
            finalists = [rates for rates, _ in ranked[:long]]
            for rates, cost in ranked[:long]:
                is_longer = self._long > self._short
                later = (
                    self._cost(family, self._long, long, rates, finalists) if is_longer else cost
                )
                yield later, with_rates(family.values, rates)
                if math.isinf(later) and math.isfinite(cost):  # Should no other last, go lower.
                    lower = {key: float(f"{rate / 3:.1g}") for key, rate in rates.items()}
                    yield sys.float_info.max, with_rates(family.values, lower)

    def _cost(
        self, family: Family, length: int, most: int, rates: Rates, likely: Iterable[Rates]
    ) -> float:
        """Scores a trial as the run will be: at its best if it keeps that, and else at its end.

        Up to `most` trials run at once, this one with the first of the `likely`. Each counts only
        once it is asked for, so how many a device can take changes no choice.
        """
        space, values = self._space, with_rates(family.values, rates)

        def key_of(values: Values) -> str:
            return repr((values, length))

        if (key := key_of(values)) not in self._costs:
            others = (with_rates(family.values, each) for each in likely if each != rates)
            new = (each for each in others if key_of(each) not in self._costs)
            count = min(most, self._runner.most_trials(self._job_of(values)))
            batch = [values, *itertools.islice(new, count - 1)]
            keeps_best = not space.length or space.settings.watched
            stops = [*range(self._interval, length, self._interval)] if keeps_best else []
            found = self._runner.trials(
                list(map(self._job_of, batch)), [*stops, length], self._metric
            )
            self._costs.update(zip(map(key_of, batch), found, strict=True))
        costs = self._costs[key]
        width = min(max(len(costs) // 2, 1), _SMOOTHING)
        means = (statistics.fmean(costs[n : n + width]) for n in range(len(costs) - width + 1))
        cost = min(means) if math.isfinite(costs[-1]) else math.inf
        score = cost * (self._metric.sign or 1) if math.isfinite(cost) else None
        self._trials.append({"values": values, f"{space.unit}s": length, "score": score})
        self._progress.update(len(self._trials))
        return cost + abs(cost) * self._doubt(family, rates) if math.isfinite(cost) else cost

    def _job_of(self, values: Values) -> Job:
        config = under(self._job.config, self._space.mode, merged(self._base, values))
        return dataclasses.replace(self._job, config=config)

    def _doubt(self, family: Family, rates: Rates) -> float:
        """Makes rates win by a standard error for each factor of 10 that they lie from the usual.

        On little or noisy data, a wild rate would otherwise win now and then by chance.
        """
        decades = sum(abs(math.log10(rates[key] / usual)) for key, usual in family.start.items())
        return decades * _NOISE / math.sqrt(self._job.manifest.splits["validation"].examples)


def _dealt(count: int, shares: list[float]) -> list[int]:
    """Divides `count` in proportion, with at least one for the first."""
    ends = [max(round(count * x / sum(shares)), 1) for x in itertools.accumulate(shares)]
    return [end - before for before, end in itertools.pairwise([0, *ends])]
