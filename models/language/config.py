"""Defines the key `samples` of a language model."""

from typing import Annotated

import pydantic

from pipeline import schema


class Samples(schema.Section):
    """Describes the texts that a run writes, to show what it has learnt.

    Attributes:
        prompts: Beginnings to continue.
        count: How many for each prompt.
        temperature: Divides the logits. At 0, the likeliest token is always taken.
        top_k: How many of the likeliest tokens are drawn from.
    """

    prompts: schema.OneOrMore[schema.Text] = pydantic.Field([""], min_length=1)
    count: Annotated[schema.Whole, pydantic.Field(le=1000)] = 4
    temperature: schema.NonNegative = 1.0
    top_k: schema.Count | None = None
