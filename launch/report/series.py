"""Groups runs that differ only in their seed, and gives each group its name and colour."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from launch.report import privacy
from launch.report.runs import LATER_SPLIT, StoredRun, identity
from launch.report.scores import Result, mean_result
from launch.terminal import plural
from pipeline.config import differences
from pipeline.prepared import held_out

_T = TypeVar("_T")
#: As many as the style sheet has.
_COLOURS = 8
_SEEDS = {"seed", "data.config.seed", "federated.privacy.seed"}


class Point(NamedTuple):
    """Holds the mean of some repeats, and the least and the greatest of them."""

    x: float
    y: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Series:
    """Holds one run, or several finished repeats of it. `colour` is a class of the style sheet."""

    name: str
    colour: str
    runs: Sequence[StoredRun]

    @property
    def first(self) -> StoredRun:
        return self.runs[0]

    @functools.cached_property
    def result(self) -> Result | None:
        results = [run.result for run in self.runs if run.result]
        return mean_result(results) if results else None

    @property
    def dataset(self) -> frozenset[str]:
        return frozenset(run.dataset for run in self.runs)

    @property
    def held_out(self) -> frozenset[str]:
        return frozenset(run.held_out for run in self.runs)

    @property
    def has_fresh_splits(self) -> bool:
        """Tells whether the repeats hold out different rows. By time, no seed changes them."""
        manifest = self.first.manifest
        keys = manifest.config.get("split") or {}
        is_given = keys.get("test" if manifest.splits["test"].examples else "validation") == 0
        is_drawn = held_out.splitting(manifest).by in ("example", "client") and not is_given
        return len(self.held_out) > 1 and is_drawn

    @property
    def summary(self) -> str:
        """Says in a few words what sets the series apart."""
        run = self.first
        parts = [run.clients if run.mode == "federated" else "all the data in one place"]
        parts += [privacy.label(run.privacy)] if run.privacy else []
        repeats = plural(len(self.runs), "split" if self.has_fresh_splits else "seed")
        return " · ".join(parts + [repeats] * (len(self.runs) > 1))

    def scores(self, split: str, key: str) -> list[Any]:
        """Returns the final score of each repeat."""
        return [(run.result or {}).get(split, {}).get(key) for run in self.runs]

    def total(self, axis: str) -> float:
        return float(np.mean([run.total(axis) for run in self.runs]))

    def curve(self, column: str, axis: str) -> list[Point]:
        """Returns the mean curve, as far as every repeat went and where all are finite."""
        rows = zip(*(run.curve(column, axis) for run in self.runs), strict=False)
        pairs = np.array(list(rows), float).reshape(-1, len(self.runs), 2)
        pairs = pairs[np.isfinite(pairs).all(axis=(1, 2))]
        xs, ys = pairs[..., 0], pairs[..., 1]
        columns = xs.mean(axis=1), ys.mean(axis=1), ys.min(axis=1), ys.max(axis=1)
        return [Point(*each) for each in np.transpose(columns).tolist()]


def gather(runs: Sequence[StoredRun]) -> list[Series]:
    """Groups `runs` into series. Central runs come first, and private ones last."""
    groups: list[list[StoredRun]] = []
    for run in sorted(
        map(StoredRun.as_compared, runs), key=lambda run: (run.mode != "central", run.is_private)
    ):
        if group := next((g for g in groups if all(_repeats(run, other) for other in g)), None):
            group.append(run)
        else:
            groups.append([run])
    names = [_name(group) for group in groups]
    return [
        Series(
            name if names.count(name) == 1 else ", ".join(run.name for run in group),
            f"c{place % _COLOURS}",
            sorted(group, key=lambda run: run.config.get("seed", 0)),
        )
        for place, (name, group) in enumerate(zip(names, groups, strict=True))
    ]


def with_personalized(series: Sequence[Series]) -> list[Series]:
    """Follows each series with itself under the personal variables that others of them have."""
    wanted = dict.fromkeys(each.first.knowledge for each in series)
    scored = []
    for each in series:
        scored.append(each)
        for knowledge in wanted:
            if runs := list(filter(None, (run.personalized(knowledge) for run in each.runs))):
                which = f" ({knowledge})" * (len(wanted) > 2)
                scored.append(Series(f"{each.name}, personalized{which}", each.colour, runs))
    return scored


def grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    groups: dict[Hashable, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _repeats(run: StoredRun, other: StoredRun) -> bool:
    """Returns whether two runs differ only in their seed, and in what was chosen for them.

    A copy of a run is no repeat of it: together they would look surer than they are.
    """
    if not (run.result and other.result):
        return False
    changes = differences(_settings(run), _settings(other))
    free = tuple(f"{key}." for key in ("federated.train_alone", *run.chosen, *other.chosen))
    changes = {key: x for key, x in changes.items() if not f"{key}.".startswith(free)}
    is_fixed_alike = None not in changes.get("federated.privacy.seed", ())
    return "seed" in changes and changes.keys() <= _SEEDS and is_fixed_alike


def _settings(run: StoredRun) -> dict[str, Any]:
    data = identity(run.manifest)
    del data["sizes"]  # They follow from the rest, and change with the data's seed.
    section = dict(run.config.get(run.mode, {}))
    if start := section.get("warm_start"):  # Each split starts from its own run of that name.
        section["warm_start"] = {**start, "run": LATER_SPLIT.sub(r"\1/\3", start["run"])}
    return {**run.config, run.mode: section, "data": data}


def _name(group: Sequence[StoredRun]) -> str:
    """Returns what the repeats' names share, as `wide` for `wide/seed-0` and `wide/seed-1`."""
    if len(group) == 1:
        return group[0].name
    common = os.path.commonprefix([run.name for run in group])  # noqa: RUF071, they are no paths
    return (
        re.sub(r"(seed[-_=]?\d*|/split-\d*)?$", "", common, count=1).rstrip("/-_. ")
        or group[0].mode
    )
