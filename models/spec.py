"""A model's function is given a spec: the inputs and outputs that follow from the manifest."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from models.functional import BlockModel, Source
from models.heads import HEADS, Head
from models.layers.columns import Columns, JoinColumns
from models.layers.pooling import Bag
from models.layers.tables import Table
from models.layers.towers import joined
from pipeline.encoders.base import MAX_ONE_HOT, IdEncoder
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor


class Spec:
    """Describes the model that a dataset calls for.

    Attributes:
        manifest: The dataset's manifest.
        shapes: The shape of one example of each feature, by its name in the config.
        sizes: For each feature that comes as an id or a list of ids, how many ids it has.
        tables_made: How many tables have been made for each feature.
    """

    def __init__(self, manifest: Manifest, preprocessor: Preprocessor) -> None:
        self.manifest = manifest
        # Sorted, because the order of a mapping's keys is no part of a config.
        encoders = dict(sorted(preprocessor.features.items()))
        self.shapes = {name: encoder.spec.shape for name, encoder in encoders.items()}
        self.sizes = {name: e.size for name, e in encoders.items() if isinstance(e, IdEncoder)}
        self.tables_made = collections.Counter[str]()
        self._numbers = {name: number for number, name in enumerate(encoders)}
        self._inputs: dict[str, Any] = {}
        self._blocks: list[tuple[Any, Columns]] = []

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        """Holds a `keras.Input` for each feature, by its name in the config."""
        return {name: self.input(name) for name in self.shapes}

    def input(self, name: str) -> Any:
        """Returns one of `inputs`, without making the others."""
        if name not in self._inputs:
            dtype = "int32" if name in self.sizes else "float32"
            own_name = f"input_{self._numbers[name]}"
            self._inputs[name] = keras.Input(self.shapes[name], dtype=dtype, name=own_name)
        return self._inputs[name]

    @functools.cached_property
    def head(self) -> Head:
        if self.manifest.label is None:
            raise InputError("model: this model needs a label. Set data.label, and prepare again.")
        return HEADS[self.manifest.label.type](self.manifest.label)

    @property
    def outputs(self) -> int:
        """Says how many numbers the model gives an example: a logit a class, or else one."""
        return self.head.width

    def need_one_output(self, model: str) -> None:
        """Refuses a label with classes, for a model that gives each example a single score."""
        if self.outputs != 1:
            raise InputError(
                f"model: `{model}` gives one number, not one a class. Make data.label binary or a "
                "number, or use `dlrm`."
            )

    @property
    def images(self) -> dict[str, Any]:
        """Holds the inputs that are images, with pixels from 0 to 1."""
        return {name: self.input(name) for name, shape in self.shapes.items() if len(shape) == 3}

    @property
    def embedded(self) -> list[str]:
        """Names what `vector` embeds: lists of ids, dynamic ids, and features of over 256 ids."""
        return [
            name
            for name, size in self.sizes.items()
            if size > MAX_ONE_HOT or self.shapes[name] or self.manifest.features[name].dynamic
        ]

    def vector(self, inputs: Mapping[str, Any] | None = None, embedding_size: int = 16) -> Any:
        """Joins inputs, by default all, into one vector an example.

        Images are flattened. An id is one-hot, unless its feature is among the `embedded`.
        """

        def join(columns: Columns) -> Any:
            return JoinColumns(columns)(list(map(self.input, columns.features)))

        given = self.inputs if inputs is None else inputs
        others = {name: x for name, x in given.items() if x is not self._inputs.get(name)}
        return self._vector(given, others, embedding_size, join)

    def block_vector(self, names: Iterable[str] | None = None, embedding_size: int = 16) -> Any:
        """Returns the `vector` of these features, by default all, for a `block_model`.

        Its columns have no input each, for Keras takes time in the square of a model's inputs.
        """

        def join(columns: Columns) -> Any:
            self._blocks.append((block := keras.Input((columns.width,), dtype="float32"), columns))
            return block

        return self._vector(self.shapes if names is None else names, {}, embedding_size, join)

    def block_model(self, output: Any) -> BlockModel:
        """Returns the model with this output, which may depend on a `block_vector`."""
        sources: dict[int, Source] = {id(x): name for name, x in self._inputs.items()}
        return BlockModel(output, sources | {id(x): columns for x, columns in self._blocks})

    def _vector(
        self,
        names: Iterable[str],
        replaced: Mapping[str, Any],
        embedding_size: int,
        join: Callable[[Columns], Any],
    ) -> Any:
        """Has `join` take each run of plain columns. Tensors have `replaced` some inputs."""
        embedded = set(self.embedded)

        def is_column(name: str) -> bool:
            return name not in replaced and name not in embedded and len(self.shapes[name]) <= 1

        def alone(name: str) -> Any:
            if name in embedded:
                return self.pool(name, embedding_size)
            x = replaced[name] if name in replaced else self.input(name)
            if name in self.sizes:
                return ops.one_hot(x, self.sizes[name])
            return x if len(x.shape) == 2 else layers.Flatten()(x)

        parts: list[Any] = []
        for are_columns, group in itertools.groupby(names, is_column):
            run = list(group)
            parts += [join(self._columns(run))] if are_columns and run[1:] else map(alone, run)
        return joined(parts)

    def _columns(self, names: Sequence[str]) -> Columns:
        widths = [self.sizes.get(name) or self.shapes[name][0] for name in names]
        is_id = [name in self.sizes for name in names]
        return Columns(np.array(names, object), np.array(widths), np.array(is_id))

    def embed(self, name: str, width: int, initializer: str = "uniform", mask: bool = False) -> Any:
        """Returns a learnt vector for each id of the feature `name`. A list keeps its padding.

        Args:
            mask: Whether Keras's layers are to skip that padding, as they do under `mask_zero`.
        """
        table = self.table(name, width, [name], initializer=initializer, mask=mask)
        return table(self.input(name), feature=name)

    def table(self, name: str, width: int, features: Sequence[str], **options: Any) -> Table:
        """Makes a table with the ids of the feature `name`, which `features` may look up."""
        self.tables_made[name] += 1
        options |= {"dynamic": self.manifest.features[name].dynamic, "name": table_name(name)}
        return Table(self.sizes[name], width, features, **options)

    def pool(self, name: str, width: int, initializer: str = "uniform") -> Any:
        """Does what `embed` does, but gives one vector an example, also for a list."""
        vectors = self.embed(name, width, initializer)
        return vectors if len(vectors.shape) == 2 else Bag()(vectors, self.input(name))


def table_name(feature: str) -> str:
    """Escapes what TensorFlow allows in no name scope, and keeps different names different."""
    return "embedding_" + "".join(
        c if c.isascii() and (c.isalnum() or c == "_") else f".{ord(c):x}." for c in feature
    )
