"""Builds a language model of causal transformer blocks, as in Radford et al. 2019.

"Language Models are Unsupervised Multitask Learners".
"""

from typing import Any

from models.language.attention import check_length, transform
from models.language.config import Samples
from models.language.task import language_task, text_of
from models.spec import Spec
from models.task import Task
from pipeline.schema import Count, ShareBelowOne, Text


def build(
    spec: Spec,
    *,
    text: Text | None = None,
    embedding_size: Count = 64,
    blocks: Count = 2,
    heads: Count = 4,
    hidden: Count | None = None,
    dropout: ShareBelowOne = 0.0,
    sampled_softmax: Count | None = None,
    samples: Samples | None = None,
    bigram: bool = True,
) -> Task:
    """
    Args:
        text: Which feature to read, where the data has several.
        embedding_size: Width of an embedding.
        blocks: Transformer blocks.
        heads: Attention heads. They must divide `embedding_size`.
        hidden: Units of a block's dense layer. 4 times `embedding_size` if absent.
        dropout: The share of units dropped in training.
        sampled_softmax: How many tokens a training step draws, in place of all.
        samples: The texts that a run writes.
        bigram: Whether to score a bigram model too.
    """

    check_length(spec.manifest, text_of(spec, text))

    def network(x: Any) -> Any:
        return transform(x, None, blocks=blocks, heads=heads, hidden=hidden, dropout=dropout)

    return language_task(
        spec,
        network,
        text=text,
        width=embedding_size,
        sampled_softmax=sampled_softmax,
        samples=samples,
        bigram=bigram,
    )
