"""Adapts a bound on the updates' norms, so that it follows a quantile of them.

Andrew et al. 2021, "Differentially Private Learning with Adaptive Clipping", arXiv:1905.03871.
"""

from keras import ops

from models.backend import Tensor


def follow(estimate: Tensor, share_below: Tensor, quantile: float, rate: float) -> Tensor:
    """Returns the next estimate, given the share of the norms that did not exceed this one."""
    # At zero or infinity it would never come back.
    return ops.clip(estimate * ops.exp(-rate * (share_below - quantile)), 1e-12, 1e12)


def share(count: Tensor, clients: Tensor, otherwise: float) -> Tensor:
    return ops.where(clients > 0, ops.divide_no_nan(count, clients), otherwise)
