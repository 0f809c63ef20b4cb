"""The `central` section, and the keys that the `federated` section shares with it."""

from typing import ClassVar, Literal, Self

import pydantic

from pipeline import schema
from pipeline.plugins import Choice


class TrainerConfig(schema.Section):
    """Keys that mean the same to both trainers."""

    #: The keys that a resumed run may change: its length and its reporting.
    free_keys: ClassVar[tuple[str, ...]] = ("evaluate_on", "eval_batch_size", "keep_checkpoints")

    evaluate_on: schema.OneOrMore[Literal["train", "validation", "test"]] = pydantic.Field(
        ["validation"]
    )
    eval_batch_size: schema.Count = 512
    keep_checkpoints: schema.Count = 3
    xla: bool | Literal["auto"] = "auto"

    @pydantic.field_validator("xla", mode="before")
    @classmethod
    def _check_xla(cls, value: object) -> object:
        if value != "auto" and not isinstance(value, bool):
            raise ValueError(f"expected auto, true or false, got {value!r}")
        return value


class CentralOptimizer(Choice):
    name: str = "adam"


class CentralConfig(TrainerConfig):
    free_keys = (
        *TrainerConfig.free_keys,
        *("epochs", "steps", "steps_per_loop", "steps_per_eval", "steps_per_checkpoint"),
    )

    epochs: schema.Positive | None = None
    steps: schema.Count | None = None
    batch_size: schema.Count = 256
    shuffle_window: schema.Whole = 16384
    optimizer: CentralOptimizer = CentralOptimizer()
    strategy: Literal["auto", "one_device", "mirrored"] = "auto"
    replicas: schema.Count | None = pydantic.Field(None, le=64)
    precision: Literal["float32"] = "float32"
    steps_per_loop: schema.Count = 100
    steps_per_eval: schema.Count | None = None
    steps_per_checkpoint: schema.Count = 1000

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise schema.key_error("steps", "give either epochs or steps. Set the other to null")
        if self.strategy == "one_device" and (self.replicas or 1) > 1:
            raise schema.key_error("replicas", "one_device has one replica. Use strategy: mirrored")
        return self
