"""Stores with runs what a report needs of their dataset, so that it can later do without it."""

import collections
import contextlib
import dataclasses
import logging
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from federated.config import FederatedConfig
from federated.evaluation.baselines import score_baselines, score_personalized
from federated.evaluation.personalized import FITTING
from launch.inspection import inspect_dataset
from launch.inspection.folder import DatasetFiles
from launch.report import withholding
from launch.report.runs import knowledge_of
from models import backend
from pipeline.blocks import input_errors
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.prepared import dataset
from training.runs.run_folder import BASELINES, CONFIG, INSPECTION, RunFolder

log = logging.getLogger("fedbeam")

_MOST_REASONS = 10


def add_baselines(runs: Sequence[str], data: str, config: Config | None = None) -> None:
    """Gives the finished `runs` that were trained on `data` the files that they lack.

    Clients train alone for just one of them: the first federated run, by choice without privacy.
    Boosted trees are fitted for just one too, which has neither privacy nor personal variables.

    Args:
        config: Its `federated.train_alone` replaces that of the run, which may be older.

    Raises:
        InputError: No finished run was trained on `data`.
    """
    manifest = dataset.read_manifest(data)
    folders = [
        folder
        for folder in map(RunFolder, runs)
        if folder.read_result() and not dataset.compare(folder.read_manifest(), manifest)
    ]
    if not folders:
        raise InputError(f"--data: no finished run among these was trained on {data}.")
    _add_inspection(folders, data)
    configs = {folder: folder.read_config() for folder in folders}
    federated = {f: section for f in folders if (section := configs[f].get("federated"))}
    chosen = min(federated, key=lambda f: bool(federated[f].get("privacy")), default=None)
    shared = [folder for folder in folders if not knowledge_of(configs[folder])]
    plain = [folder for folder in shared if not federated.get(folder, {}).get("privacy")]
    pooled = min(plain, key=federated.__contains__, default=None)

    def settings_of(folder: RunFolder) -> FederatedConfig:
        own = Config({"federated": federated[folder]}, origin=folder / CONFIG)
        return own.section("federated", FederatedConfig)

    for folder in folders:
        alone = None
        if folder is chosen:
            settings = (
                config.section("federated", FederatedConfig) if config else settings_of(folder)
            )
            alone = settings.train_alone
        asked = alone and alone.model_dump(mode="json")
        with _forgiving(folder, BASELINES), folder.lock():
            stored = folder.read_versioned(BASELINES) or {}
            is_whole = "jackknife" in stored and (stored["with_trees"] or folder is not pooled)
            had = stored.get("train_alone")
            if not is_whole or (had != asked if config else asked and not had):
                scores = score_baselines(folder, data, alone, with_trees=folder is pooled)
                about = {"train_alone": asked, "with_trees": folder is pooled}
                folder.write_versioned(BASELINES, about | scores)
    personal = {knowledge_of(configs[f]): f for f in reversed(folders) if f not in shared}
    for knowledge, other in personal.items():
        for folder in shared:
            _add_personalized(folder, data, knowledge, settings_of(other))


def _add_personalized(folder: RunFolder, data: str, knowledge: str, like: FederatedConfig) -> None:
    """Scores a run with what another knows of each client, so that the two can be compared."""
    with _forgiving(folder, BASELINES), folder.lock():
        stored = folder.read_versioned(BASELINES)
        fitting = like.model_dump(mode="json", include=set(FITTING))
        views = (stored or {}).get("personalized", {})
        if stored and views.get(knowledge, {}).get("fitting") != fitting:
            views[knowledge] = {"fitting": fitting, **score_personalized(folder, data, like)}
            folder.write_versioned(BASELINES, stored | {"personalized": views})


def _add_inspection(folders: Sequence[RunFolder], data: str) -> None:
    inspection = None
    for folder in folders:
        with _forgiving(folder, INSPECTION):
            if not folder.read_versioned(INSPECTION):
                inspection = inspection or _inspect(data)
                # A reason may name a file or a column's cell in ways that cannot all be foreseen.
                is_private = folder.read_config().get("federated", {}).get("privacy")
                folder.write_versioned(
                    INSPECTION, inspection | {"rejections": []} if is_private else inspection
                )


def _inspect(data: str) -> dict[str, Any]:
    """Inspects `data`. A run may be handed on, so no client's id or rejected text is kept."""
    inspection = inspect_dataset(data)
    reasons = [
        {
            "reason": withholding.reason(r.reason),
            "rows": r.rows,
            "file": posixpath.basename(r.file),
            "line": r.line,
        }
        for r in inspection.rejections[:_MOST_REASONS]
    ]
    summary: dict[str, Any] = {"rejections": reasons}
    if sizes := inspection.clients.get("train"):
        summary["sizes"] = {
            "percentiles": sizes.percentiles,
            "histogram": _histogram(DatasetFiles(data)),
        }
    if inspection.skew:
        summary["skew"] = dataclasses.asdict(inspection.skew)
    return summary


def _histogram(folder: DatasetFiles) -> list[int]:
    """Counts how many train clients have 1 example, 2 to 3, 4 to 7, and so on."""
    counts: collections.Counter[int] = collections.Counter()
    for group in folder.groups("train"):
        _, bits = np.frexp(folder.index(group)["examples"].to_numpy())
        counts.update(dict(enumerate(np.bincount(bits - 1).tolist())))
    return [counts[place] for place in range(max(counts) + 1)]


@contextlib.contextmanager
def _forgiving(folder: RunFolder, name: str) -> Iterator[None]:
    """Logs a failure as a warning, so that a baseline cannot cost a trained run its report."""
    try:
        with input_errors():
            yield
    except (InputError, backend.ExecutionError) as error:
        log.warning("report: it goes without %s: %s", folder / name, error)
