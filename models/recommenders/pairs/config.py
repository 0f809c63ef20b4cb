"""Defines the key `ranking` of a model."""

from typing import Annotated, Literal

import pydantic

from pipeline import schema

#: Every evaluation ranks an example's item among this many others.
SCORED_NEGATIVES = 100

LossName = Literal["logistic", "nce", "sampled_softmax", "softmax"]
_Cutoff = Annotated[schema.Count, pydantic.Field(le=SCORED_NEGATIVES)]


class Ranking(schema.Section):
    """Sets how items are ranked. What is left out is as the model's family has it.

    Attributes:
        loss: How an item is set against the drawn ones. Each model has its own default.
        negatives: How many items are drawn for each example in training.
        k: The places down to which an item counts as found.
    """

    short_key = "loss"

    loss: LossName | None = None
    negatives: Annotated[schema.Count, pydantic.Field(le=10_000)] | None = None
    k: Annotated[schema.OneOrMore[_Cutoff], pydantic.Field(min_length=1)] = pydantic.Field([10])
