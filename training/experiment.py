"""What both trainers start from: a config checked against a dataset, and the task built for it."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from models.config import model_config
from models.task import Task, build_task
from pipeline import dataset
from pipeline.config import Config
from pipeline.plugins import Plugin
from pipeline.reader import Reader
from training.config import TrainerConfig


@dataclasses.dataclass(frozen=True)
class Experiment:
    seed: int
    model: Plugin
    reader: Reader
    task: Task

    @classmethod
    def open(cls, config: Config, data: str | os.PathLike[str]) -> "Experiment":
        model, seed = model_config(config), config.seed
        dataset.check_prepared_from(config, dataset.read_manifest(data), os.fspath(data))
        reader = Reader(data)
        return cls(
            seed, model, reader, build_task(model, reader.manifest, reader.preprocessor, seed)
        )

    def as_config(
        self, mode: str, settings: TrainerConfig, plugins: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The config that repeats this experiment, with the defaults of `plugins` spelt out too."""
        section = {**settings.model_dump(mode="json"), **plugins}
        data = self.reader.manifest.config
        return {"seed": self.seed, "data": data, "model": self.model.as_config(), mode: section}
