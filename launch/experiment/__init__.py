"""Runs one config from start to end: prepares the data, trains each run, and writes the report."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

from launch import report
from launch.experiment import plan, repeats
from launch.experiment.plan import PLAIN, Split
from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.prepared.manifest import Manifest
from training import backends

log = logging.getLogger("fedbeam")

Results = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class ExperimentOutcome:
    """Describes what an experiment left in its output folder.

    Attributes:
        data: The prepared dataset's folder. This and the next two are of the first split.
        results: The content of each run's `result.json`, by the name of its folder.
        splits: The same for every split, in order.
        report: The report's path; None if the config trains nothing.
    """

    data: str
    manifest: Manifest
    results: Results
    splits: list[Results]
    report: str | None


@user_code.frozen()
def run_experiment(
    config: ConfigLike,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
    splits: int = 1,
) -> ExperimentOutcome:
    """Runs the sections that `config` has into `output`, going on from what is there already.

    Args:
        beam_args: Beam's own flags, for the job that prepares the data.
        splits: How many times to do it all, each time on another split of the rows.

    Raises:
        InputError: The config or the input is wrong. Every section is checked before any work,
            and against the data, the model and the output before anything is replaced.
        Terminated: A SIGTERM came while a trainer ran. Nothing after that trainer was begun.
    """
    config, output = load_config(config), os.fspath(output)
    if not output or os.path.isfile(output):
        raise InputError(f"the output '{output}' is not a folder. Name a new or an earlier one.")
    repeats.check(config, splits)  # First, as it needs no back end and so fails at once.

    backends.start(config)
    from launch.experiment import checks, leftovers

    first = Split.of(config, output)
    later = [repeats.split_of(first, number) for number in range(2, splits + 1)]
    checks.before_any_work(first, later, overwrite=overwrite)
    replaced = leftovers.replaced(first) if overwrite else []
    manifest = checks.prepare(first, beam_args, overwrite=overwrite, clears=bool(replaced))
    leftovers.remove(replaced, output)
    leftovers.warn(first, splits)

    results = [_train(first, overwrite=overwrite)]
    for number, split in enumerate(later, 2):
        log.info("split %d of %d: %s", number, splits, split.folder)
        checks.prepare(split, beam_args, overwrite=overwrite)
        results.append(_train(split, overwrite=overwrite))

    page = os.path.join(output, report.REPORT) if first.runs else None
    if page:
        # A twin that failed on one split would leave a mean over the others too kind to it.
        names = [name for name in first.runs if all(name in each for each in results)]
        report.write_report([each.runs[n].folder for each in (first, *later) for n in names], page)
    return ExperimentOutcome(first.data, manifest, results[0], results, page)


def _train(split: Split, *, overwrite: bool) -> Results:
    """Trains the split's runs in turn, and gives them their baselines."""
    from launch.report.measuring import add_baselines

    results = {}
    for name, run in split.runs.items():
        if name == PLAIN:
            log.info("%s: next is the same run without privacy, to show what that costs.", name)
        try:
            results[name] = run.trainer.train(
                run.config, split.data, run.folder, overwrite=overwrite
            )
        except InputError as error:
            if name != PLAIN:
                raise
            # Rates that suit clipped updates may diverge without the clip. What the config asks
            # for is done, and keeps its report.
            log.warning("%s: the report goes without this run: %s", name, error)
    # In a cluster every worker comes here, and only the chief may write to a run.
    if results and not plan.in_cluster():
        add_baselines([split.runs[name].folder for name in results], split.data, split.config)
    return results
