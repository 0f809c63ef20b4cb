"""A training is a requested run together with the objects that carry it out."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from models.media import Text
from models.task import Task
from pipeline.reader import Reader
from training import trees
from training.control.config import CentralControlKeys
from training.control.trainer import Trainer
from training.runs.request import Request

_Medium = TypeVar("_Medium")


@dataclasses.dataclass(frozen=True)
class Training(Request):
    """The loop needs this much of a run.

    Attributes:
        evaluate: Scores a state on a split that is not empty.
        devices: The names of those that train.
        search: The content of `search.json`, if any value was chosen.
    """

    reader: Reader
    task: Task
    trainer: Trainer
    evaluate: Callable[[trees.Tree, str], dict[str, Any]]
    devices: Sequence[str] = ()
    search: Mapping[str, Any] | None = None

    @property
    def profile_steps(self) -> list[int]:
        return self.settings.profile_steps if isinstance(self.settings, CentralControlKeys) else []

    def showable(self, media: Mapping[str, _Medium]) -> dict[str, _Medium]:
        """Leaves pictures and histograms out of a private run, as they may show single examples."""
        is_private = bool(self.trainer.secret)
        return {tag: x for tag, x in media.items() if isinstance(x, Text) or not is_private}

    def scores(self, state: trees.Tree, splits: Sequence[str]) -> trees.Tree:
        # `train/loss` is taken by the running loss, so the train split's scores have another name.
        return {
            "train_eval" if split == "train" else split: self.evaluate(state, split)
            for split in splits
            if self.manifest.splits[split].examples
        }
