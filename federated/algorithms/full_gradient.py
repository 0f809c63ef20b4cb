"""The gradient on all of a client's examples is a running mean over its batches."""

from typing import TypedDict

from keras import ops

from federated.algorithms.base import LocalState
from models.backend import Tensor
from models.task import Weights
from pipeline.preprocess import Batch
from training import trees


class RunningMean(TypedDict):
    mean: Weights
    examples: Tensor


class GradientState(LocalState):
    """Holds a client's state, with its mean gradient over the examples so far."""

    gradient: RunningMean


def start(weights: Weights, trainable: Weights) -> GradientState:
    running = RunningMean(mean=trees.zeros_like(trainable), examples=ops.zeros(()))
    return {"weights": weights, "gradient": running}


def add(running: RunningMean, gradient: Weights, batch: Batch) -> RunningMean:
    count = ops.sum(batch.weight)
    examples = running["examples"] + count
    change = trees.scale(trees.subtract(gradient, running["mean"]), count / examples)
    return {"mean": trees.add(running["mean"], change), "examples": examples}
