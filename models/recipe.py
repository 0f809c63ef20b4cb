"""Says how a task is trained, where that is more than the head's loss in float32."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from models.heads import Head
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import LabelInfo


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Holds the trainers' keys of the same names.

    Attributes:
        class_weights: One a class, in the order of the label's ids.
    """

    precision: str = "float32"
    micro_batches: int = 1
    class_weights: tuple[float, ...] | None = None
    label_smoothing: float = 0.0

    def losses(self, head: Head, labels: Any, outputs: Any) -> Any:
        """Returns each example's training loss."""
        losses = head.loss(labels, outputs)
        if share := self.label_smoothing:
            losses = (1 - share) * losses + share * head.uniform_loss(outputs)
            # The id -1 is a class that train lacks or that privacy withholds. It teaches nothing.
            losses = ops.where(labels < 0, 0.0, losses)
        if self.class_weights:
            table = np.array([0, *self.class_weights], np.float32)
            losses *= ops.take(table, ops.cast(labels, "int32") + 1)
        return losses


def class_weights(
    given: Mapping[str, float] | str, label: LabelInfo, key: str
) -> tuple[float, ...]:
    """Returns each class's weight: by name and else 1, or `balanced` so all weigh the same."""
    if isinstance(given, str):
        counts = label.counts or []
        even = sum(counts) / sum(count > 0 for count in counts)
        return tuple(even / count if count else 1.0 for count in counts)
    classes = ["negative", "positive"] if label.type == "binary" else label.vocabulary or []
    if unknown := sorted(given.keys() - set(classes)):
        raise InputError(
            f"{key}: the {label.type} label '{label.column}' has no class '{unknown[0]}'. "
            f"{suggest(unknown[0], classes)}"
        )
    weights = tuple(given.get(name, 1.0) for name in classes)
    if not any(weights):
        raise InputError(f"{key}: every class has the weight 0, so nothing would train. Raise one.")
    return weights
