"""Has every device compute the same gradient, and names one that disagrees.

A faulty device need not fail: it may only spoil the sum of gradients, a little in every step.
"""

import numpy as np
import tensorflow as tf

from pipeline.preprocess import Batch
from training.distribution.engine import Engine
from training.distribution.process_group import ProcessGroup, pack, unpack
from training.optimization.step import Step
from training.trees import Tree

# Sound devices differ too, as they may choose other kernels, and the more so in 16 bits.
_TOLERANCE, _MIXED_TOLERANCE = 0.01, 0.1


class DeviceError(OSError):
    """A device computes wrongly."""


def check(step: Step, engine: Engine, group: ProcessGroup, batch: Batch) -> None:
    """Every process of the group calls this with the same state and `batch`."""

    def fingerprint(state: Tree, batch: Batch) -> tf.Tensor:
        found = step.gradients(state, batch, tf.constant(0))[0]
        return tf.stack([_summary(leaf) for leaf in tf.nest.flatten(found)])

    with group.together("the canary"):
        own = engine.on_each(fingerprint, batch)
    everyone = group.gather("the canary's gradients", pack(own))
    found = {name: x for content in everyone for name, x in unpack(content).items()}
    tolerance = _TOLERANCE if step.settings.precision == "float32" else _MIXED_TOLERANCE
    if odd := outliers(found, tolerance):
        fault = "disagree, with no majority," if len(odd) == len(found) else "and the rest disagree"
        raise DeviceError(
            f"{', '.join(odd)} {fault} on the gradient of one batch. Check the hardware, its "
            "driver and its libraries, or train without it. A model of your own must draw "
            "random numbers only from a keras.random.SeedGenerator."
        )


def outliers(fingerprints: dict[str, np.ndarray], tolerance: float) -> list[str]:
    """The devices that do not agree with more than half of all."""
    values = np.stack(list(fingerprints.values())).astype(np.float64)
    # An overflow that all share is the loss scale's affair, or the guard's.
    finite = np.isfinite(values)
    values[~finite] = 0

    def agreeing(own: np.ndarray, own_finite: np.ndarray) -> int:
        # A gradient that should be zero, as of a bias before batch norm, is all rounding error.
        norms = own[:, :1] + 0.01 * np.linalg.norm(own[:, 0])
        close = (abs(values - own) <= tolerance * norms) & (finite == own_finite)
        return int(close.all(axis=(1, 2)).sum())

    votes = map(agreeing, values, finite)
    return [name for name, n in zip(fingerprints, votes, strict=True) if 2 * n <= len(values)]


def _summary(leaf: tf.Tensor) -> tf.Tensor:
    """Its norm, and its sum under scattered signs, which also tells where its values are."""
    values = tf.cast(tf.reshape(leaf, [-1]), tf.float32)
    flipped = tf.range(tf.size(values)) * 1640531527 < 0  # 2**32 over the golden ratio squared.
    return tf.stack([tf.norm(values), tf.reduce_sum(tf.where(flipped, -values, values))])
