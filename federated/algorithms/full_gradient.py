"""The gradient on all of a client's examples, as a running mean over its batches."""

import tensorflow as tf

from models.task import Weights
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree


def start(trainable: Weights) -> Tree:
    return {"mean": trees.zeros_like(trainable), "examples": tf.zeros([])}


def add(running: Tree, gradient: Weights, batch: Batch) -> Tree:
    count = tf.reduce_sum(batch.weight)
    examples = running["examples"] + count
    change = trees.scale(trees.subtract(gradient, running["mean"]), count / examples)
    return {"mean": trees.add(running["mean"], change), "examples": examples}
