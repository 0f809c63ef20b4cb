"""Builds a transformer encoder that predicts a label from the mean of a text's token vectors.

Vaswani et al. 2017, "Attention Is All You Need", arXiv:1706.03762.
"""

import keras
from keras import layers, ops

from models.language.attention import check_length, transform
from models.language.backbones import Backbone, refuse_own_keys
from models.layers.pooling import Pooling
from models.spec import Spec
from pipeline.encoders.base import MISSING_ID
from pipeline.errors import InputError
from pipeline.schema import Count, ShareBelowOne


def build(
    spec: Spec,
    *,
    backbone: str | None = None,
    embedding_size: Count = 64,
    blocks: Count = 2,
    heads: Count = 4,
    hidden: Count | None = None,
    dropout: ShareBelowOne = 0.0,
) -> keras.Model:
    """Each text has an encoder of its own. Any other features join them at a dense layer.

    Args:
        backbone: A pretrained encoder: `hf://OWNER/NAME`, a folder or a preset of keras-hub.
        embedding_size: Width of an embedding.
        blocks: Transformer blocks.
        heads: Attention heads. They must divide `embedding_size`.
        hidden: Units of a block's dense layer. 4 times `embedding_size` if absent.
        dropout: The share of units dropped in training.
    """
    texts = [name for name in spec.inputs if spec.manifest.features[name].type == "text"]
    if not texts:
        raise InputError(
            "model: `transformer` needs a feature of type text. For a table, use `mlp`."
        )
    parts = []
    if backbone is not None:
        refuse_own_keys(build, blocks=blocks, heads=heads, hidden=hidden, dropout=dropout)
        if len(spec.inputs) == 1:
            refuse_own_keys(build, embedding_size=embedding_size)
        if len(texts) > 1:
            raise InputError(
                f"model.backbone: it reads one text, and there are {len(texts)}. Keep one, or join "
                "them with data.transform."
            )
        parts.append(Backbone(backbone, spec, texts[0], added=2).summarize(spec.inputs[texts[0]]))
    for number, name in enumerate(texts if backbone is None else ()):
        check_length(spec.manifest, name)
        x = transform(
            spec.embed(name, embedding_size),
            ops.not_equal(spec.inputs[name], MISSING_ID),
            blocks=blocks,
            heads=heads,
            hidden=hidden,
            dropout=dropout,
            name=f"transformer{number or ''}",
        )
        parts.append(Pooling("mean")(x, spec.inputs[name]))
    if others := {name: x for name, x in spec.inputs.items() if name not in texts}:
        parts.append(spec.vector(others))
    x = parts[0]
    if len(parts) > 1:
        x = layers.Dense(embedding_size, "relu", name="joint")(layers.Concatenate()(parts))
    return keras.Model(spec.inputs, layers.Dense(spec.outputs, name="output")(x))
