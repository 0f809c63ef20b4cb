"""Selects the weights that a state or a run stands for in evaluation, export and a warm start."""

import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np

from models.task import Weights
from pipeline.errors import InputError
from training import trees
from training.runs import run_folder
from training.runs.checkpoints import AVERAGE, Checkpoints, DamagedCheckpointError
from training.runs.run_folder import RunFolder
from training.trees import Tree

_REMEDY = "Delete the run's result.json, if it has one, and run its trainer again."


def of_state(state: Tree) -> Weights:
    return state["weights"] | state.get("optimizer", {}).get(AVERAGE, {})


def of_leaves(leaves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Does what `of_state` does, for a checkpoint's leaves."""
    return {
        path.removeprefix(prefix): leaf
        for prefix in ("weights/", f"optimizer/{AVERAGE}/")
        for path, leaf in leaves.items()
        if path.startswith(prefix)
    }


def personal(config: Mapping[str, Any]) -> list[str]:
    """Returns the patterns of a run's personal variables. The server's copies never train."""
    return (config.get("federated", {}).get("personal") or {}).get("variables", [])


def of_run(run: str) -> tuple[int, dict[str, np.ndarray]]:
    """Returns the step and weights of a run's result; until it has one, its best or last."""
    folder = RunFolder(run)
    if result := folder.read_result():
        try:
            return _of_result(folder, result)
        except InputError:
            if folder.read_result() == result:  # Or else a trainer has just taken the run up.
                raise
    for name in (run_folder.BEST, run_folder.CHECKPOINTS):
        checkpoints = Checkpoints(folder / name)
        while steps := checkpoints.steps():
            try:
                return steps[-1], of_leaves(checkpoints.load(steps[-1]))
            except DamagedCheckpointError as error:
                if steps[-1] in checkpoints.steps():  # Or else a live run has just replaced it.
                    path = checkpoints.path(steps[-1])
                    raise InputError(f"{path} is damaged: {error}. {_REMEDY}") from None
    raise InputError(f"{run} has no checkpoint yet. Train it first.")


def _of_result(folder: RunFolder, result: Mapping[str, Any]) -> tuple[int, dict[str, np.ndarray]]:
    kind, name = posixpath.split(result.get("checkpoint", ""))
    checkpoints, path = Checkpoints(folder / kind), folder / f"{kind}/{name}"
    if not name.isdecimal() or int(name) not in checkpoints.steps():
        raise InputError(f"{path}, which result.json names, is missing. {_REMEDY}")
    try:
        weights = of_leaves(checkpoints.load(int(name)))
    except DamagedCheckpointError as error:
        raise InputError(f"{path} is damaged: {error}. {_REMEDY}") from None
    if trees.sha256(weights) != result.get("weights_sha256"):
        raise InputError(f"{path} holds other weights than result.json describes. {_REMEDY}")
    return int(name), weights
