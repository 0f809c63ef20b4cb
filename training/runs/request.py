"""Holds a run as its config asks for it against what the output holds. It needs no model."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from models.config import model_config
from pipeline import storage
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from training.config import TrainerConfig
from training.control.schedule import Schedule
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import CHECKPOINTS, REMEDY, WARM_START, RunFolder

#: Keys that change no weight, but the scores in a result. The last checkpoint is scored anew.
_SCORING_KEYS = ("robustness", "client_eval")


@dataclasses.dataclass(frozen=True)
class Request:
    """Describes a run before anything is built for it.

    Attributes:
        mode: `central` or `federated`, which is also the name of the trainer's section.
        config: The sections in use, every default spelt out.
    """

    mode: str
    config: dict[str, Any]
    settings: TrainerConfig
    schedule: Schedule
    manifest: Manifest
    folder: RunFolder

    def check_output(self, *, overwrite: bool) -> dict[str, Any] | None:
        """Refuses an output that this run cannot take up. Returns the result if it is done."""
        folder, result = self.folder, None
        if not overwrite and folder.path and folder.is_ours():
            folder.check_same(self.config, self.manifest, self._free_keys())
            self._check_warm_start()
            self._check_length(result := folder.read_result())
        if result and self._is_done(result):
            return result
        folder.check()
        return None

    def can_load(self, others: Iterable["Request"], *, overwrite: bool) -> bool:
        """Tells whether it will load first weights that need not wait for one of the `others`."""
        if not overwrite and Checkpoints(self.folder / CHECKPOINTS).steps():
            return False
        return not any(map(self._starts_from, others))

    def check_follows(self, source: "Request") -> None:
        """Refuses now what `check_output` would, once `source` had trained on."""
        result, unit = source.folder.read_result(), source.schedule.unit
        trains_on = result and result[f"{unit}s"] != source.schedule.total
        if trains_on and self._starts_from(source) and storage.exists(self.folder / WARM_START):
            raise InputError(
                f"{self.folder.path} started from {source.folder.path}, which would now train on. "
                f"Delete {self.folder.path} to have it start again from there, or pass --overwrite."
            )

    def _starts_from(self, other: "Request") -> bool:
        start = self.settings.warm_start
        return bool(start and storage.resolve(start.run) == storage.resolve(other.folder.path))

    def _free_keys(self) -> list[str]:
        """Where evaluations steer a run, their schedule is no longer mere reporting."""
        parts = [part for part in self.config[self.mode].values() if isinstance(part, dict)]
        is_steered = self.settings.watched or any(part.get("plateau") for part in parts)
        steering = self.schedule.evaluation_keys if is_steered else []
        return [f"{self.mode}.{key}" for key in self.settings.free_keys if key not in steering]

    def _check_warm_start(self) -> None:
        """A source that was unfinished moves on as a matter of course, and one may be gone."""
        start = self.settings.warm_start and self.folder.read_versioned(WARM_START)
        if not (start and start.get("was_finished") and self.settings.warm_start):
            return
        source = RunFolder(self.settings.warm_start.run)
        now = source.read_result()
        if now and now["weights_sha256"] != start["weights_sha256"]:
            raise InputError(
                f"{self.folder.path} started from other weights than {source.path} has now. "
                f"{REMEDY}"
            )

    def _check_length(self, result: Mapping[str, Any] | None) -> None:
        unit, total = self.schedule.unit, self.schedule.total
        steps = [result[f"{unit}s"]] if result else Checkpoints(self.folder / CHECKPOINTS).steps()
        if steps and steps[-1] > total:
            raise InputError(
                f"{self.folder.path} has already trained for {steps[-1]} {unit}s, and the config "
                f"asks for {total}. {REMEDY}"
            )

    def _is_done(self, result: Mapping[str, Any]) -> bool:
        old, new = self.folder.read_config()[self.mode], self.config[self.mode]
        if any(old.get(key) != new.get(key) for key in _SCORING_KEYS):
            return False
        if (stop := result.get("stopped_early")) and self.settings.early_stopping:
            return stop["patience"] == self.settings.early_stopping.patience
        return result[f"{self.schedule.unit}s"] == self.schedule.total


def spell_out(
    config: Config,
    manifest: Manifest,
    mode: str,
    settings: TrainerConfig,
    plugins: Mapping[str, Any],
) -> dict[str, Any]:
    """Returns the config that repeats a run, with the defaults of its `plugins` too."""
    model = model_config(config, federated=mode == "federated").as_config()
    section = {**settings.model_dump(mode="json"), **plugins}
    return {"seed": config.seed, "data": manifest.config, "model": model, mode: section}
