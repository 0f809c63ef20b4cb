"""Describes what a peer is asked to do.

It needs only NumPy, as each peer's environment reads it.
"""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np


class Examples(NamedTuple):
    """Holds the inputs and the labels of some examples."""

    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Job:
    """Describes a run of FedAvg over `cohorts`, which has a row of client numbers a round.

    The model is a convolution and a pool for each of `filters`, a dense layer for each of
    `hidden`, and `outputs` logits. A single logit is that of the positive class.

    Attributes:
        setup: The peer's own options that are on.
        model: Our `model` section. Two GPU workloads have other networks, which it describes.
        image: The height, width and channels of an example, if it is an image.
    """

    setup: list[str]
    seed: int
    model: dict[str, Any]
    image: list[int] | None
    filters: list[int]
    kernel_size: int | None
    hidden: list[int]
    outputs: int
    learning_rate: float
    rounds: int
    clients_per_round: int
    batch_size: int
    cohorts: np.ndarray
    clients: list[Examples]
    test: Examples

    @classmethod
    def read(cls, job_path: str | Path, examples_path: str | Path) -> Self:
        """Reads a job and decodes its examples now, so that none of that is on the clock."""
        fields, arrays = json.loads(Path(job_path).read_text()), np.load(examples_path)

        def examples(split: str) -> Examples:
            x = arrays[f"{split}_x"]
            if fields["image"]:
                x = x / np.float32(255)
            if fields["filters"]:
                x = x.reshape(-1, *fields["image"])
            return Examples(x, arrays[f"{split}_y"])

        starts = np.cumsum(np.bincount(arrays["train_client"]))[:-1]
        clients = list(map(Examples, *(np.split(column, starts) for column in examples("train"))))
        cohorts = arrays["cohorts"][: fields["rounds"]]
        return cls(**fields, cohorts=cohorts, clients=clients, test=examples("test"))

    def test_batches(self) -> list[np.ndarray]:
        return np.array_split(self.test.x, len(self.test.x) // 250 + 1)

    def report(
        self, path: str | Path, version: str, seconds: list[float], logits: np.ndarray
    ) -> None:
        """Writes the result, given the trained model's `logits` for the test split."""
        predicted = logits[:, 0] > 0 if self.outputs == 1 else logits.argmax(axis=1)
        accuracy = float(np.mean(predicted == self.test.y))
        result = {"version": version, "seconds": seconds, "accuracy": accuracy}
        Path(path).write_text(json.dumps(result))


def cores() -> int:
    return len(os.sched_getaffinity(0))
