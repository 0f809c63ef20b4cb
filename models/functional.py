"""Reads the graph of a functional Keras model, and calls one on blocks of columns.

Keras has no public way from a symbolic tensor to what made it, so only this module takes the
private one.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras

from models.layers.columns import KERAS, Columns, JoinColumns
from models.layers.pooling import Bag
from pipeline.encoders.layout import BY_NAME, BlockLayout

#: An input of a graph takes a feature, given by its name, or some joined columns.
Source = str | Columns


def producer(x: Any) -> Any:
    """Returns the layer or the operation whose output a symbolic tensor is."""
    return x._keras_history.operation


def arguments(x: Any) -> list[Any]:
    """Returns the symbolic tensors from which its producer made this one."""
    return producer(x)._inbound_nodes[x._keras_history.node_index].input_tensors


@dataclasses.dataclass(frozen=True)
class _Sources:
    """Hides a list from Keras, which would track each of its items."""

    items: list[Source]


class BlockModel(keras.Model):
    """Takes features in any layout, and runs a functional model from where its columns are joined.

    So only a feature that the model reads by itself is ever cut out of a block.

    Args:
        output: The symbolic outputs.
        sources: What each `keras.Input` that they may depend on takes, by its `id`.

    Attributes:
        graph: The functional model, which has a list of inputs.
    """

    def __init__(self, output: Any, sources: Mapping[int, Source]) -> None:
        super().__init__(name="on_blocks", autocast=False)
        inputs = _origins(output, JoinColumns)
        self._sources = _Sources([sources.get(id(x)) or producer(x).columns for x in inputs])
        self.graph = keras.Model(inputs, output, name="graph")
        self.graph.input_spec = None  # A served list may be longer than in training.
        self.built = True

    @property
    def sources(self) -> dict[int, Source]:
        """Says what each input of `graph` takes, by its `id`."""
        return dict(zip(map(id, self.graph.inputs), self._sources.items, strict=True))

    def call(self, features: Mapping[str, Any], training: bool = False) -> Any:
        return self.on_blocks(features, BY_NAME, training=training)

    def on_blocks(self, arrays: Mapping[str, Any], layout: BlockLayout, *, training: bool) -> Any:
        sources = self._sources.items
        alone = layout.by_name(arrays, KERAS, [each for each in sources if isinstance(each, str)])
        inputs = [alone[x] if isinstance(x, str) else x.join(arrays, layout) for x in sources]
        return self.graph(list(map(keras.ops.convert_to_tensor, inputs)), training=training)


def on_blocks(model: keras.Model) -> BlockModel | None:
    """Returns the same model as a `BlockModel`, or None if it is more than a graph of layers."""
    if isinstance(model, BlockModel):
        return model
    if type(model).__name__ != "Functional" or model.activity_regularizer:
        return None
    inputs = model.input if isinstance(model.input, dict) else {}
    if len(inputs) != len(model.inputs) or any(map(keras.tree.is_nested, inputs.values())):
        return None
    return BlockModel(model.output, {id(x): name for name, x in inputs.items()})


def takes_any_length(model: keras.Model, feature: str) -> bool:
    """Tells whether a list reaches the model's outputs only through a `Bag`, if at all.

    A subclass has no graph that would show this, so it may name such lists in `any_length_inputs`.
    """
    if isinstance(model, BlockModel):
        unpooled, sources = _origins(model.graph.output, Bag), model.sources
        return all(sources.get(id(x)) != feature for x in unpooled)
    if isinstance(model, keras.Function) and isinstance(model.input, dict):
        return all(x is not model.input.get(feature) for x in _origins(model.output, Bag))
    return feature in getattr(model, "any_length_inputs", ())


def _origins(output: Any, barrier: type[keras.Layer]) -> list[Any]:
    """Walks back from `output`, and returns the inputs and barriers' outputs that it meets."""
    origins, seen, waiting = [], set(), keras.tree.flatten(output)
    while waiting:
        if id(x := waiting.pop()) in seen:
            continue
        seen.add(id(x))
        if isinstance(producer(x), barrier | keras.layers.InputLayer):
            origins.append(x)
        else:
            waiting += arguments(x)
    return origins
