"""Finds the runs in the folders that a report is given, names them, and reads them."""

import collections
import dataclasses
import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from launch.experiment import repeats
from launch.report.runs import LATER_SPLIT, StoredRun
from launch.sweep.folder import RESULT, SweepFolder
from pipeline import storage
from pipeline.errors import InputError
from training.runs import run_folder
from training.runs.run_folder import RunFolder


def find_runs(paths: Sequence[str]) -> dict[str, str]:
    """Returns each run's name by its folder, in order. A run that is given twice counts once."""
    aliases: dict[str, str] = {}
    for path in paths:
        path = os.path.abspath(path) if storage.is_local(path) else path.rstrip("/")
        for run, alias in _runs_in(path).items():
            # Two sweeps, or a sweep and a folder in it, must not end with one name.
            aliases.setdefault(run, run if alias in aliases.values() else alias)
    # A later split's run is named after the first split's.
    later = {run: LATER_SPLIT.fullmatch(alias) for run, alias in aliases.items()}
    firsts = {run: f"{x[1]}/{x[3]}" if x else aliases[run] for run, x in later.items()}
    distinct = list(dict.fromkeys(firsts.values()))
    names = dict(zip(distinct, short_names(distinct), strict=True))
    return {run: names[firsts[run]] + (f"/split-{x[2]}" if x else "") for run, x in later.items()}


def short_names(paths: Sequence[str]) -> list[str]:
    """Returns the last parts of each of the distinct `paths`, as few as tell them all apart."""
    parts = [path.split("/") for path in paths]
    # A repeat's own folder says nothing of what it repeats.
    least = [2 if path[-1].startswith("seed-") else 1 for path in parts]
    for more in range(max(map(len, parts))):
        names = ["/".join(path[-depth - more :]) for path, depth in zip(parts, least, strict=True)]
        if len(set(names)) == len(names):
            break
    return names


def read_runs(names: Mapping[str, str]) -> list[StoredRun]:
    """Reads the runs in these folders. If a file of code differs, their configs say so."""
    runs = [read_run(path, name) for path, name in names.items()]
    versions: dict[str, list[Any]] = collections.defaultdict(list)
    numbers: list[dict[str, int]] = []
    for folder, run in zip(names, runs, strict=True):
        numbers.append({})
        for path, code in RunFolder(folder).read_code(run.config).items():
            if (syntax := code.syntax()) not in versions[path]:
                versions[path].append(syntax)
            numbers[-1][path] = versions[path].index(syntax) + 1
    edited = ({path: n for path, n in own.items() if len(versions[path]) > 1} for own in numbers)
    return [
        dataclasses.replace(run, config=_with_versions(run.config, own))
        for run, own in zip(runs, edited, strict=True)
    ]


def _with_versions(value: Any, numbers: Mapping[str, int]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_versions(each, numbers) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_versions(each, numbers) for each in value]
    number = isinstance(value, str) and numbers.get(value.rpartition(":")[0])
    return f"{value} (version {number})" if number else value


def read_run(path: str, name: str) -> StoredRun:
    folder = RunFolder(path)
    result = folder.read_result()
    return StoredRun(
        name,
        config=folder.read_config(),
        manifest=folder.read_manifest(),
        rows=folder.read_metrics(),
        result=result,
        baselines=(result and folder.read_versioned(run_folder.BASELINES)) or {},
        inspection=folder.read_versioned(run_folder.INSPECTION) or {},
    )


def _runs_in(path: str) -> dict[str, str]:
    """Returns, by each run's folder, the path that it is named after."""
    if _is_run(path):
        return {path: path}
    if sweep := SweepFolder(path).read_result():
        return _of_sweep(path, sweep)
    folders = [path, *repeats.stored(path).values()]
    inside = (f"{folder}/{name}" for folder in folders for name, _ in storage.entries(folder))
    if runs := {run: run for run in inside if _is_run(run)}:
        return runs
    raise InputError(
        f"{path} is not a run's folder, and holds none. Give the output of a trainer, of "
        "fedbeam run or of fedbeam sweep."
    )


def _of_sweep(path: str, sweep: dict[str, Any]) -> dict[str, str]:
    try:
        aliases = {
            f"{path}/{run}": f"{path}/{name}" + f"/{posixpath.basename(run)}" * (len(runs) > 1)
            for name, runs in sweep.get("report", {}).items()
            for run in runs
        }
    except (TypeError, AttributeError):
        raise InputError(f"{path}/{RESULT} is damaged. Delete it, and sweep again.") from None
    if not aliases:
        raise InputError(
            f"the sweep in {path} has no best setting yet. Let it finish, or name folders in "
            f"{path}/runs."
        )
    return aliases


def _is_run(path: str) -> bool:
    """Returns whether `path` is a run. A config alone may be the user's, in an experiment."""
    names = (run_folder.CONFIG, run_folder.DATASET)
    return all(storage.exists(f"{path}/{name}") for name in names)
