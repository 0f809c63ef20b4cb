"""These optimizers are pure functions, for the central trainer, for clients and for the server.

Keras's own keep their state in variables, which a compiled loop over many clients cannot reset.
Where Keras has the same optimizer, ours has its keys and arithmetic, or says what differs.
"""

from pipeline.plugins.registry import Registry
from training.optimizers.base import Optimizer, OptState

__all__ = ["OPTIMIZERS", "OptState", "Optimizer"]

_FAMILIES = {
    "classic": ("SGD", "Momentum", "RMSprop", "Adagrad"),
    "adam": ("Adam", "AdamW", "Nadam", "Yogi", "LAMB"),
    "server": ("FedAdam", "FedYogi", "FedAdagrad"),
}

OPTIMIZERS = Registry(
    "optimizer",
    {
        name.lower(): f"{__name__}.{family}:{name}"
        for family, names in _FAMILIES.items()
        for name in names
    },
)
