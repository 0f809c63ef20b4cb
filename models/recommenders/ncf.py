"""Builds NeuMF of He et al. 2017, "Neural Collaborative Filtering", arXiv:1708.05031.

A user and an item each have two vectors, which are the halves of one row. The first two are
multiplied, and the others go through a tower. It ranks, or predicts a label if the data has one.
"""

import functools
from typing import Annotated, Any

import pydantic
from keras import layers, ops

from models.layers.towers import dropped, joined, tower
from models.recommenders.pairs.config import Ranking
from models.recommenders.pairs.roles import Roles
from models.recommenders.pairs.tasks import pair_task
from models.recommenders.slots import Slots
from models.spec import Spec
from models.task import Task
from pipeline.schema import Count, NonNegative, OneOrMore, ShareBelowOne, Text


def build(
    spec: Spec,
    *,
    user: Text | None = None,
    item: Text | None = None,
    embedding_size: Count = 16,
    hidden: Annotated[OneOrMore[Count], pydantic.Field(min_length=1)] = [32, 16],  # noqa: B006
    dropout: ShareBelowOne = 0.0,
    l2: NonNegative = 0.0,
    ranking: Ranking | None = None,
) -> Task:
    """
    Args:
        user: The feature of users. The client's column if absent.
        item: The feature of items. The only other `categorical` if absent.
        embedding_size: Width of an embedding.
        hidden: Units of each hidden layer.
        dropout: The share of units dropped in training.
        l2: The weight of a penalty on the vectors that an example uses.
        ranking: Negatives, loss and metrics, for data with no label.
    """

    def match(p: Any, q: Any) -> Any:
        size = embedding_size
        # A layer on the two vectors end to end, with the user's part computed only once.
        of_user = layers.Dense(hidden[0], name="user")(p[:, :, size:])
        of_item = layers.Dense(hidden[0], use_bias=False, name="item")(q[:, :, size:])
        x = ops.relu(of_user + of_item)
        x = tower(dropped(x, dropout), hidden[1:], "hidden", dropout)
        return layers.Dense(1, name="output")(joined([p[:, :, :size] * q[:, :, :size], x]))

    roles = Roles.of(spec, user, item).alone("ncf")
    slots = functools.partial(Slots, spec, 2 * embedding_size)
    return pair_task("ncf", spec, roles, slots, match, l2=l2, ranking=ranking, loss="logistic")
