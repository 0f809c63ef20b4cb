"""Opens what both trainers start from: a config checked against a dataset, and its task."""

import dataclasses
import functools
import os
from collections.abc import Callable

from models.building import build_task, probe
from models.config import model_config
from models.recipe import Recipe
from models.task import Task
from pipeline.config import Config
from pipeline.plugins.registry import Plugin
from pipeline.prepared import dataset
from pipeline.prepared.manifest import Manifest
from pipeline.prepared.withholding import without_counts
from pipeline.reader import Reader
from training.config import CentralConfig, TrainerConfig
from training.control import rescaling
from training.distribution.process_group import ProcessGroup
from training.optimization import fitting
from training.robustness.setup import add_attacks


@dataclasses.dataclass(frozen=True)
class Experiment:
    seed: int
    model: Plugin
    reader: Reader
    task: Task

    @classmethod
    def open(
        cls,
        config: Config,
        data: str | os.PathLike[str],
        settings: TrainerConfig | None = None,
        *,
        resumed: str | os.PathLike[str] = "",
        group: ProcessGroup | None = None,
        release: Callable[[Reader, Manifest | None], Manifest] | None = None,
    ) -> "Experiment":
        """Builds the experiment. Without `settings`, the task is the plain model in float32.

        Args:
            resumed: The folder of the run that it goes on with, if that has begun.
            release: For a new private run: makes its manifest, as `rescaling.Release` does.
        """
        federated = settings is not None and not isinstance(settings, CentralConfig)
        model, seed = model_config(config, federated=federated), config.seed
        dataset.read_manifest(data)  # The reader would take any other path for a pattern.
        reader = Reader(data)
        dataset.check_prepared_from(config, reader.manifest, os.fspath(data))
        if settings:
            reader.manifest = rescaling.for_run(
                *(
                    reader.manifest,
                    settings.warm_start,
                    os.fspath(resumed),
                    group or ProcessGroup(),
                ),
                functools.partial(release, reader) if release else None,
            )
        recipe = fitting.recipe_of(settings, reader.manifest) if settings else Recipe()
        task = build_task(model, without_counts(reader.manifest), reader.preprocessor, seed, recipe)
        if settings:
            fitting.check_uses(settings, task)
        task.study(reader)
        if settings:
            fitting.freeze(settings, task)
            probe(task, model, reader.preprocessor)
            fitting.freeze(settings, task)  # It now knows which weights never change.
            fitting.check_uses(settings, task)  # The probe may have ruled out more.
            fitting.check_optimizer(settings, task, reader)
            add_attacks(task, reader, seed, settings, "federated" if federated else "central")
        return cls(seed, model, reader, task)
