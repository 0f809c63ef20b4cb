"""`fedbeam evaluate` scores each checkpoint of a run, once or as they appear.

The back end follows from the run, so nothing here imports Keras before that has begun.
"""

import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pipeline import storage
from pipeline.blocks import input_errors
from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.prepared import dataset
from pipeline.schema import Backend
from training import backends
from training.runs import run_folder
from training.runs.backend import start_for_model
from training.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from training.serving.following import Follower

log = logging.getLogger("fedbeam")

POLL_SECONDS = 1.0
#: How long a watcher waits for a run to begin, and for a trainer to take up an unfinished one.
START_SECONDS, RESTART_SECONDS = 120.0, 15.0


def evaluate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str = "test",
    watch: bool = False,
    new_client: bool = False,
    config: ConfigLike | None = None,
    attacks: Sequence[str | Mapping[str, Any]] | None = None,
    attack_examples: int | None = None,
    backend: Literal["auto", Backend] = "auto",
) -> dict[str, dict[str, Any]]:
    """Writes a JSON of metrics for each checkpoint that lacks one. Returns all by path, in order.

    Args:
        data: The run's prepared dataset, or another with its features and label.
        watch: Go on with new checkpoints, until the run ends.
        new_client: For a run with personal variables: use their initial values.
        config: First make `run` a run of no steps, with this config's model as it starts.
        attacks, attack_examples: In place of the `attacks` and the `examples` of the run's own
            `robustness`. An empty list means no attack.
        backend: What scores it, whichever back end trained it. `auto` chooses as for training.
    """
    if not dataset.split_of(dataset.read_manifest(data), split).examples:
        raise InputError(f"The {split} split of {os.fspath(data)} is empty. Give another --split.")
    (folder := RunFolder(run)).check(run_folder.EVALUATIONS)
    if config is not None:
        config = load_config(config)
        backend = config.backend if backend == "auto" else backend
        model = {key: value for key, value in config.values.items() if key == "model"}
        backends.start(dataclasses.replace(config, values={**model, "backend": backend}), data)
        from training.serving.untrained import write_untrained

        write_untrained(config, data, run)
    given = {"attacks": attacks, "examples": attack_examples}
    robustness = {key: value for key, value in given.items() if value is not None}

    @functools.cache
    def follower() -> "Follower":
        start_for_model(run, data, backend)
        from training.serving.following import Follower

        return Follower(folder, data, split, new_client, robustness)

    with input_errors():
        if watch:
            _watch(folder, follower)
        # A run may have been overwritten between two looks, so this takes nothing as seen.
        follower().catch_up(again=True)
    if not follower().scored:
        raise InputError(f"{folder.path} has no whole checkpoint yet. Train it first.")
    return dict(scored for _, scored in sorted(follower().scored.items()))


def _watch(folder: RunFolder, follower: Callable[[], "Follower"]) -> None:
    log.info("evaluate: following %s until it ends.", folder.path)
    last_alive = time.monotonic()
    while True:
        live, begun = folder.is_live(), storage.exists(folder / run_folder.CONFIG)
        if not live and storage.exists(folder / run_folder.RESULT):
            return
        if live or (live is None and begun):
            last_alive = time.monotonic()
        if begun:
            follower().catch_up()
        idle = time.monotonic() - last_alive
        if idle > (RESTART_SECONDS if begun else START_SECONDS) and not folder.is_live():
            if begun and not storage.exists(folder / run_folder.RESULT):
                log.warning("%s is unfinished, and no trainer is writing to it.", folder.path)
            return
        _pause()


def _pause() -> None:
    time.sleep(POLL_SECONDS)
