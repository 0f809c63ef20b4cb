"""Reads run folders for the report, and names them."""

import os
from collections.abc import Sequence

import tensorflow as tf

from launch.report.runs import Run
from pipeline.errors import InputError
from training.run_folder import RunFolder


def read_runs(paths: Sequence[str]) -> list[Run]:
    """The runs in `paths`, in order. A folder that is named twice counts once."""
    unique = list(dict.fromkeys(p.rstrip("/") if "://" in p else os.path.abspath(p) for p in paths))
    return [_read(path, name) for path, name in zip(unique, short_names(unique), strict=True)]


def short_names(paths: Sequence[str]) -> list[str]:
    """The last parts of each of the distinct `paths`, as few as tell them all apart."""
    parts = [path.split("/") for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(path[-depth:]) for path in parts]
        if len(set(names)) == len(names):
            break
    return names


def _read(path: str, name: str) -> Run:
    if not _is_run(path):
        inside = [run for mode in ("central", "federated") if _is_run(run := f"{path}/{mode}")]
        remedy = f"Did you mean {' '.join(inside)}?" if inside else "Give a trainer's output."
        raise InputError(f"{path} is not a run's folder: it has no config.yaml. {remedy}")
    folder = RunFolder(path)
    return Run(
        name,
        config=folder.read_config(),
        manifest=folder.read_manifest(),
        rows=folder.read_metrics(),
        result=folder.read_result(),
    )


def _is_run(path: str) -> bool:
    return tf.io.gfile.exists(f"{path}/config.yaml")
