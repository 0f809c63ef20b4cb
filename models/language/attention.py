"""Builds transformer blocks (Vaswani et al. 2017), each normalized first (Xiong et al. 2020)."""

from typing import Any

import numpy as np
from keras import layers, ops

from models.layers.towers import dropped
from pipeline.errors import InputError
from pipeline.features.cuts import is_sized_by_data
from pipeline.prepared.manifest import Manifest

#: BERT's. Beyond it, the scores of all pairs of places soon fill a machine's memory.
_USUAL_MAX_LENGTH = 512


class _Positions(layers.Layer):
    """Adds a learnt vector for each place."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.embeddings = self.add_weight(shape[1:], "uniform", name="embeddings")

    def call(self, vectors: Any) -> Any:
        return vectors + self.embeddings


class _SelfAttention(layers.Layer):
    def __init__(self, heads: int, width: int, name: str) -> None:
        super().__init__(name=name)
        # A key's bias moves all scores alike, so its gradient would be rounding errors alone.
        self._heads = layers.MultiHeadAttention(heads, width // heads, use_bias=False, name="heads")

    def build(self, x_shape: tuple[int, ...]) -> None:
        self._heads.build(x_shape, x_shape)

    def call(self, x: Any, present: Any = None) -> Any:
        if present is None:
            visible = ops.convert_to_tensor(np.tri(x.shape[1], dtype=bool)[None])
        else:
            visible = ops.expand_dims(present, 1)
        return self._heads(x, x, attention_mask=visible)

    def compute_output_shape(self, x_shape: tuple[int, ...]) -> tuple[int, ...]:
        return x_shape


def check_length(manifest: Manifest, text: str) -> None:
    """Refuses a costly length that nobody chose."""
    length = manifest.features[text].max_length or 0
    if length > _USUAL_MAX_LENGTH and is_sized_by_data(manifest, text, "max_length"):
        raise InputError(
            f"data.features.{text}.max_length: there are texts of {length:,} tokens, and the cost "
            f"of attention grows with the square of that. Set this key: to {length} to read them "
            f"whole, or lower, as to {_USUAL_MAX_LENGTH}, to read the start of each."
        )


def transform(
    vectors: Any,
    present: Any | None,
    *,
    blocks: int,
    heads: int,
    hidden: int | None = None,
    dropout: float = 0.0,
    name: str = "transformer",
) -> Any:
    """Gives each of `vectors`, [batch, length, width], its place and its context.

    Args:
        present: [batch, length], false for padding, which no place then sees. With None, a place
            sees only itself and those before it, and so no padding that comes after.
        hidden: The units of a block's dense layer, by default four times the width.
    """
    width = vectors.shape[-1]
    if width % heads:
        raise InputError(
            f"model.heads: {heads} heads cannot share an embedding_size of {width} evenly. "
            "Make that a multiple of the heads."
        )

    def normalized(x: Any, name: str) -> Any:
        return layers.LayerNormalization(epsilon=1e-5, name=f"{name}_norm")(x)

    x = dropped(_Positions(name=f"{name}_positions")(vectors), dropout)
    for block in (f"{name}_{number}" for number in range(blocks)):
        attention = _SelfAttention(heads, width, f"{block}_attention")
        x += dropped(attention(normalized(x, attention.name), present), dropout)
        inner = layers.Dense(hidden or 4 * width, "relu", name=f"{block}_hidden")
        output = layers.Dense(width, name=f"{block}_output")
        x += dropped(output(inner(normalized(x, inner.name))), dropout)
    return normalized(x, name)
