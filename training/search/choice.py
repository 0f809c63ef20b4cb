"""Chooses the values that a new run leaves open, and gives a stored run those that it had."""

import contextlib
import dataclasses
import itertools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.prepared import dataset
from pipeline.prepared.carving import carve_validation
from pipeline.prepared.manifest import Manifest
from pipeline.runtime.command import unlogged
from training.distribution.cluster import implied_strategy
from training.distribution.process_group import ProcessGroup
from training.runs.run_folder import SEARCH, RunFolder
from training.runs.stored import from_chief, stored_section
from training.search.contest import Contest
from training.search.space import Space, Values, added, merged, under, watched
from training.trials import Job, TrialRunner

log = logging.getLogger("fedbeam")

#: Returns what a config leaves open on a dataset, or None if nothing may go by validation.
SpaceOf = Callable[[Config, Manifest], Space | None]


def without_trials(
    config: Config, mode: str, manifest: Manifest, resumed: str, space_of: SpaceOf
) -> Config:
    """Returns the config with what the run in `resumed` chose, or else with what needs no trial."""
    if not (space := space_of(config, manifest)):
        return config
    if (stored := _stored(resumed, mode, ProcessGroup())) is None:
        return under(config, mode, _by_rule(config, manifest, space))
    return under(config, mode, stored.get("chosen", {}))


@dataclasses.dataclass(frozen=True)
class Train:
    """Trains runs on `data`, each with every value chosen."""

    runner: TrialRunner
    data: str
    mode: str
    space_of: SpaceOf

    def __call__(
        self, config: Config, output: str | os.PathLike[str], *, overwrite: bool = False
    ) -> dict[str, Any]:
        """Returns the content of `result.json`."""
        return self.runner.run(*self._chosen(config, os.fspath(output), overwrite=overwrite))

    def together(
        self, runs: Sequence[tuple[Config, str]], turn: Callable[[int], None]
    ) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
        """Trains those of the runs that can go side by side, as `TrialRunner.run_together` does."""
        return self.runner.run_together([self._chosen(*run) for run in runs], turn)

    def _chosen(
        self, config: Config, output: str, *, overwrite: bool = False
    ) -> tuple[Job, dict[str, Any] | None]:
        """Returns the job and its `search.json`. A run that has begun searches no more."""
        job = Job(config, self.data, dataset.read_manifest(self.data), output, overwrite)
        record = _stored("" if overwrite else output, self.mode, self.runner.group)
        if not (space := self.space_of(config, job.manifest)):
            return job, None
        record = _choose(self.runner, job, space) if record is None else record
        config = under(config, self.mode, record.get("chosen", {}))
        return dataclasses.replace(job, config=config), record or None


@contextlib.contextmanager
def training(runner: TrialRunner, data: str, mode: str, space_of: SpaceOf) -> Iterator[Train]:
    """Yields what trains runs on `data`, which no job can replace meanwhile."""
    with runner.group, dataset.locked(data), contextlib.closing(runner):
        yield Train(runner, data, mode, space_of)


def _stored(run: str, mode: str, group: ProcessGroup) -> dict[str, Any] | None:
    """Returns None for a new run, and an empty record for a stored one that chose nothing."""
    if not stored_section(run, mode, group):
        return None
    return from_chief(group, "the search", lambda: RunFolder(run).read_versioned(SEARCH) or {})


def _by_rule(config: Config, manifest: Manifest, space: Space) -> Values:
    if space.length or not space.can_stop(manifest):
        return space.values
    return merged(space.values, space.until_converged(config, manifest))


def _choose(runner: TrialRunner, job: Job, space: Space) -> dict[str, Any]:
    """Returns the content of `search.json`, which is empty if nothing was open."""
    mode, values = space.mode, _by_rule(job.config, job.manifest, space)
    found: Values = {"trials": []}
    needs_length = not (space.length or space.can_stop(job.manifest))
    if space.settings.search and (space.families or needs_length):
        runner.check(job)
        with _validated(job, space) as tried:
            if tried:
                values, found = _search(runner, tried, space, values, needs_length=needs_length)
    if not (chosen := added(job.config, mode, values)):
        return {}
    return {"chosen": chosen, "metric": watched(space.settings)["metric"], **found}


@contextlib.contextmanager
def _validated(job: Job, space: Space) -> Iterator[Job | None]:
    """Yields the job as trials run it, on data with a validation split; None if there is none."""
    config = load_config(job.config, space.in_trials)
    if job.manifest.splits["validation"].examples:
        yield dataclasses.replace(job, config=config)
        return
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as data:
        # Workers of a parameter server read the data themselves, and cannot see this folder.
        if implied_strategy() == "parameter_server" or not carve_validation(job.data, data):
            log.warning(
                "%s: there is no validation split to choose settings by, so unset keys have their "
                "fixed defaults. Set data.split.validation.",
                space.mode,
            )
            yield None
            return
        values = {key: section for key, section in config.values.items() if key != "data"}
        config = dataclasses.replace(config, values=values)
        yield Job(config, data, dataset.read_manifest(data), job.output, overwrite=True)


def _search(
    runner: TrialRunner, job: Job, space: Space, values: Values, *, needs_length: bool
) -> tuple[Values, Values]:
    """Returns the chosen values, and the entries of `search.json` that say how they were found."""
    mode, steered = space.mode, values
    if needs_length:  # Trials may go by validation, though the run will not.
        stopping = space.until_converged(job.config, job.manifest)
        job = dataclasses.replace(job, config=_unsteered(job.config, mode))
        steered = merged(values, stopping)
    best, trials = Contest(runner, job, space, steered).run() if space.families else ({}, [])
    found: Values = {"trials": trials}
    if needs_length:
        length, found["converged"] = _length(runner, job, space, merged(steered, best))
        best = merged(best, length)
    return merged(values, best), found


def _unsteered(config: Config, mode: str) -> Config:
    steering = ("evaluate_on", "early_stopping")
    section = {key: x for key, x in (config.values[mode] or {}).items() if key not in steering}
    return dataclasses.replace(config, values={**config.values, mode: section})


def _length(runner: TrialRunner, job: Job, space: Space, values: Values) -> tuple[Values, bool]:
    """Trains until validation stops improving, or the budget ends.

    Returns the best length with how the rate fell up to it, and whether it stopped improving.
    """
    mode, unit = space.mode, space.unit
    log.info("%s: finding the length by a run that stops early.", mode)
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as output, unlogged():
        config = under(job.config, mode, values)
        result = runner.run(dataclasses.replace(job, config=config, output=output))
        rows = from_chief(runner.group, "the rates", RunFolder(output).read_metrics)
    length = result.get("best", {}).get(unit, result[f"{unit}s"])
    chosen: Values = {f"{unit}s": length}
    if space.decaying:
        rates = [(row[unit], row["learning_rate"]) for row in rows if row[unit] <= length]
        falls = [(end, now) for (end, was), (_, now) in itertools.pairwise(rates) if now < was]
        if falls:
            after, factors = [int(end) for end, _ in falls], [x / rates[0][1] for _, x in falls]
            schedule = {"name": "piecewise", "after": after, "factors": factors}
            chosen[space.decaying] = {"schedule": schedule}
    return chosen, "stopped_early" in result
