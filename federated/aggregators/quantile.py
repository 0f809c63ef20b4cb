"""A bound on the updates' norms: fixed, or following a quantile of them.

Andrew et al. 2021, "Differentially Private Learning with Adaptive Clipping", arXiv:1905.03871.
"""

import tensorflow as tf


def follow(estimate: tf.Tensor, share_below: tf.Tensor, quantile: float, rate: float) -> tf.Tensor:
    """The next estimate, given the share of the norms that were no larger than this one."""
    # At zero or infinity it would never come back.
    return tf.clip_by_value(estimate * tf.exp(-rate * (share_below - quantile)), 1e-12, 1e12)


def share(count: tf.Tensor, clients: tf.Tensor, otherwise: float) -> tf.Tensor:
    return tf.where(clients > 0, tf.math.divide_no_nan(count, clients), otherwise)
