"""Builds extractive question answering: an encoder, then a start and an end logit a token.

Devlin et al. 2019, "BERT: Pre-training of Deep Bidirectional Transformers for Language
Understanding", arXiv:1810.04805, sections 4.2 and 4.3.
"""

from typing import Annotated, Any

import keras
import numpy as np
import pydantic
from keras import layers, ops

from models.language.attention import transform
from models.language.backbones import Backbone, refuse_own_keys
from models.question_answering.decoding import EXCLUDED
from models.question_answering.head import SpanHead
from models.spec import Spec
from models.task import Task
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID
from pipeline.encoders.windows import WindowEncoder
from pipeline.errors import InputError
from pipeline.prepared import counters
from pipeline.questions.windows import SEP, USUAL_ANSWER_LENGTH
from pipeline.schema import Count, Number, ShareBelowOne

#: A few gold answers are whole sentences in any collection, and such spans are seldom right.
_LONG_ANSWERS = 0.05


def build(
    spec: Spec,
    *,
    backbone: str | None = None,
    embedding_size: Count = 64,
    blocks: Count = 2,
    heads: Count = 4,
    hidden: Count | None = None,
    dropout: ShareBelowOne = 0.0,
    n_best: Annotated[Count, pydantic.Field(le=1000)] = 5,
    max_answer_length: Count = USUAL_ANSWER_LENGTH,
    null_threshold: Number = 0.0,
) -> Task:
    """
    Args:
        backbone: A pretrained encoder: `hf://OWNER/NAME`, a folder or a preset of keras-hub.
        embedding_size: Width of an embedding.
        blocks: Transformer blocks.
        heads: Attention heads. They must divide `embedding_size`.
        hidden: Units of a block's dense layer. 4 times `embedding_size` if absent.
        dropout: The share of units dropped in training.
        n_best: Answers kept for a question.
        max_answer_length: In tokens.
        null_threshold: How far no answer must outscore the best span.
    """
    name, info = next(iter(spec.manifest.features.items()))
    if info.type != "windows":
        raise InputError(
            "model: `span_qa` needs a feature of type windows, as in data.features: {qa: windows} "
            "for a squad source. Set that, and prepare the data again."
        )
    if null_threshold and not info.unanswerable:
        raise InputError(
            "model.null_threshold: this model always gives an answer. To let it give none, set "
            f"data.features.{name}.unanswerable to true, and prepare the data again."
        )
    manifest = spec.manifest
    long = manifest.counters.get(counters.LONG_ANSWER, 0)
    questions = manifest.rows_read - manifest.rejected - manifest.filtered
    if max_answer_length == USUAL_ANSWER_LENGTH and long > _LONG_ANSWERS * questions:
        raise InputError(
            f"model.max_answer_length: {long:,} of {questions:,} questions have an answer of more "
            f"than {USUAL_ANSWER_LENGTH} tokens, which the model could never give. Raise this key."
        )
    ids, encoder = spec.inputs[name], WindowEncoder(info)
    is_sep = ops.cast(ops.equal(ids, FIRST_KNOWN_ID + encoder.special[SEP]), "int32")
    seps = ops.cumsum(is_sep, axis=1)
    # 1 for the context with its [SEP]. TFLite cannot convert a lookup by a boolean that was cast.
    segments = ops.maximum(1 - ops.abs(seps - is_sep - 1), 0)

    output, pretrained = layers.Dense(2, dtype="float32", name="output"), None
    shape: dict[str, Any] = {"blocks": blocks, "heads": heads, "hidden": hidden, "dropout": dropout}
    if backbone is None:
        x = spec.embed(name, embedding_size) + _roles(ids, segments, seps, embedding_size)
        x = transform(x, ops.not_equal(ids, MISSING_ID), **shape)
    else:
        refuse_own_keys(build, embedding_size=embedding_size, **shape)
        preset = Backbone(backbone, spec, name)
        x, pretrained = preset.encode(preset.own_ids(ids), segments), preset.span_weights()
    logits = output(x)
    if pretrained:
        output.set_weights(pretrained)

    is_cls = np.arange(ids.shape[1]) == 0
    allowed = ops.logical_or(ops.equal(segments - is_sep, 1), is_cls)
    logits = ops.where(ops.expand_dims(allowed, -1), logits, EXCLUDED)
    threshold = null_threshold if info.unanswerable else None
    head = SpanHead(name, encoder, n_best, max_answer_length, threshold)
    return Task(keras.Model(spec.inputs, logits), head)


def _roles(ids: Any, segments: Any, seps: Any, width: int) -> Any:
    """Embeds each token's segment, and whether the question has the same token.

    An encoder that starts anew needs much data to learn the second (Chen et al. 2017).
    """
    asked = ops.where(ops.equal(seps, 0), ids, -1)
    is_asked = ops.any(ops.equal(ops.expand_dims(ids, 2), ops.expand_dims(asked, 1)), axis=2)
    flags = [ops.cast(flag, "float32") for flag in (segments, is_asked)]
    return layers.Dense(width, use_bias=False, kernel_initializer="uniform", name="roles")(
        ops.stack(flags, axis=-1)
    )
