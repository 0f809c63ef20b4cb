"""Has every device compute the same gradient, and names one that disagrees.

A faulty device need not fail: it may only spoil the sum of gradients, a little in every step.
"""

import numpy as np
from keras import ops

from models.backend import Tensor
from pipeline.preprocess import Batch
from training import trees
from training.distribution.engine import Engine
from training.distribution.process_group import ProcessGroup, pack, unpack
from training.optimization.step import Step
from training.trees import Tree

# Sound devices differ too, as they may choose other kernels, and the more so in 16 bits.
_TOLERANCE, _MIXED_TOLERANCE = 0.01, 0.1


class DeviceError(OSError):
    """Signals that a device computes wrongly."""


def check(step: Step, engine: Engine, group: ProcessGroup, batch: Batch) -> None:
    """Compares the devices' gradients. Every process calls it with the same state and `batch`."""

    def fingerprint(state: Tree, batch: Batch) -> Tensor:
        grads = step.gradients(state, batch, ops.convert_to_tensor(0)).gradients
        return ops.stack([_summary(leaf) for leaf in trees.leaves(grads)])

    with group.together("the canary"):
        own = engine.on_each(fingerprint, batch)
    everyone = group.gather("the canary's gradients", pack(own))
    fingerprints = {name: x for content in everyone for name, x in unpack(content).items()}
    tolerance = _TOLERANCE if step.settings.precision == "float32" else _MIXED_TOLERANCE
    if odd := outliers(fingerprints, tolerance):
        fault = (
            "disagree, with no majority,"
            if len(odd) == len(fingerprints)
            else "and the rest disagree"
        )
        raise DeviceError(
            f"{', '.join(odd)} {fault} on the gradient of one batch. Check the hardware, its "
            "driver and its libraries, or train without it. A model of your own must draw "
            "random numbers only from a keras.random.SeedGenerator."
        )


def outliers(fingerprints: dict[str, np.ndarray], tolerance: float) -> list[str]:
    """Returns the devices that do not agree with more than half of all."""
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


def _summary(leaf: Tensor) -> Tensor:
    """Returns a leaf's norm, and its sum under scattered signs, which tells where values lie."""
    values = ops.cast(ops.reshape(leaf, [-1]), "float32")
    # The factor is 2**32 over the golden ratio squared.
    flipped = ops.arange(values.shape[0], dtype="int32") * 1640531527 < 0
    return ops.stack([trees.norm(values), ops.sum(ops.where(flipped, -values, values))])
