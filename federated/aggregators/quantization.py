"""Rounds each tensor to a few levels at random, so that the mean stays unbiased.

Alistarh et al. 2017, "QSGD: Communication-Efficient SGD via Gradient Quantization and Encoding",
arXiv:1610.02132, scaled by the largest entry as in its experiments. Zero is always a level.
"""

import dataclasses
from typing import Annotated

import pydantic
import tensorflow as tf

from federated.aggregators.base import Passed, Stage, Wire
from pipeline.schema import Count
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quantization(Stage):
    bits: Annotated[Count, pydantic.Field(ge=2, le=16)] = 8

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: tf.Tensor) -> Passed:
        leaves = tf.nest.flatten(update)
        sizes = [leaf.shape.num_elements() for leaf in leaves]
        # One draw for all: XLA takes seconds to compile each further generator.
        draws = tf.split(tf.random.stateless_uniform([sum(sizes)], seed), sizes)
        rounded = list(map(self._round, leaves, draws))
        return Passed(tf.nest.pack_sequence_as(update, rounded), memory, {})

    def wire(self, wire: Wire) -> Wire:
        return wire._replace(bits=self.bits, extra_bits=wire.extra_bits + 32 * wire.tensors)

    def _round(self, values: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        top = 2.0 ** (self.bits - 1) - 1
        step = tf.reduce_max(tf.abs(values)) / top
        exact = tf.math.divide_no_nan(values, step)
        lower = tf.floor(exact)
        up = tf.reshape(draws, values.shape) < exact - lower
        return tf.clip_by_value(lower + tf.cast(up, tf.float32), -top, top) * step
