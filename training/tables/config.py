"""Defines the keys of `central` that are about tables."""

from typing import Annotated, Literal

import pydantic

from pipeline import schema
from pipeline.plugins.registry import Choice


class KFac(schema.Section):
    """
    Attributes:
        damping: Is added to the curvature before that is inverted.
        decay: That of the factors' moving averages.
    """

    damping: schema.Positive = 1e-3
    decay: Annotated[schema.Positive, pydantic.Field(lt=1)] = 0.95


class EmbeddingOptimizer(Choice):
    """Takes these keys beside those of the optimizer that it names.

    Attributes:
        max_norm: A row that is longer is scaled back to this.
        kfac: Preconditions the gradient with K-FAC's block for embeddings.
    """

    name: str = "adam"
    max_norm: schema.Positive | None = None
    kfac: schema.Switch[KFac] = None


class TableKeys(schema.Section):
    """
    Attributes:
        tables: Whether a step moves only the rows that it touches. `auto` does for large tables.
        embedding_optimizer: Moves all tables, by rows, in place of `optimizer`.
        gather_precision: The type in which replicas exchange the rows' gradients.
    """

    tables: Literal["auto", "rows", "whole"] = "auto"
    embedding_optimizer: EmbeddingOptimizer | None = None
    gather_precision: Literal["float32", "float16"] = "float32"
