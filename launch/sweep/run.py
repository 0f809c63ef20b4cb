"""Runs a sweep from start to end: checks every setting, prepares, trains, and sums up."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pipeline.run
from launch.report import REPORT, write_report
from launch.sweep import pool, space, summary, trials
from launch.sweep.folder import SweepFolder
from launch.sweep.summary import Sweep
from launch.sweep.trials import Trial
from pipeline import storage
from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.run import Prepared

log = logging.getLogger("fedbeam")


@user_code.frozen()
def run_sweep(
    config: ConfigLike,
    output: str | os.PathLike[str],
    *,
    grid: Sequence[str] = (),
    random: Sequence[str] = (),
    draws: int | None = None,
    repeats: int = 1,
    jobs: int | None = None,
    metric: str | None = None,
    mode: str | None = None,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
) -> Sweep:
    """Trains every setting, going on from what `output` holds, and picks the best on validation.

    `grid` and `random` are spelt as the command's flags are. A trial that fails is only recorded.

    Raises:
        InputError: A setting's config or `metric` is wrong, `output` holds trials of another
            config, or no trial has finished.
    """
    config, folder = load_config(config), _folder(output)
    for flag, count in {"draws": draws, "repeats": repeats, "jobs": jobs}.items():
        if count is not None and count < 1:
            raise InputError(f"--{flag}: it must be 1 or more.")
    points = space.points(grid, random, draws, config.seed, most=trials.MOST // repeats)
    planned = trials.plan(config, points, repeats)
    trials.check(planned)
    with folder.lock():
        due, failures = _get_ready(planned, folder, metric, mode, overwrite, beam_args)
        failures |= pool.run(due, folder, jobs, len(planned))
        sweep = summary.summarize(Path(folder.path), planned, failures, metric, mode)
        # Trials that all failed do not replace the findings of an earlier sweep.
        if sweep.best or not (folder.read_result() or {}).get("best"):
            sweep.write()
        if not sweep.best:
            raise InputError(sweep.why_none_is_best())
        _report(sweep, planned)
    return sweep


def _get_ready(
    planned: Sequence[Trial],
    folder: SweepFolder,
    metric: str | None,
    mode: str | None,
    overwrite: bool,
    beam_args: Sequence[str],
) -> tuple[list[Trial], dict[str, str]]:
    """Returns the trials to run and, by run, why the others that are not done have no data.

    Every refusal comes before anything in the folder is replaced.
    """
    from training.runs.run_folder import RESULT, RunFolder

    folder.check()
    earlier = folder.read_result()
    for trial in planned:
        folder.check_folder(trial.data)
        folder.check_folder(trial.run)
        RunFolder(folder / trial.run).check_early(overwrite=overwrite)
    due: list[Trial] = []
    places, causes = {}, {}
    with contextlib.ExitStack() as replacing:
        for data, own in _by_dataset(planned, folder).items():
            manifest = pipeline.run.check(own[0].config, folder / data, overwrite=overwrite)
            prepared = Prepared(folder / data, manifest) if manifest else None
            try:
                prepared = _with_validation(
                    prepared, own[0], folder, replacing, overwrite, beam_args
                )
            except InputError as error:
                causes[data] = str(error)
                continue
            places[data] = prepared.folder
            for trial in own:
                asked = trial.module.request(
                    trial.here, prepared.manifest, folder / trial.run, overwrite=overwrite
                )
                due += [] if asked.check_output(overwrite=overwrite) else [trial]
        if not places:
            raise InputError(next(iter(causes.values())))
        runs = {trial.run for trial in due}
        done = [trial for trial in planned if trial.data in places and trial.run not in runs]
        summary.choose_metric(_metric_names(done, due, folder, places, metric), metric, mode)
    for data, cause in causes.items():
        log.warning("sweep: the trials on %s are left out: %s", folder / data, cause)
    if overwrite:
        folder.clear(keeping=places)
    changes_a_result = any(storage.exists(folder / f"{run}/{RESULT}") for run in runs)
    if overwrite or changes_a_result or not earlier:
        folder.begin()
    failures = {trial.run: causes[trial.data] for trial in planned if trial.data in causes}
    return [trial for trial in planned if trial.run in runs], failures


def _by_dataset(planned: Sequence[Trial], folder: SweepFolder) -> dict[str, list[Trial]]:
    """Groups trials by dataset. Existing ones come first, as they can be refused at no cost."""
    groups: dict[str, list[Trial]] = {}
    for trial in planned:
        groups.setdefault(trial.data, []).append(trial)
    return dict(sorted(groups.items(), key=lambda item: not storage.exists(folder / item[0])))


def _with_validation(
    prepared: Prepared | None,
    trial: Trial,
    folder: SweepFolder,
    replacing: contextlib.ExitStack,
    overwrite: bool,
    beam_args: Sequence[str],
) -> Prepared:
    """Returns the trial's dataset, made unless it is `prepared`.

    An old one goes as `replacing` ends.
    """
    with contextlib.ExitStack() as own:
        options: dict[str, Any] = {"overwrite": overwrite, "beam_args": beam_args}
        making = pipeline.run.preparing(trial.config, folder / trial.data, **options)
        prepared = prepared or own.enter_context(making)
        if not prepared.manifest.splits["validation"].examples:
            raise InputError(
                "a sweep picks the best on the validation split, which is empty. Set "
                "data.split.validation, and pass --overwrite."
            )
        replacing.enter_context(own.pop_all())
    return prepared


def _metric_names(
    done: Sequence[Trial],
    due: Sequence[Trial],
    folder: SweepFolder,
    places: Mapping[str, str],
    metric: str | None,
) -> set[str]:
    """Returns enough of the runs' metrics to tell whether `metric` is one."""
    if (metric := (metric or "loss").removeprefix("validation/")) == "loss":
        return set()
    names = summary.names_in(summary.figures(Path(folder / trial.run)) for trial in done)
    if metric in names or not due:
        return names
    scoring = {}
    for trial in due:
        values = trial.config.values
        attacks = (values[trial.trainer] or {}).get("robustness")
        scoring[repr((trial.trainer, trial.data, values["model"], attacks))] = trial
    coming = pool.metric_names(list(scoring.values()), places, metric)
    return coming and names | coming


def _report(sweep: Sweep, planned: Sequence[Trial]) -> None:
    """Writes the report. Only the first repeat of each setting in it gains baselines."""
    from launch.report.measuring import add_baselines

    firsts = {setting.runs[0] for setting in sweep.reported().values()}
    by_data: dict[str, list[str]] = {}
    for trial in planned:
        if trial.run in firsts:
            by_data.setdefault(trial.data, []).append(str(sweep.folder / trial.run))
    for data, runs in by_data.items():
        add_baselines(runs, str(sweep.folder / data))
    write_report([sweep.folder], sweep.folder / REPORT)


def _folder(output: str | os.PathLike[str]) -> SweepFolder:
    output = os.fspath(output)
    if not output or not storage.is_local(output) or os.path.isfile(output):
        raise InputError(f"the output '{output}' is not a local folder. Name a new or earlier one.")
    return SweepFolder(output)
