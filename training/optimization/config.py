"""Defines the keys that say what is minimized, and how."""

from collections.abc import Mapping
from typing import Literal

import pydantic

from models.attacks.config import Adversarial
from pipeline import schema
from pipeline.plugins.registry import Choice
from training.tables.config import TableKeys

_CLASS_WEIGHTS = pydantic.TypeAdapter(
    dict[schema.Text, schema.NonNegative], config=pydantic.ConfigDict(allow_inf_nan=False)
)


class TaskKeys(schema.Section):
    """Holds the keys that mean the same to both trainers.

    Attributes:
        xla: Whether to compile with XLA. `auto` does, but not for convolutions on a CPU, and
            lets federated clients train in native code where they can.
        precision: The type in which layers compute. Weights stay float32.
        micro_batches: Into how many parts a batch is cut, to save memory.
        class_weights: A factor on each class's loss.
        label_smoothing: The share of each label that is spread evenly over all classes.
        adversarial: An attack that perturbs each batch.
        freeze: Layers or weights that never change, by name or with `*`.
    """

    xla: bool | Literal["auto"] = "auto"
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    micro_batches: schema.Count = 1
    class_weights: dict[schema.Text, schema.NonNegative] | Literal["balanced"] | None = None
    label_smoothing: schema.ShareBelowOne = 0.0
    adversarial: Adversarial | None = None
    freeze: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)

    @pydantic.field_validator("class_weights", mode="before")
    @classmethod
    def _check_class_weights(cls, value: object) -> object:
        # Checked here, as the union would put its members' names in the key that it blames.
        if isinstance(value, Mapping):
            return _CLASS_WEIGHTS.validate_python(value)
        if value not in (None, "balanced"):
            raise ValueError(f"expected balanced, or weights as in {{CLASS: 2}}, got {value!r}")
        return value

    @pydantic.field_validator("xla", mode="before")
    @classmethod
    def _check_xla(cls, value: object) -> object:
        if value != "auto" and not isinstance(value, bool):
            raise ValueError(f"expected auto, true or false, got {value!r}")
        return value


class CentralOptimizer(Choice):
    name: str = "adam"


class StepKeys(TableKeys, TaskKeys):
    """Holds the keys of a central step.

    Attributes:
        batch_size: Examples in a step, over all replicas.
        optimizer: What moves the weights.
        gradient_multipliers: Factors on gradients, by a pattern of variables.
    """

    batch_size: schema.Count = 256
    optimizer: CentralOptimizer = CentralOptimizer()
    gradient_multipliers: dict[schema.Text, schema.NonNegative] | None = None
