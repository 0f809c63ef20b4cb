"""Builds a recurrent language model, as in Zaremba et al. 2014 and McMahan et al. 2017.

"Recurrent Neural Network Regularization", arXiv:1409.2329.
"""

from typing import Annotated, Any

import pydantic
from keras import layers

from models.language.config import Samples
from models.language.task import language_task
from models.layers.towers import dropped
from models.spec import Spec
from models.task import Task
from pipeline.schema import Count, OneOrMore, ShareBelowOne, Text


def build(
    spec: Spec,
    *,
    text: Text | None = None,
    embedding_size: Count = 64,
    hidden: Annotated[OneOrMore[Count], pydantic.Field(min_length=1)] = [256],  # noqa: B006
    dropout: ShareBelowOne = 0.0,
    sampled_softmax: Count | None = None,
    samples: Samples | None = None,
    bigram: bool = True,
) -> Task:
    """
    Args:
        text: Which feature to read, where the data has several.
        embedding_size: Width of an embedding.
        hidden: Units of each hidden layer.
        dropout: The share of units dropped in training.
        sampled_softmax: How many tokens a training step draws, in place of all.
        samples: The texts that a run writes.
        bigram: Whether to score a bigram model too.
    """

    def network(x: Any) -> Any:
        for number, units in enumerate(hidden):
            # cuDNN's op would keep a model from XLA, and its export from any machine without a GPU.
            lstm = layers.LSTM(units, return_sequences=True, use_cudnn=False, name=f"lstm_{number}")
            x = lstm(dropped(x, dropout))
        return dropped(x, dropout)

    return language_task(
        spec,
        network,
        text=text,
        width=embedding_size,
        sampled_softmax=sampled_softmax,
        samples=samples,
        bigram=bigram,
    )
