"""Defines the `central` section, and the keys that the `federated` section shares with it."""

from typing import Literal, Self

import pydantic

from pipeline import schema
from training.control.config import CentralControlKeys, ControlKeys
from training.optimization.config import StepKeys, TaskKeys


class TrainerConfig(ControlKeys, TaskKeys):
    """Holds the keys that mean the same to both trainers.

    Attributes:
        search: Whether trials on validation choose the rates and optimizers that are left unset.
    """

    free_keys = (*ControlKeys.free_keys, "search")

    search: bool = True


class CentralConfig(CentralControlKeys, StepKeys, TrainerConfig):
    """
    Attributes:
        epochs: The length, in passes over train. With neither this nor `steps`, until validation
            stops improving.
        steps: The length, in steps.
        shuffle_window: About how many examples are mixed at a time.
        strategy: Which devices and processes train.
        replicas: For `mirrored`: how many GPUs, or parts of the CPU.
    """

    free_keys = (*CentralControlKeys.free_keys, "search", "epochs", "steps")

    epochs: schema.Positive | None = None
    steps: schema.Count | None = None
    shuffle_window: schema.Whole = 16384
    strategy: Literal[
        "auto", "one_device", "mirrored", "multi_worker", "parameter_server", "tpu"
    ] = "auto"
    replicas: schema.Count | None = pydantic.Field(None, le=64)

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise schema.key_error("steps", "give either epochs or steps. Set the other to null")
        check_replicas(self.strategy, self.replicas)
        if self.strategy == "tpu" and self.xla is False:
            raise schema.key_error("xla", "a TPU runs nothing but XLA. Remove this key")
        if self.strategy == "tpu" and self.precision == "mixed_float16":
            raise schema.key_error("precision", "a TPU has no float16. Use mixed_bfloat16")
        return self


def check_replicas(strategy: str, replicas: int | None) -> None:
    if strategy == "one_device" and (replicas or 1) > 1:
        raise schema.key_error("replicas", "one_device has one replica. Use strategy: mirrored")
    if replicas and strategy in ("multi_worker", "parameter_server", "tpu"):
        raise schema.key_error("replicas", f"{strategy} uses every device. Remove this key")
