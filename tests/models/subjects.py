"""Each of `CASES` as a model on a prepared dataset, and what it computes there."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from federated.config import FederatedConfig
from models import backend
from pipeline.config import load_config
from pipeline.prepared.dataset import read_manifest
from training import gradients, trees
from training.control import id_uses
from training.experiment import Experiment

ROWS = 16


class Subject(NamedTuple):
    """A model on a prepared dataset."""

    config: dict
    data: Path
    batch: tuple

    def task(self, settings=None, seed=0):
        return Experiment.open(load_config(self.config | {"seed": seed}), self.data, settings).task

    def used_ids(self, task):
        return id_uses.beyond_tables(task, read_manifest(self.data))


def nudged(task, seed):
    rng, weights = np.random.default_rng(seed), task.initial_weights()
    for name in task.trainable:
        weights[name] += rng.normal(0, 0.01, weights[name].shape).astype(np.float32)
    return weights


def results(task, weights, batch):
    """What a step, an evaluation and a prediction give for a batch."""
    outputs = task.outputs(weights, batch.features)
    return {
        "step": gradients.compute(
            task, weights, batch, np.array([1, -2], np.int32), 10.0
        )._asdict(),
        "sums": task.metric_sums(weights, batch),
        "details": task.head.detail_sums(batch.label, outputs, batch.weight),
        "outputs": outputs,
        "answers": task.head.interpret(outputs),
    }


def measure(subjects):
    """For each subject: its weights, `results` and `used_ids`, on this process's back end."""
    found = []
    for subject in subjects:
        task = subject.task(FederatedConfig())
        weights = nudged(task, seed=0)
        own = results(task, weights, trees.as_tensors(subject.batch))
        found.append((*trees.map_leaves(np.asarray, (weights, own)), subject.used_ids(task)))
    return backend.NAME, found
