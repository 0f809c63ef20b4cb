"""What a model's function is given: the inputs and outputs that follow from the manifest."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import layers, ops

from models.heads import HEADS, Head
from models.layers.pooling import Bag
from models.layers.tables import Table
from pipeline.encoders.base import IdEncoder
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor

#: Above this many ids, a one-hot vector costs more than it is worth.
MAX_ONE_HOT = 256


class Spec:
    """Describes the model that a dataset calls for.

    Attributes:
        manifest: The dataset's manifest.
        inputs: A `keras.Input` for each feature, by its name in the config.
        sizes: For each feature that comes as an id or a list of ids, how many ids it has.
    """

    def __init__(self, manifest: Manifest, preprocessor: Preprocessor) -> None:
        self.manifest = manifest
        self.inputs: dict[str, Any] = {}
        self.sizes: dict[str, int] = {}
        # Sorted, because the order of a mapping's keys is no part of a config.
        for number, (name, encoder) in enumerate(sorted(preprocessor.features.items())):
            is_ids = encoder.spec.dtype == "int32" or isinstance(encoder, IdEncoder)
            dtype = "int32" if is_ids else "float32"
            shape = tuple(encoder.spec.shape)
            self.inputs[name] = keras.Input(shape, dtype=dtype, name=f"input_{number}")
            if isinstance(encoder, IdEncoder):
                self.sizes[name] = encoder.size

    @functools.cached_property
    def head(self) -> Head:
        if self.manifest.label is None:
            raise InputError("model: this model needs a label. Set data.label, and prepare again.")
        return HEADS[self.manifest.label.type](self.manifest.label)

    @property
    def outputs(self) -> int:
        """How many numbers the model gives an example: a logit a class, or else one."""
        return self.head.width

    def need_one_output(self, model: str) -> None:
        """For a model that gives each example a single score."""
        if self.outputs != 1:
            raise InputError(
                f"model: `{model}` gives one number, not one a class. Make data.label binary or a "
                "number, or use `dlrm`."
            )

    @property
    def images(self) -> dict[str, Any]:
        """The inputs that are images, with pixels from 0 to 1."""
        return {name: x for name, x in self.inputs.items() if len(x.shape) == 4}

    @property
    def embedded(self) -> list[str]:
        """The features that `vector` embeds: lists of ids, dynamic ones, and those of over 256."""
        return [
            name
            for name, size in self.sizes.items()
            if size > MAX_ONE_HOT
            or len(self.inputs[name].shape) == 2
            or self.manifest.features[name].dynamic
        ]

    def vector(self, inputs: Mapping[str, Any] | None = None, embedding_size: int = 16) -> Any:
        """Joins inputs, by default all, into one vector an example.

        Images are flattened. An id is one-hot, unless its feature is among the `embedded`.
        """
        parts, embedded = [], set(self.embedded)
        for name, x in (self.inputs if inputs is None else inputs).items():
            if name not in self.sizes:
                parts.append(x if len(x.shape) == 2 else layers.Flatten()(x))
            elif name in embedded:
                parts.append(self.pool(name, embedding_size))
            else:
                parts.append(ops.one_hot(x, self.sizes[name]))
        return parts[0] if len(parts) == 1 else layers.Concatenate()(parts)

    def embed(self, name: str, width: int, initializer: str = "uniform", mask: bool = False) -> Any:
        """Returns a learnt vector for each id of the feature `name`. A list keeps its padding.

        Args:
            mask: Whether Keras's layers are to skip that padding, as they do under `mask_zero`.
        """
        table = self.table(name, width, [name], initializer=initializer, mask=mask)
        return table(self.inputs[name], feature=name)

    def table(self, name: str, width: int, features: Sequence[str], **options: Any) -> Table:
        """A table with the ids of the feature `name`, which `features` may look up."""
        options |= {"dynamic": self.manifest.features[name].dynamic, "name": table_name(name)}
        return Table(self.sizes[name], width, features, **options)

    def pool(self, name: str, width: int, initializer: str = "uniform") -> Any:
        """As `embed`, but one vector an example, also for a list."""
        vectors = self.embed(name, width, initializer)
        return vectors if len(vectors.shape) == 2 else Bag()(vectors, self.inputs[name])


def table_name(feature: str) -> str:
    """Escapes what TensorFlow allows in no name scope, and keeps different names different."""
    return "embedding_" + "".join(
        c if c.isascii() and (c.isalnum() or c == "_") else f".{ord(c):x}." for c in feature
    )
